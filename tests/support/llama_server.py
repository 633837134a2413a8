"""A real llama.cpp server on loopback, with a tiny model that answers anything with a tool call."""

import itertools
import socket
import string
import subprocess
import time
from contextlib import contextmanager, suppress

import gguf
import httpx2
import numpy as np

CALL = '<tool_call>\n{"name": "shell", "arguments": {"command": "make"}}\n</tool_call>'
#: As in Mistral's and Gemma's, the user and the assistant must take turns around tool calls.
TEMPLATE = r"""
{%- if tools %}
{{- '<|im_start|>system\nTools:\n' }}
{%- for tool in tools %}{{- tool | tojson }}{{- '\n' }}{%- endfor %}
{{- '<|im_end|>\n' }}
{%- endif %}
{%- set turns = namespace(count=0) %}
{%- for message in messages %}
{%- if message.role in ['user', 'assistant'] and not message.tool_calls %}
{%- if (message.role == 'user') != (turns.count % 2 == 0) %}
{{- raise_exception('roles must alternate') }}
{%- endif %}
{%- set turns.count = turns.count + 1 %}
{%- endif %}
{{- '<|im_start|>' + message.role + '\n' + (message.content or '') }}
{%- for call in message.tool_calls or [] %}
{{- '<tool_call>\n{"name": "' + call.function.name + '", "arguments": ' }}
{{- call.function.arguments | tojson }}{{- '}\n</tool_call>' }}
{%- endfor %}
{{- '<|im_end|>\n' }}
{%- endfor %}
{%- if add_generation_prompt %}{{- '<|im_start|>assistant\n' }}{%- endif %}
"""
_WIDTH = 32


def write_model(path):
    """Its one layer is empty, so a token decides the next: `CALL` after any other, then the end.

    Its vocabulary has every run of up to three letters, so it counts unlike any that we know.
    """
    letters = "▁" + string.ascii_lowercase
    runs = ["".join(run) for n in (1, 2, 3) for run in itertools.product(letters, repeat=n)]
    kinds = dict.fromkeys(["<unk>", "<|im_start|>", "<|im_end|>"], gguf.TokenType.CONTROL)
    kinds |= dict.fromkeys([f"<0x{byte:02X}>" for byte in range(256)], gguf.TokenType.BYTE)
    kinds |= dict.fromkeys([*runs, CALL], gguf.TokenType.NORMAL)
    end, call = 2, len(kinds) - 1

    embedding, output = np.zeros((2, len(kinds), _WIDTH), np.float32)
    embedding[:call, 0] = embedding[call, 1] = 1
    output[call, 0] = output[end, 1] = 10
    tensors = {"token_embd": embedding, "output": output}
    for name in "output_norm", "blk.0.attn_norm", "blk.0.ffn_norm":
        tensors[name] = np.ones(_WIDTH, np.float32)
    for name in "attn_q", "attn_k", "attn_v", "attn_output", "ffn_gate", "ffn_up", "ffn_down":
        tensors[f"blk.0.{name}"] = np.zeros((_WIDTH, _WIDTH), np.float32)

    writer = gguf.GGUFWriter(path, "llama")
    writer.add_context_length(32_768)
    writer.add_embedding_length(_WIDTH)
    writer.add_feed_forward_length(_WIDTH)
    writer.add_block_count(1)
    writer.add_head_count(1)
    writer.add_layer_norm_rms_eps(1e-5)
    writer.add_tokenizer_model("llama")
    writer.add_token_list(list(kinds))
    writer.add_token_types(list(kinds.values()))
    writer.add_token_scores([float(len(token)) for token in kinds])
    writer.add_eos_token_id(end)
    writer.add_add_bos_token(False)
    writer.add_chat_template(TEMPLATE)
    for name, tensor in tensors.items():
        writer.add_tensor(f"{name}.weight", tensor)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


@contextmanager
def serving(program, folder, context):
    """Yields the base URL."""
    write_model(folder / "tiny.gguf")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    options = f"--host 127.0.0.1 --port {port} -c {context} -np 1 -t 1 --jinja --offline"
    command = [program, "-m", "tiny.gguf", "--log-file", "log", *options.split()]
    with subprocess.Popen(
        command, cwd=folder, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    ) as server:
        try:
            url, deadline = f"http://127.0.0.1:{port}", time.monotonic() + 60
            while not _is_up(url):
                is_starting = server.poll() is None and time.monotonic() < deadline
                assert is_starting, (folder / "log").read_text(errors="replace")[-2000:]
                time.sleep(0.1)
            yield f"{url}/v1"
        finally:
            server.kill()


def _is_up(url):
    with suppress(httpx2.TransportError):
        return httpx2.get(f"{url}/health", trust_env=False).is_success
    return False

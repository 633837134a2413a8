"""The rows of `benches.table`. Each yields the calls to time, or none for another format."""

import base64
import functools
import io
import itertools
import json
import subprocess
import sys
import uuid
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from PIL import Image

from benches import adapters, fleet
from benches.histories import KEYS, MODELS, history, request, usage
from tokenweir import ContextWindow, Ledger, Policy, count, count_request, recall_tool
from tokenweir.testing import FakeClock


@functools.lru_cache(maxsize=3)
def _messages(format, length, prefix):
    return history(format, length, prefix)


@dataclass
class Bench:
    format: str
    length: int
    folder: Path
    redis_url: str

    def start(self, prefix="", **parameters):
        """A request of its own, and a function that adds a new turn to it."""
        shared, later = _messages(self.format, self.length, prefix)
        messages = list(shared)
        return request(self.format, messages, **parameters), lambda: messages.extend(next(later))

    def window(self, **options):
        return ContextWindow(self.format, **fleet.OPTIONS | options)

    def cleared(self, body):
        """A window that has cleared all old results, and its plan. A short history keeps them."""
        clock = FakeClock()
        policy = Policy(keep_recent=0, min_saving=0, break_even=False, enforce_limit=False)
        window = self.window(policy=policy, clock=clock)
        window.prepare(body)
        clock.advance(minutes=61)
        return window, window.prepare(body)


def each_turn(body, add_turn, send, present=lambda body: body):
    send(present(body))
    while True:
        add_turn()
        yield partial(send, present(body))


def prepare(bench, present=lambda body: body, prefix="", **parameters):
    return each_turn(*bench.start(prefix, **parameters), bench.window().prepare, present)


def rebuilt(value):
    if type(value) is dict:
        return {key: rebuilt(item) for key, item in value.items()}
    return [rebuilt(item) for item in value] if type(value) is list else value


def reparsed(bench):
    body, add_turn = bench.start()
    messages, encoded = body[KEYS[bench.format]], []

    def present(body):
        encoded.extend(map(json.dumps, messages[len(encoded) :]))
        return {**body, KEYS[bench.format]: json.loads(f"[{','.join(encoded)}]")}

    return each_turn(body, add_turn, bench.window().prepare, present)


def as_bytes(bench):
    body, add_turn = bench.start()
    return each_turn(body, add_turn, bench.window().prepare_json, lambda b: json.dumps(b).encode())


def explain(bench):
    window, plan = bench.cleared(bench.start()[0])
    return itertools.repeat(window.explain) if plan.events else ()


def as_sdk_object(format, message):
    """The model's side of the conversation, as its SDK returns it."""
    import anthropic.types
    import google.genai.types
    import openai.types.chat
    import openai.types.responses

    if format == "gemini":
        return google.genai.types.Content(**message)
    if message.get("type") == "function_call":
        return openai.types.responses.ResponseFunctionToolCall(**message)
    if message.get("role") != "assistant":
        return message
    if format == "openai-chat":
        return openai.types.chat.ChatCompletionMessage(**message)
    text, call = message["content"]
    return {
        **message,
        "content": [anthropic.types.TextBlock(**text), anthropic.types.ToolUseBlock(**call)],
    }


def sdk_objects(bench):
    key, objects = KEYS[bench.format], []

    def present(body):
        objects.extend(as_sdk_object(bench.format, each) for each in body[key][len(objects) :])
        return {**body, key: objects}

    return prepare(bench, present)


def tools(format):
    text = json.dumps(recall_tool(format))
    listed = [json.loads(text.replace('"recall"', f'"tool_{n}"')) for n in range(100)]
    return {"config": {"tools": listed}} if format == "gemini" else {"tools": listed}


def image_message(format, data):
    url, source = f"data:image/png;base64,{data}", {"media_type": "image/png", "data": data}
    if format == "gemini":
        return {
            "role": "user",
            "parts": [{"inline_data": {"mime_type": "image/png", "data": data}}],
        }
    blocks = {
        "anthropic": {"type": "image", "source": {"type": "base64", **source}},
        "openai-chat": {"type": "image_url", "image_url": {"url": url}},
        "openai-responses": {"type": "input_image", "image_url": url},
    }
    return {"role": "user", "content": [blocks[format]]}


def images(bench):
    """A new 100 KB image on each turn, after up to 100 earlier ones."""
    file = io.BytesIO()
    Image.new("RGB", (1280, 800)).save(file, "PNG")
    files = (file.getvalue().ljust(100_000) + str(n).encode() for n in itertools.count())
    shown = (image_message(bench.format, base64.b64encode(each).decode()) for each in files)
    body, _ = bench.start()
    messages = body[KEYS[bench.format]]
    messages[:0] = itertools.islice(shown, min(100, bench.length))
    window = bench.window()
    return each_turn(body, lambda: messages.append(next(shown)), window.prepare)


def managed(bench, **options):
    window = ContextWindow(bench.format, input_limit=200_000, **options)
    return each_turn(*bench.start(), window.prepare)


def new_worker(bench):
    body, _ = bench.start()
    first = ContextWindow(bench.format, input_limit=200_000)
    first.prepare(body)
    options = {"input_limit": 200_000, "state": first.state()}
    # The window is returned so that freeing it is not timed.
    return itertools.repeat(
        lambda: (new := ContextWindow(bench.format, **options), new.prepare(body))
    )


def whole_text(bench):
    text = json.dumps(bench.start()[0], ensure_ascii=False)
    return itertools.repeat(partial(count, text, MODELS[bench.format]))


def ledger(bench):
    body, add_turn = bench.start()
    ledger, messages = Ledger.from_request(body, bench.format), body[KEYS[bench.format]]
    while True:
        add_turn()
        yield lambda: ledger.extend(messages[len(ledger) :]) or ledger.tokens


def record(bench):
    window = bench.window()
    for call in each_turn(*bench.start(), window.prepare):
        figures = usage(bench.format, call().tokens)
        yield lambda figures=figures: window.record(figures) is None


def recall(bench):
    window, plan = bench.cleared(bench.start()[0])
    refs = [ref for event in plan.events for ref in event.refs[::-7]]
    return (partial(window.recall, ref) for ref in itertools.cycle(refs))


def state(bench):
    body, add_turn = bench.start()
    window, _ = bench.cleared(body)
    return (call() and window.state for call in each_turn(body, add_turn, window.prepare))


def compact(bench):
    body, _ = bench.start()
    while True:
        window = bench.window()
        window.prepare(body)
        yield partial(window.compact, body)


def store(name, bench):
    if bench.format != "anthropic":
        return ()
    places = {"folder": bench.folder, "redis_url": bench.redis_url}
    return each_turn(
        *bench.start(), fleet.through_store(bench.format, name, uuid.uuid4().hex, **places)
    )


def wrap(bench):
    if bench.format not in fleet.SDK_FORMATS:
        return ()
    return each_turn(*bench.start(), fleet.through_wrap(bench.format))


def adapter(name, bench):
    if bench.format == adapters.ADAPTERS[name].format:
        conversation = adapters.ADAPTERS[name](bench.length)
        while True:
            conversation.advance()
            yield lambda: conversation.ours() or conversation.sent


def command(name, bench):
    if bench.format != "anthropic" or (name == "demo" and bench.length > 10):
        return ()
    path = bench.folder / "request.json"
    path.write_text(json.dumps(bench.start()[0]))
    line = [sys.executable, "-m", "tokenweir", name, *[path] * (name != "demo"), "--json"]
    return itertools.repeat(partial(subprocess.check_output, line))


ROWS = {
    "`prepare`, the same objects": prepare,
    "`prepare`, default policy at 200k": managed,
    "`prepare`, SDK objects": sdk_objects,
    "`prepare`, rebuilt dicts": partial(prepare, present=rebuilt),
    "`prepare`, re-parsed JSON": reparsed,
    "`prepare`, placing breakpoints": partial(prepare, cache_control=None),
    "`prepare`, shadow": partial(managed, policy=Policy(shadow=True)),
    "`prepare_json`": as_bytes,
    "`prepare`, 100 tools": lambda bench: prepare(bench, **tools(bench.format)),
    "`prepare`, images": images,
    "`prepare`, non-ASCII": partial(prepare, prefix="測試 😀 é "),
    "`prepare`, a new worker's first": new_worker,
    "`record`": record,
    "`recall`": recall,
    "`explain`": explain,
    "`state`": state,
    "`compact`, digest": compact,
    "`count`, the request as text": whole_text,
    "`count_request`": lambda b: itertools.repeat(partial(count_request, b.start()[0], b.format)),
    "`Ledger`, one turn": ledger,
    **{f"Pool, {name} store": partial(store, name) for name in fleet.STORES},
    "`wrap`": wrap,
    **{
        f"Adapter, {name}": partial(adapter, name)
        for name in adapters.ADAPTERS
        if "usage" not in name
    },
    **{f"`tokenweir {name}`": partial(command, name) for name in ("count", "replay", "demo")},
}

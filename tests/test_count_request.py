import base64
import io
import json
import os
import random
import statistics
import subprocess
import sys
import wave

import pytest
from PIL import Image

from benches.accuracy_rows import is_held_out, is_scored, rows_of
from tests.support.recorded import needs_data
from tokenweir import ContextWindow, Policy, count, count_request

MODELS = {
    "anthropic": "claude-sonnet-4-5",
    "openai-chat": "gpt-4o",
    "openai-responses": "gpt-4o",
    "gemini": "gemini-2.5-flash",
}
HISTORY_KEYS = {"openai-responses": "input", "gemini": "contents"}
every_format = pytest.mark.parametrize("format", MODELS)


def request_of(format, messages, model=None, **more):
    key = HISTORY_KEYS.get(format, "messages")
    return {"model": model or MODELS[format], key: messages, **more}


def user(format, *blocks):
    return {"role": "user", "parts" if format == "gemini" else "content": list(blocks)}


def text(format, words):
    kind = "input_text" if format == "openai-responses" else "text"
    return {"text": words} if format == "gemini" else {"type": kind, "text": words}


def result(format, words):
    if format == "anthropic":
        return user(format, {"type": "tool_result", "tool_use_id": "a", "content": words})
    if format == "gemini":
        return user(format, {"functionResponse": {"name": "f", "response": {"output": words}}})
    if format == "openai-chat":
        return {"role": "tool", "tool_call_id": "a", "content": words}
    return {"type": "function_call_output", "call_id": "a", "output": words}


def attachment(format, data, mime="image/png"):
    encoded = base64.b64encode(data).decode()
    url, is_image = f"data:{mime};base64,{encoded}", mime.startswith("image")
    if format == "anthropic":
        source = {"type": "base64", "media_type": mime, "data": encoded}
        return {"type": "image" if is_image else "document", "source": source}
    if format == "gemini":
        return {"inlineData": {"mimeType": mime, "data": encoded}}
    if format == "openai-chat":
        image = {"type": "image_url", "image_url": {"url": url}}
        return image if is_image else {"type": "file", "file": {"file_data": url}}
    image = {"type": "input_image", "image_url": url}
    return image if is_image else {"type": "input_file", "file_data": url}


def picture(size, kind="PNG", noisy=False, **options):
    image, out = Image.new("RGB", size), io.BytesIO()
    if noisy:
        image.frombytes(random.Random(0).randbytes(size[0] * size[1] * 3))
    image.save(out, kind, **options)
    return out.getvalue()


def price(format, block, model=None):
    """What `block` adds to a user message."""
    with_it, without = (
        count_request(request_of(format, [user(format, text(format, "hi"), *more)], model), format)
        for more in ([block], [])
    )
    return with_it - without


def result_price(format, words):
    full, empty = (
        count_request(request_of(format, [result(format, each)]), format) for each in (words, "")
    )
    return full - empty


def tool(format, description, schema):
    function = {"name": "lookup", "description": description}
    if format == "anthropic":
        return {**function, "input_schema": schema}
    function["parameters"] = schema
    if format == "gemini":
        return {"functionDeclarations": [function]}
    return {"type": "function", **({"function": function} if format == "openai-chat" else function)}


@needs_data
@pytest.mark.parametrize(
    ("format", "median", "p90"),
    [
        ("anthropic", 0.005, 0.05),
        ("openai-chat", 0.001, 0.03),
        ("openai-responses", 0.005, 0.05),
        ("gemini", 0.08, 0.30),
    ],
)
def test_counts_match_the_bill_on_conversations_outside_the_fit(format, median, p90):
    def errors(rows):
        return [abs(count_request(r["request"], format) / r["input_tokens"] - 1) for r in rows]

    rows = [row for row in rows_of(format) if is_scored(row) and is_held_out(row["conversation"])]
    assert statistics.median(errors(rows)) <= median
    assert statistics.quantiles(errors(rows), n=10)[-1] <= p90


@needs_data
@every_format
def test_every_recorded_request_counts(format):
    assert all(count_request(row["request"], format) > 0 for row in rows_of(format))


@every_format
@pytest.mark.parametrize(
    "words",
    [
        "a <|endoftext|> b",
        "a" * 1_000_000,
        "^" * 1_000_000,
        " " * 1_000_000,
        base64.b64encode(random.Random(0).randbytes(300_000)).decode(),
        "data:image/png;base64," + base64.b64encode(picture((64, 64), noisy=True)).decode(),
        "上下文窗口快要满了" * 111,
        "half an emoji: \ud83d",
    ],
    ids=["special", "letters", "carets", "spaces", "base64", "data-url", "chinese", "surrogate"],
)
def test_a_result_is_counted_as_the_text_that_it_is(format, words):
    expected = count(words, MODELS[format]) - count("", MODELS[format])
    assert result_price(format, words) == expected


@every_format
def test_an_image_costs_the_same_whatever_its_file_size(format):
    size = (1000, 1000)
    files = [
        picture(size),
        picture(size, noisy=True),
        picture(size, "GIF"),
        picture(size, "WEBP"),
        picture(size, "JPEG", icc_profile=bytes(300_000)),
    ]
    assert len({price(format, attachment(format, file)) for file in files}) == 1


@pytest.mark.parametrize("format", ["anthropic", "openai-responses"])
def test_an_image_costs_the_same_inside_a_result(format):
    image = attachment(format, picture((1000, 1000)))
    assert result_price(format, [image]) == price(format, image)


@pytest.mark.parametrize(
    ("format", "model", "size", "tokens"),
    [
        ("anthropic", "claude-sonnet-4-5", (1000, 1000), 36 * 36),
        ("anthropic", "claude-sonnet-4-5", (4000, 4000), 39 * 39),
        ("anthropic", "claude-sonnet-4-5", (6272, 112), 56),
        ("anthropic", "claude-opus-4-7", (4000, 4000), 69 * 69),
        ("openai-chat", "claude-opus-4-7", (1000, 1000), 36 * 36),
        ("openai-chat", "gpt-4o", (1024, 1024), 85 + 4 * 170),
        ("openai-chat", "gpt-4o", (2048, 4096), 85 + 6 * 170),
        ("openai-chat", "gpt-4o-mini", (640, 480), 14_167),
        ("openai-responses", "gpt-4.1-mini", (640, 480), 486),
        ("gemini", "gemini-2.0-flash", (540, 360), 7 * 258),
        ("gemini", "gemini-2.5-flash", (540, 360), 258),
        ("gemini", "gemini-3-flash-preview", (500, 500), 33 * 33),
    ],
)
def test_an_image_is_priced_by_its_models_rule(format, model, size, tokens):
    frame = price(format, attachment(format, picture(size)), model) - tokens
    assert 0 <= frame <= 8


def test_low_detail_costs_the_base_alone():
    image = attachment("openai-responses", picture((2000, 2000)))
    assert price("openai-responses", {**image, "detail": "low"}) == 85


@every_format
def test_an_image_of_unknown_size_costs_at_least_a_screenshot(format):
    screenshot = price(format, attachment(format, picture((1024, 768))))
    for broken in (b"", b"not an image", picture((8, 8), "JPEG")[:30]):
        assert screenshot <= price(format, attachment(format, broken)) < 2000


def test_a_remote_image_is_not_priced_by_its_address():
    near, far = (
        price("anthropic", {"type": "image", "source": {"type": "url", "url": url}})
        for url in ("https://example.com/a.png", "https://example.com/" + "a/" * 5000)
    )
    assert near == far > 1500


@every_format
def test_a_pdf_is_priced_by_its_pages(format):
    def pdf(pages, noisy=False):
        more = [Image.new("RGB", (9, 9))] * (pages - 1)
        data = picture((500, 500), "PDF", noisy, save_all=True, append_images=more)
        return price(format, attachment(format, data, "application/pdf"))

    assert pdf(1) == pdf(1, noisy=True) >= 258
    assert pdf(10) == pytest.approx(10 * pdf(1), rel=0.02)


def test_a_text_document_is_counted_as_text():
    words = "The weir holds the level. " * 200
    plain = {"type": "document", "source": {"type": "text", "data": words}}
    assert 0 < price("anthropic", plain) - count(words, "claude-v3") < 60
    inline = attachment("gemini", words.encode(), "text/plain")
    assert price("gemini", inline) == count(words, "gemini-2.5-flash")


def test_audio_is_priced_by_its_length():
    def clip(rate):
        out = io.BytesIO()
        with wave.open(out, "wb") as sound:
            sound.setparams((1, 2, rate, 0, "NONE", ""))
            sound.writeframes(bytes(2 * rate * 10))
        return price("gemini", attachment("gemini", out.getvalue(), "audio/wav"))

    assert 320 <= clip(8000) == clip(48_000) <= 352


def tool_loop(reasoning):
    call = {"type": "tool_use", "id": "a", "name": "f", "input": {}}
    reply = {"role": "assistant", "content": [*reasoning, call]}
    return [{"role": "user", "content": "go"}, reply, result("anthropic", "done")]


def sealed_count(model, seal, thinking=""):
    """What a seal adds to a tool loop, in the model's own format."""
    call = {"functionCall": {"name": "f"}}
    block = {"type": "thinking", "thinking": thinking, "signature": seal}
    item = {"type": "reasoning", "summary": [], "encrypted_content": seal}
    format, *histories = {
        "claude": ("anthropic", tool_loop([block]), tool_loop([])),
        "gpt": ("openai-responses", ["go", item], ["go"]),
        "gemini": ("gemini", ["go", {**call, "thoughtSignature": seal}], ["go", call]),
    }[model.partition("-")[0]]
    with_it, without = (count_request(request_of(format, h, model), format) for h in histories)
    return with_it - without


@pytest.mark.parametrize(
    ("model", "characters", "billed"),
    [("claude-opus-4-7", 6148, 1817), ("gpt-5-nano", 3640, 386), ("gemini-3-pro", 5564, 1165)],
)
def test_sealed_reasoning_is_sized_by_its_length_and_not_as_text(model, characters, billed):
    noise = base64.b64encode(b"\x12" + random.Random(0).randbytes(characters))[:characters].decode()
    assert sealed_count(model, noise) == sealed_count(model, "Eg".ljust(characters, "A"))
    assert sealed_count(model, noise) == pytest.approx(billed, rel=0.15)


def test_a_seal_that_is_not_billed_adds_no_more_for_its_length():
    assert sealed_count("gemini-3-pro", "Co".ljust(6000, "A")) < 20
    assert sealed_count("claude-sonnet-4-5", "E" * 6000, "word " * 100) < 130


def test_a_long_seal_shows_that_the_thinking_is_only_a_summary():
    assert sealed_count("claude-opus-4-6", "E" * 700, "word " * 100) < 130
    assert sealed_count("claude-opus-4-6", "E" * 6000, "word " * 100) > 1000


def test_reported_reasoning_replaces_the_estimate():
    history = tool_loop([{"type": "thinking", "thinking": "", "signature": "c2ln" * 1000}])
    window = ContextWindow("anthropic", policy=Policy.off())
    first = window.prepare(request_of("anthropic", history[:1])).tokens
    details = {"thinking_tokens": 600}
    window.record({"input_tokens": first, "output_tokens": 635, "output_tokens_details": details})
    visible = count_request(request_of("anthropic", tool_loop([])), "anthropic")
    tokens = window.prepare(request_of("anthropic", history)).tokens
    assert tokens == pytest.approx(visible + 600, abs=15)


@pytest.mark.parametrize(
    ("model", "edit", "kept"),
    [
        ("claude-sonnet-4-5", None, False),
        ("claude-opus-4-5", None, True),
        ("claude-sonnet-4-6", None, True),
        ("claude-sonnet-4-5", "all", True),
        ("claude-sonnet-4-6", {"type": "thinking_turns", "value": 1}, False),
    ],
)
def test_an_earlier_turns_thinking_counts_only_where_it_is_kept(model, edit, kept):
    edits = [{"type": "clear_thinking_20251015", "keep": edit}] if edit else []
    ending = [{"role": "assistant", "content": "ok"}, {"role": "user", "content": "next"}]
    thinking = {"type": "thinking", "thinking": "hmm " * 500, "signature": "c2ln"}
    with_it, without = (
        count_request(
            request_of("anthropic", loop + ending, model, context_management={"edits": edits}),
            "anthropic",
        )
        for loop in (tool_loop([thinking]), tool_loop([]))
    )
    assert with_it - without >= 500 if kept else with_it == without


@every_format
def test_an_unknown_block_gets_an_estimate_and_passes_through(format):
    block = {"type": "hologram", "caption": "word " * 100}
    assert 100 < price(format, block) < 130
    assert price(format, {"type": "hologram", "data": "QUJD" * 100_000}) < 2000
    message = user(format, text(format, "hi"), block)
    plan = ContextWindow(format).prepare(request_of(format, [message]))
    assert plan.request[HISTORY_KEYS.get(format, "messages")][0] is message


@every_format
def test_the_system_prompt_and_tools_count(format):
    words, history = "word " * 5000, [user(format, text(format, "hi"))]
    system = {
        "anthropic": {"system": words},
        "openai-chat": {"messages": [{"role": "system", "content": words}, *history]},
        "openai-responses": {"instructions": words},
        "gemini": {"config": {"system_instruction": words}},
    }[format]
    window = ContextWindow(format, input_limit=100_000)
    request = {**request_of(format, history), **system}
    assert window.prepare(request).fill == pytest.approx(0.05, abs=0.002)
    request["tools"] = [tool(format, "word " * 1000, {"type": "object"}) for _ in range(30)]
    assert window.prepare(request).fill == pytest.approx(0.355, abs=0.015)


@every_format
def test_references_cannot_multiply_a_schema(format):
    def level(n):
        return {"properties": {side: {"$ref": f"#/$defs/n{n + 1}"} for side in "ab"}}

    schema = {**level(-1), "$defs": {f"n{n}": level(n % 5000) for n in range(5001)}}
    request = request_of(
        format, [user(format, text(format, "hi"))], tools=[tool(format, "", schema)]
    )
    assert count_request(request, format) < 32 * len(json.dumps(schema))


def test_a_fresh_process_counts_with_no_network_and_no_cache(tmp_path):
    requests = {format: request_of(format, [result(format, "hi")]) for format in MODELS}
    program = f"""
import sys
sys.addaudithook(lambda event, _: event.startswith("socket.") and sys.exit(event))
import tokenweir
print([tokenweir.count_request(request, format) for format, request in {requests!r}.items()])
"""
    environment = {"HOME": str(tmp_path), "PYTHONPATH": os.pathsep.join(sys.path)}
    printed = subprocess.check_output([sys.executable, "-c", program], env=environment, text=True)
    assert json.loads(printed) == [count_request(requests[format], format) for format in MODELS]
    assert list(tmp_path.iterdir()) == []

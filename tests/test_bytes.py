"""`prepare_json` gives the plans that `prepare` does, and sends what it leaves alone as it came."""

import asyncio
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support import pinned
from tests.support.recorded import log_paths, needs_data
from tokenweir import ContextWindow, InvalidOption, InvalidRequest, Policy, Usage, WindowPool
from tokenweir.replay import read_logs

EAGER = Policy.from_dict(
    {"base": "classic", "keep_recent": 1, "clear_after_results": 2, "shrink_arguments": True}
)
each_format = pytest.mark.parametrize("format", pinned.MODELS)
LAYOUTS = [
    {},
    {"separators": (",", ":"), "ensure_ascii": False},
    {"indent": "\t", "sort_keys": True},
]


def encoded(request, **layout):
    return json.dumps(request, **layout).encode()


def figures(plan):
    return plan.tokens, plan.fill, plan.events, plan.warning, plan.estimated, plan.headers


def on_the_wire(request):
    """The body that an SDK makes of its keyword arguments."""
    return {k: v for k, v in request.items() if not k.startswith("extra_")} | request.get(
        "extra_body", {}
    )


def twins(format, **options):
    return [ContextWindow(format, clock=lambda: 0, **options) for _ in range(2)]


@each_format
@pytest.mark.parametrize("on_server", [False, True])
@pytest.mark.parametrize("seed", range(3))
def test_bytes_in_any_layout_give_the_plan_that_dicts_do(format, seed, on_server):
    policy = Policy.from_dict(
        {"clear_on_server": on_server, "shrink_arguments": not on_server}, EAGER
    )
    jobs = []
    plain, raw = twins(
        format,
        policy=policy,
        input_limit=[3000, 9000, 50_000][seed],
        summarizer=lambda job: jobs.append((job.messages, on_the_wire(job.request))) or "So far.",
    )
    for n, (_, request) in enumerate(pinned.requests(format, seed)):
        expected = plain.prepare(request)
        if n % 7 == 6:
            plan = raw.prepare(request)
        else:
            plan = raw.prepare_json(encoded(request, **LAYOUTS[n // 5 % 3]))
        assert on_the_wire(plan.request) == on_the_wire(expected.request)
        assert figures(plan) == figures(expected)
        for ref in (ref for event in plan.events for ref in event.refs):
            assert raw.recall(ref) == plain.recall(ref)
    assert jobs[::2] == jobs[1::2]
    assert raw.totals.clearings and raw.state() == plain.state()


@needs_data
@pytest.mark.parametrize("path", log_paths(), ids=lambda path: path.name)
def test_every_request_of_a_real_log_gives_the_same_plan(path):
    (log, *_), now, texts = read_logs(path), 0, {}
    options = {"clock": lambda: now, "input_limit": 150_000}
    plain, raw = ContextWindow(log.format, **options), ContextWindow(log.format, **options)
    for n, step in enumerate(log.steps):
        now, request = step.time, step.request
        (key,) = request.keys() & {"messages", "input"}
        listed = b",".join(
            texts.get(id(m)) or texts.setdefault(id(m), encoded(m)) for m in request[key]
        )
        body = encoded({**request, key: "@@"}).replace(b'"@@"', b"[%b]" % listed)
        expected, plan = plain.prepare(request), raw.prepare_json(body)
        assert figures(plan) == figures(expected)
        if plan.events or n % 40 == 0:
            assert plan.request == on_the_wire(expected.request)
        for window in plain, raw:
            window.record(Usage(plan.tokens + 7, 300, cache_seconds=300))


def loop(extra=""):
    def step(n):
        return f"""{{"role":"assistant","content":[{{"type":"tool_use","id":"c{n}","name":"sh",
            "input":{{"n":0.10000000000000000000001}}}}]}} ,
          {{ "content" : [ {{"tool_use_id":"c{n}",{extra}"content" : "{f"w{n} " * 300}" ,
            "type":"tool_result"}} ] , "role":"user" }}"""

    return f"""\n{{ "seed": 123456789012345678901234567890, "messages" : [{{"role":"user",
        "content":"caf\\u00e9 \\ud83d \\/"}},  {" ,".join(map(step, range(4)))}],
        "model":"claude-opus-4-6", "x": 1E400 }} """.encode()


def test_a_body_that_needs_no_edit_is_the_same_object():
    body = loop()
    assert ContextWindow("anthropic", policy=Policy.off()).prepare_json(body).body is body


def test_only_the_bytes_of_what_is_cleared_change():
    body = loop('"exact": [1.10, 18446744073709551617, "\\udc00"], ')
    plan = ContextWindow("anthropic", policy=EAGER).prepare_json(body)
    for n, ref in enumerate(plan.events[0].refs):
        marker = f"[cleared: sh result, 900 chars, recall ref {ref}]"
        body = body.replace((f"w{n} " * 300).encode(), marker.encode())
    assert plan.body == body and b"w2 " not in body


def test_a_moved_cache_marker_counts_two_messages_again_and_breaks_nothing():
    counted = []
    window = ContextWindow(
        "anthropic", policy=Policy.off(), tokenizer=lambda text: counted.append(text) or len(text)
    )
    for n in 1, 2:
        counted.clear()
        marked = b'"cache_control":{"type":"ephemeral"},"tool_use_id":"c%d"' % n
        plan = window.prepare_json(loop().replace(b'"tool_use_id":"c%d"' % n, marked))
    assert plan.events == () and [text[:2] for text in counted if len(text) > 99] == ["w1", "w2"]


@pytest.mark.parametrize(
    ("body", "said"),
    [
        (b"", "offset 0"),
        (b"[]", "offset 0"),
        (b'{"messages": [{"role": "user"},]}', "offset 31"),
        (b'{"messages": [] "a": 1}', "offset 16"),
        (b'{"messages": []} x', "offset 17"),
        (b'{"messages": [], "a": NaN}', "offset 22"),
        (b'{"messages": ["\xc3\x28"]}', "UTF-8 at byte offset 15"),
        (b'{"messages": ["\\ud83d \xff"]}', "UTF-8 at byte offset 22"),
        (b'{"a": ' + b"[" * 100_000, "200 levels"),
        (loop()[:-700], f"offset {len(loop()) - 700}"),
        ("{}", "must be bytes"),
        (b'{"model": "claude-opus-4-6", "messages": [7]}', r"messages\[0\]"),
    ],
    ids=range(12),
)
def test_a_bad_body_is_refused_with_its_place_and_loses_nothing(body, said):
    window = ContextWindow("anthropic", policy=EAGER)
    sent = window.prepare_json(loop()).body
    with pytest.raises(InvalidRequest, match=said):
        window.prepare_json(body)
    plan = window.prepare_json(bytearray(loop()))
    assert (plan.body, plan.events) == (sent, ())


def refuse(name):
    raise ValueError(name)


@settings(max_examples=400)
@given(
    st.lists(
        st.tuples(
            st.integers(0, len(loop().replace(b"w1 w1 ", b""))),
            st.integers(0, 3),
            st.sampled_from([*(bytes([c]) for c in b'{}[]",:\\ 0-e\xff'), b"", b'"role":1,']),
        ),
        max_size=3,
    )
)
def test_a_damaged_body_is_read_as_python_reads_it(damage):
    body = loop().replace(b"w1 w1 ", b"")
    plain, raw = twins("anthropic", policy=EAGER, input_limit=99_000)
    plain.prepare(json.loads(body))
    raw.prepare_json(body)
    for at, length, new in damage:
        body = body[:at] + new + body[at + length :]
    try:
        expected = plain.prepare(json.loads(body.decode(), parse_constant=refuse))
    except ValueError:
        with pytest.raises(InvalidRequest):
            raw.prepare_json(body)
    else:
        plan = raw.prepare_json(body)
        assert (plan.request, figures(plan)) == (expected.request, figures(expected))


@each_format
@pytest.mark.parametrize("named", [False, True])
def test_a_pool_keeps_interleaved_bodies_apart(format, named):
    pool, windows = WindowPool(policy=EAGER, clock=lambda: 0), twins(format, policy=EAGER)
    for pair in zip(pinned.requests(format, 3, 12), pinned.requests(format, 5, 12), strict=True):
        for n, (_, request) in enumerate(pair):
            body = encoded({key: value for key, value in request.items() if key != "model"})
            body = body.replace(b"Fix it.", b"Fix %d." % n)
            planning = pool.aprepare_json(format, body, f"c{n}" if named else None, model="gpt-5")
            call = asyncio.run(planning)
            assert call.send(bytes) == windows[n].prepare_json(body, model="gpt-5").body


@pytest.mark.parametrize(
    "reply",
    [
        b' {"usage": {"input_tokens": 3000, "cache_read_input_tokens": 900, "output_tokens": 5}}',
        b'event: ping\r\ndata: {}\r\n\r\ndata:{"message": {"usage": {"input_tokens": 3000,'
        b' "cache_read_input_tokens": 900}}}\r\n\r\ndata: [DONE]',
        Usage(3900, 5, cache_read=900),
    ],
    ids=["json", "stream", "neutral"],
)
def test_record_takes_bytes_and_neutral_usage(reply):
    window = ContextWindow("anthropic", policy=Policy.off())
    window.prepare_json(loop())
    window.record(reply)
    assert (window.prepare_json(loop()).tokens, window.totals.tokens_cached) == (3900, 900)


def test_misuse_is_named():
    with pytest.raises(InvalidOption, match="prepare_json"):
        _ = ContextWindow("anthropic").prepare(json.loads(loop())).body
    with pytest.raises(InvalidOption, match="whole numbers"):
        Usage(-1)

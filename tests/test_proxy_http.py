"""What the proxy does to bytes and connections, and what it refuses."""

import asyncio
import gzip
import http.client
import json
import os
import re
import signal
import socket
import ssl
import sys
import threading
import zlib
from concurrent.futures import ThreadPoolExecutor

import brotli
import pytest
import trustme
from click.testing import CliRunner

from benches.histories import step, user
from tests.support.proxies import PATIENCE, Proxy, Stub, fetch, in_this_process, opened
from tokenweir.cli import main
from tokenweir.proxy._bodies import zstd

PACKERS = {
    "gzip": gzip.compress,
    "deflate": zlib.compress,
    "zstd": zstd.compress,
    "br": lambda body: brotli.compress(body, quality=1),
}
MIB = 1 << 20
CHAT = "/v1/chat/completions"


def chat(steps, task="Mend the build."):
    """Over the proxy's limit from about 20 steps."""
    messages = [user("openai-chat", task)]
    for n in range(steps):
        messages += step("openai-chat", f"c{n}", "On.", {"command": f"ls {n}"}, f"file{n} " * 200)
    return json.dumps({"model": "gpt-5", "messages": messages}, indent=1).encode()


@pytest.fixture(scope="module")
def shared():
    with Stub() as stub, Proxy(stub.url, "--input-limit", "8k", "--max-body", 1) as proxy:
        yield stub, proxy


@pytest.fixture
def stub(shared):
    shared[0].reset()
    return shared[0]


@pytest.fixture
def url(shared):
    return shared[1].url


@pytest.mark.parametrize("path", [CHAT, "/v1/files/a%2Fb"])
def test_request_and_reply_go_on_unchanged(stub, url, path):
    sent = [("Authorization", "Bearer " + "k" * 20_000), ("X-Twice", "a"), ("X-Twice", "b")]
    sent += [("X-Name", "Zoë".encode().decode("latin-1")), ("Cookie", 'z=1;a="b c"; odd')]
    answered = [("Set-Cookie", "a=1"), ("Set-Cookie", "b=2"), ("Content-Type", "text/x-odd")]
    stub.answer = lambda handler: handler.reply(201, b"\xff made", answered)
    target, body = f"{path}?b=%7e+1&a&b=%2F", chat(2)
    for _ in range(2):
        reply = fetch(url, target, body, [*sent, ("Connection", "x-hop"), ("X-Hop", "1")])
        got = stub.next()
        assert (got.head, got.body) == (f"POST {target}", body)
        framing = [("Host", stub.url.removeprefix("http://")), ("Content-Length", str(len(body)))]
        assert sorted(got.headers.items()) == sorted(sent + framing)
        assert (reply.head, reply.body) == (201, b"\xff made")
        assert set(answered) <= set(reply.headers.items())


@pytest.mark.parametrize("method", ["GET", "HEAD", "DELETE"])
def test_other_methods_pass(stub, url, method):
    reply = fetch(url, "/v1/responses", method=method)
    assert stub.next().head == f"{method} /v1/responses"
    assert reply.headers["content-length"] == "2"
    assert reply.body == (b"" if method == "HEAD" else b"{}")


@pytest.mark.parametrize(
    "path", ["/v1/messages/count_tokens", "/v1/threads/t/messages", "/v1/responses/compact", "/"]
)
def test_other_paths_are_not_managed(stub, url, path):
    fetch(url, path, chat(40))
    assert stub.next().body == chat(40)


@pytest.mark.parametrize(
    ("body", "encoding"),
    [
        (b"", None),
        (b"\xff{", None),
        (b'{"model": "gpt-5", "messages": 3}', None),
        (b"[" * 100_000, None),
        (gzip.compress(chat(40))[:-20], "gzip"),
        *((b"not packed", encoding) for encoding in [*PACKERS, "compress"]),
    ],
    ids=lambda value: repr(value)[:20],
)
def test_what_cannot_be_read_goes_on_unchanged(stub, url, body, encoding):
    assert fetch(url, CHAT, body, {"content-encoding": encoding} if encoding else {}).head == 200
    got = stub.next()
    assert (got.body, got.headers["content-encoding"]) == (body, encoding)


@pytest.mark.parametrize("status", [400, 401, 429, 500, 529])
def test_an_error_comes_back_as_it_was_and_is_not_retried(stub, url, status):
    body, headers = gzip.compress(b'{"error": 1}'), {"content-encoding": "gzip", "retry-after": "7"}
    stub.answer = lambda handler: handler.reply(status, body, headers.items())
    reply = fetch(url, CHAT, gzip.compress(chat(1)), {"content-encoding": "gzip"})
    assert (reply.head, reply.body, reply.headers["retry-after"]) == (status, body, "7")
    assert stub.received.qsize() == 1


def test_a_refused_edit_is_followed_by_the_original(stub, url):
    body = chat(40)
    stub.answer = lambda handler: handler.reply(200 if handler.request_body == body else 400)
    assert fetch(url, CHAT, body).head == 200
    assert len(stub.next().body) < len(stub.next().body)


@pytest.mark.parametrize("encoding", PACKERS)
def test_a_packed_request_is_managed(stub, url, encoding):
    pack, headers = PACKERS[encoding], {"content-encoding": encoding}
    fetch(url, CHAT, small := pack(chat(1)), headers)
    got = stub.next()
    assert (got.body, got.headers["content-encoding"]) == (small, encoding)
    fetch(url, CHAT, pack(chat(40)), headers)
    got = stub.next()
    assert "content-encoding" not in got.headers
    assert json.loads(got.body)["model"] == "gpt-5" and len(got.body) < len(chat(40)) / 2


def test_a_chunked_request_and_one_that_waits_for_leave(stub, url, shared):
    body = chat(2)
    fetch(url, CHAT, iter([body[:99], body[99:]]), {"transfer-encoding": "chunked"})
    assert stub.next().body == body
    with socket.create_connection(("127.0.0.1", shared[1].port), PATIENCE) as client:
        head = f"POST {CHAT} HTTP/1.1\r\nHost: localhost\r\nExpect: 100-continue\r\n"
        client.sendall(f"{head}Content-Length: {len(body)}\r\n\r\n".encode())
        assert client.recv(99) == b"HTTP/1.1 100 Continue\r\n\r\n"
        client.sendall(body)
        assert client.recv(999).startswith(b"HTTP/1.1 200")
    assert stub.next().body == body


def test_a_body_that_never_ends_gets_408(stub, monkeypatch):
    monkeypatch.setattr("tokenweir.proxy._exchange._UPLOAD_SECONDS", 0.05)

    async def status():
        async with in_this_process(stub.url) as url:
            arguments = url, CHAT, b"{", {"content-length": 2}
            return (await asyncio.to_thread(fetch, *arguments)).head

    assert asyncio.run(status()) == 408 and stub.received.empty()


def test_an_upstreams_certificate_is_checked(tmp_path):
    authority, context, stub = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), Stub()
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    stub.socket = context.wrap_socket(stub.socket, server_side=True)
    with stub:
        for trusted, status in ({}, 502), ({"SSL_CERT_FILE": str(tmp_path / "ca.pem")}, 200):
            with Proxy(stub.url.replace("http", "https"), env=os.environ | trusted) as proxy:
                assert fetch(proxy.url, CHAT, chat(1)).head == status
    assert stub.received.qsize() == 1


def test_each_event_is_relayed_before_the_next_is_made(stub, url):
    events, arrived = [b"data: 1\n\n", b": ping\n\n", b"data: ", b"2\n\n"], threading.Semaphore(0)

    def answer(handler):
        handler.begin_stream()
        for event in *events, b"":
            assert arrived.acquire(timeout=PATIENCE)
            handler.chunk(event)

    stub.answer = answer
    with opened(url, CHAT, chat(1)) as reply:
        for event in *events, b"":
            arrived.release()
            assert reply.read1() == event


@pytest.mark.parametrize("has_begun", [False, True])
def test_a_client_that_leaves_cancels_its_request(stub, shared, has_begun):
    closed = threading.Event()

    def answer(handler):
        if has_begun:
            handler.begin_stream()
        handler.rfile.read()
        closed.set()

    stub.answer = answer
    client = http.client.HTTPConnection("127.0.0.1", shared[1].port, timeout=PATIENCE)
    client.request("POST", CHAT, chat(1))
    stub.next()
    if has_begun:
        client.getresponse().close()
    assert not closed.is_set()
    client.close()
    assert closed.wait(PATIENCE)


def test_a_stream_that_breaks_off_does_not_look_whole(stub, url):
    def answer(handler):
        handler.begin_stream()
        handler.chunk(b"data: 1\n\n")
        handler.close_connection = True

    stub.answer = answer
    with pytest.raises(http.client.IncompleteRead) as caught:
        fetch(url, CHAT, chat(1))
    assert caught.value.partial == b"data: 1\n\n"


@pytest.mark.skipif(sys.platform != "linux", reason="memory is read from /proc")
def test_200_streams_at_once_lose_no_event_and_memory_stays_level(stub, url, shared):
    everyone = threading.Barrier(200, timeout=PATIENCE)

    def events(name):
        return [
            b'data: {"id": "%s", "text": "%s"}\n\n' % (name, b"%04d" % n * 250) for n in range(30)
        ]

    def answer(handler):
        first, *rest = events(handler.headers["x-name"].encode())
        handler.begin_stream()
        handler.chunk(first)
        everyone.wait()
        for event in *rest, b"":
            handler.chunk(event)

    def is_whole(n):
        reply = fetch(url, CHAT, chat(1, f"Task {n}"), {"x-name": n})
        return reply.body == b"".join(events(b"%d" % n))

    assert shared[1].resident_bytes() < 80e6
    stub.answer, sizes = answer, []
    with ThreadPoolExecutor(200) as threads:
        for _ in range(6):
            assert all(threads.map(is_whole, range(200)))
            sizes.append(shared[1].resident_bytes())
    # Each round relays 6 MB, and its burst may leave the heap that much larger for a while.
    assert min(sizes[3:]) - sizes[0] < 6 * MIB


def test_a_redirect_is_not_followed(stub, url):
    with Stub() as other:
        stub.answer = lambda handler: handler.reply(307, b"", [("location", other.url)])
        reply = fetch(url, CHAT, chat(1))
        assert (reply.head, reply.headers["location"]) == (307, other.url)
        assert other.received.empty()


def test_no_target_leads_to_another_server(stub, url):
    with Stub() as other:
        place = other.url.removeprefix("http://")
        for target in f"{other.url}/x", f"//{place}/x", f"/@{place}/x", f"@{place}/x":
            fetch(url, target, b"", {"host": place})
        assert other.received.empty()
    assert fetch(url, "/v1/%2e%2e/x", b"").head == 400


def test_the_environment_gives_no_key_and_no_proxy(stub, tmp_path):
    (tmp_path / "netrc").write_text("default login me password secret")
    with Stub() as other:
        env = {"NETRC": str(tmp_path / "netrc"), "http_proxy": other.url, "no_proxy": ""}
        with Proxy(stub.url, env={**os.environ, **env, "OPENAI_API_KEY": "secret"}) as proxy:
            fetch(proxy.url, CHAT, chat(1))
        assert other.received.empty()
    assert sorted(stub.next().headers) == ["Content-Length", "Host"]


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"origin": "https://page.example"}, 403),
        ({"origin": "http://localhost:3000"}, 403),
        ({"origin": "null"}, 403),
        ({"sec-fetch-site": "cross-site"}, 403),
        ({"host": "page.example:8787"}, 403),
        ({"host": "localhost.page.example"}, 403),
        ({"host": "[::1"}, 403),
        ({"host": "LocalHost:1"}, 200),
        ({"host": "[::1]:1"}, 200),
        ({"upgrade": "WebSocket", "connection": "Upgrade"}, 426),
        # Java's client offers this with every request.
        ({"upgrade": "h2c", "connection": "Upgrade, HTTP2-Settings", "http2-settings": ""}, 200),
    ],
    ids=str,
)
def test_who_is_served(stub, url, headers, status):
    body = chat(1) if status != 426 else None
    assert fetch(url, CHAT, body, headers, "POST" if body else "GET").head == status
    assert stub.next().body == body if status == 200 else stub.received.empty()


def test_a_body_past_the_limit_gets_413(stub, url):
    # The body never comes, so only its headers can have been judged.
    assert fetch(url, CHAT, None, {"content-length": MIB + 1}).head == 413
    assert fetch(url, "/x", iter([b" " * MIB, b" "]), {"transfer-encoding": "chunked"}).head == 413
    for encoding, pack in PACKERS.items():
        assert fetch(url, CHAT, pack(b" " * 8 * MIB), {"content-encoding": encoding}).head == 413
    assert stub.received.empty()
    assert fetch(url, CHAT, b" " * MIB).head == 200


def test_an_upstream_that_is_down_gives_502_in_the_providers_shape():
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        with Proxy(f"http://127.0.0.1:{unheard.getsockname()[1]}") as proxy:
            paths = "/v1/messages", CHAT, "/v1beta/models/gemini-2.5-pro:generateContent?key=k3y"
            replies = [fetch(proxy.url, path, chat(1)) for path in paths]
            replies.append(fetch(proxy.url, "/v1/models", None, {"anthropic-version": "1"}, "GET"))
            assert "k3y" not in proxy.stop()
    assert {reply.head for reply in replies} == {502}
    claude, gpt, gemini, listing = (json.loads(reply.body) for reply in replies)
    assert (claude["type"], claude["error"]["type"]) == ("error", "api_error") and listing == claude
    assert gpt["error"].keys() == {"message", "type", "param", "code"}
    assert (gemini["error"]["code"], gemini["error"]["status"]) == (502, "UNAVAILABLE")


@pytest.mark.parametrize("encoding", [None, *PACKERS])
def test_usage_is_read_on_the_way(stub, encoding):
    usage = {"prompt_tokens": 400, "prompt_tokens_details": {"cached_tokens": 100}}
    whole = json.dumps({"usage": usage}).encode()
    pack, headers = PACKERS.get(encoding, bytes), [("content-encoding", encoding)] * bool(encoding)
    stream = pack(b'data: {"usage":null}\r\n\r\ndata: %s\r\n\r\ndata: [DONE]\r\n\r\n' % whole)
    with Proxy(stub.url) as proxy:
        stub.answer = lambda each: each.stream([bytes([byte]) for byte in stream], *headers)
        assert fetch(proxy.url, CHAT, chat(1)).body == stream
        stub.answer = lambda each: each.reply(200, pack(whole.replace(b"100", b"300")), headers)
        fetch(proxy.url, CHAT, chat(1, "Another task."))
        assert "50% read from the cache" in proxy.stop()


@pytest.mark.parametrize(
    "event",
    [
        b'{"error": %s}',
        b'{"type":"error","sequence_number":2,"error":%s}',
        b'{"type":"response.failed","response":{"id":"r","status":"failed","error":%s}}',
    ],
)
def test_an_overflow_inside_a_stream_makes_the_retry_smaller(stub, url, event):
    body, error = chat(12, repr(event)), b'{"code":"context_length_exceeded","message":"No."}'
    quoted = json.dumps({"text": f"\ndata: {(event % error).decode()}"}).encode()
    for data in quoted, event % error, b"{}":
        stub.answer = lambda handler, data=data: handler.stream([b"data: %s\n\n" % data])
        assert fetch(url, CHAT, body).body == b"data: %s\n\n" % data
    first, after_quote, after_error = (len(stub.next().body) for _ in range(3))
    assert first == after_quote > after_error


def test_a_compaction_that_is_too_long_for_the_provider_is_made_to_fit(stub, url):
    items = [user("openai-responses", "Mend the build.")]
    for n in range(40):
        items += step("openai-responses", f"c{n}", "", {"command": f"ls {n}"}, f"file{n} " * 200)
    body = json.dumps({"model": "gpt-5", "input": items}).encode()
    refusal = 400, b'{"error": {"code": "context_length_exceeded"}}'
    stub.answer = lambda handler: handler.reply(*refusal if handler.request_body == body else ())
    assert fetch(url, "/v1/responses/compact", body).head == 200
    assert stub.next().body == body and len(stub.next().body) < len(body) / 2


def test_shadow_mode_changes_nothing_and_says_what_it_would(stub):
    with Proxy(stub.url, "--input-limit", "8k", "--shadow") as proxy:
        fetch(proxy.url, CHAT, chat(40))
        printed = proxy.stop()
    assert stub.next().body == chat(40)
    before, after = re.search(r"shadow: cleared .*: (\S+) -> (\S+) tokens", printed).groups()
    saved = int(before.replace(",", "")) - int(after.replace(",", ""))
    assert f"would have saved {saved:,} of {before} input tokens" in printed


def test_what_it_prints(stub):
    with Proxy(f"{stub.url}/api/v1/", "--input-limit", "8k", "--allow-host", "Weir.test") as proxy:
        headers = {"authorization": "Bearer s3cret", "host": "weir.test"}
        fetch(proxy.url, f"{CHAT}?key=s3cret", chat(40, "s3cret"), headers)
        fetch(proxy.url, "/chat/completions", b'{"messages": [{"role": "s3cret"}], s3cret}')
        fetch(proxy.url, "/chat/completions", b'{"model": "gpt-5", "messages": [{"s3cret": 1}]}')
        assert fetch(proxy.url, CHAT, b"", {"x-api-key": "s3cret\x00"}).head == 400
        printed = proxy.stop(signal.SIGINT)
    assert stub.next().head == "POST /api/v1/chat/completions?key=s3cret"
    assert stub.next().head == "POST /api/v1/chat/completions"
    assert proxy.process.returncode == 0 and proxy.url.startswith("http://127.0.0.1:")
    assert f"ANTHROPIC_BASE_URL={proxy.url}\n" in printed
    assert f"OPENAI_BASE_URL={proxy.url}\n" in printed
    assert " cleared (" in printed and " unmanaged (unreadable" in printed
    assert printed.splitlines()[-1].startswith("Totals: 1 request, saved ")
    assert "s3cret" not in printed and "Traceback" not in printed


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        (["--upstream", "api.example"], "must be a URL"),
        (["--upstream", "http://me:s3cret@127.0.0.1"], "takes no user"),
        (["--upstream", "http://127.0.0.1?key=s3cret"], "takes no user"),
        (["--policy", "two.toml"], "only one can serve"),
        (["--store", "two.toml"], "cannot be used as a SQLite store"),
        (["--store", "sql://me:s3cret@127.0.0.1"], "must be a redis"),
        (["--outbound-proxy", "socks5://me:s3cret@127.0.0.1"], "--outbound-proxy must be a URL"),
        (["--host", ""], "it is empty"),
        ([], "cannot listen on 127.0.0.1"),
    ],
)
def test_a_bad_option_is_named(stub, options, complaint, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "two.toml").write_text("[one]\nkeep_recent = 1\n[two]\nkeep_recent = 2\n")
    taken = ["--port", str(stub.server_port)]
    result = CliRunner().invoke(main, ["serve", "--upstream", stub.url, *taken, *options])
    assert result.exit_code and complaint in result.stderr and "s3cret" not in result.stderr

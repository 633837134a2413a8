"""The proxy stays up: memory, other users' streams, its output and its connections."""

import asyncio
import gzip
import http.client
import json
import os
import select
import signal
import socket
import ssl
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest
import trustme

from tests.support.proxies import PATIENCE, Proxy, Stub, fetch, in_this_process, opened
from tokenweir import WindowPool, _core
from tokenweir.proxy import Upstream
from tokenweir.proxy._upstream import Outgoing, new_session, send

CHAT, MIB = "/v1/chat/completions", 1 << 20
HI, ROLES = {"role": "user", "content": "Hi"}, ("user", "assistant")


def chat(*messages, **fields):
    body = {"model": "gpt-5", "messages": messages or [HI], **fields}
    return json.dumps(body, separators=(",", ":")).encode()


def said(text, **fields):
    return chat({"role": "user", "content": text}, **fields)


@pytest.fixture
def stub():
    with Stub() as stub:
        yield stub


def dense_call(size):
    arguments = json.dumps({"a": [0] * (size // 2)}, separators=(",", ":"))
    call = {"id": "a", "type": "function", "function": {"name": "f", "arguments": arguments}}
    result = {"role": "tool", "tool_call_id": "a", "content": "ok"}
    return chat(HI, {"role": "assistant", "tool_calls": [call]}, result, HI)


SHAPES = {
    "numbers for messages": lambda size: chat(*[0] * (size // 2)),
    "tiny messages": lambda size: chat(*[HI] * (size // 31)),
    "repeated fields": lambda size: chat()[:-1] + b',"a":0' * (size // 6) + b"}",
    "repeated histories": lambda size: chat()[:-1] + b',"messages":[]' * (size // 14) + b"}",
    "tiny lists": lambda size: chat(metadata=[[0]] * (size // 4)),
    "dense arguments": dense_call,
    "one word": lambda size: said("y" * size),
    "half a surrogate pair": lambda size: said("a\n" * (size // 3) + "\ud800"),
    "a model's name": lambda size: chat(model="m" * size),
}


@pytest.mark.skipif(sys.platform != "linux", reason="memory is read from /proc")
@pytest.mark.parametrize("shape", SHAPES)
def test_memory_grows_by_a_small_factor_whatever_the_shape(stub, shape):
    def peak():
        status = Path(f"/proc/{proxy.process.pid}/status").read_text()
        return 1024 * int(status.split("VmHWM:")[1].split()[0])

    body = SHAPES[shape](3_900_000)
    with Proxy(stub.url) as proxy:
        fetch(proxy.url, CHAT, chat())
        before = peak()
        assert fetch(proxy.url, CHAT, body).head == 200
        assert peak() - before < 8 * len(body) + 20 * MIB


def test_a_dense_body_goes_on_unchanged_and_the_library_still_reads_it(stub):
    body = chat(metadata=[0] * 200_000)
    with Proxy(stub.url) as proxy:
        assert fetch(proxy.url, CHAT, body).head == 200 and stub.next().body == body
        assert "unmanaged (unreadable" in proxy.stop()
    assert WindowPool().prepare_json("openai-chat", body).plan.body == body


@pytest.mark.parametrize("is_packed", [False, True])
def test_past_the_total_in_flight_a_client_is_told_to_retry(stub, is_packed):
    body, headers, release = chat(metadata="y" * 3 * MIB), {}, threading.Event()
    if is_packed:
        body, headers = gzip.compress(body), {"content-encoding": "gzip"}
    stub.answer = lambda handler: (release.wait(PATIENCE), handler.reply())
    with Proxy(stub.url, "--max-in-flight", 2) as proxy, ThreadPoolExecutor() as threads:
        # It is over the total, but alone.
        first = threads.submit(fetch, proxy.url, CHAT, body, headers)
        assert stub.next().body == body
        refused = fetch(proxy.url, "/v1/messages", body, headers)
        assert (refused.head, refused.headers["retry-after"]) == (503, "1")
        assert json.loads(refused.body)["error"]["type"] == "overloaded_error"
        assert fetch(proxy.url, "/tokenweir/health", method="GET").head == 200
        release.set()
        assert first.result().head == 200
        assert fetch(proxy.url, CHAT, body, headers).head == 200
        metrics = fetch(proxy.url, "/tokenweir/metrics", method="GET").body
    assert b"tokenweir_proxy_in_flight_bytes 0.0" in metrics
    assert b'tokenweir_proxy_errors_total{status="503"} 1.0' in metrics


def test_others_are_served_while_one_history_is_counted(stub):
    counting, release = threading.Event(), threading.Event()

    def tokenizer(text):
        if text == "A long history":
            counting.set()
            assert release.wait(PATIENCE)
        return len(text)

    def clients(url):
        with ThreadPoolExecutor() as threads:
            long = threads.submit(fetch, url, CHAT, said("A long history"))
            assert counting.wait(PATIENCE)
            other = fetch(url, CHAT, chat())
            was_counting = not long.done()
            release.set()
            return other.head, was_counting, long.result().head

    async def main():
        async with in_this_process(stub.url, WindowPool(tokenizer=tokenizer)) as url:
            return await asyncio.to_thread(clients, url)

    assert asyncio.run(main()) == (200, True, 200)


@pytest.mark.parametrize("for_server", [False, True])
def test_only_a_servers_large_body_is_counted_without_the_gil(for_server):
    turns = ({"role": "user", "content": f"turn {n} " * 40} for n in range(20_000))
    body = _core.BodyReader(for_server=for_server).read("openai-chat", chat(*turns), None)
    session, go, ran = _core.Session("openai-chat", "o200k_base"), threading.Event(), []
    other = threading.Thread(target=lambda: ran.append(go.wait()))
    interval = sys.getswitchinterval()
    # Now another thread runs only if this one lets go.
    sys.setswitchinterval(1000)
    try:
        other.start()
        go.set()
        session.take_in(body)
        assert bool(ran) == for_server
    finally:
        sys.setswitchinterval(interval)
        other.join()


@pytest.mark.parametrize("is_read_at_last", [False, True])
def test_output_that_nobody_reads_stalls_neither_requests_nor_the_exit(stub, is_read_at_last):
    command = [sys.executable, "-m", "tokenweir", "serve", "--upstream", stub.url, "--port", "0"]
    with subprocess.Popen([*command, "--log-format", "json"], stdout=subprocess.PIPE) as process:
        try:
            url = json.loads(process.stdout.readline())["url"]
            assert {fetch(url, "/..").head for _ in range(2000)} == {400}
            assert fetch(url, CHAT, chat()).head == 200
            process.terminate()
            if is_read_at_last:
                *notices, last = map(json.loads, process.stdout)
                dropped = [line["lines"] for line in notices if line["kind"] == "lines_dropped"]
                assert dropped and len(notices) - len(dropped) + sum(dropped) == 2000
                assert (last["kind"], last["requests"]) == ("totals", 1)
            assert process.wait(PATIENCE) == 0
        finally:
            process.kill()


def test_a_kept_connection_is_used_again_unless_the_upstream_has_closed_it(stub):
    sockets = []
    stub.answer = lambda handler: (sockets.append(handler.connection), handler.reply())

    async def main():
        async with new_session() as session:
            for n in range(3):
                if n == 2:
                    # The loop does not run between this and the next request.
                    sockets[0].shutdown(socket.SHUT_RDWR)
                url = Upstream(stub.url).url_for(CHAT)
                async with await send(session, "POST", url, Outgoing({}, chat())) as reply:
                    assert await reply.read() == b"{}"

    asyncio.run(main())
    assert sockets[0] is sockets[1] is not sockets[2] and len(sockets) == 3


def test_a_request_that_the_upstream_may_have_begun_is_not_repeated(stub):
    with Proxy(stub.url) as proxy:
        assert fetch(proxy.url, CHAT, chat()).head == 200
        stub.answer = lambda handler: setattr(handler, "close_connection", True)
        assert fetch(proxy.url, CHAT, chat()).head == 502
    assert stub.received.qsize() == 2


def test_an_outbound_proxy_gets_the_request_and_its_own_password(stub):
    with Stub() as outbound:
        env = {**os.environ, "TOKENWEIR_OUTBOUND_PROXY": outbound.url.replace("//", "//me:s3cret@")}
        with Proxy(stub.url, env=env) as proxy:
            assert fetch(proxy.url, CHAT, chat(), {"authorization": "Bearer k"}).head == 200
            assert "s3cret" not in proxy.stop()
        got = outbound.next()
    assert got.head == f"POST {stub.url}{CHAT}" and stub.received.empty()
    assert got.headers["proxy-authorization"] == "Basic bWU6czNjcmV0"
    assert got.headers["authorization"] == "Bearer k"


def test_tls_is_tunnelled_through_an_outbound_proxy(tmp_path):
    authority, context, stub = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), Stub()
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    stub.socket = context.wrap_socket(stub.socket, server_side=True)

    def tunnel(handler):
        with socket.create_connection(stub.server_address) as far:
            handler.begin(200, ())
            other = {far: handler.connection, handler.connection: far}
            while data := (ready := select.select(other, (), ())[0][0]).recv(MIB):
                other[ready].sendall(data)

    env, body = {**os.environ, "SSL_CERT_FILE": str(tmp_path / "ca.pem")}, chat(a="y" * 3 * MIB)
    with stub, Stub() as outbound:
        outbound.answer, url = tunnel, stub.url.replace("http", "https")
        with Proxy(url, "--outbound-proxy", outbound.url, env=env) as proxy:
            for _ in range(2):
                assert fetch(proxy.url, CHAT, body, {"authorization": "Bearer k"}).head == 200
                assert stub.next().body == body
        got = outbound.next()
    assert got.head == f"CONNECT 127.0.0.1:{stub.server_port}" and outbound.received.empty()
    assert "authorization" not in got.headers


@pytest.mark.parametrize("drain", [0, 60])
def test_the_drain_says_whether_a_reply_may_end(stub, drain):
    release = threading.Event()

    def answer(handler):
        handler.begin_stream()
        handler.chunk(b"data: 1\n\n")
        release.wait(PATIENCE)
        handler.chunk(b"")

    stub.answer = answer
    with Proxy(stub.url, "--drain", drain) as proxy, opened(proxy.url, CHAT, chat()) as reply:
        proxy.process.send_signal(signal.SIGTERM)
        if drain:
            with pytest.raises(ConnectionError):
                while True:
                    fetch(proxy.url, "/tokenweir/health", method="GET")
            release.set()
            assert reply.read() == b"data: 1\n\n"
        assert proxy.process.wait(PATIENCE / 2) == 0
        release.set()


def test_clients_that_leave_before_their_reply_take_no_thread_and_no_memory_with_them(stub):
    stub.answer = lambda handler: handler.rfile.read()
    with Proxy(stub.url) as proxy:
        for _ in range(40):
            with closing(http.client.HTTPConnection("127.0.0.1", proxy.port)) as client:
                client.request("POST", CHAT, chat())
                stub.next()
        stub.reset()
        assert fetch(proxy.url, CHAT, chat()).head == 200
        metrics = fetch(proxy.url, "/tokenweir/metrics", method="GET").body
        assert "Traceback" not in proxy.stop()
    assert b"tokenweir_proxy_in_flight_bytes 0.0" in metrics


def test_a_summary_after_one_stream_holds_up_neither_its_credentials_other_calls_nor_the_exit(stub):
    asked, release = threading.Event(), threading.Event()
    turns = [{"role": role, "content": f"{n} word " * 300} for n in range(30) for role in ROLES]
    long = chat(*turns, HI, stream=True)

    def answer(handler):
        if handler.request_body == long:
            return handler.stream([b'data: {"error": {"code": "context_length_exceeded"}}\n\n'])
        if b"summary" in handler.request_body:
            asked.set()
            release.wait(2 * PATIENCE)
        return handler.reply()

    stub.answer = answer
    with Proxy(stub.url, "--summarizer", "model") as proxy:
        fetch(proxy.url, CHAT, long)
        assert asked.wait(PATIENCE)
        assert fetch(proxy.url, CHAT, chat()).head == 200
        assert "Traceback" not in proxy.stop()
    release.set()

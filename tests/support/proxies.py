"""`tokenweir serve` as a process, and an upstream that does as a test says."""

import http.client
import json
import queue
import signal
import subprocess
import sys
import threading
from contextlib import asynccontextmanager, contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit

PATIENCE = 30


class Proxy:
    """A restart keeps the port. `lines` is all that it has printed."""

    def __init__(self, upstream, *options, env=None):
        self._command = [sys.executable, "-m", "tokenweir", "serve", "--upstream", upstream]
        self._command += map(str, options)
        self._env, self.port, self.lines = env, 0, []

    def start(self):
        self.process = subprocess.Popen(
            [*self._command, "--port", str(self.port)],
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            env=self._env,
        )
        first = self.process.stdout.readline()
        is_json = first.startswith("{")
        assert is_json or first.startswith("Listening on "), first + self.process.stdout.read()
        self.lines.append(first)
        while not is_json and "GEMINI" not in self.lines[-1]:
            self.lines.append(next(self.process.stdout))
        self.url = json.loads(first)["url"] if is_json else first.split()[2]
        self.port = urlsplit(self.url).port
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()
        return self

    def _read(self):
        with self.process.stdout as lines:
            for line in lines:
                self.lines.append(line)

    def stop(self, how=signal.SIGTERM):
        """Returns all that it printed."""
        self.process.send_signal(how)
        self.process.wait(PATIENCE)
        self._reader.join()
        return "".join(self.lines)

    def line_with(self, text):
        return next(line for line in self.lines if text in line)

    def resident_bytes(self):
        return resident_bytes(self.process.pid)

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.stop(signal.SIGKILL)


@asynccontextmanager
async def in_this_process(upstream, pool=None, accounts=None):
    """Gives the URL of a proxy on the running loop."""
    from tokenweir import WindowPool, proxy

    server = proxy.Proxy(pool or WindowPool(), accounts or proxy.Accounts())
    async with server.serving(proxy.Upstream(upstream)) as (url,):
        yield url


def resident_bytes(pid):
    return 1024 * int(Path(f"/proc/{pid}/status").read_text().split("VmRSS:")[1].split()[0])


class Message(NamedTuple):
    #: A reply's status, or a request's method and target.
    head: object
    headers: http.client.HTTPMessage
    body: bytes


@contextmanager
def opened(url, target, body=None, headers=(), method="POST"):
    """The reply, unread. No header is added but `Host` and the body's length."""
    connection = http.client.HTTPConnection(urlsplit(url).netloc, timeout=PATIENCE)
    headers = list(headers.items() if isinstance(headers, dict) else headers)
    names = {name.lower() for name, _ in headers}
    try:
        connection.putrequest(method, target, "host" in names, skip_accept_encoding=True)
        if isinstance(body, bytes) and "content-length" not in names:
            headers.append(("content-length", len(body)))
        for name, value in headers:
            connection.putheader(name, value)
        connection.endheaders(body, encode_chunked="transfer-encoding" in names)
        with connection.getresponse() as reply:
            yield reply
    finally:
        connection.close()


def fetch(*arguments, **options):
    with opened(*arguments, **options) as reply:
        return Message(reply.status, reply.headers, reply.read())


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("content-length", 0)))
        self.request_body = body
        self.server.received.put(Message(f"{self.command} {self.path}", self.headers, body))
        with suppress(ConnectionError):
            self.server.answer(self)

    do_GET = do_HEAD = do_DELETE = do_CONNECT = do_POST

    def log_message(self, *_):
        pass

    def reply(self, status=200, body=b"{}", headers=()):
        self.begin(status, [*headers, ("content-length", len(body))])
        if self.command != "HEAD":
            self.wfile.write(body)

    def begin(self, status, headers):
        self.send_response_only(status)
        for name, value in headers:
            self.send_header(name, value)
        self.end_headers()

    def begin_stream(self, *headers):
        kind = ("content-type", "text/event-stream"), ("transfer-encoding", "chunked")
        self.begin(200, [*kind, *headers])

    def chunk(self, data):
        """An empty one ends the stream."""
        self.wfile.write(b"%x\r\n%s\r\n" % (len(data), data))

    def stream(self, chunks, *headers):
        self.begin_stream(*headers)
        for data in *chunks, b"":
            self.chunk(data)


class Stub(ThreadingHTTPServer):
    """`answer` is called with the handler of each request."""

    request_queue_size = 1024

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.reset()

    def reset(self):
        self.received, self.answer = queue.Queue(), _Handler.reply

    def next(self):
        return self.received.get(timeout=PATIENCE)

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

"""A real Redis or Valkey on loopback."""

import functools
import socket
import subprocess
import time
from pathlib import Path

import pytest
import redis

_ENSURE = Path(__file__).parents[2] / "scripts" / "ensure-redis"


@functools.cache
def _program():
    found = subprocess.run(["sh", _ENSURE, "--no-install"], capture_output=True, text=True)
    if found.returncode:
        pytest.fail("These tests need Redis or Valkey: run scripts/ensure-redis.", pytrace=False)
    return found.stdout.strip()


class RedisServer:
    """It logs each write to `folder`, so what it acknowledged is there after a kill."""

    def __init__(self, folder):
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            port = probe.getsockname()[1]
        self.url = f"redis://127.0.0.1:{port}"
        self.client = redis.Redis.from_url(self.url)
        self._options = ["--bind", "127.0.0.1", "--port", str(port), "--dir", folder]
        self._options += ["--appendonly", "yes", "--appendfsync", "no", "--save", ""]

    def start(self):
        self.process = subprocess.Popen([_program(), *self._options], stdout=subprocess.DEVNULL)
        deadline = time.monotonic() + 30
        while self.process.poll() is None and time.monotonic() < deadline:
            try:
                self.client.dbsize()
                return self
            except redis.ConnectionError:
                time.sleep(0.01)
        self.kill()
        raise RuntimeError("the Redis server did not start")

    def kill(self):
        self.process.kill()
        self.process.wait()
        self.client.close()

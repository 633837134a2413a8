"""The Codex CLI works through the proxy. `TOKENWEIR_CODEX` is the program's path.

All of it runs in a network namespace that has only loopback.
"""

import json
import os
import shlex
import signal
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.proxies import Proxy
from tokenweir.testing import Call, FakeProvider, Reply

LIMIT, STEPS = 20_000, 30
TASK = "Read each note, and say when you are done."
SETTINGS = """
model = "gpt-5.2"
approval_policy = "never"
sandbox_mode = "read-only"
web_search = "disabled"
cli_auth_credentials_store = "file"
check_for_update_on_startup = false
analytics.enabled = false
feedback.enabled = false
otel = { exporter = "none", trace_exporter = "none", metrics_exporter = "none" }
features = { shell_snapshot = false, remote_models = false, responses_websockets = true }
"""


@pytest.mark.skipif("TOKENWEIR_CODEX" not in os.environ, reason="TOKENWEIR_CODEX is not set")
def test_codex_finishes_a_task_that_would_not_fit(tmp_path):
    isolated = ["unshare", "--map-root-user", "--net", sys.executable]
    if subprocess.run([*isolated, "-c", ""]).returncode:
        pytest.skip("this system allows no network namespace, and Codex runs only in one")
    root = Path(__file__).parents[1]
    subprocess.run([*isolated, "-m", "tests.test_proxy_codex", tmp_path], cwd=root, check=True)


def run_codex(folder):
    assert [name for _, name in socket.if_nameindex()] == ["lo"]
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    home, notes = folder / "home", folder / "notes"
    (home / ".codex").mkdir(parents=True)
    (home / ".codex" / "config.toml").write_text(SETTINGS)
    notes.mkdir()
    for n in range(STEPS):
        (notes / f"{n}.txt").write_text("".join(f"note {n} line {k}\n" for k in range(150)))

    def reply(received):
        # Codex's history tells the step, since a request is sent again after the restart.
        calls = [item for item in received.body["input"] if item.get("type") == "function_call"]
        step = int(json.loads(calls[-1]["arguments"])["cmd"][4:-4]) + 1 if calls else 0
        if step == STEPS // 2 and not restarts:
            restarts.append(proxy.stop(signal.SIGKILL))
            proxy.start()
        if step == STEPS:
            return "All notes are read."
        call = Call("exec_command", {"cmd": f"cat {step}.txt", "login": False})
        return Reply("", [call], f"Note {step} is next.")

    fake, restarts = FakeProvider("openai-responses", reply, input_limit=LIMIT), []
    options = "--input-limit", LIMIT, "--store", folder / "state.db"
    with fake.serve() as upstream, Proxy(upstream, *options) as proxy:
        advised = shlex.split(proxy.line_with("Codex"))[2:]
        websockets = "-c", "model_providers.tokenweir.supports_websockets=true"
        done = subprocess.run(
            [
                os.environ["TOKENWEIR_CODEX"],
                *advised,
                *websockets,
                "exec",
                "--skip-git-repo-check",
                TASK,
            ],
            cwd=notes,
            env={"HOME": str(home), "PATH": "/usr/bin:/bin", "OPENAI_API_KEY": "dummy"},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=120,
        )
        printed = proxy.stop()

    assert done.returncode == 0 and done.stdout.strip() == "All notes are read.", done.stderr
    assert restarts and fake.refusals == 0
    assert "answered 426" in printed and " cleared (" in printed and "unmanaged" not in printed
    assert "% read from the cache" in printed
    last = json.dumps(fake.received[-1].body)
    assert TASK in last and f"note {STEPS - 1} line 99" in last and "note 0 line 99" not in last


if __name__ == "__main__":
    run_codex(Path(sys.argv[1]))

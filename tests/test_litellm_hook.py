"""`ContextHook` in LiteLLM's `Router`, and in its proxy where `litellm[proxy]` is installed."""

import asyncio
import importlib.util
import json
import socket
import subprocess
import sys
import time
from contextlib import ExitStack

import httpx2
import litellm
import pytest

from tests.support import hosts
from tests.support.hosts import Run, quoted, shell
from tokenweir.integrations.litellm import ContextClient, ContextHook
from tokenweir.testing import Call, FakeProvider, Reply

FORMATS = pytest.mark.parametrize("format", ["anthropic", "openai-chat"])
#: A proxy has no fake clock, so Tier 1 goes by the number of results.
POLICY = {"clear_after_results": 3, "keep_recent": 1, "min_saving": 0}
KEYS = """
from litellm.proxy._types import UserAPIKeyAuth

async def auth(request, api_key):
    return UserAPIKeyAuth(api_key=api_key)
"""
CALLBACKS = f"""
from litellm.proxy.proxy_server import app
from tokenweir import Policy
from tokenweir.integrations.litellm import ContextHook

hook = ContextHook(policy=Policy(**{POLICY}), input_limit=6000)

async def totals():
    windows = [entry.window for entry in hook.pool._live.entries.values()]
    return [[window.totals.requests, window.totals.tokens_billed] for window in windows]

app.router.add_api_route("/totals", totals)
app.router.routes.insert(0, app.router.routes.pop())
"""


class Routed(hosts.LiteLLM):
    def __init__(self, fake, url, mode, options):
        super().__init__(fake, url, mode, {})
        self.adapter, self.key = ContextHook(**options), "one"
        litellm.callbacks = [self.adapter]
        deployment = hosts.litellm_deployment(fake.format, url)
        models = [{"model_name": "alias", "litellm_params": deployment}]
        self.router = litellm.Router(model_list=models, num_retries=0)
        self.format = fake.format

    def reply(self, messages):
        request = hosts.litellm_parameters(self.format) | {"model": "alias", "messages": messages}
        request["metadata"] = {"user_api_key_hash": self.key}
        return asyncio.run(self.router.acompletion(**request))


@pytest.fixture
def start(monkeypatch):
    for name in "callbacks", "success_callback", "failure_callback", "_async_success_callback":
        monkeypatch.setattr(litellm, name, [])
    with ExitStack() as stack:
        yield lambda format, **options: Run((Routed, format, ""), stack, **options)


@FORMATS
def test_both_tiers_fire_behind_an_alias(start, format):
    run = start(format)
    ref = run.clear()
    run.fake.queue(Reply(calls=[Call("recall", {"ref": ref})], thinking="Fetch it."))
    run.host.ask("Show it.")
    assert quoted(shell("first-0-0")) in run.sent
    stored = run.task("upstream", 10)
    assert "<earlier_conversation>" in run.sent
    assert "earlier_conversation" not in repr(stored)
    assert run.fake.refusals == 0
    assert run.window.totals.tokens_billed == sum(each.tokens for each in run.fake.received)


def test_after_an_overflow_the_next_try_fits(start):
    run = start("anthropic", input_limit=100_000)
    with pytest.raises(litellm.ContextWindowExceededError):
        run.task("upstream", 12)
    run.host.reply(run.host.histories["first"])
    assert run.fake.refusals == 1


def test_after_a_refused_edit_the_next_try_goes_out_unchanged(start):
    run = start("openai-chat")
    run.clear()
    run.fake.fail(400)
    with pytest.raises(litellm.BadRequestError):
        run.host.ask("Go on.")
    run.host.reply(run.host.histories["first"])
    assert quoted(shell("first-0-0")) in run.sent
    assert (run.events[-1].kind, run.events[-1].reason) == ("unmanaged", "edit_refused")


def test_a_refusal_of_an_untouched_request_is_not_blamed_on_us(start):
    run = start("openai-chat")
    run.fake.fail(400)
    with pytest.raises(litellm.BadRequestError):
        run.host.ask("Go on.")
    run.host.reply(run.host.histories["first"])
    assert "unmanaged" not in run.kinds


def test_claude_is_cached_behind_an_alias(start):
    run = start("anthropic")
    run.task("first", 4)
    assert run.fake.received[-1].cache_read > 0.7 * run.fake.received[-1].tokens


def test_keys_share_no_window(start):
    run = start("openai-chat")
    messages = run.task("first", 2)[:-1]
    run.host.key = "two"
    run.host.reply(messages)
    assert run.host.adapter.pool.size == 2


def test_what_cannot_fit_is_left_to_the_provider(start):
    run = start("anthropic", input_limit=50)
    run.host.ask("word " * 500)
    assert (run.events[-1].kind, run.events[-1].reason) == ("unmanaged", "does_not_fit")
    with pytest.raises(litellm.ContextWindowExceededError):
        run.host.ask("word " * 9000)


def test_a_request_that_it_cannot_read_goes_out_unchanged(caplog):
    request = {"model": "claude-opus-5-5", "messages": [{"role": 3}]}
    assert asyncio.run(ContextHook().async_pre_call_deployment_hook(request, "acompletion")) is None
    assert "unmanaged" in caplog.text


@pytest.fixture(scope="module")
def proxy(tmp_path_factory):
    if importlib.util.find_spec("litellm_proxy_extras") is None:
        pytest.skip("litellm[proxy] is not installed")
    folder = tmp_path_factory.mktemp("proxy")
    fakes = {name: FakeProvider(name, input_limit=6000) for name in ("anthropic", "openai-chat")}
    with ExitStack() as stack:
        models = [
            {
                "model_name": name,
                "litellm_params": hosts.litellm_deployment(
                    name, stack.enter_context(hosts.served(fake))
                ),
            }
            for name, fake in fakes.items()
        ]
        config = {
            "model_list": models,
            "litellm_settings": {"callbacks": ["weir.hook"]},
            "general_settings": {"custom_auth": "keys.auth", "master_key": "sk-" + "test" * 10},
        }
        (folder / "config.yaml").write_text(json.dumps(config))
        (folder / "weir.py").write_text(CALLBACKS)
        (folder / "keys.py").write_text(KEYS)
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = free.getsockname()[1]
        command = [sys.executable, "-c", "from litellm import run_server; run_server()"]
        command += f"--config config.yaml --host 127.0.0.1 --port {port} --telemetry False".split()
        server = stack.enter_context(subprocess.Popen(command, cwd=folder))
        stack.callback(server.terminate)
        client = stack.enter_context(httpx2.Client(base_url=f"http://127.0.0.1:{port}", timeout=60))
        for _ in range(600):
            assert server.poll() is None
            try:
                client.get("/health/liveliness")
                break
            except httpx2.TransportError:
                time.sleep(0.3)
        yield client, fakes


class ProxyClient(hosts.LiteLLM):
    def __init__(self, client, format, mode):
        self.http, self.format, self.mode, self.histories = client, format, mode, {}
        self.client, self.key = ContextClient(), "sk-one"
        self.parameters = {"model": hosts.MODELS[format]}

    def reply(self, messages):
        body = hosts.litellm_parameters(self.format) | {"model": self.format, "messages": messages}
        body.pop("extra_headers", None)
        if self.mode == "stream":
            body |= {"stream": True, "stream_options": {"include_usage": True}}
        headers = {"authorization": f"Bearer {self.key}"}
        response = self.http.post("/chat/completions", json=body, headers=headers)
        assert response.status_code == 200, response.text
        if self.mode != "stream":
            return litellm.ModelResponse(**response.json())
        lines = [line[6:] for line in response.text.splitlines() if line.startswith("data: {")]
        return litellm.stream_chunk_builder(
            [litellm.ModelResponseStream(**json.loads(line)) for line in lines]
        )


@FORMATS
@pytest.mark.parametrize("mode", ["plain", "stream"])
def test_the_real_proxy_clears_compacts_and_records(proxy, format, mode):
    client, fakes = proxy
    fake, host = fakes[format], ProxyClient(client, format, mode)
    fake.received.clear()
    known = len(client.get("/totals").json())
    for task in range(4):
        for step in range(4):
            call = Call("shell", {"command": f"{mode}-{task}-{step}"})
            fake.queue(Reply(f"A long remark {step}. " * 80, [call], thinking="Next."))
        fake.queue(Reply("Done."))
        messages = host.ask(f"Survey {mode} {task}.")

    bodies = json.dumps([each.body for each in fake.received])
    assert "[cleared: shell result" in bodies
    assert "<earlier_conversation>" in bodies
    assert fake.refusals == 0
    expected = [len(fake.received), sum(each.tokens for each in fake.received)]
    for _ in range(50):
        # A stream's usage is logged after the reply has gone out.
        if (totals := client.get("/totals").json()[known:]) == [expected]:
            break
        time.sleep(0.1)
    assert totals == [expected]

    host.key = "sk-two"
    host.reply(messages[:-1])
    assert len(client.get("/totals").json()) == known + 2

"""Which upstream `run` chooses, and how it points a command at the proxy. Nothing is started."""

import json
import tomllib
from pathlib import Path

import pytest

from tokenweir import InvalidOption
from tokenweir.cli._run_clients import ANTHROPIC, GEMINI, OPENAI, client_for

PROXY, OWN, OTHER = "http://127.0.0.1:1", "https://own.example/v1", "https://other.example"
API, CHATGPT = "https://api.openai.com/v1", "https://chatgpt.com/backend-api/codex"
KEY = {".codex/auth.json": '{"OPENAI_API_KEY": "dummy"}'}
LOG_IN = {".codex/auth.json": '{"auth_mode": "chatgpt", "OPENAI_API_KEY": "dummy"}'}
PROVIDER = f'model_provider = "own"\nmodel_providers.own.base_url = "{OWN}"'


def settings(url, **more):
    return json.dumps({"env": {ANTHROPIC: url, **more}})


@pytest.fixture
def client(tmp_path, monkeypatch):
    (tmp_path / "project").mkdir()
    monkeypatch.chdir(tmp_path / "project")

    def make(command, env=(), files=()):
        for name, text in dict(files).items():
            (tmp_path / name).parent.mkdir(exist_ok=True)
            (tmp_path / name).write_text(text)
        return client_for(command, {"HOME": str(tmp_path), **dict(env)})

    return make


def upstreams(client):
    return [client.upstream(variable) for variable in client.variables]


def pointed(client):
    client.point_at(dict.fromkeys(client.variables, PROXY), Path.cwd())
    return client


@pytest.mark.parametrize(
    ("command", "env", "files", "upstream"),
    [
        (["claude"], {OPENAI: OTHER, ANTHROPIC: ""}, {}, "https://api.anthropic.com"),
        (["/opt/bin/claude.exe"], {ANTHROPIC: OWN}, {}, OWN),
        (["claude"], {ANTHROPIC: OTHER}, {".claude/settings.json": settings(OWN)}, OWN),
        (["claude"], {"CLAUDE_CONFIG_DIR": "../c"}, {"c/settings.json": settings(OWN)}, OWN),
        (["claude", f"--settings={settings(OWN)}"], {}, {".claude/settings.json": "{}"}, OWN),
        (["claude", "--", "--settings", settings(OTHER)], {ANTHROPIC: OWN}, {}, OWN),
        (
            ["claude", "--setting-sources", "project"],
            {ANTHROPIC: OWN},
            {".claude/settings.json": settings(OTHER)},
            OWN,
        ),
        (["codex"], {}, KEY, API),
        (["codex"], {"OPENAI_API_KEY": "dummy"}, {}, API),
        (["codex"], {"CODEX_API_KEY": "dummy"}, LOG_IN, API),
        (["codex"], {}, {}, CHATGPT),
        (["codex"], {OPENAI: OTHER, "OPENAI_API_KEY": "dummy"}, LOG_IN, CHATGPT),
        (["codex"], {OPENAI: OWN}, {}, OWN),
        (["codex"], {OPENAI: OTHER}, {".codex/config.toml": f'openai_base_url = "{OWN}"'}, OWN),
        (["codex"], {"CODEX_HOME": "../c"}, {"c/config.toml": PROVIDER}, OWN),
        (["codex", "-p", "work"], {}, {".codex/work.config.toml": PROVIDER}, OWN),
        (["codex", "-cmodel_provider=openai"], {}, {".codex/config.toml": PROVIDER, **KEY}, API),
        (["codex", "exec", "--config", f"openai_base_url={OWN}"], {}, {}, OWN),
    ],
)
def test_an_agents_upstream_is_where_it_would_have_sent(client, command, env, files, upstream):
    assert upstreams(client(command, env, files)) == [upstream]


def test_each_sdk_keeps_its_own_upstream(client):
    assert upstreams(client(["python"], {GEMINI: OWN})) == ["https://api.anthropic.com", API, OWN]


@pytest.mark.parametrize("name", ["settings.json", "settings.local.json"])
def test_a_project_cannot_choose_where_the_key_goes(client, name):
    claude = client(["claude"], files={f"project/.claude/{name}": settings(OTHER)})
    with pytest.raises(InvalidOption, match="--upstream"):
        upstreams(claude)
    assert pointed(claude).command[1] == "--settings"


def test_the_home_folder_is_no_project(client, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert upstreams(client(["claude"], files={".claude/settings.json": settings(OWN)})) == [OWN]


@pytest.mark.parametrize(
    ("command", "files", "message"),
    [
        (["claude"], {".claude/settings.json": "[1]"}, "settings.json: cannot read"),
        (["claude", "--settings", "missing.json"], {}, "missing.json: No such file"),
        (["codex"], {".codex/config.toml": "= 1"}, "config.toml: cannot read"),
        (["codex", "--oss"], {}, "a provider with a base_url"),
        (["codex", "-c", "model_provider=ollama"], {}, "a provider with a base_url"),
    ],
)
def test_an_upstream_is_never_guessed(client, command, files, message):
    with pytest.raises(InvalidOption, match=message):
        client(command, files=files)


@pytest.mark.parametrize(
    ("env", "search"),
    [({}, "true"), ({"ENABLE_TOOL_SEARCH": "false"}, "false"), ({ANTHROPIC: OWN}, None)],
)
def test_claude_code_loads_tools_as_it_would_have(client, env, search):
    claude = pointed(client(["claude", "-c"], env))
    assert claude.command == ["claude", "-c"]
    assert (claude.env[ANTHROPIC], claude.env.get("ENABLE_TOOL_SEARCH")) == (PROXY, search)


def test_the_users_settings_last_and_stay_off_the_command_line(client):
    files = {"project/mine.json": settings(OWN, ANTHROPIC_AUTH_TOKEN="secret")}
    *before, path, prompt = pointed(
        client(["claude", "--settings", "mine.json", "hi"], {}, files)
    ).command
    assert (before, prompt) == (["claude", "--settings", "mine.json", "--settings"], "hi")
    assert Path(path).read_text() == settings(PROXY, ANTHROPIC_AUTH_TOKEN="secret")


def test_codex_keeps_its_provider_and_our_override_comes_last(client):
    given = ["codex", "exec", "-c", f"model_providers.own.base_url={OTHER}", "--", "-c a=b"]
    command = pointed(client(given, files={".codex/config.toml": PROVIDER})).command
    assert command[:4] + command[6:] == given and command[4] == "-c"
    assert tomllib.loads(command[5]) == {"model_providers": {"own": {"base_url": PROXY}}}


@pytest.mark.parametrize(("given", "exempt"), [("intranet", "intranet,127.0.0.1"), ("*", "*")])
@pytest.mark.parametrize("program", ["claude", "codex", "python"])
def test_the_proxy_is_reached_past_an_outbound_one(client, program, given, exempt):
    assert pointed(client([program], {"NO_PROXY": given})).env["NO_PROXY"] == exempt


def test_each_spelling_of_no_proxy_keeps_its_own_hosts(client):
    env = pointed(client(["python"], {"no_proxy": "one", "NO_PROXY": "two"})).env
    assert (env["no_proxy"], env["NO_PROXY"]) == ("one,127.0.0.1", "two,127.0.0.1")

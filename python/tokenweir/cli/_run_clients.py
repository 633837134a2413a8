"""Where a command would send its requests, and how to make it send them to a proxy."""

import json
import tomllib
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path, PurePath
from typing import Any
from urllib.parse import urlsplit

from tokenweir import InvalidOption

ANTHROPIC, OPENAI, GEMINI = "ANTHROPIC_BASE_URL", "OPENAI_BASE_URL", "GOOGLE_GEMINI_BASE_URL"
_PROVIDERS = {
    ANTHROPIC: "https://api.anthropic.com",
    OPENAI: "https://api.openai.com/v1",
    GEMINI: "https://generativelanguage.googleapis.com",
}
_CHATGPT = "https://chatgpt.com/backend-api/codex"


class Client:
    """Any program that uses the providers' SDKs. Base URLs go by the name of their variable."""

    variables: Sequence[str] = tuple(_PROVIDERS)
    #: Whether it summarises its own history.
    compacts = False

    def __init__(self, command: Sequence[str], env: Mapping[str, str]) -> None:
        self.command, self.env = list(command), dict(env)

    def upstream(self, variable: str) -> str:
        return self.env.get(variable) or _PROVIDERS[variable]

    def point_at(self, urls: Mapping[str, str], scratch: Path) -> None:
        """Changes `command` and `env`. `scratch` is a private folder that lasts for the run."""
        self.env |= urls
        self._go_direct(urls)

    def _go_direct(self, urls: Mapping[str, str]) -> None:
        # An outbound proxy cannot reach our loopback.
        hosts, given = {urlsplit(url).hostname for url in urls.values()}, dict(self.env)
        # Programs differ in which spelling they read first.
        for name in "no_proxy", "NO_PROXY":
            exempt = given.get(name) or given.get(name.swapcase())
            if exempt != "*":
                self.env[name] = ",".join(filter(None, (exempt, *hosts)))

    def _folder(self, variable: str, name: str) -> Path:
        return Path(self.env.get(variable) or Path(self.env.get("HOME") or Path.home(), name))

    def _options(self, *names: str) -> dict[int, str]:
        """The values of an option, by the place of the argument that ends with each."""
        found = {}
        for at, argument in enumerate(self.command[: self._end_of_options()]):
            for name in names:
                joined = f"{name}=" if name.startswith("--") else name
                if argument == name and at + 1 < len(self.command):
                    found[at + 1] = self.command[at + 1]
                elif argument.startswith(joined):
                    found[at] = argument.removeprefix(joined).removeprefix("=")
        return found

    def _end_of_options(self) -> int:
        return [*self.command, "--"].index("--")


class ClaudeCode(Client):
    variables, compacts = (ANTHROPIC,), True

    def __init__(self, command: Sequence[str], env: Mapping[str, str]) -> None:
        super().__init__(command, env)
        *_, given = "", *self._options("--settings").values()
        *_, sources = "user,project,local", *self._options("--setting-sources").values()
        is_inline = given.lstrip().startswith("{")
        self._given = _parsed(given, "--settings") if is_inline else {}
        if given and not is_inline:
            self._given = _read(Path(given), is_required=True)
        own = self._folder("CLAUDE_CONFIG_DIR", ".claude") / "settings.json"
        files = {
            "local": Path(".claude/settings.local.json"),
            "project": Path(".claude/settings.json"),
            "user": own,
        }
        # The first that sets a base URL prevails, even over the environment.
        layers: list[tuple[Path | None, dict[str, Any]]] = [(None, self._given)]
        layers += [
            (None if path.resolve() == own.resolve() else path, _read(path))
            for source, path in files.items()
            if source in sources
        ]
        found = ((path, _text(settings, "env", ANTHROPIC)) for path, settings in layers)
        self._project_file, self._url = next((each for each in found if each[1]), (None, None))

    def upstream(self, variable: str) -> str:
        if self._project_file:
            # Claude Code would first ask whether this folder is trusted with the user's key.
            raise InvalidOption(
                f"{self._project_file} sets {ANTHROPIC}: if you trust it, give that as --upstream"
            )
        return self._url or super().upstream(variable)

    def point_at(self, urls: Mapping[str, str], scratch: Path) -> None:
        if not self._url and not self.env.get(ANTHROPIC):
            # Under any base URL but its own, it would load every tool.
            self.env.setdefault("ENABLE_TOOL_SEARCH", "true")
        super().point_at(urls, scratch)
        if self._url:
            # Only its last `--settings` beats the files. The user's may hold a key, hence a file.
            path, env = scratch / "settings.json", self._given.get("env")
            env = {**(env if isinstance(env, dict) else {}), **urls}
            path.write_text(json.dumps({**self._given, "env": env}))
            at = max(self._options("--settings"), default=0) + 1
            self.command[at:at] = "--settings", str(path)


class Codex(Client):
    variables, compacts = (OPENAI,), True

    def __init__(self, command: Sequence[str], env: Mapping[str, str]) -> None:
        super().__init__(command, env)
        self._home = self._folder("CODEX_HOME", ".codex")
        profiles = [f"{name}.config.toml" for name in self._options("-p", "--profile").values()]
        layers = [_read(self._home / name) for name in ("config.toml", *profiles)]
        layers += map(_override, self._options("-c", "--config").values())

        def setting(*keys: str) -> str | None:
            return next(filter(None, (_text(each, *keys) for each in reversed(layers))), None)

        # Its provider stays the same, and with it the log-in and the sessions that it can resume.
        self._provider = name = setting("model_provider") or "openai"
        keys = ("openai_base_url",) if name == "openai" else ("model_providers", name, "base_url")
        self._key, self._url = ".".join(keys), setting(*keys)
        if "--oss" in self.command or "." in name or not (self._url or name == "openai"):
            raise InvalidOption(
                "Codex must use OpenAI, or a provider with a base_url and no dot in its name"
            )

    def upstream(self, variable: str) -> str:
        if self._url:
            return self._url
        log_in = {} if self.env.get("CODEX_API_KEY") else _read(self._home / "auth.json")
        has_key = log_in.get("OPENAI_API_KEY") and log_in.get("auth_mode") != "chatgpt"
        is_for_api = any(map(self.env.get, ("CODEX_API_KEY", "OPENAI_API_KEY", OPENAI)))
        # With no file, a log-in is in the system's keyring or yet to come.
        return super().upstream(variable) if (has_key if log_in else is_for_api) else _CHATGPT

    def point_at(self, urls: Mapping[str, str], scratch: Path) -> None:
        self._go_direct(urls)
        at = max(self._options("-c", "--config"), default=0) + 1
        self.command[at:at] = "-c", f"{self._key}={json.dumps(urls[OPENAI])}"


def client_for(command: Sequence[str], env: Mapping[str, str]) -> Client:
    agents = {"claude": ClaudeCode, "codex": Codex}
    return agents.get(PurePath(command[0]).stem.lower(), Client)(command, env)


def _override(option: str) -> dict[str, Any]:
    """Codex's `key.key=value`, where a value that is no TOML is text."""
    path, _, text = option.partition("=")
    try:
        value = tomllib.loads(f"value = {text}")["value"]
    except (ValueError, RecursionError):
        value = text.strip().strip("\"'")
    for key in reversed(path.strip().split(".")):
        value = {key: value}
    return dict(value)


def _text(value: Any, *keys: str) -> str | None:
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value if isinstance(value, str) else None


def _read(path: Path, *, is_required: bool = False) -> dict[str, Any]:
    try:
        text = path.read_text(encoding="utf-8-sig", errors="replace")
    except OSError as error:
        if isinstance(error, FileNotFoundError | NotADirectoryError) and not is_required:
            return {}
        raise InvalidOption(f"{path}: {error.strerror}") from None
    return _parsed(text, str(path), tomllib.loads if path.suffix == ".toml" else json.loads)


def _parsed(text: str, name: str, parse: Callable[[str], Any] = json.loads) -> dict[str, Any]:
    try:
        return {**parse(text)} if text.strip() else {}
    except (ValueError, TypeError, RecursionError) as error:
        raise InvalidOption(f"{name}: cannot read the agent's settings ({error})") from None

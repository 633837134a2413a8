"""What the proxy prints, as text or as lines of JSON."""

import json
import sys
import time
from dataclasses import asdict
from datetime import UTC, datetime
from typing import Any, Literal

from tokenweir import Event
from tokenweir.cli._output import Output
from tokenweir.cli._text import complain, inert, plural
from tokenweir.proxy import Accounts, Upstream
from tokenweir.stores import Store

LogFormat = Literal["text", "json"]

#: These are no action of ours, and each side request would bring one.
_CLIENTS_DOING = ("prefix_changed", "duplicate_result")
_NAMES = ("refs", "call_ids", "tools")
_CLIENTS = """\
Give your client the line for the API that the upstream serves:
  Claude Code     ANTHROPIC_BASE_URL={url} ENABLE_TOOL_SEARCH=true claude
  Codex           codex -c model_provider=tokenweir -c 'model_providers.tokenweir={{\
name="tokenweir",base_url="{openai}",env_key="OPENAI_API_KEY",wire_api="responses"}}'
  Anthropic SDKs  ANTHROPIC_BASE_URL={url}
  OpenAI SDKs     OPENAI_BASE_URL={openai}
  Gemini          GOOGLE_GEMINI_BASE_URL={url}"""


class Journal(Accounts):
    def __init__(self, store: Store | None, is_shadow: bool, format: LogFormat) -> None:
        super().__init__(store, is_shadow=is_shadow)
        self._is_json = format == "json"

    def _figures(self) -> dict[str, Any]:
        return {**asdict(self.totals), "shadow": self.is_shadow}

    def _summary(self) -> str:
        """This process's totals, in words."""
        totals = self.totals
        whole = totals.tokens_sent + (0 if self.is_shadow else totals.tokens_saved)
        parts = [
            plural(totals.requests, "request"),
            f"{self._verb(0)} {totals.tokens_saved:,} of {whole:,} input tokens"
            f" ({totals.tokens_saved / (whole or 1):.0%})",
            plural(totals.clearings, "clearing"),
            plural(totals.compactions, "compaction"),
        ]
        if totals.cache_hit_rate is not None:
            parts.append(f"{totals.cache_hit_rate:.0%} read from the cache")
        if totals.dollars is not None and totals.dollars_saved is not None:
            parts.append(self._bill(totals.dollars, totals.dollars_saved))
        return ", ".join(parts)

    def _bill(self, spent: float, saved: float) -> str:
        return f"input cost ${spent:,.2f}, {self._verb(saved)} ${abs(saved):,.2f}"

    def _verb(self, saved: float) -> str:
        return ("would have " if self.is_shadow else "") + ("saved" if saved >= 0 else "lost")


class Log(Journal):
    """For `serve`: a line for each action."""

    def __init__(self, store: Store | None, is_shadow: bool, format: LogFormat) -> None:
        super().__init__(store, is_shadow, format)
        self._output = Output(self._gap)

    def say(self, line: str) -> None:
        self._show(_stamped(line), "notice", {"message": line})

    def event(self, event: Event) -> None:
        super().event(event)
        if event.kind in _CLIENTS_DOING:
            return
        before, after = event.tokens_before, event.tokens_after
        line = f"{event.kind} ({', '.join(filter(None, (event.reason, event.last_error)))})"
        if before != after:
            line += f": {before:,} -> {after:,} tokens"
        conversation = f"[{event.conversation[:6]}] " if event.conversation else ""
        line = f"{conversation}{'shadow: ' if event.shadow else ''}{line}"
        # The names of calls and tools are the conversation's own.
        details = {name: value for name, value in event.to_dict().items() if name not in _NAMES}
        self._show(_stamped(line), event.kind, details | self.payer_names())

    def opening(self, url: str, upstream: Upstream) -> None:
        mode = ", in shadow mode: it makes no new edit" if self.is_shadow else ""
        clients = _CLIENTS.format(url=url, openai=url if upstream.names_version else f"{url}/v1")
        details = {"url": url, "upstream": str(upstream.url), "shadow": self.is_shadow}
        self._show(f"Listening on {url} for {upstream.url}{mode}\n{clients}", "listening", details)

    def closing(self) -> None:
        self._show(f"Totals: {self._summary()}", "totals", self._figures(), may_drop=False)
        self._output.finish()

    def _show(self, text: str, kind: str, details: dict[str, Any], may_drop: bool = True) -> None:
        self._output.show(_json(kind, details) if self._is_json else text, may_drop=may_drop)

    def _gap(self, lines: int) -> str:
        if self._is_json:
            return _json("lines_dropped", {"lines": lines})
        return _stamped(f"dropped {plural(lines, 'line')} that nobody read")


class LastLine(Journal):
    """For `run`: one line at the end. Until then, the terminal is the command's."""

    _trouble: str | None = None

    def say(self, line: str) -> None:
        # Each session of Codex begins with a try at WebSockets.
        if not line.startswith("answered 426"):
            self._trouble = line

    def closing(self) -> None:
        if self._is_json:
            print(_json("totals", self._figures() | {"trouble": self._trouble}), file=sys.stderr)
        else:
            complain(self._words() + (f"; last trouble: {self._trouble}" if self._trouble else ""))

    def _words(self) -> str:
        requests, spent, saved = (
            self.totals.requests,
            self.totals.dollars,
            self.totals.dollars_saved,
        )
        if not requests:
            return "no model request came through the proxy"
        if spent is None or saved is None:
            return self._summary()
        share = abs(saved) / ((spent if self.is_shadow else spent + saved) or 1)
        return f"{plural(requests, 'request')}, {self._bill(spent, saved)} ({share:.0%})"


def _stamped(line: str) -> str:
    return f"{time.strftime('%H:%M:%S')} {inert(line)}"


def _json(kind: str, details: dict[str, Any]) -> str:
    now = datetime.now(UTC).isoformat(timespec="milliseconds")
    return json.dumps({"time": now, "kind": kind, **details})

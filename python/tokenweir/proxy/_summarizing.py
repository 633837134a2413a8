"""Asks a conversation's own model for its summary, through the upstream and as its caller."""

import json
from typing import Any, ClassVar

from yarl import URL

from tokenweir._engine.flow import Flow, Send
from tokenweir._sdks import anthropic, gemini, openai
from tokenweir._sdks.arguments import without
from tokenweir._sdks.base import Json, Manage, Sdk
from tokenweir.proxy._own_calls import AsCaller
from tokenweir.proxy._routes import Route
from tokenweir.summarizers import ModelSummarizer

#: The end of a path that streams or compacts, and the end that gives one plain reply.
_PLAIN_PATHS = {
    ":streamGenerateContent": ":generateContent",
    ":streamRawPredict": ":rawPredict",
    "/responses/compact": "/responses",
}


class _Upstream(Sdk):
    """Sends to the address of one request, with its headers and so its credential."""

    apis: ClassVar = {
        **anthropic.Client.apis,
        **openai.Client.apis,
        "gemini": gemini.GenerateContent(),
    }
    is_async = True

    def __init__(self, caller: AsCaller, route: Route) -> None:
        super().__init__(caller.session)
        self._caller, self._route = caller._replace(url=_plain(caller.url)), route

    def wrapped(self, manage: Manage) -> Any:
        raise self.cannot_manage("it only asks for summaries")

    def ask(self, method: str, arguments: Json, timeout: float) -> Flow[Json]:
        """The window cancels an async summariser at its timeout."""
        return dict((yield Send(self._post, arguments)))

    async def _post(self, arguments: Json) -> Any:
        body = without(arguments, "extra_headers")
        if self._route.model:
            body = without(body, "model")
            if self._route.format == "anthropic":
                body.setdefault("anthropic_version", "vertex-2023-10-16")
        headers = arguments.get("extra_headers", {})
        return json.loads(await self._caller.post(json.dumps(body).encode(), headers))


def _plain(url: URL) -> URL:
    path, _, query = str(url).partition("?")
    for ending, plain in _PLAIN_PATHS.items():
        if path.endswith(ending):
            path = path.removesuffix(ending) + plain
    query = "&".join(field for field in query.split("&") if field != "alt=sse")
    return URL(f"{path}?{query}" if query else path, encoded=True)


def own_model(caller: AsCaller, route: Route) -> ModelSummarizer:
    return ModelSummarizer(_Upstream(caller, route))

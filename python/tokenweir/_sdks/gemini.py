"""How to ask Gemini's REST API for a summary."""

import re

from tokenweir._sdks.arguments import get, without
from tokenweir._sdks.base import TOOL_CALL, Api, Json, asking
from tokenweir._summary import Summary, SummaryJob

#: Gemini takes each key in two spellings.
_REPLY_SETTINGS = re.compile(r"response|candidate_?count|stop_?sequences|max_?output", re.I)


def content(is_model: bool, text: str) -> Json:
    return {"role": "model" if is_model else "user", "parts": [{"text": text}]}


def _key(holder: Json, camel: str) -> str:
    snake = re.sub("(?=[A-Z])", "_", camel).lower()
    return snake if snake in holder else camel


class GenerateContent(Api):
    method = "generate_content"

    def fresh(self, model: str, text: str) -> Json:
        return {"model": model, "contents": [content(False, text)]}

    def continued(self, job: SummaryJob, request: Json, text: str) -> Json | None:
        tools = request.get("tools") or []
        tools = tools if isinstance(tools, list) else [tools]
        if any(_key(tool, "mcpServers") in tool for tool in tools):
            return None  # The server could run a tool.
        config = request.get(name := _key(request, "toolConfig")) or {}
        calling = _key(config, "functionCallingConfig")
        if str(get(config.get(calling), "mode")).upper() == "ANY":
            request = {**request, name: without(config, calling)}
        return {**request, "contents": asking(request["contents"], text, content)}

    def limited(self, request: Json, job: SummaryJob, tokens: int) -> Json:
        config = request.get(name := _key(request, "generationConfig")) or {}
        kept = {key: value for key, value in config.items() if not _REPLY_SETTINGS.match(key)}
        return {**request, name: {**kept, "maxOutputTokens": tokens}}

    def read(self, reply: Json) -> Summary:
        candidate = (reply.get("candidates") or [{}])[0]
        parts = candidate.get("content", {}).get("parts", ())
        text = "".join(part.get("text", "") for part in parts if not part.get("thought"))
        calls = any("functionCall" in part for part in parts)
        return Summary(text, TOOL_CALL if calls else candidate.get("finishReason"))

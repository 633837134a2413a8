"""What OpenAI's two APIs share: errors, the automatic cache and the shape of usage."""

import json

from tokenweir._ledger import Ledger
from tokenweir.testing._exchange import Json, Received, Refused
from tokenweir.testing._service import Service

_LIFETIMES = {"30m": 1800, "12h": 43_200, "24h": 86_400, "in_memory": 300}


class OpenAi(Service):
    def spend(
        self, received: Received, prompt: Json, ledger: Ledger, output: int, reasoning: int = 0
    ) -> Json:
        """Uses the cache, and returns the usage under the names that Responses gives it."""
        asked = (prompt.get("prompt_cache_options") or {}).get("ttl")
        lifetime = _LIFETIMES[asked or prompt.get("prompt_cache_retention") or "30m"]
        self.cache_everything(received, prompt, ledger, lifetime)
        return {
            "input_tokens": received.tokens,
            "input_tokens_details": {
                "cached_tokens": received.cache_read,
                "cache_write_tokens": received.cache_write,
            },
            "output_tokens": output,
            "output_tokens_details": {"reasoning_tokens": reasoning},
            "total_tokens": received.tokens + output,
        }

    def too_long(self, tokens: int, limit: int) -> Refused:
        return Refused(
            f"This model's maximum context length is {limit} tokens. "
            f"However, your messages resulted in {tokens} tokens.",
            "context_length_exceeded",
        )

    def error_body(self, refused: Refused) -> Json:
        kind = "server_error" if refused.status >= 500 else "invalid_request_error"
        code = {413: "request_too_large", 429: "rate_limit_exceeded"}.get(refused.status)
        error = {"message": refused.message, "type": kind, "param": None}
        return {"error": {**error, "code": refused.code or code}}


def check_parts(content: object, path: str) -> None:
    if content is None or content == []:
        raise Refused(f"Invalid value for '{path}': it is empty.", "invalid_value")
    for at, part in enumerate(content if isinstance(content, list) else ()):
        if "type" not in part:
            message = f"Missing required parameter: '{path}[{at}].type'."
            raise Refused(message, "missing_required_parameter")


def check_arguments(arguments: str, path: str) -> None:
    """OpenAI takes any text here, but many compatible servers parse it."""
    try:
        json.loads(arguments or "{}")
    except ValueError:
        raise Refused(f"Invalid '{path}': the arguments are not JSON.", "invalid_value") from None

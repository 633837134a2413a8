"""`Agent`: keeps a history in any format, so that one test can cover them all."""

import json
from collections.abc import Mapping, Sequence
from operator import attrgetter
from typing import Any

from tokenweir import Format, InvalidOption
from tokenweir.testing._exchange import Call, Json
from tokenweir.testing._formats import service_of
from tokenweir.testing._wire import to_json


class Agent:
    """The client's side of a conversation. `parameters` go into every request."""

    def __init__(
        self,
        format: Format,
        model: str | None = None,
        *,
        system: str = "",
        tools: Sequence[str] = ("shell",),
        **parameters: Any,
    ) -> None:
        self.format: Format = format
        self._caller = service_of(format).caller
        self.history_key = self._caller.history_key
        self.parameters: Json = self._caller.opening(model or self._caller.default_model, system)
        self.messages: list[Any] = self.parameters.pop(self.history_key, [])
        #: The calls in the last reply that have no result yet.
        self.pending: list[Call] = []
        self.set_tools(*tools)
        self.parameters |= parameters

    def set_tools(self, *names: str) -> None:
        """Offers these tools from now on, and no others."""
        tools = [self._caller.tool(name, f"Runs {name}.") for name in dict.fromkeys(names)]
        self.parameters = self._caller.with_tools(self.parameters, tools)

    def request(self) -> Json:
        """The SDK's keyword arguments, with the whole history."""
        return {**self.parameters, self.history_key: list(self.messages)}

    def send(self, client: Any, request: Mapping[str, Any]) -> Any:
        """Calls an SDK client's method for this format. Await the result if the client is async."""
        return attrgetter(self._caller.method)(client)(**request)

    def add_user(self, text: str, *images: bytes) -> None:
        """Each image is a PNG file."""
        self.messages.append(self._caller.user_message(text, images))

    def add_reply(self, reply: Any) -> list[Call]:
        """Appends a reply, a dict or an SDK object, unless it is empty. Returns its calls."""
        added = self._caller.messages_in(reply)
        self.messages += added
        plain = json.loads(to_json(added))
        self.pending = [call for message in plain for call in self._caller.calls_in(message)]
        return list(self.pending)

    def add_results(self, *outputs: Any) -> None:
        """Appends one output for each pending call, in order. Bytes are a PNG file."""
        if not outputs or len(outputs) != len(self.pending):
            raise InvalidOption(f"got {len(outputs)} outputs for {len(self.pending)} pending calls")
        self.messages += self._caller.results(zip(self.pending, outputs, strict=True))
        self.pending = []

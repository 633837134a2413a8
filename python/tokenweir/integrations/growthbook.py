"""A policy from a GrowthBook feature."""

import asyncio
from collections.abc import Mapping
from copy import copy
from typing import Any

from growthbook import GrowthBook, GrowthBookClient, UserContext

from tokenweir._checks import require
from tokenweir.integrations._flags import FlagPolicy

__all__ = ["GrowthBookPolicy"]


class GrowthBookPolicy(FlagPolicy):
    """`client` is a `GrowthBook` or an initialised `GrowthBookClient`.

    A user is the attribute `id`. The variant is `<experiment key>:<variation key>`.
    """

    def _check(self, client: Any) -> None:
        is_client = isinstance(client, GrowthBook | GrowthBookClient)
        require(is_client, "client", "a GrowthBook or a GrowthBookClient", client)

    def _evaluate(self, user: str | None, attributes: Mapping[str, Any]) -> tuple[Any, str | None]:
        client, own = self._client, {} if user is None else {**attributes, "id": user}
        if isinstance(client, GrowthBookClient):
            result = asyncio.run(self._evaluate_async(own))
        else:
            if own:
                # An instance holds one user, and the application may be using it meanwhile.
                client = copy(client)
                client._user_ctx = copy(client._user_ctx)
                client.set_attributes({**client.get_attributes(), **own})
            result = client.eval_feature(self._key)
        if result.experiment is None or result.experimentResult is None:
            return result.value, None
        return result.value, f"{result.experiment.key}:{result.experimentResult.key}"

    async def _evaluate_async(self, attributes: dict[str, Any]) -> Any:
        result = await self._client.eval_feature(self._key, UserContext(attributes=attributes))
        # Tracking callbacks run as tasks, which must finish before this loop closes.
        await asyncio.gather(
            *asyncio.all_tasks() - {asyncio.current_task()}, return_exceptions=True
        )
        return result

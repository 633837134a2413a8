"""A policy from an OpenFeature object flag."""

from collections.abc import Mapping
from typing import Any

from openfeature.client import OpenFeatureClient
from openfeature.evaluation_context import EvaluationContext

from tokenweir._checks import require
from tokenweir.integrations._flags import FlagPolicy

__all__ = ["OpenFeaturePolicy"]


class OpenFeaturePolicy(FlagPolicy):
    """`client` is from `openfeature.api.get_client()`. A user is the targeting key."""

    def _check(self, client: Any) -> None:
        require(isinstance(client, OpenFeatureClient), "client", "an OpenFeatureClient", client)

    def _evaluate(self, user: str | None, attributes: Mapping[str, Any]) -> tuple[Any, str | None]:
        fallback: dict[str, Any] = {}
        context = EvaluationContext(user, dict(attributes))
        details = self._client.get_object_details(self._key, fallback, context)
        if error := details.get_exception():
            raise error
        return None if details.value is fallback else details.value, details.variant

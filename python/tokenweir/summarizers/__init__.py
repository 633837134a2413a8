"""Summarisers that use a model, through your own SDK client, sync or async."""

from tokenweir.summarizers._model import ModelSummarizer
from tokenweir.summarizers._prompt import DEFAULT_PROMPT
from tokenweir.summarizers._server import (
    AnthropicCompaction,
    AnthropicThresholdCompaction,
    OpenAICompaction,
)

__all__ = [
    "DEFAULT_PROMPT",
    "AnthropicCompaction",
    "AnthropicThresholdCompaction",
    "ModelSummarizer",
    "OpenAICompaction",
]

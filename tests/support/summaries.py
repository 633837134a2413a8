"""Plain readings of a summarised request."""

import pytest

from tests.support.conversations import FORMATS

OPENING = "<earlier_conversation>"
each_format = pytest.mark.parametrize("format", [*FORMATS, "bedrock-converse"])


def texts(node):
    """Every string in a request or a message."""
    if isinstance(node, dict):
        node = list(node.values())
    if isinstance(node, list):
        return [text for child in node for text in texts(child)]
    return [node] if isinstance(node, str) else []


def wording(node):
    return "\n".join(texts(node))


def summary_in(messages):
    return next(text for text in texts(messages) if text.startswith(OPENING))


def entries(text):
    """A digest's entries, each with its further lines."""
    return text.replace("\n  ", " ").split("\n")

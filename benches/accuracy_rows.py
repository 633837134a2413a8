"""The recorded requests that accuracy is fitted and scored on."""

import zlib

from tests.support.recorded import request_rows

FORMATS = ("anthropic", "openai-chat", "openai-responses", "gemini")
#: With these, the provider counts content that the request does not show.
UNSCORED_TAGS = {"server_tools", "server_state", "documents", "compaction"}


def is_held_out(name):
    """Whether the fit never sees this conversation: one in four, by a hash of its name."""
    return zlib.crc32(name.encode()) % 4 == 0


def is_scored(row):
    return not UNSCORED_TAGS & set(row["tags"])


def rows_of(format):
    """The recorded calls, with the model in each request: Gemini's is in the URL."""
    return [
        {**row, "request": {**row["request"], "model": row["model"]}}
        for row in request_rows(format)
    ]

"""The recorded requests and logs that accuracy is fitted and scored on."""

import zlib

from tests.support.recorded import log_paths, request_rows
from tokenweir import _core
from tokenweir.replay import read_logs

#: The files of recordings. The last holds both OpenAI formats, as other hosts serve them.
GROUPS = (*_core.formats(), "openai-compatible")
#: With these, the provider counts content that the request does not show.
UNSCORED_TAGS = {"server_tools", "server_state", "documents", "compaction"}


def is_held_out(name):
    """Whether the fit never sees this conversation: one in four, by a hash of its name."""
    return zlib.crc32(name.encode()) % 4 == 0


def is_scored(row):
    return not UNSCORED_TAGS & set(row["tags"])


def rows_of(group):
    """The recorded calls, with the model in each request: Gemini's and Bedrock's is in the URL."""
    rows = request_rows(group)
    for row in rows:
        if row["endpoint"] == "count-tokens":
            row["request"] = row["request"]["input"]["converse"]
        row["request"]["modelId" if group == "bedrock-converse" else "model"] = row["model"]
    return rows


def recorded_logs():
    """The main conversation of each Claude Code and Codex log, by file name."""
    return {path.name: read_logs(path)[0] for path in log_paths()}


def prompt_tokens(step):
    """The size that the provider reported for a step's prompt; zero if the log lacks it."""
    keys = ("input_tokens", "cache_creation_input_tokens", "cache_read_input_tokens")
    return sum((step.usage or {}).get(key) or 0 for key in keys)


def added_messages(before, after):
    """What `after` adds to `before`; `None` unless it extends it and both have usage."""
    extends = after.history.items is before.history.items or (
        after.history.items[: before.history.length] == before.history.messages()
    )
    same_model = before.parameters["model"] == after.parameters["model"]
    if not (extends and same_model and prompt_tokens(before) and prompt_tokens(after)):
        return None
    return after.history.items[before.history.length : after.history.length] or None

"""Counts against what providers billed. Run with `-s` to see the tables."""

import json
from collections import defaultdict

import numpy as np
import pytest

from benches.accuracy_rows import (
    GROUPS,
    added_messages,
    is_held_out,
    is_scored,
    prompt_tokens,
    recorded_logs,
    rows_of,
)
from tests.support.recorded import needs_data
from tokenweir import ContextWindow, Policy, count_request

pytestmark = needs_data

#: The most that the median and the 90th percentile of the error may be, in percent.
TARGETS = {
    "anthropic": (0.5, 5),
    "openai-chat": (0.1, 3),
    "openai-responses": (0.5, 5),
    "gemini": (8, 30),
    "bedrock-converse": (5, 30),
    "openai-compatible": (15, 50),
}
STEP_TARGETS = {"anthropic": 2, "openai-responses": 0.5}
#: The fewest tokens in a large request or step.
LARGE = 2000
#: The fewest tokens in a long history, and how many requests apart those that are counted stand.
LONG, SAMPLED = 50_000, 20
PROMPT_KEYS = {"messages", "input", "contents", "system", "instructions", "systemInstruction"}
PROMPT_KEYS |= {"tools", "functions", "toolConfig"}


def characters(data):
    """The characters of a prompt as JSON, without quoting its text."""
    if isinstance(data, dict):
        return sum(len(key) + characters(value) for key, value in data.items())
    if isinstance(data, list):
        return sum(map(characters, data))
    return len(data) if isinstance(data, str) else len(json.dumps(data))


def by_characters(request, _format):
    return sum(characters(request[key]) for key in PROMPT_KEYS & set(request)) / 4


def as_chat(request, format):
    """The messages and tools in the one form that LiteLLM counts, by its own converters."""
    if format == "openai-responses":
        from litellm.responses.litellm_completion_transformation.transformation import (
            LiteLLMCompletionResponsesConfig as Converter,
        )

        messages = Converter.transform_responses_api_input_to_messages(request["input"], request)
        tools = [{"type": "function", "function": tool} for tool in request.get("tools") or []]
        return messages, tools
    if format == "gemini":
        from litellm.google_genai.adapters.transformation import GoogleGenAIAdapter

        chat = GoogleGenAIAdapter().translate_generate_content_to_completion(**request)
        return chat["messages"], chat.get("tools")
    system = [{"role": "system", "content": request["system"]}] if request.get("system") else []
    return system + request["messages"], request.get("tools")


def by_litellm(request, format):
    """`None` where LiteLLM refuses the request. It cannot read Converse."""
    import litellm

    if format == "bedrock-converse":
        return None
    # It ships a tokenizer for Claude, and would download those of open models.
    litellm.disable_hf_tokenizer_download = "claude" not in request["model"]
    try:
        messages, tools = as_chat(request, format)
        choice = request.get("tool_choice") if format == "openai-chat" else None
        return litellm.token_counter(
            request["model"], messages=messages, tools=tools or None, tool_choice=choice
        )
    except Exception:
        return None


def spread(errors):
    return np.percentile(np.abs(errors), [50, 90]) * 100


def cell(errors):
    return "{:7.2f}% {:6.1f}%".format(*spread(errors)) if errors else " " * 16


@pytest.fixture(scope="module")
def request_errors():
    """By group and counter, each scored row with its error."""
    found = defaultdict(dict)
    for group in GROUPS:
        rows = [row for row in rows_of(group) if is_scored(row)]
        for counter in (count_request, by_litellm, by_characters):
            counts = [(row, counter(row["request"], row["format"])) for row in rows]
            found[group][counter] = [
                (row, count / row["input_tokens"] - 1) for row, count in counts if count is not None
            ]
    return found


def is_large(row):
    return row["input_tokens"] >= LARGE


SUBSETS = {
    "fit": lambda row: not is_held_out(row["conversation"]),
    "held out": lambda row: is_held_out(row["conversation"]),
    "held out, small": lambda row: is_held_out(row["conversation"]) and not is_large(row),
    "held out, large": lambda row: is_held_out(row["conversation"]) and is_large(row),
    "all large": lambda row: is_large(row),
}


@pytest.mark.parametrize("group", GROUPS)
def test_requests_are_counted_better_than_by_the_alternatives(group, request_errors):
    print(f"\n{group + ': median, p90':36}{'tokenweir':>16}{'LiteLLM':>17}{'characters / 4':>17}")
    for name, belongs in SUBSETS.items():
        ours, *others = (
            [error for row, error in errors if belongs(row)]
            for errors in request_errors[group].values()
        )
        if not ours:
            continue
        refused = f"  (LiteLLM refused {n})" if (n := len(ours) - len(others[0])) else ""
        print(f"  {name:20}{len(ours):5} rows   ", *map(cell, (ours, *others)), refused)
        if name in ("fit", "held out"):
            assert all((spread(ours) <= spread(errors)).all() for errors in others if errors)


@pytest.mark.parametrize("group", GROUPS)
def test_held_out_requests_meet_the_target(group, request_errors):
    errors = [e for row, e in request_errors[group][count_request] if SUBSETS["held out"](row)]
    assert (spread(errors) <= TARGETS[group]).all()


def print_by_log(format, unit, errors_of):
    """Returns every pair of our error and the baseline's."""
    logs = {name: log for name, log in recorded_logs().items() if log.format == format}
    errors = {name: list(errors_of(log)) for name, log in logs.items()}
    groups = {
        "fit": [e for name in logs if not is_held_out(name) for e in errors[name]],
        "held out": [e for name in logs if is_held_out(name) for e in errors[name]],
        "all": [e for name in logs for e in errors[name]],
    }
    print(f"\n{format + ': median, p90':48}{'tokenweir':>16}{'characters / 4':>17}")
    for name, pairs in {**errors, **groups}.items():
        if pairs:
            print(f"  {name:30}{len(pairs):5} {unit:9}", *map(cell, zip(*pairs, strict=True)))
    return groups["all"]


def growth_errors(log):
    """With no usage given, errors as shares of what long runs of appended turns added.

    A log lacks the system prompt and tools, so each run is measured from its first request.
    """
    runs, before = [], None
    for step in filter(prompt_tokens, log):
        if not (before and added_messages(before, step)):
            runs.append([])
        runs[-1].append(step)
        before = step
    for first, *later in runs:
        for step in later[::SAMPLED]:
            if (size := prompt_tokens(step) - prompt_tokens(first)) >= LONG:
                yield tuple(
                    (count(step.request, log.format) - count(first.request, log.format)) / size - 1
                    for count in (count_request, by_characters)
                )


@pytest.mark.parametrize("format", STEP_TARGETS)
def test_long_histories_are_counted_better_than_by_characters(format):
    pairs = print_by_log(format, "histories", growth_errors)
    ours, by_length = zip(*pairs, strict=True)
    assert (spread(ours) <= spread(by_length)).all()


def step_errors(log):
    """For each large step, our error and that of usage plus characters / 4, as shares of it."""
    window, before = ContextWindow(log.format, policy=Policy.off()), None
    for step in log:
        predicted = window.prepare(step.request).tokens
        if step.reported:
            window.record(step.reported)
        added = before and added_messages(before, step)
        if added and (size := prompt_tokens(step) - prompt_tokens(before)) >= LARGE:
            by_length = before.usage["output_tokens"] + characters(added[len(before.reply) :]) / 4
            yield (predicted - prompt_tokens(step)) / size, by_length / size - 1
        before = step


@pytest.mark.parametrize("format", STEP_TARGETS)
def test_large_steps_are_predicted_from_usage(format):
    pairs = print_by_log(format, "steps", step_errors)
    assert spread([ours for ours, _ in pairs])[0] <= STEP_TARGETS[format]

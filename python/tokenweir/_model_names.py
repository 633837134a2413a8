"""Reads the names that providers, clouds, gateways and local servers give to models."""

import re

Version = tuple[int, int]

#: The version of a name that states none.
NEWEST = (99, 0)

_LONGEST_NAME = 256
_VENDORS = (
    "ai21|amazon|anthropic|cohere|google|meta|minimax|mistral|moonshot(ai)?|nvidia|openai|qwen"
    "|writer|xai|zai"
)
_NUMBERED_LINES = "claude|gemma|glm|granite|llama|phi|qwen"
_QUANTISED = r"i?q\d(_\w+)?|(mx|nv)?fp\d+|bf16|f16|int\d|\d+bit|awq|gptq|gguf|mlx|qat"
_SIZE = r"(a|e|\d+x)?[\d_]+[bt]|\d+e"

#: Patterns and their replacements, in order.
_RESPELLINGS = (
    # Frameworks put `provider:` in front, and fine-tuning `ft:`. Ollama puts a tag behind.
    (r"^[a-z_-]+:(?!latest$|cloud$|instruct|free$)(?=[a-z])", ""),
    (r":(?=(e|\d+x)?[\d.]+b\b)", "-"),
    (r"[@:\[].*", ""),
    # Bedrock puts a region and a vendor in front, and other hosts their own name.
    (rf"^(([a-z-]+\.)?({_VENDORS})\.|[a-z-]+\.(?=deepseek\.))", ""),
    (r"^(databricks-)?((meta|nvidia|openai|zai)-(?=[a-z]))?", ""),
    # Fireworks writes a point as `p`. The point in a size must not pass for one in a version.
    (r"(?<=\d)p(?=\d)", "."),
    (r"(?<=\d)\.(?=\d+[bt]\b)", "_"),
    (r"\.", "-"),
    (rf"^({_NUMBERED_LINES})-?v?(?=\d)", r"\1-"),
    # How a model is packed or served does not change what it takes.
    (rf"-({_QUANTISED}|instruct|it|hf|maas|cloud|versatile)\b(?<!turbo-instruct)", ""),
    (r"(?<=\db)-(turbo|instant|1$)", ""),
    (r"^gpt-35", "gpt-3-5"),
    (r"^gpt-4-(\d{4}|vision)-preview", "gpt-4-turbo"),
    (r"^claude-(\d(?:-\d)?)-(opus|sonnet|haiku)", r"claude-\2-\1"),
    (r"^(claude-[a-z]+-\d)-0\b", r"\1"),
)


def canonical(name: str) -> str:
    """One spelling for all of a model's names."""
    name = name[-_LONGEST_NAME:].lower().rpartition("/")[2]
    for pattern, replacement in _RESPELLINGS:
        name = re.sub(pattern, replacement, name)
    return name


def undated(key: str) -> str:
    """A canonical name without its date, revision or release stage."""
    return re.sub(r"(-(\d{3,}|(?<!deepseek-)v\d|latest|preview|exp|fast)(-\d\d)*)+$", "", key)


def line_and_version(key: str) -> tuple[str, Version]:
    """`claude-opus-4-5` is version 4.5 of the line `claude-opus`. A line has every size."""
    key = re.sub(rf"-({_SIZE})\b", "", undated(key))
    numbers = re.search(r"-?(\d{1,2})(?:-(\d{1,2})\b)?", key)
    if numbers is None:
        return key, NEWEST
    return key.replace(numbers[0], "", 1), (int(numbers[1]), int(numbers[2] or 0))

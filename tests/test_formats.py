import pydantic
import pytest
from anthropic.types import TextBlock, ToolUseBlock
from google.genai import types as genai
from hypothesis import given
from hypothesis import strategies as st
from openai.types.chat import ChatCompletionMessage
from openai.types.responses import ResponseFunctionToolCall
from PIL import Image

from tokenweir import InvalidRequest, count_request

HISTORY_KEYS = {
    "anthropic": "messages",
    "openai-chat": "messages",
    "openai-responses": "input",
    "gemini": "contents",
}
TOOL_USE = {"type": "tool_use", "id": "a", "name": "f", "input": {"path": "a.py"}}
CHAT_CALL = {"id": "a", "type": "function", "function": {"name": "f", "arguments": "{}"}}
RESPONSES_CALL = {"type": "function_call", "call_id": "a", "name": "f", "arguments": "{}"}


def tokens(format, history, **more):
    return count_request({"model": "any", HISTORY_KEYS[format]: history, **more}, format)


def assistant(*blocks):
    return {"role": "assistant", "content": list(blocks)}


@pytest.mark.parametrize(
    ("format", "message", "meant"),
    [
        ("anthropic", {"role": "tool", "content": "x"}, "openai-chat"),
        ("anthropic", {"role": "assistant", "tool_calls": [CHAT_CALL]}, "openai-chat"),
        ("anthropic", {"role": "user", "parts": [{"text": "x"}]}, "gemini"),
        ("anthropic", RESPONSES_CALL, "openai-responses"),
        ("openai-chat", assistant(TOOL_USE), "anthropic"),
        ("openai-chat", assistant({"type": "output_text", "text": "x"}), "openai-responses"),
        ("openai-chat", {"type": "reasoning", "summary": []}, "openai-responses"),
        ("openai-responses", {"role": "tool", "tool_call_id": "a", "content": ""}, "openai-chat"),
        ("openai-responses", {"role": "model", "parts": [{"text": "x"}]}, "gemini"),
        ("gemini", {"role": "user", "content": "x"}, "openai-chat"),
    ],
)
def test_a_message_of_another_format_names_that_format(format, message, meant):
    with pytest.raises(InvalidRequest, match=f'did you mean "{meant}"') as refusal:
        tokens(format, [message])
    assert refusal.value.path.startswith(f"{HISTORY_KEYS[format]}[0]")


@pytest.mark.parametrize(
    ("format", "message", "path"),
    [
        ("anthropic", 7, "messages[0]"),
        ("anthropic", {"role": "secret", "content": "x"}, "messages[0].role"),
        ("anthropic", {"role": "user"}, "messages[0].content"),
        ("anthropic", assistant(TOOL_USE, "secret"), "messages[0].content[1]"),
        ("anthropic", assistant({"type": "text", "text": 1}), "messages[0].content[0].text"),
        ("anthropic", assistant({**TOOL_USE, "id": None}), "messages[0].content[0].id"),
        ("openai-chat", {"role": "tool", "content": "secret"}, "messages[0].tool_call_id"),
        (
            "openai-chat",
            {"role": "assistant", "tool_calls": [{"id": "a", "function": {}}]},
            "messages[0].tool_calls[0].function.name",
        ),
        ("openai-responses", {**RESPONSES_CALL, "name": 1}, "input[0].name"),
        ("openai-responses", {"type": "function_call_output", "output": 1}, "input[0].output"),
        ("gemini", {"inlineData": {}, "thoughtSignature": 7}, "contents[0].thoughtSignature"),
        ("gemini", {"parts": [{"function_call": {}}]}, "contents[0].parts[0].function_call.name"),
    ],
)
def test_a_malformed_message_is_refused_with_its_path_and_without_its_text(format, message, path):
    with pytest.raises(InvalidRequest) as refusal:
        tokens(format, [message])
    assert refusal.value.path == path
    assert "secret" not in str(refusal.value)


def test_a_malformed_tool_is_refused_with_its_path():
    with pytest.raises(InvalidRequest) as refusal:
        tokens("openai-responses", "hi", tools=[{"type": "web_search"}, 7])
    assert refusal.value.path == "tools[1]"


def test_sdk_objects_count_as_their_dicts_do():
    text = {"type": "text", "text": "Reading it."}
    objects = assistant(TextBlock(**text), ToolUseBlock(**TOOL_USE))
    assert tokens("anthropic", [objects]) == tokens("anthropic", [assistant(text, TOOL_USE)])
    reply = {"role": "assistant", "tool_calls": [CHAT_CALL]}
    assert tokens("openai-chat", [ChatCompletionMessage(**reply)]) == tokens("openai-chat", [reply])
    call = ResponseFunctionToolCall(**RESPONSES_CALL)
    assert tokens("openai-responses", [call]) == tokens("openai-responses", [RESPONSES_CALL])


def test_a_model_class_counts_as_its_schema():
    class Answer(pydantic.BaseModel):
        city: str

    format = {"type": "json_schema", "name": "Answer", "schema": Answer.model_json_schema()}
    hi = [{"role": "user", "content": "hi"}]
    for name, as_class, as_schema in [
        ("anthropic", {"output_format": Answer}, {"output_config": {"format": format}}),
        ("openai-chat", {"response_format": Answer}, {"response_format": {"json_schema": format}}),
        ("openai-responses", {"text_format": Answer}, {"text": {"format": format}}),
    ]:
        assert tokens(name, hi, **as_class) == tokens(name, hi, **as_schema) > tokens(name, hi)


def test_a_pil_image_among_gemini_contents_is_an_image():
    assert 1000 < tokens("gemini", [Image.new("RGB", (500, 500))]) < 1200


def test_a_bare_string_is_one_user_message():
    message = {"role": "user", "content": "hello there"}
    assert tokens("openai-responses", "hello there") == tokens("openai-responses", [message])


def test_gemini_contents_count_alike_in_every_shape():
    words = "hello there"
    content = {"role": "user", "parts": [{"text": words}]}
    part, whole = genai.Part(text=words), genai.Content(**content)
    shapes = [words, [words], [[words]], part, [part], [{"text": words}], content, whole, [whole]]
    assert {tokens("gemini", shape) for shape in shapes} == {tokens("gemini", [content])}


def test_gemini_requests_count_alike_in_every_spelling():
    schema = {"type": "OBJECT", "properties": {"path": {"type": "STRING", "description": "Where"}}}
    call = {"functionCall": {"name": "read", "args": {"path": "a.py"}}, "thoughtSignature": "c2ln"}
    answer = {"functionResponse": {"name": "read", "response": {"output": "print(1)"}}}
    image = {"inlineData": {"mimeType": "image/gif", "data": "R0lGODlhQAAQAAAAAAAAAAAA"}}
    contents = [
        {"role": "user", "parts": [{"text": "Read a.py"}, image]},
        {"role": "model", "parts": [call]},
        {"role": "user", "parts": [answer]},
    ]
    settings = {
        "systemInstruction": {"parts": [{"text": "Be brief."}]},
        "tools": [{"functionDeclarations": [{"name": "read", "parameters": schema}]}],
    }
    rest = tokens("gemini", contents, **settings)
    assert rest > tokens("gemini", contents) + 15

    objects = [genai.Content.model_validate(content) for content in contents]
    config = genai.GenerateContentConfig.model_validate(settings)
    assert tokens("gemini", objects, config=config) == rest
    snake = [content.model_dump(mode="json", exclude_none=True) for content in objects]
    assert tokens("gemini", snake, **config.model_dump(mode="json", exclude_none=True)) == rest


WORDS = st.sampled_from(
    [
        "role",
        "type",
        "content",
        "text",
        "parts",
        "user",
        "assistant",
        "tool",
        "model",
        "tool_use",
        "tool_result",
        "tool_use_id",
        "id",
        "name",
        "input",
        "image",
        "source",
        "data",
        "tool_calls",
        "function",
        "arguments",
        "call_id",
        "output",
        "function_call",
        "function_call_output",
        "reasoning",
        "functionCall",
        "functionResponse",
        "inlineData",
        "properties",
        "$ref",
        "items",
        "parameters",
        "input_schema",
    ]
)
DATA = st.recursive(
    st.none() | st.booleans() | st.integers() | st.binary(max_size=4) | WORDS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(WORDS, inner, max_size=5),
    max_leaves=15,
)


@given(st.sampled_from(list(HISTORY_KEYS)), st.lists(DATA, max_size=2), DATA)
def test_any_data_is_counted_or_refused_with_a_path(format, history, tools):
    try:
        assert tokens(format, history, tools=tools) >= 0
    except InvalidRequest as refusal:
        assert refusal.path.startswith((HISTORY_KEYS[format], "tools"))

"""The prompt cache through each adapter: the host's own breakpoints, and ours."""

from contextlib import ExitStack

import litellm
import pydantic_ai
import pytest
from langchain_anthropic.middleware import AnthropicPromptCachingMiddleware
from langchain_aws.middleware import BedrockPromptCachingMiddleware
from langchain_core.messages import SystemMessage

from tests.support import routes
from tests.support.routes import HOSTS, HOUR, LangChain, LiteLLM, PydanticAI, chat_history
from tokenweir import Policy

#: It clears once the cache has expired, and says how long it took that to be.
WHEN_COLD = Policy(working_set=False, break_even=False, keep_recent=1, min_saving=0)
CACHE_POINT, HALF_A_DAY = {"type": "default", "ttl": "1h"}, {"ttl": "12h"}
LAST, SYSTEM = {"location": "message", "index": -1}, {"location": "message", "role": "system"}


@pytest.fixture
def start():
    with ExitStack() as stack:
        yield lambda host, via="direct", **options: host(via, stack, **options)


def believed_lifetime(route, messages, **settings):
    route.send(messages, **settings)
    route.clock.advance(minutes=61)
    route.send(messages, **settings)
    assert route.fake.refusals == 0
    (cleared,) = (event for event in route.events if event.kind == "cleared")
    return cleared.figures["gap_seconds"]


@pytest.mark.parametrize("via", ["direct", "invoke", "converse"])
@pytest.mark.parametrize("host", HOSTS)
def test_a_conversation_without_breakpoints_is_cached(start, host, via):
    route = start(host, via)
    route.send(chat_history(5))
    first = route.last.tokens
    route.send(chat_history(6))
    assert route.last.cache_read > 0.98 * first
    assert via == "direct" or "cache_control" not in route.last.body
    assert '"1h"' not in route.sent

    for calls in 7, 8:
        route.clock.advance(minutes=10)
        route.send(chat_history(calls))
    assert '"1h"' in route.sent
    assert route.last.cache_read > first
    assert route.fake.refusals == 0
    assert not route.reasons("unmanaged")


@pytest.mark.parametrize("host", HOSTS)
def test_a_route_that_takes_no_breakpoint_is_not_thought_cached(start, host):
    route = start(host, "gateway")
    route.send(chat_history())
    assert route.breakpoints == 0
    assert route.plans[-1].cache_seconds is None


@pytest.mark.parametrize("policy", [Policy(manage_cache=False), Policy(shadow=True)])
@pytest.mark.parametrize("host", HOSTS)
def test_no_breakpoint_is_placed_unless_the_policy_asks(start, host, policy):
    route = start(host, policy=lambda: policy)
    route.send(chat_history())
    assert route.breakpoints == 0


def points(*places, control=HOUR):
    return {"cache_control_injection_points": [{**at, "control": control} for at in places]}


@pytest.mark.parametrize(
    ("host", "via", "settings", "seconds"),
    [
        (LangChain, "direct", {"before": [AnthropicPromptCachingMiddleware(ttl="1h")]}, 3600),
        (LangChain, "direct", {"before": [AnthropicPromptCachingMiddleware()]}, 300),
        (LangChain, "converse", {"before": [BedrockPromptCachingMiddleware(ttl="1h")]}, 3600),
        (PydanticAI, "direct", {"anthropic_cache": "1h"}, 3600),
        (PydanticAI, "direct", {"anthropic_cache_messages": True}, 300),
        (
            PydanticAI,
            "direct",
            {"anthropic_cache": "5m", "anthropic_cache_instructions": "1h"},
            300,
        ),
        (PydanticAI, "invoke", {"cache": "1h"}, 3600),
        (PydanticAI, "converse", {"bedrock_cache_messages": "1h"}, 3600),
        (LiteLLM, "direct", {"cache_control": HOUR}, 3600),
        (LiteLLM, "converse", points(SYSTEM, LAST), 3600),
        (routes.OpenAIAgents, "direct", points(LAST), 3600),
        (routes.OpenAIAgents, "direct", points(LAST, control=None), 300),
    ],
)
def test_the_hosts_settings_give_the_lifetime(start, host, via, settings, seconds):
    route, bare = start(host, via, policy=WHEN_COLD), start(host, via, policy=Policy.off())
    assert believed_lifetime(route, chat_history(), **settings) == seconds
    bare.send(chat_history(), **settings)
    assert route.breakpoints == bare.breakpoints > 0
    assert [plan.cache_seconds for plan in route.plans] == [None, None]


def test_litellms_own_switch_gives_the_lifetime(start, monkeypatch):
    monkeypatch.setattr(litellm, "enable_anthropic_prompt_caching", True)
    monkeypatch.setattr(litellm, "anthropic_prompt_caching_ttl", "1h")
    route = start(LiteLLM, policy=WHEN_COLD)
    assert believed_lifetime(route, chat_history()) == 3600
    assert route.breakpoints == 2


def marked(text):
    return [{"type": "text", "text": text, "cache_control": HOUR}]


@pytest.mark.parametrize(
    ("host", "via", "mark"),
    [
        (LangChain, "direct", lambda text: {"content": marked(text)}),
        (LangChain, "converse", lambda text: {"content": [text, {"cachePoint": CACHE_POINT}]}),
        (LiteLLM, "direct", lambda text: {"content": marked(text)}),
        (LiteLLM, "direct", lambda text: {"cache_control": HOUR}),
        (PydanticAI, "direct", lambda text: {"content": [text, pydantic_ai.CachePoint(ttl="1h")]}),
    ],
)
def test_a_breakpoint_on_a_message_gives_the_lifetime_and_outlasts_clearing(start, host, via, mark):
    messages, route = chat_history(), start(host, via, policy=WHEN_COLD)
    at = 0 if host is PydanticAI else 2
    messages[at] |= mark(messages[at]["content"])
    assert believed_lifetime(route, messages) == 3600
    assert route.breakpoints == 1


def system_with(count, marker):
    return SystemMessage(
        [{**marked(f"Rule {n}.")[0], "cache_control": marker} for n in range(count)]
    )


@pytest.mark.parametrize(
    ("host", "settings"),
    [
        (LangChain, {"system": system_with(1, {"type": "ephemeral"})}),
        (PydanticAI, {"anthropic_cache_instructions": True}),
        (LiteLLM, points(SYSTEM, control=None)),
    ],
)
def test_the_history_is_cached_behind_a_marked_system_prompt_for_no_longer(start, host, settings):
    route = start(host)
    for calls in 5, 6, 7:
        route.clock.advance(minutes=10)
        route.send(chat_history(calls), **settings)
    assert (route.breakpoints, route.fake.refusals) == (2, 0)
    assert route.plans[-1].cache_seconds == 300


def test_a_fifth_breakpoint_is_never_placed(start):
    route = start(LangChain)
    route.send(chat_history(), system=system_with(4, HOUR))
    assert (route.breakpoints, route.fake.refusals) == (4, 0)
    assert route.plans[-1].cache_seconds is None


def test_caching_middleware_after_ours_has_its_way(start):
    route = start(LangChain)
    route.send(chat_history(), after=[AnthropicPromptCachingMiddleware(ttl="1h")])
    assert route.sent.count('"1h"') == route.breakpoints == 3


@pytest.mark.parametrize("cache", [False, {"messages": False}])
def test_pydantic_ai_can_decline_to_cache_the_history(start, cache):
    route = start(PydanticAI)
    route.send(chat_history(), cache=cache)
    assert "cache_control" not in str(route.last.body["messages"])
    assert route.plans[-1].cache_seconds is None


@pytest.mark.parametrize(
    ("host", "settings"),
    [
        (LangChain, {}),
        (PydanticAI, {"cache": "12h"}),
        (PydanticAI, {"openai_prompt_cache_options": HALF_A_DAY}),
        (LiteLLM, {"extra_body": {"prompt_cache_options": HALF_A_DAY}}),
        (routes.OpenAIAgents, {"extra_body": {"prompt_cache_options": HALF_A_DAY}}),
    ],
)
def test_openais_long_cache_is_kept_until_it_expires(start, host, settings):
    route = start(host, "openai", policy=WHEN_COLD)
    if host is LangChain:
        route.model.model_kwargs["prompt_cache_options"] = HALF_A_DAY
    for hours, cleared in (0, []), (2, []), (13, ["idle"]):
        route.clock.advance(minutes=60 * hours)
        route.send(chat_history(), **settings)
        assert route.reasons("cleared") == cleared
    assert route.last.body["prompt_cache_options"]["ttl"] == "12h"

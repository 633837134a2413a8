"""An edit keeps the shape that the provider demands."""

import json
from dataclasses import replace

import pytest
from google.genai import types

from tests.support.conversations import (
    BOUND_CLAUDE,
    UNBOUND_CLAUDE,
    Run,
    is_cleared,
    kinds,
    prose,
    ref_in,
    reparsed,
    results_in,
)
from tests.support.media import png
from tokenweir import Policy
from tokenweir.testing import Reply

TABS = [{"tab_id": f"{n}", "title": prose(20, n), "url": "https://example.com"} for n in range(5)]
STATE = {"type": "browser_state", "tabs": TABS}


def after_pause(run):
    run.prepare()
    run.clock.advance(minutes=61)
    plan = run.prepare()
    assert "cleared" in kinds(plan)
    return plan


def test_a_lone_browser_state_stays_and_a_page_with_one_goes():
    run = Run()
    run.call([STATE], tool="list_tabs")
    run.messages[1]["content"][0]["toolset_name"] = "browser"
    run.call([{"type": "text", "text": prose(300)}, STATE])
    after_pause(run.loop(5))
    assert results_in(run.sent())[0] == [STATE] and is_cleared(results_in(run.sent())[1])


def test_the_server_is_told_to_keep_the_results_that_we_cannot_edit_too():
    run = Run(policy=replace(Policy.classic(), clear_on_server=True, keep_recent=1)).loop(4)
    run.call([STATE], tool="list_tabs")
    run.provider.create(after_pause(run).request)
    assert run.provider.received[-1].cleared == 3


@pytest.mark.parametrize("format", ["anthropic", "openai-chat", "openai-responses", "gemini"])
def test_a_result_of_an_unknown_kind_is_left_alone(format):
    run, novel = Run(format), [{"type": "hologram", "frames": prose(300)}]
    run.call(novel)
    if format == "gemini":
        run.messages[-1]["parts"][0]["function_response"]["parts"] = novel
    message = run.messages[-1]
    after_pause(run.loop(6))
    assert any(sent is message for sent in run.sent())


def search(run, n, words=300):
    """A search, and a reply that cites it by its place in the request that was sent."""
    found = {
        "source": f"s{n}",
        "title": "T",
        "content": [{"type": "text", "text": prose(words, n)}],
    }
    run.call([{"type": "search_result", **found, "citations": {"enabled": True}}], thinking="Hm.")
    run.reply(Reply(f"Answer {n}.", thinking="So."))
    if (sources := json.dumps(run.sent()).count('"search_result"')) and words == 300:
        cited = {"type": "search_result_location", "source": f"s{n}", "cited_text": "the"}
        run.messages[-1]["content"][-1]["citations"] = [
            {**cited, "search_result_index": sources - 1}
        ]
    run.agent.add_user("Go on.")


def cited_in(messages):
    lists = (each["content"] for each in messages if isinstance(each["content"], list))
    return [c["source"] for blocks in lists for b in blocks for c in b.get("citations") or ()]


def test_clearing_spares_what_can_be_cited():
    run = Run().loop(2)
    for n in range(8):
        search(run, n)
    after_pause(run.loop(5))
    assert is_cleared(results_in(run.sent())[0])
    assert cited_in(run.sent()) == [f"s{n}" for n in range(8)]


@pytest.mark.parametrize("model", [UNBOUND_CLAUDE, BOUND_CLAUDE])
def test_a_summary_takes_the_citations_whose_count_it_shifts_and_no_later_ones(model):
    run = Run(model=model, parameters={"thinking": {"type": "adaptive"}}, input_limit=20_000)
    for n in range(12):
        search(run, n)
    run.compact()
    assert "Answer 11." in [block.get("text") for block in run.sent()[-2]["content"]]
    assert cited_in(run.sent()) == []
    search(run, 12)
    run.restart()
    assert (kinds(run.prepare()), cited_in(run.sent())) == ([], ["s12"])


def test_a_source_that_cannot_fit_is_still_shortened():
    run = Run(input_limit=4000)
    search(run, 0)
    search(run, 1, words=9000)
    assert any("shortened" in kinds(plan) for plan in run.plans)


def test_converse_citations_keep_their_sources_or_go_with_them():
    run = Run("bedrock-converse", input_limit=20_000).loop(2)
    for n in range(12):
        found = {"source": f"s{n}", "title": "T", "content": [{"text": prose(300, n)}]}
        run.call([{"searchResult": {**found, "citations": {"enabled": True}}}])
        run.finish("Go on.")
        citation = {
            "source": f"s{n}",
            "location": {"searchResultLocation": {"searchResultIndex": n}},
        }
        cited = {"content": [{"text": "An "}, {"text": "answer."}], "citations": [citation]}
        run.messages[-2]["content"] = [{"citationsContent": cited}]
    assert json.dumps(after_pause(run).request).count("searchResultIndex") == 12
    assert run.compact().request["messages"][-2]["content"] == [{"text": "An answer."}]


def click(run, **response):
    run.call(png(800, 600), tool="click_at", arguments={"safety_decision": {"decision": "ask"}})
    run.messages[-1]["parts"][0]["function_response"]["response"] = response


def test_geminis_computer_results_keep_the_url_and_acknowledgement():
    run = Run("gemini", input_limit=30_000)
    run.agent.parameters["config"]["tools"].append({"computer_use": {}})
    kept = {"url": "https://example.com", "safety_acknowledgement": "true"}
    click(run, **kept, page=prose(40_000))
    for _ in range(6):
        click(run, **kept)
    assert "shortened" in kinds(run.plans[1])
    run.messages[:] = reparsed(run.prepare().request["contents"])
    after_pause(run)
    for message in run.sent()[2:5:2]:
        answer = message["parts"][0]["function_response"]
        marker = answer["response"]["output"]
        assert is_cleared(marker) and "parts" not in answer
        assert answer["response"] == {**kept, "output": marker}
        assert run.window.recall(ref_in(marker))["url"] == kept["url"]
    run.messages[:] = reparsed(run.sent())
    run.clock.advance(minutes=61)
    assert kinds(run.prepare()) == []


@pytest.mark.parametrize("first", [types.Content, types.UserContent])
def test_typed_gemini_messages_come_back_typed(first):
    run = Run("gemini", input_limit=10_000)
    run.loop(8)
    run.messages[:] = [types.Content.model_validate(message) for message in run.messages]
    run.messages[0] = first(parts=run.messages[0].parts)
    untouched = [message.model_copy(deep=True) for message in run.messages]
    cleared = after_pause(run).request["contents"]
    assert is_cleared(cleared[2].parts[0].function_response.response["output"])
    assert run.prepare().request["contents"][2] is cleared[2]
    assert all(isinstance(message, types.Content) for message in run.compact().request["contents"])
    assert run.messages == untouched


@pytest.mark.parametrize("result_has_id", [True, False])
def test_a_gemini_call_is_pinned_by_its_own_id(result_has_id):
    run = Run("gemini")
    run.call(prose(300), id="first")
    if not result_has_id:
        del run.messages[-1]["parts"][0]["function_response"]["id"]
    run.loop(7).window.pin("first")
    after_pause(run)
    assert [is_cleared(result) for result in results_in(run.sent())[:3]] == [False, True, True]


def test_the_small_results_that_the_server_clears_on_its_way_are_counted_as_cleared():
    run = Run(policy=Policy(clear_on_server=True, keep_recent=1), input_limit=5000)
    run.call(png(280, 280))
    while "cleared" not in kinds(run.prepare()):
        run.loop(1, words=700)
    assert run.window.recall(run.plans[-1].events[0].refs[0])[0]["type"] == "image"

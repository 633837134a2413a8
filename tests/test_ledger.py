"""`Ledger`, the core on its own."""

import sys

import pytest

from tests.support.conversations import Run, each_format, event_of, prose
from tokenweir import InvalidRequest, Ledger, Policy, count_request


@each_format
def test_appending_adds_up_to_the_whole_request(format):
    run = Run(format).loop(6, thinking="Hm.")
    request, key = run.agent.request(), run.agent.history_key
    ledger = Ledger.from_request({**request, key: []}, format, input_limit=10_000)
    ledger.extend(request[key])
    assert (len(ledger), ledger.tokens) == (len(run.messages), count_request(request, format))
    assert ledger.fill == ledger.tokens / 10_000
    assert ledger.to_numpy().tolist() == list(ledger.counts())
    assert sum(ledger.counts()) + ledger.tool_tokens == pytest.approx(ledger.tokens, abs=15)
    ledger.truncate(1)
    assert ledger.tokens == count_request({**request, key: run.messages[:1]}, format)


@each_format
def test_candidates_are_what_the_classic_policy_clears(format):
    policy = Policy.from_dict({"base": "classic", "exempt_tools": ["load"], "min_saving": 0})
    run = Run(format, policy=policy)
    run.loop(1, tool="load").loop(3, id="same").loop(1, words=3).loop(5)
    ledger = Ledger.from_request(run.agent.request(), format)
    candidates = ledger.eviction_candidates(exempt_tools=["load"])
    results = ledger.results()
    assert [result.tool for result in results] == ["load"] + ["shell"] * 9
    assert [candidate[:2] for candidate in candidates] == [result[:2] for result in results[1:4]]
    assert candidates.to_numpy().tolist() == [list(candidates[n]) for n in range(3)]
    run.clock.advance(minutes=61)
    event = event_of(run.prepare(), "cleared")
    assert candidates.saving == pytest.approx(event.tokens_before - event.tokens_after, rel=0.1)


def test_it_keeps_no_text_and_little_memory():
    text, ledger = prose(400), Ledger("openai-chat", "gpt-5")
    references = sys.getrefcount(text)
    for _ in range(2049):
        assert ledger.append({"role": "tool", "tool_call_id": "a", "content": text}) > 400
    assert sys.getrefcount(text) == references and ledger.nbytes / len(ledger) <= 400


def test_a_bad_message_is_named_and_an_unknown_model_has_no_limit():
    ledger = Ledger("anthropic", "mystery")
    with pytest.raises(InvalidRequest, match=r"messages\[0\]"):
        ledger.append("Hi")
    assert (ledger.input_limit, ledger.fill) == (None, 0)
    assert (len(ledger), len(ledger.eviction_candidates())) == (0, 0)

"""What `tokenweir replay` says beside the saving."""

import json

import pytest
from click.testing import CliRunner

from tests.support.logs import START, claude_session, jsonl, output
from tokenweir.cli import main
from tokenweir.cli._advice import Setting, suggest


def run(*arguments, input):
    outcome = CliRunner().invoke(main, arguments, input=input, catch_exceptions=False)
    assert outcome.exit_code == 0, outcome.output
    return outcome


def report(log):
    return json.loads(run("replay", "-", "--json", input=log).stdout)


def requests(model, system=lambda turn: "Be brief.", note=lambda turn: "", **parameters):
    rows = []
    for turn in range(10):
        texts = [output(at, 30) for at in range(2 * turn + 1)]
        texts[-1] += note(turn)
        messages = [
            {"role": ("user", "assistant")[at % 2], "content": t} for at, t in enumerate(texts)
        ]
        body = {"model": model, "system": system(turn), "messages": messages, **parameters}
        rows.append({"conversation": "c", "timestamp": START + turn, "request": body})
    return jsonl(rows)


CACHED = {"model": "claude-sonnet-4-5", "cache_control": {"type": "ephemeral"}}


@pytest.mark.parametrize(
    ("log", "found"),
    [
        (requests(**CACHED), []),
        (requests("claude-sonnet-4-5"), ["no_cache_markers"]),
        (requests(**CACHED, system=lambda turn: f"It is {turn} past."), ["system_or_tools"]),
        (requests(**CACHED, note=lambda turn: "Remember your to-do list."), ["history"]),
    ],
    ids=["sound", "no markers", "a clock in the system prompt", "a passing reminder"],
)
def test_faults_in_the_use_of_the_cache_are_pointed_out(log, found):
    findings = report(log)["findings"]
    assert [each["kind"] for each in findings] == found
    shown = run("replay", "-", input=log).stdout
    assert all(each["text"] in shown for each in findings)
    assert "no tool results" in shown


def test_the_log_s_own_usage_stands_beside_the_simulated_figure():
    log = claude_session(3).bytes()
    found = report(log)
    cost = 3 * (3 + 1.25 * 1300) + 0.1 * (5000 + 6300 + 7600)
    assert found["recorded"]["dollars"] == pytest.approx(cost * 5 / 1e6)
    assert found["recorded"]["tokens"] == found["policies"]["none"]["tokens"] == 22_809
    assert f"${found['recorded']['dollars']:.4f}" in run("replay", "-", input=log).stdout
    assert report(requests(**CACHED))["recorded"] is None


def test_a_miss_is_shown_with_its_tool_and_lowers_the_saving():
    log = claude_session(30, tool="Read", pause_before=15)
    log.records[2]["message"]["content"][0]["content"] += (
        "\nthe only line that says what to do next"
    )
    log.records[39]["message"]["content"][0]["input"] = {
        "old": "the only line that says what to do next"
    }
    classic = report(log.bytes())["policies"]["classic"]
    assert (classic["misses"], classic["misses_by_tool"]) == (1, {"Read": 1})
    assert 0 < classic["net_saving"] < classic["saving"]
    assert [(each["tool"], each["results"]) for each in classic["cleared_by_tool"]] == [
        ("Read", 10)
    ]


@pytest.mark.parametrize(
    ("savings", "misses", "policy"),
    [
        ((0.05, 0.10, 0.15, 0.20, 0.30), (0, 2, 4, 9, 30), "Policy(thrift=0.75)"),
        ((0.05, 0.149, 0.15, 0.15, 0.30), (0, 2, 4, 9, 30), "Policy(thrift=0.25)"),
        ((0.05, 0.10, 0.15, 0.20, 0.30), (20, 25, 30, 40, 50), "Policy(thrift=0)"),
        ((0, 0, 0, 0, 0), (0, 0, 0, 0, 0), "Policy()"),
    ],
)
def test_the_suggestion_saves_most_among_the_settings_that_miss_little(savings, misses, policy):
    rows = enumerate(zip(savings, misses, strict=True))
    settings = [Setting(at / 4, saving, count, count / 1000) for at, (saving, count) in rows]
    assert suggest(settings).policy == policy


def test_an_unknown_model_or_a_run_that_names_none_is_replayed_with_a_note():
    turns = [{"role": role, "content": "hello"} for role in ("user", "assistant")]
    assert "Pass --model" in run("replay", "-", input=jsonl([{"traj": turns}])).stdout
    assert "Pass --model" in run("replay", "-", input=requests("my-model")).stdout


def test_count_says_when_it_takes_json_for_bare_text():
    assert "bare text" in run("count", input='[{"traj": []}]').stderr
    assert not run("count", "--text", input='[{"traj": []}]').stderr
    assert not run("count", input="[a link](to) {something}").stderr

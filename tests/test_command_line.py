import json
import os
import subprocess
import sys
from html.parser import HTMLParser

import pytest
from click.testing import CliRunner

import tokenweir
from tests.support.logs import call, claude_session, jsonl, output, result
from tokenweir.cli import main

MARKUP = "<img src=x>[red]{{7*7}}\x1b[2J\u202e</svg>"
REQUEST = {
    "model": "claude-sonnet-4-5",
    "system": "Be brief.",
    "tools": [{"name": "Read", "input_schema": {"type": "object"}}],
    "messages": [
        {"role": "user", "content": "go"},
        {"role": "assistant", "content": [call("a", "Read"), call("b")]},
        {"role": "user", "content": [result("a", output(1)), result("b")]},
    ],
}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "log.jsonl").write_bytes(claude_session(20, pause_before=15).bytes())
    (tmp_path / "request.json").write_text(json.dumps(REQUEST))
    return tmp_path


def run(*arguments, status=0, input=None):
    outcome = CliRunner().invoke(main, arguments, input=input, catch_exceptions=False)
    assert outcome.exit_code == status, outcome.output
    return outcome


def report(*arguments, **options):
    return json.loads(run(*arguments, "--json", **options).stdout)


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data

    def count(self, tag, style=None):
        return sum(name == tag and style in (None, more.get("class")) for name, more in self.tags)


def test_count_takes_files_and_standard_input(folder):
    (folder / "a.txt").write_text("hello world", encoding="utf-8-sig")
    lines = run("count", "a.txt", "-", input="one two three").stdout.splitlines()
    assert lines == ["2\ta.txt", "3\tstandard input", "5\ttotal"]
    counted = report("count", "-m", "claude-opus-4-7", input=output(1))
    assert counted["tokens"] == tokenweir.count(output(1), "claude-opus-4-7")


def test_count_shows_where_a_request_s_tokens_go():
    (counted,) = report("count", "request.json")["inputs"]
    assert counted["tokens"] == tokenweir.count_request(REQUEST, "anthropic")
    assert [share["tool"] for share in counted["tool_results"]] == ["Read", "Bash"]
    assert counted["largest"][0]["path"] == "messages[2]"
    assert min(counted[f"{part}_tokens"] for part in ("system", "tool_definition", "other")) > 0
    assert "Read (1 result)" in run("count", "request.json").stdout
    bare = report("count", "request.json", "--text")["tokens"]
    assert bare == tokenweir.count(json.dumps(REQUEST), "o200k_base")


def test_count_names_what_it_cannot_count(folder):
    (folder / "cut.json").write_text(json.dumps(REQUEST)[:-9])
    assert "cut.json, line 1" in run("count", "cut.json", status=1).stderr
    assert "No such file" in run("count", "absent", status=1).stderr
    assert "no vocabulary" in run("count", "-m", "nonesuch", input="x", status=1).stderr
    malformed = json.dumps({**REQUEST, "messages": [{"role": "user", "content": 7}]})
    assert "messages[0].content" in run("count", input=malformed, status=1).stderr


def test_replay_compares_policies_and_says_that_it_is_a_simulation(folder):
    (folder / "log.jsonl").write_bytes(claude_session(50, pause_before=31).bytes())
    policies = report("replay", "log.jsonl")["policies"]
    assert list(policies) == ["none", "classic", "default"]
    assert policies["classic"]["dollars"] < policies["none"]["dollars"]
    shown = run("replay", "log.jsonl").stdout
    assert f"${policies['default']['dollars']:.2f}" in shown
    assert "cleared 26 results after 2.0 h idle" in shown
    assert "simulated" in shown
    assert "\x1b" not in shown
    assert run("replay", "log.jsonl", "--requests").stdout.count(" µs") == 50 + 3


def test_replay_takes_policies_from_toml(folder):
    (folder / "many.toml").write_text(
        '[eager]\nbase = "classic"\nkeep_recent = 1\n[idle]\nbase = "off"\n'
    )
    (folder / "one.toml").write_text('base = "classic"\nkeep_recent = 12\n')
    policies = report("replay", "log.jsonl", "--policy", "many.toml", "--policy", "one.toml")
    saved = {name: sums["tokens_saved"] for name, sums in policies["policies"].items()}
    assert saved["eager"] > saved["classic"] > saved["one"] > saved["idle"] == 0


@pytest.mark.parametrize(
    ("toml", "message"),
    [("[a]\nkept = 1", "no field 'kept'"), ("[default]", "already"), ("a = =", "line 1")],
)
def test_a_bad_policy_file_is_explained(folder, toml, message):
    (folder / "bad.toml").write_text(toml)
    assert message in run("replay", "log.jsonl", "--policy", "bad.toml", status=1).stderr


def test_a_folder_is_searched_and_one_bad_file_stops_no_other(folder):
    (folder / "inner").mkdir()
    (folder / "inner" / "settings.json").write_text('{"theme": "dark"}')
    (folder / "inner" / "broken.jsonl").write_text("{}\n{oops\n{}\n")
    found = report("replay", ".", "log.jsonl", status=1)
    assert [each["name"] for each in found["conversations"]] == ["log.jsonl", "request.json"]
    assert found["skipped"] == [os.path.join("inner", "settings.json")]
    assert "broken.jsonl, line 2" in found["errors"][0]
    assert "2 conversations" in run("replay", ".", "--html", "all.html", status=1).stdout
    assert Page(folder / "all.html").count("svg") == 5


def test_an_input_limit_brings_summaries_or_a_status_of_its_own():
    policies = report("replay", "log.jsonl", "--input-limit", "13k")["policies"]
    assert policies["none"]["over_limit"] > 0 == policies["default"]["over_limit"]
    assert policies["classic"]["summaries"] > 0
    run("replay", "log.jsonl", "--input-limit", "5", status=3)
    run("replay", "log.jsonl", "--input-limit", "0", status=2)


def test_an_unknown_model_needs_a_name_or_a_limit():
    messages = jsonl(REQUEST["messages"])
    assert "--model or --input-limit" in run("replay", "-", input=messages, status=1).stderr
    priced = report("replay", "-", "-m", "claude-opus-4-6", input=messages)
    assert priced["policies"]["none"]["dollars"] > 0
    unpriced = run("replay", "-", "--input-limit", "9k", "--html", "page.html", input=messages)
    assert "no known price" in unpriced.stdout


def test_the_demo_page_is_self_contained_and_marks_what_happened(folder):
    default = report("demo", "--html", "demo.html")["policies"]["default"]
    page = Page(folder / "demo.html")
    assert page.count("svg") == 3
    assert page.count("circle", "clearing") == default["clearings"] > 0
    assert page.count("circle", "compaction") == default["summaries"] > 0
    assert page.count("line", "pause") == 2
    assert all(threshold in page.text for threshold in ("60%", "82%", "87%"))
    assert not any(tag == "script" or {"src", "href"} & set(more) for tag, more in page.tags)


def test_text_from_a_log_stays_text(folder):
    log = claude_session(8, tool=MARKUP[:12] + "\x1b\ud800").records
    for record in log[1::2]:
        record["message"]["model"] = MARKUP
    (folder / "odd.jsonl").write_text("\n".join(map(json.dumps, log)))
    (folder / "odd.toml").write_text(f"[{json.dumps(MARKUP)}]")
    options = "--input-limit", "50k", "--policy", "odd.toml", "--html", "odd.html"
    shown = run("replay", "odd.jsonl", *options).stdout
    request = {"model": MARKUP, "messages": [{"role": "user", "content": MARKUP}]}
    counted = run("count", input=json.dumps(request)).stdout
    page = Page(folder / "odd.html")
    for text in shown, counted, page.text:
        assert r"<img src=x>[red]{{7*7}}\x1b[2J\u202e</svg>" in text
        assert "\x1b" not in text and "\u202e" not in text
    assert (page.count("img"), page.count("svg")) == (0, 3)


def test_the_page_never_overwrites_a_log(folder):
    before = (folder / "log.jsonl").read_bytes()
    run("replay", "--html", "log.jsonl", "request.json", status=2)
    assert (folder / "log.jsonl").read_bytes() == before
    assert "absent" in run("replay", "log.jsonl", "--html", "absent/page.html", status=1).stderr


def test_it_runs_as_a_module_and_the_library_loads_none_of_it():
    def python(*arguments):
        command = [sys.executable, *arguments]
        return subprocess.run(command, input=b"hello", capture_output=True, check=True).stdout

    assert python("-m", "tokenweir", "count").split()[0] == b"1"
    loaded = set(python("-c", "import sys, tokenweir; print(*sys.modules)").decode().split())
    assert not loaded & {"click", "rich", "jinja2", "tokenweir.replay", "tokenweir.cli"}

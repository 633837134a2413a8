"""Runs the manual's code, and checks its links."""

import json
import re
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from tests.support.logs import claude_session

ROOT = Path(__file__).resolve().parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```$", page.read_text("utf-8"), re.M | re.S)


def pages_with(language):
    pages = [page for page in PAGES if blocks(page, language)]
    return pytest.mark.parametrize("page", pages, ids=lambda page: page.name)


@pages_with("python")
def test_python_blocks_run(page, tmp_path):
    (tmp_path / "page.py").write_text("\n".join(blocks(page, "python")), "utf-8")
    subprocess.run([sys.executable, "page.py"], cwd=tmp_path, check=True)


@pytest.fixture
def home(tmp_path):
    """A user's folder, with the files that the manual's commands name."""
    for folder in ".claude/projects", ".codex/sessions":
        (tmp_path / folder).mkdir(parents=True)
        (tmp_path / folder / "log.jsonl").write_bytes(claude_session(3).bytes())
    request = {"model": "gpt-5", "messages": [{"role": "user", "content": "Hello."}]}
    (tmp_path / "request.json").write_text(json.dumps(request))
    return tmp_path


def tokenweir(arguments, home):
    command = [sys.executable, "-m", "tokenweir", *arguments.replace("~/", "./").split()]
    return subprocess.check_output(command, cwd=home, encoding="utf-8", timeout=120)


def test_commands_run(home):
    """The other shell lines install or test the project, and CI runs those."""
    text = "\n".join(block for page in PAGES for block in blocks(page, "sh"))
    commands = re.findall(r"^tokenweir (.*)", text, re.M)
    assert len(commands) >= 4 and all(tokenweir(command, home) for command in commands)
    assert "<svg" in (home / "report.html").read_text("utf-8")


@pages_with("toml")
def test_policy_files_load(page, home):
    for block in blocks(page, "toml"):
        (home / "policy.toml").write_text(block)
        report = json.loads(tokenweir("replay ~/.claude --policy policy.toml --json", home))
        assert tomllib.loads(block).keys() < report["policies"].keys()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text("utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []

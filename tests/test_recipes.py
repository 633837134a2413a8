"""The recipes for frameworks that need no adapter. scripts/test-hosts installs them all."""

import subprocess
import sys
from importlib import metadata
from pathlib import Path

import pytest

PACKAGES = {
    "strands": "strands-agents",
    "llamaindex": "llama-index-llms-openai",
    "langgraph": "langgraph",
    "google_adk": "google-adk",
}


@pytest.mark.parametrize("name", PACKAGES)
def test_the_agent_outgrows_its_window_and_finishes(name):
    if not any(metadata.distributions(name=PACKAGES[name])):
        pytest.skip("run scripts/test-hosts")
    example = Path(__file__).parents[1] / "examples" / f"with_{name}.py"
    *events, answer = (
        subprocess.check_output([sys.executable, example], text=True).strip().split("\n")
    )
    kinds = {line.split()[0] for line in events}
    assert answer == "Done." and kinds & {"cleared", "compacted"}
    assert not kinds & {"unmanaged", "limit_learned", "prefix_changed"}

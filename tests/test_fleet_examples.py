"""The examples of `wrap`, stores, flags and telemetry run, and show what they are for."""

import runpy
from pathlib import Path

import pytest

SHOWN = {
    "wrap_client": "cleared",
    "fleet_workers": "compacted",
    "flags_growthbook": "keep:1 keeps 2",
    "flags_openfeature": "short-gap keeps 3",
    "telemetry_metrics": "tokenweir.tokens.billed",
}


@pytest.mark.parametrize("name", SHOWN)
def test_example(name, capsys):
    runpy.run_path(str(Path(__file__).parents[1] / "examples" / f"{name}.py"))
    assert SHOWN[name] in capsys.readouterr().out

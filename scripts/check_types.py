"""Checks the manual's examples and tests/typing with mypy and pyright, as a user would."""

import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
MYPY = ["--check-untyped-defs", "--warn-unused-ignores", "--follow-imports=silent"]
PYRIGHT = {"extraPaths": [str(ROOT / "python")], "reportUnnecessaryTypeIgnoreComment": "error"}


def code_of(page: Path) -> str:
    """Prose becomes blank lines, so that an error has the page's line number."""
    pieces = re.split(r"^```python\n(.*?)^```$", page.read_text("utf-8"), flags=re.M | re.S)
    return "".join(
        piece if at % 2 else "\n" * (piece.count("\n") + 1) for at, piece in enumerate(pieces)
    )


def main() -> int:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(shutil.copytree(ROOT / "tests" / "typing", name, dirs_exist_ok=True))
        for page in ROOT / "README.md", *(ROOT / "docs").glob("*.md"):
            (folder / f"{page.stem.replace('-', '_')}_md.py").write_text(code_of(page), "utf-8")
        (folder / "pyrightconfig.json").write_text(json.dumps(PYRIGHT))
        # The second setting stops pyright from asking the network for a newer release.
        settings = {"MYPYPATH": str(ROOT / "python"), "PYRIGHT_PYTHON_IGNORE_WARNINGS": "1"}
        checks = (
            ["mypy", *MYPY, "--cache-dir", str(ROOT / ".mypy_cache" / "manual"), "."],
            ["pyright", "--pythonpath", sys.executable],
        )
        return max(
            subprocess.call([sys.executable, "-m", *check], cwd=folder, env=os.environ | settings)
            for check in checks
        )


if __name__ == "__main__":
    sys.exit(main())

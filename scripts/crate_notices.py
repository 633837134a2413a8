"""Writes licenses/rust-crates.txt: the notices of the crates that the extension links.

With `--check` it fails if that file is out of date.
"""

import json
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
NOTICES = ROOT / "licenses" / "rust-crates.txt"


def cargo(*arguments: str) -> str:
    return subprocess.check_output(["cargo", *arguments, "--locked"], cwd=ROOT, text=True)


def licence_text(folder: Path) -> str:
    """The MIT text where the crate offers it, else all that it has."""
    files = sorted(path for path in folder.glob("[LC][IO][CP][EY]*") if path.is_file())
    chosen = [path for path in files if "MIT" in path.name.upper()] or files
    return "\n\n".join(path.read_text(encoding="utf-8").strip() for path in chosen)


def notices() -> str:
    tree = cargo(
        *("tree", "--package", "tokenweir-python", "--target", "all", "--prefix", "none"),
        *("--edges", "normal,no-proc-macro"),
    )
    linked = {tuple(line.split()[:2]) for line in tree.splitlines()}
    crates_by_text = defaultdict(list)
    for crate in json.loads(cargo("metadata", "--format-version", "1"))["packages"]:
        if crate["source"] and (crate["name"], f"v{crate['version']}") in linked:
            text = licence_text(Path(crate["manifest_path"]).parent)
            crates_by_text[text].append(f"{crate['name']} ({crate['license']})")
    sections = (f"== {', '.join(crates)}\n\n{text}\n" for text, crates in crates_by_text.items())
    return "The extension module includes these Rust crates.\n\n" + "\n".join(sections)


if __name__ == "__main__":
    if "--check" not in sys.argv:
        NOTICES.write_text(notices(), encoding="utf-8")
    elif NOTICES.read_text(encoding="utf-8") != notices():
        sys.exit(f"{NOTICES.name} is out of date: run scripts/crate_notices.py")

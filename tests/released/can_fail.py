"""Proves that `check.py` can fail: it breaks a copy of the checkout in several ways, and each must be named."""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
TARGET = ROOT / os.environ.get("CARGO_TARGET_DIR", "target")

# A file, what to replace in it, and what the guard must then say. Nothing but the guard depends on these.
BREAKS = [
    ("examples/src/lib.rs", "pub use json_lines::JsonLines;", "", r"records/.*JsonLines"),
    (
        "examples/src/lib.rs",
        "pub use overhand_cli::registry;",
        "pub fn registry(_: bool) -> overhand_sdk::Registry { overhand_cli::registry() }",
        r"records/.*takes 1 argument but 0",
    ),
    ("examples/Cargo.toml", 'postgres = ["overhand-connectors/postgres"]', "", "overhand-etl has feature postgres"),
    ("examples/Cargo.toml", '"postgres", "redis"]', '"redis"]', "overhand-etl has postgres in feature default"),
    ("cli/src/arguments.rs", "    pub(crate) distinct", '#[arg(long = "unique")] pub(crate) distinct', "run takes --distinct"),
    ("cli/src/arguments.rs", '"1GiB"', '"2GiB"', "run has --memory 1GiB by default"),
]


def break_copy(copy: Path):
    shutil.copytree(ROOT, copy, ignore=shutil.ignore_patterns(".git", "target"))
    for name, old, new, _ in BREAKS:
        text = (copy / name).read_text()
        assert old in text, f"{name} no longer has {old}"
        (copy / name).write_text(text.replace(old, new))
    # Under another version, the copy shares the built dependencies and replaces none of the checkout's own crates.
    for manifest in copy.rglob("Cargo.toml"):
        text = re.sub(r'^(version = )"[\d.]+"$', r'\1"0.0.0"', manifest.read_text(), flags=re.MULTILINE)
        manifest.write_text(re.sub(r'version = "=?[\d.]+", path', "path", text))


def main():
    with tempfile.TemporaryDirectory() as folder:
        copy = Path(folder) / "broken"
        break_copy(copy)
        check = [sys.executable, "-B", ROOT / "tests/released/check.py"]
        env = os.environ | {"CARGO_TARGET_DIR": str(TARGET)}
        broken = subprocess.run([*check, copy], env=env, check=False, capture_output=True, text=True)
    # This also puts the checkout's own commands back in the target folder.
    subprocess.run(check, check=True)
    missed = [said for *_, said in BREAKS if not re.search(said, broken.stderr)]
    assert broken.returncode and not missed, f"the guard missed {missed}:\n{broken.stderr}"
    print(f"the guard found all {len(BREAKS)} breaks")


if __name__ == "__main__":
    main()

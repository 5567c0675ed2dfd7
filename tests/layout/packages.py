"""Fails if a package makes its users compile more than it promises, or lacks its licence."""

import json
import re
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
MAX_CORE_CRATES = 100
HTTP_TOKIO_OR_SQL = r"http.*|hyper.*|reqwest|tokio.*|sqlparser"
BARE = ["--no-default-features", "--features"]


def crates(package: str, *features: str) -> set[tuple[str, str]]:
    """The name and version of all that `package` is built from, itself included."""
    tree = ["cargo", "tree", "--edges=normal", "--prefix=none", "--package", package, *features]
    return set(re.findall(r"^(\S+) (\S+)", subprocess.check_output(tree, cwd=ROOT, text=True), re.MULTILINE))


def faults() -> Iterator[str]:
    for unwanted, *choice in [
        (HTTP_TOKIO_OR_SQL, "overhand-shuffle-core"),
        (HTTP_TOKIO_OR_SQL, "overhand-shuffle-core", *BARE, "arrow-60"),
        (HTTP_TOKIO_OR_SQL, "overhand-sdk-core", *BARE, "arrow-59,conformance"),
        ("sqlparser", "overhand-connectors"),
        ("overhand-etl", "overhand-ballista"),
    ]:
        found = crates(*choice)
        print(f"{len(found)} crates: {' '.join(choice)}")
        yield from (f"{' '.join(choice)} needs {name}" for name, _ in found if re.fullmatch(unwanted, name))
        if choice[0] == "overhand-shuffle-core" and len(found) > MAX_CORE_CRATES:
            yield f"{' '.join(choice)} needs over {MAX_CORE_CRATES} crates"
    metadata = json.loads(subprocess.check_output(["cargo", "metadata", "--no-deps", "--format-version=1"], cwd=ROOT))
    for package in (package for package in metadata["packages"] if package["publish"] != []):
        licence = Path(package["manifest_path"]).with_name("LICENSE")
        if not licence.is_file() or licence.read_bytes() != (ROOT / "LICENSE").read_bytes():
            yield f"{package['name']} needs a copy of LICENSE"


if __name__ == "__main__":
    sys.exit("\n".join(faults()) or 0)

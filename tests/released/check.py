"""Fails if anything that a release promised is gone or changed: `check.py [CHECKOUT]`."""

import os
import subprocess
import sys
from pathlib import Path

from surface import surface

# With an example, features resolve as they do for the tests, so no dependency is built twice.
BUILD = ["cargo", "build", "--workspace", "--lib", "--bins", "--example=engine", "--keep-going", "--message-format=short"]


def broken_promises(checkout: Path) -> list[str]:
    compiles = subprocess.run(BUILD, cwd=checkout, check=False).returncode == 0
    today = set(surface(checkout, checkout / os.environ.get("CARGO_TARGET_DIR", "target") / "debug"))
    broken = [
        f"no longer true, as it was in {record.parent.name}: {promise}"
        for record in sorted(checkout.glob("tests/released/records/*/surface.txt"))
        for promise in record.read_text().splitlines()
        if promise not in today
    ]
    return broken + ([] if compiles else ["the workspace, with the programs that use each release, does not compile"])


if __name__ == "__main__":
    root = Path(sys.argv[1]).resolve() if sys.argv[1:] else Path(__file__).resolve().parents[2]
    sys.exit("\n".join(broken_promises(root)) or 0)

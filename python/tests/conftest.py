import os
import subprocess
import sys
from pathlib import Path

import pytest

SALES = "shop,item,cents\nb,tea,300\na,jam,250\nb,jam,\nc,tea,100\na,tea,50\n"


@pytest.fixture(autouse=True)
def desk(tmp_path, monkeypatch):
    """A working folder with `sales.csv` in it, and this environment's commands on the PATH."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}:{os.environ['PATH']}")
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    Path("sales.csv").write_text(SALES)


@pytest.fixture
def python():
    """Runs code in a process of its own, and gives what it prints."""

    def run(code):
        done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, timeout=120, check=False)
        assert (done.returncode, done.stderr) == (0, "")
        return done.stdout

    return run

"""Has other programs read what `overhand` writes by default, and compares their values with the input's.

    check.py OVERHAND PYTHON_WITH_SPARK_3 [PROGRAM...]

A known exception that no longer holds is a failure too, so that the manual stays true.
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

from cases import PROGRAMS, SPARK_3, Case, cases
from pyarrow import ipc
from read import Columns, spell


def write(overhand: str, case: Case, folder: Path) -> list[str]:
    """Returns the faults in the command's warnings."""
    source = folder / "input.arrow"
    with ipc.new_file(source, case.table.schema) as writer:
        writer.write_table(case.table, max_chunksize=8192)
    command = [overhand, "run", str(source), *case.flags, "--to", str(folder / case.name)]
    run = subprocess.run(command, capture_output=True, text=True, check=False)
    if run.returncode != 0:
        sys.exit(f"{case.name} cannot be written: {run.stderr}")
    warnings = " ".join(line for line in run.stderr.splitlines() if line.lower().startswith("warning"))
    unnamed = [program for program in case.warned if program.split()[0] not in warnings]
    if unnamed or (warnings and not case.warned):
        return [f"{case.name}: the warnings should name {sorted(case.warned)}, and are {warnings!r}"]
    return []


def difference(expected: Columns, found: Columns | str) -> str | None:
    if isinstance(found, str):
        return f"fails: {found}"
    if set(found) != set(expected):
        return f"has the columns {sorted(found)}"
    if len(found["id"]) != len(expected["id"]):
        return f"has {len(found['id'])} rows"
    order = sorted(range(len(found["id"])), key=lambda row: int(found["id"][row]))
    faults = []
    for name, values in expected.items():
        pairs = ((found[name][row], value) for row, value in zip(order, values, strict=True))
        if unequal := next((pair for pair in pairs if pair[0] != pair[1]), None):
            faults.append(f"{name} has {unequal[0]!r} for {unequal[1]!r}")
    return "; ".join(faults) or None


def compare(program: str, python: str, wanted: list[Case], folder: Path) -> list[str]:
    result, paths = folder / "result.json", [str(folder / case.name) for case in wanted]
    subprocess.run([python, str(Path(__file__).with_name("read.py")), program, str(result), *paths], check=True)
    found, faults = json.loads(result.read_text()), []
    for case, path in zip(wanted, paths, strict=True):
        expected = {name: spell(values) for name, values in case.table.to_pydict().items()}
        unlike = difference(expected, found[path])
        if (unlike is not None) != (program in case.unlike):
            faults.append(f"{case.name} in {program}: {unlike or 'is now read alike'}")
        elif unlike:
            print(f"  known: {case.name} {' '.join(unlike.split())[:100]}")
    known = sum(program in case.unlike for case in wanted)
    print(f"{program}: {len(wanted)} outputs, {known} known exceptions, {len(faults)} faults", flush=True)
    return faults


def main() -> None:
    overhand, python_with_spark_3, *programs = sys.argv[1:]
    every_case = cases()
    with tempfile.TemporaryDirectory() as name:
        faults = [fault for case in every_case for fault in write(overhand, case, Path(name))]
        for program in programs or PROGRAMS:
            python = python_with_spark_3 if program == SPARK_3 else sys.executable
            faults += compare(program, python, [case for case in every_case if program in case.programs], Path(name))
    sys.exit("\n".join(faults) or None)


if __name__ == "__main__":
    main()

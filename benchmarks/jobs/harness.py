"""What the whole-job benchmarks share: the input, timing a process, and checking its output."""

import os
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import duckdb

ROOT = Path(__file__).resolve().parents[2]
WORK = ROOT / "target" / "benchmarks"
OVERHAND = Path(os.environ.get("OVERHAND", ROOT / "target" / "release" / "overhand"))
THREADS = 2


@dataclass
class Run:
    seconds: float
    peak_mib: int
    output_mib: float
    printed: str


def query(sql, *parameters):
    with duckdb.connect(config={"temp_directory": str(WORK / "duckdb")}) as connection:
        connection.execute("SET enable_progress_bar = false")
        return connection.execute(sql, [str(parameter) for parameter in parameters]).fetchall()


def remove(path):
    shutil.rmtree(path) if path.is_dir() else path.unlink(missing_ok=True)


def lineitem(scale=1, extension="parquet"):
    """TPC-H lineitem. DuckDB writes the file, so that its layout is not of our choosing."""
    path = WORK / f"lineitem-{scale}.{extension}"
    if not path.exists():
        WORK.mkdir(parents=True, exist_ok=True)
        generated, unfinished = WORK / "generated", path.with_stem("unfinished")
        run(overhand(f"tpch://lineitem?scale={scale}", generated), generated)
        query("COPY (FROM read_parquet($1)) TO $2", generated / "*.parquet", unfinished)
        unfinished.rename(path)
        remove(generated)
    return path


def overhand(source, output, *flags):
    return [OVERHAND, "run", source, "--threads", str(THREADS), "--to", output, *flags]


def run(command, output):
    """Times a process that writes `output`. Raises CalledProcessError if it fails."""
    remove(output)
    os.sync()
    # A child's peak starts from its parent's size, so a small process stands between.
    measured = [sys.executable, "-S", Path(__file__).with_name("measured.py"), *command]
    done = subprocess.run(measured, capture_output=True, text=True, check=True, cwd=WORK)
    *printed, figures = done.stdout.splitlines()
    seconds, peak_kib = figures.split()
    files = output.rglob("*.parquet") if output.is_dir() else filter(Path.exists, [output])
    size = sum(file.stat().st_size for file in files)
    return Run(float(seconds), int(peak_kib) >> 10, size / 2**20, "\n".join(printed))


def files_of(output):
    return output / "**" / "*.parquet" if output.is_dir() else output


def fingerprint(relation, *parameters):
    """The same for the same rows in any order, whatever types hold their numbers."""
    columns = query(f"DESCRIBE FROM ({relation})", *parameters)
    is_number = lambda kind: kind.startswith(("DECIMAL", "DOUBLE")) or "INT" in kind
    # Some peers leave JSON's dates as text.
    values = [f'"{name}"::{"DOUBLE" if is_number(kind) else "VARCHAR"}' for name, kind, *_ in columns]
    return query(f"SELECT count(*), sum(hash({', '.join(values)})) FROM ({relation})", *parameters)


def check(output, source, expected="FROM source", order=None, together=None):
    """Fails unless `output` has the rows of `expected`, in `order`, with each `together` in one file."""
    reader = {".csv": "read_csv", ".jsonl": "read_json"}.get(source.suffix, "read_parquet")
    rows = "read_parquet($1, hive_partitioning = false)"
    wanted = fingerprint(f"WITH source AS (FROM {reader}($1)) {expected}", source)
    if fingerprint(f"FROM {rows}", files_of(output)) != wanted:
        sys.exit(f"{output} has other rows than expected")
    if order:
        pairs = f"SELECT ({order}) AS key, lag(({order})) OVER () AS before FROM {rows}"
        if query(f"SELECT count(*) FROM ({pairs}) WHERE key < before", files_of(output)) != [(0,)]:
            sys.exit(f"{output} is out of order")
    if together:
        spread = f"SELECT 1 FROM {rows} GROUP BY {together} HAVING min(filename) != max(filename)"
        if query(spread, files_of(output)):
            sys.exit(f"{output} has a key in several files")

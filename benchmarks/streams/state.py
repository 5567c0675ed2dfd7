"""`state.py [keys|batches]`: a batch's time and the peak memory with much state, and over many batches."""

import json
import os
import statistics
import subprocess
import sys
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any

import duckdb
from rig import WORK, fresh, overhand, running

SMALL_BATCHES, SMALL_ROWS = 200, 10_000
MANY_BATCHES, STRETCH = 100_000, 10_000


def batches(*flags: str) -> Iterator[dict[str, Any]]:
    """Each batch's figures, with the MiB that are resident after it and the most that ever were."""
    with running(overhand(*flags, "--progress=json"), stdout=subprocess.DEVNULL, stderr=subprocess.PIPE) as process:
        for line in process.stderr or []:
            if not line.startswith('{"batch"'):
                sys.exit(line)
            status = Path(f"/proc/{process.pid}/status").read_text().split()
            mib = {name: int(status[status.index(f"{name}:") + 1]) >> 10 for name in ["VmRSS", "VmHWM"]}
            yield json.loads(line) | mib


def with_keys(keys: int) -> None:
    """One file has every key. Each later one has some of them, at random, and makes a batch."""
    inbox, output = fresh("inbox"), fresh("output")
    inbox.mkdir()
    for number in range(SMALL_BATCHES + 1):
        numbers = f"SELECT hash(range, {number}) % {keys} FROM range({SMALL_ROWS})" if number else f"FROM range({keys})"
        rows = duckdb.sql(f"SELECT 'user-' || n AS key, n::BIGINT % 100 AS v FROM ({numbers}) AS numbers(n)")
        rows.write_parquet(str(inbox / f"{number}.parquet"))
        os.utime(inbox / f"{number}.parquet", (number, number))
    query = "--command=SELECT key, count(*) AS n, sum(v) AS v FROM s GROUP BY key"
    flags = [f"--stream=s={inbox}", "--option=s.max_files_per_batch=1", "--output-mode=update", "--memory=256MiB"]
    first, *small = islice(batches(*flags, f"--to={output}", query), SMALL_BATCHES + 1)
    wanted = f"SELECT count(*), sum(v) FROM '{inbox}/*.parquet'"
    found = f"SELECT sum(n), sum(v) FROM (SELECT max(n) AS n, max(v) AS v FROM '{output}/*.parquet' GROUP BY key)"
    if duckdb.sql(found).fetchall() != duckdb.sql(wanted).fetchall():
        sys.exit("the counts are wrong")
    times = [batch["duration_ms"] for batch in small]
    figures = [statistics.median(times), statistics.mean(times), max(times), first["duration_ms"], small[-1]["VmHWM"]]
    print(f"| {keys:,} | {' | '.join(f'{figure:,.1f}' for figure in figures)} |", flush=True)


def checkpoint_bytes() -> int:
    total = 0
    for file in (WORK / "checkpoint").glob("*/*"):
        # The query goes on deleting.
        with suppress(FileNotFoundError):
            total += file.stat().st_size
    return total


def with_many_batches() -> None:
    query = "SELECT tumble(timestamp, INTERVAL '1 second') AS w, value % 100 AS k, count(*) AS n FROM s GROUP BY 1, 2"
    flags = ["--stream=s=rate://?rows_per_second=10000", "--watermark=s.timestamp=1s", f"--to={fresh('output')}"]
    each = batches(*flags, f"--command={query}")
    print("| up to batch | median, ms | resident, MiB | checkpoint at most, KiB |")
    for _ in range(MANY_BATCHES // STRETCH):
        times, sizes = [], []
        for batch in islice(each, STRETCH):
            times.append(batch["duration_ms"])
            if batch["batch"] % 50 == 0:
                sizes.append(checkpoint_bytes() >> 10)
        print(f"| {batch['batch']:,} | {statistics.median(times):.2f} | {batch['VmRSS']} | {max(sizes)} |", flush=True)


def main() -> None:
    chosen = sys.argv[1:] or ["keys", "batches"]
    if "keys" in chosen:
        print("| keys | median, ms | mean | most | the first batch | peak, MiB |")
        with_keys(200_000)
        with_keys(20_000_000)
    if "batches" in chosen:
        with_many_batches()


if __name__ == "__main__":
    main()

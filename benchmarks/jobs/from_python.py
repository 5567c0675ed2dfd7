"""Jobs from Python beside the same jobs of the command, and the peak memory of sorting what a generator yields.

With a job's name and two paths, this file is the Python side's process.
"""

import random
import resource
import sys
from collections.abc import Callable, Iterator

import overhand as oh

ROUNDS = 7
GENERATED_BYTES = 10 * 10**9
BATCH_ROWS, PAYLOAD_BYTES = 8192, 92
JOBS: dict[str, tuple[list[str], Callable[[oh.Dataset], oh.Dataset]]] = {
    "repartition": (["--shuffle-by", "l_partkey", "--partitions", "200"], lambda rows: rows.repartition_by("l_partkey", partitions=200)),
    "sort": (["--sort-by", "l_shipdate"], lambda rows: rows.sort("l_shipdate")),
    "group": (["--group-by", "l_partkey,l_suppkey", "--agg", "sum(l_quantity)"], lambda rows: rows.group_by("l_partkey", "l_suppkey").agg("sum(l_quantity)")),
}


def sort_generated(memory: str, output: str) -> None:
    """Random bytes, which no packing shrinks. It prints the peak before the job, in MiB."""
    import pyarrow

    def batches() -> Iterator[pyarrow.RecordBatch]:
        for _ in range(GENERATED_BYTES // (BATCH_ROWS * (8 + PAYLOAD_BYTES))):
            columns = [
                pyarrow.Array.from_buffers(own, BATCH_ROWS, [None, pyarrow.py_buffer(random.randbytes(BATCH_ROWS * own.byte_width))])
                for own in (pyarrow.int64(), pyarrow.binary(PAYLOAD_BYTES))
            ]
            yield pyarrow.record_batch(columns, ["key", "payload"])

    rows = oh.Session(memory=memory, threads=2).read(batches())
    print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10)
    rows.sort("key").write(output)


def main() -> None:
    # Here, so that the Python side does not load DuckDB.
    from harness import WORK, lineitem, overhand, query, remove, run

    source, output = lineitem(), WORK / "out"
    print("| job | the command | Python | ratio |\n|---|---|---|---|")
    for name, (flags, _) in JOBS.items():
        sides = [overhand(source, output, "--memory", "8GiB", *flags), [sys.executable, __file__, name, source, output]]
        rounds = [[run(side, output).seconds for side in sides] for _ in range(ROUNDS)]
        command, python = map(min, zip(*rounds, strict=True))
        ratios = [own / theirs for theirs, own in rounds]
        print(f"| {name} | {command:.2f} | {python:.2f} | {python / command:.2f} ({min(ratios):.2f} to {max(ratios):.2f}) |", flush=True)
    for memory in ("256MiB", "1GiB"):
        done = run([sys.executable, __file__, "generated", memory, output], output)
        pairs = "SELECT key, lag(key) OVER () AS before FROM read_parquet($1)"
        [(rows, disorder)] = query(f"SELECT count(*), count_if(key < before) FROM ({pairs})", output / "*.parquet")
        if disorder or rows != GENERATED_BYTES // (BATCH_ROWS * (8 + PAYLOAD_BYTES)) * BATCH_ROWS:
            sys.exit("the generated rows have not come out whole and in order")
        print(f"10 GB in {memory}: {done.seconds:.0f} s, and a peak of {done.peak_mib} MiB, from {done.printed} before the job", flush=True)
    remove(output)


if __name__ == "__main__":
    match sys.argv[1:]:
        case []:
            main()
        case ["generated", memory, output]:
            sort_generated(memory, output)
        case [name, source, output]:
            JOBS[name][1](oh.Session(memory="8GiB", threads=2).read(source)).write(output)

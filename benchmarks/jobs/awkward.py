"""Peak memory on inputs of an awkward shape, at two sizes. It fails if a job takes more than it is promised."""

import argparse
import io
import random
import subprocess
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa
from harness import OVERHAND, WORK, lineitem, query, remove
from pyarrow import ipc, parquet

ALLOWANCE_MIB = 128
LONG_BYTES = 200_000


def long_texts(count: int) -> Iterator[str]:
    """All different, so that no dictionary holds them."""
    tail = random.Random(1).randbytes(LONG_BYTES // 2).hex()
    return (f"{number:08}{tail[8:]}" for number in range(count))


def numbers(path: Path, times: int) -> int:
    rows = f"SELECT range AS id, hash(range) AS key, md5(range::TEXT) AS text FROM range({10_000_000 * times})"
    query(f"COPY ({rows}) TO $1", path)
    return 10_000_000 * times


def skewed(path: Path, times: int) -> int:
    short = ["x"] * 400_000
    rows = pa.table({"text": [*short, *long_texts(3_000), *short]})
    # Pages of about a megabyte need a look at their size after each few values.
    with parquet.ParquetWriter(path, rows.schema, write_batch_size=8) as writer:
        for _ in range(times):
            writer.write_table(rows)
    return len(rows) * times


def long_rows(path: Path, times: int) -> int:
    head, line = ("id,text\n", "{},{}\n") if path.suffix == ".csv" else ("", '{{"id":{},"text":"{}"}}\n')
    with path.open("w") as file:
        file.write(head)
        file.writelines(line.format(*row) for row in enumerate(long_texts(2_500 * times)))
    return 2_500 * times


def misnamed_text(path: Path, times: int) -> None:
    with path.open("w") as file:
        file.writelines("name,count\n" * 100_000 for _ in range(545 * times))


def one_batch(path: Path, times: int) -> None:
    zeros = pa.repeat(0, 100_000_000)
    batch = pa.record_batch({f"c{at}": zeros for at in range(times)})
    with ipc.new_file(path, batch.schema, options=ipc.IpcWriteOptions(compression="zstd")) as writer:
        writer.write_batch(batch)


def wide(path: Path, times: int) -> int:
    draw = random.Random(2)
    values = pa.array([draw.randrange(1_000) for _ in range(52_000)])
    rows = pa.table({f"c{at}": values.slice(at, 50_000) for at in range(2_000)})
    with parquet.ParquetWriter(path, rows.schema) as writer:
        for _ in range(times):
            writer.write_table(rows)
    return len(rows) * times


def tiny_files(path: Path, names: list[str]) -> int:
    file = io.BytesIO()
    parquet.write_table(pa.table({"id": [1, 2], "text": ["a", "b"]}), file)
    for name in names:
        (path / name).parent.mkdir(parents=True, exist_ok=True)
        (path / name).write_bytes(file.getvalue())
    return 2 * len(names)


def many_files(path: Path, times: int) -> int:
    return tiny_files(path, [f"part-{at}.parquet" for at in range(20_000 * times)])


def many_folders(path: Path, times: int) -> int:
    return tiny_files(path, [f"key={at}/part.parquet" for at in range(10_000 * times)])


def keys(path: Path, times: int) -> int:
    query(f"COPY (SELECT range AS id, range % {10_000 * times} AS key FROM range({100_000 * times})) TO $1", path)
    return 100_000 * times


def tpch(path: Path, times: int) -> int:
    path.symlink_to(lineitem(times))
    return query("SELECT count(*) FROM read_parquet($1)", path)[0][0]


@dataclass
class Case:
    file: str
    # Writes the input, and gives how many rows the job must write, or nothing if it must be refused.
    make: Callable[[Path, int], int | None]
    flags: str = ""
    mib: int = 64


CASES = {
    "10 million rows, sorted on 16 threads": Case("t.parquet", numbers, "--sort-by key --threads 16"),
    "3,000 strings of 200 kB among 800,000 of a byte": Case("t.parquet", skewed),
    "2,500 JSON lines of 200 kB, shuffled": Case("t.jsonl", long_rows, "--shuffle-by id"),
    "2,500 CSV rows of 200 kB, shuffled": Case("t.csv", long_rows, "--shuffle-by id"),
    "600 MB of text called t.arrow": Case("t.arrow", misnamed_text),
    "one Arrow batch of 800 MB, in zstd": Case("t.arrow", one_batch),
    "2,000 columns by 50,000 rows": Case("t.parquet", wide),
    "20,000 tiny files": Case("t", many_files),
    "10,000 partition folders, read": Case("t", many_folders),
    "10,000 partition folders, written": Case("t.parquet", keys, "--partition-by key"),
    "lineitem, sorted in 128 MiB": Case("t.parquet", tpch, "--sort-by l_shipdate,l_orderkey", 128),
}


def measure(case: Case, times: int) -> tuple[int, str]:
    """The peak in MiB, and how the job ended."""
    folder = WORK / "awkward"
    remove(folder)
    folder.mkdir(parents=True)
    source, output = folder / case.file, folder / "out"
    rows = case.make(source, times)
    threads = [] if "--threads" in case.flags else ["--threads", "2"]
    job = [OVERHAND, "run", source, "--memory", f"{case.mib}MiB", "--to", output, *threads, *case.flags.split()]
    measured = [sys.executable, "-S", Path(__file__).with_name("measured.py"), *job]
    done = subprocess.run([str(word) for word in measured], capture_output=True, text=True, check=False)
    seconds, peak_kib = done.stdout.split()[-2:]
    if done.returncode == 0:
        files = list(output.rglob("*.parquet"))
        if sum(parquet.read_metadata(file).num_rows for file in files) != rows:
            sys.exit(f"{output} has other rows than expected")
    elif rows is not None and "--memory" not in done.stderr:
        sys.exit(done.stderr)
    else:
        print(done.stderr.strip(), file=sys.stderr)
    remove(folder)
    return int(peak_kib) >> 10, f"{float(seconds):.1f} s" if done.returncode == 0 else "refused"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", default=[""], help="only the inputs whose names hold one of these")
    parser.add_argument("--times", nargs="*", type=int, default=[1, 10])
    arguments, excesses = parser.parse_args(), 0
    print("| input | " + " | ".join(f"{times}x" for times in arguments.times) + " |")
    for name, case in CASES.items():
        if any(word in name for word in arguments.words):
            runs = [measure(case, times) for times in arguments.times]
            excesses += sum(peak > case.mib + ALLOWANCE_MIB for peak, _ in runs)
            print(f"| {name} | " + " | ".join(f"{peak} ({end})" for peak, end in runs) + " |", flush=True)
    sys.exit(f"{excesses} jobs took more than they are promised" if excesses else 0)


if __name__ == "__main__":
    main()

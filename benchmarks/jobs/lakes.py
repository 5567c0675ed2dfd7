"""Lake tables beside deltalake, Polars and pyiceberg: a scan, a load, a partitioned write, and planning among 10,000 files.

The peers write the tables that are read. With a peer's name, a job and two paths, this file is that peer's process.
"""

import os
import sys
import time
from collections.abc import Callable, Iterable
from pathlib import Path

import deltalake
import polars
import pyarrow
from harness import OVERHAND, WORK, Run, check, lineitem, overhand, remove, run
from pyarrow import parquet
from pyiceberg.catalog.sql import SqlCatalog
from pyiceberg.table import DataScan, StaticTable

ROUNDS = 5
PARTITION = "l_shipmode"
MANY_FILES = 10_000


def write_deltalake(source: Path, table: Path) -> None:
    rows = parquet.ParquetFile(source)
    batches = pyarrow.RecordBatchReader.from_batches(rows.schema_arrow, rows.iter_batches())
    deltalake.write_deltalake(table, batches, partition_by=[PARTITION])


def write_polars(source: Path, table: Path) -> None:
    polars.scan_parquet(source).sink_delta(table, delta_write_options={"partition_by": [PARTITION]})


def write_pyiceberg(source: Path, table: Path) -> None:
    table.mkdir()
    catalog, rows = SqlCatalog("peer", uri=f"sqlite:///{table}/catalog.db"), parquet.read_table(source)
    catalog.create_namespace("db")
    made = catalog.create_table("db.t", rows.schema, f"file://{table}", properties={"write.parquet.compression-codec": "snappy"})
    made.update_spec().add_identity(PARTITION).commit()
    made.append(rows)


def query_deltalake(table: Path) -> pyarrow.RecordBatchReader:
    return deltalake.QueryBuilder().register("t", deltalake.DeltaTable(table)).execute("SELECT * FROM t")


def scan_pyiceberg(table: Path) -> DataScan:
    return StaticTable.from_metadata(str(max(table.glob("metadata/*.json")))).scan()


def count(batches: Iterable[pyarrow.RecordBatch]) -> int:
    return sum(batch.num_rows for batch in batches)


WRITERS = {"deltalake": write_deltalake, "Polars": write_polars, "pyiceberg": write_pyiceberg}
# A scan drops each batch, in whatever order they come. A load holds them all.
READERS: dict[str, dict[str, Callable[[Path], int]]] = {
    "scan": {
        "deltalake": lambda table: count(deltalake.DeltaTable(table).to_pyarrow_dataset().to_batches()),
        "deltalake in SQL": lambda table: count(query_deltalake(table)),
        "Polars": lambda table: sum(map(len, polars.scan_delta(str(table)).collect_batches(maintain_order=False))),
        "pyiceberg": lambda table: count(scan_pyiceberg(table).to_arrow_batch_reader()),
    },
    "load": {
        "deltalake": lambda table: deltalake.DeltaTable(table).to_pyarrow_table().num_rows,
        "deltalake in SQL": lambda table: query_deltalake(table).read_all().num_rows,
        "Polars": lambda table: polars.scan_delta(str(table)).collect().height,
        "pyiceberg": lambda table: scan_pyiceberg(table).to_arrow().num_rows,
    },
}


def as_peer(peer: str, job: str, source: str, output: str) -> None:
    rows = parquet.ParquetFile(lineitem()).metadata.num_rows
    started = time.perf_counter()
    if job == "write":
        WRITERS[peer](Path(source), Path(output))
    elif READERS[job][peer](Path(source)) != rows:
        sys.exit(f"{peer} has read another number of rows")
    print(time.perf_counter() - started, flush=True)
    # deltalake with pyarrow sometimes aborts while Python shuts down.
    os._exit(0)


def compare(label: str, job: str, ours: list[str | Path], peers: list[str], source: Path, output: Path) -> None:
    own: list[Run] = []
    theirs: dict[str, list[float]] = {peer: [] for peer in peers}
    for _ in range(ROUNDS):
        for peer, seconds in theirs.items():
            seconds.append(float(run([sys.executable, __file__, peer, job, source, output], output).printed))
        own.append(run(ours, output))
    if job != "write" and int(own[0].printed) != parquet.ParquetFile(lineitem()).metadata.num_rows:
        sys.exit("Overhand has read another number of rows")
    best, fastest = min(done.seconds for done in own), min(theirs.values(), key=min)
    ratios = [peer / done.seconds for peer, done in zip(fastest, own, strict=True)]
    times = ", ".join(f"{peer} {min(seconds):.2f}" for peer, seconds in theirs.items())
    spread = f"{min(ratios):.2f} to {max(ratios):.2f}"
    print(f"| {label}, {job} | {best:.2f} ({own[0].peak_mib}) | {times} | {min(fastest) / best:.2f}x ({spread}) |", flush=True)


def plan_among_many(kind: str, table: Path, output: Path) -> None:
    """Every file but the wanted one is removed first, so opening another would fail."""
    rows = parquet.ParquetFile(lineitem()).read_row_group(0).slice(0, MANY_FILES)
    parquet.write_table(rows.append_column("file", [range(MANY_FILES)]), WORK / "many.parquet")
    run(overhand(WORK / "many.parquet", table, "--to-format", kind, "--partition-by", "file"), table)
    for file in [file for file in table.rglob("file=*/*.parquet") if file.parent.name != "file=77"]:
        file.unlink()
    key, line = (rows[name][77] for name in ("l_orderkey", "l_linenumber"))
    done = run(overhand(table, output, "--memory", "64MiB", "--where", f"l_orderkey = {key} AND l_linenumber = {line}"), output)
    print(f"| {kind}, one row of {MANY_FILES:,} files | {done.seconds:.2f} ({done.peak_mib}) | | |", flush=True)


def main() -> None:
    source, table, output, copy = lineitem(), WORK / "lake", WORK / "out", WORK / "copy"
    print("| | Overhand | the peers | against the fastest |\n|---|---|---|---|")
    for kind, writers in [("delta", ["deltalake", "Polars"]), ("iceberg", ["pyiceberg"])]:
        compare(kind, "write", overhand(source, output, "--to-format", kind, "--partition-by", PARTITION), writers, source, output)
        run(overhand(output, copy), copy)
        check(copy, source)
        remove(table)
        WRITERS[writers[0]](source, table)
        for job, readers in READERS.items():
            peers = [name for name in readers if name.split()[0] in writers]
            compare(kind, job, [OVERHAND.with_name("overhand-benchmarks-scan"), job, table], peers, table, output)
        plan_among_many(kind, table, output)
    for path in (table, output, copy):
        remove(path)


if __name__ == "__main__":
    as_peer(*sys.argv[1:]) if sys.argv[1:] else main()

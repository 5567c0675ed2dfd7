"""`formats.py PARQUET_FOLDER CSV_SPECTRUM_FOLDER` checks Overhand against other readers and public test files.

The first folder holds files such as those of apache/parquet-testing, and the second pairs of .csv and .json.
"""

import json
import os
import subprocess
import sys
from pathlib import Path

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq
from harness import WORK, check, overhand, remove
from pyspark.sql import SparkSession

OUTPUT = WORK / "out.parquet"


def through_overhand(source, *flags):
    remove(OUTPUT)
    done = subprocess.run(overhand(source, OUTPUT, *flags), capture_output=True, text=True, check=False)
    return pq.read_table(OUTPUT) if done.returncode == 0 else done.stderr.strip()


def without_times(kind):
    if pa.types.is_struct(kind):
        return pa.struct([field.with_type(without_times(field.type)) for field in kind])
    return pa.int64() if pa.types.is_timestamp(kind) else kind


def values(table):
    """As text, so that NaN equals NaN, and with times as numbers, which Python's own cannot all hold."""
    return [(name, repr(table[name].cast(without_times(table[name].type)).to_pylist())) for name in table.column_names]


def parquet_fault(path):
    found = through_overhand(path)
    expected = pq.read_table(path, coerce_int96_timestamp_unit="us")
    if isinstance(found, str) or values(found) == values(expected):
        return found if isinstance(found, str) else ""
    # pyarrow overflows on the last years that Spark's INT96 can hold.
    by_spark = spark().read.parquet(str(path)).toArrow()
    print(f"{path.name}: differs from pyarrow's reading, so it is compared with Spark's")
    return "other values" * (values(found) != values(by_spark))


def csv_fault(path):
    expected = json.loads(path.with_suffix(".json").read_text())
    expected = expected if isinstance(expected, list) else [expected]
    found = through_overhand(path, "--schema", ", ".join(f'"{name}" TEXT' for name in expected[0]))
    return found if isinstance(found, str) else "other values" * (found.to_pylist() != expected)


def spark():
    os.environ["SPARK_LOCAL_IP"] = "127.0.0.1"
    builder = SparkSession.builder.master("local[2]").config("spark.ui.enabled", "false")
    return builder.config("spark.ui.showConsoleProgress", "false").getOrCreate()


def others_read_ours():
    text, ours, theirs = WORK / "small.csv", WORK / "ours", WORK / "theirs.parquet"
    subprocess.run(overhand("tpch://lineitem?scale=0.02", text, "--mode", "overwrite"), check=True)
    for flags in [[], ["--to-option", "compression=zstd"], ["--partition-by", "l_shipmode"]]:
        subprocess.run(overhand(text, ours, "--mode", "overwrite", *flags), check=True)
        by_duckdb = duckdb.read_parquet(str(ours / "**" / "*.parquet"), hive_partitioning=True).to_arrow_table()
        for table in [pq.read_table(ours), by_duckdb, spark().read.parquet(str(ours)).toArrow()]:
            pq.write_table(table.select(text.open().readline().strip().split(",")), theirs)
            check(theirs, text)
    print("pyarrow, DuckDB and Spark read what Overhand writes")


def main():
    WORK.mkdir(parents=True, exist_ok=True)
    parquet, spectrum = map(Path, sys.argv[1:])
    failed = False
    for paths, fault_of in [(parquet.rglob("*.parquet"), parquet_fault), (spectrum.rglob("*.csv"), csv_fault)]:
        faults = {path.name: fault_of(path.resolve()) for path in sorted(paths)}
        wrong = [f"{name}: {fault}" for name, fault in faults.items() if fault]
        print(*wrong, f"{len(faults) - len(wrong)} of {len(faults)} files agree", sep="\n")
        failed |= bool(wrong) or not faults
    others_read_ours()
    sys.exit(failed)


if __name__ == "__main__":
    main()

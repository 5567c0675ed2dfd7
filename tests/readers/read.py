"""Reads outputs with one program, and spells their values in one way.

    read.py PROGRAM RESULT.json PATH...

It imports only the program that it is asked for, so that it also runs where only Spark is installed.
"""

import datetime as dt
import json
import os
import re
import sys
import time
from collections.abc import Callable
from decimal import Decimal
from pathlib import Path
from typing import Any

Columns = dict[str, list[Any]]
Reader = Callable[[Path], Columns]

TIMESTAMP = re.compile(r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d\S*")


def spell(value: Any, parses_times: bool = True) -> Any:
    """Equal for equal values, whichever Python type a program gives them."""
    if value is None or type(value).__name__ in ("NAType", "NaTType"):
        return None
    if hasattr(value, "asDict"):
        value = value.asDict()
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, str) and parses_times and TIMESTAMP.fullmatch(value):
        value = dt.datetime.fromisoformat(value)
    if isinstance(value, dict):
        value = list(value.items())
    if isinstance(value, list | tuple):
        return [spell(item, parses_times) for item in value]
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, dt.datetime):
        in_utc = value.astimezone(dt.UTC).replace(tzinfo=None) if value.tzinfo else value
        return "at " + in_utc.isoformat()
    if isinstance(value, dt.date):
        return f"at {value.isoformat()}T00:00:00"
    if isinstance(value, str) and parses_times and re.fullmatch(r"\d{4}-\d\d-\d\d", value):
        return f"at {value}T00:00:00"
    if isinstance(value, Decimal):
        return format(value, "f")
    if isinstance(value, bytes | bytearray):
        return value.hex()
    return str(value)


def format_of(path: Path) -> str:
    return path.name.split(".")[1] if path.is_file() else "parquet"


def files_of(path: Path) -> str:
    return str(path if path.is_file() else path / "**" / "*.parquet")


def with_pyarrow(path: Path) -> Columns:
    from pyarrow import csv, ipc, parquet
    from pyarrow import json as lines

    readers: dict[str, Callable[[Path], Any]] = {
        "parquet": parquet.read_table,
        "jsonl": lines.read_json,
        "arrow": lambda path: ipc.open_file(path).read_all(),
        "arrows": lambda path: ipc.open_stream(path).read_all(),
        "csv": lambda path: csv.read_csv(
            path,
            parse_options=csv.ParseOptions(newlines_in_values=True),
            convert_options=csv.ConvertOptions(strings_can_be_null=True, quoted_strings_can_be_null=False),
        ),
    }
    return dict(readers[format_of(path)](path).to_pydict())


def with_duckdb(path: Path) -> Columns:
    import duckdb

    calls = {"parquet": "read_parquet(?)", "jsonl": "read_json(?)", "csv": "read_csv(?, allow_quoted_nulls = false)"}
    rows: Any = duckdb.sql(f"FROM {calls[format_of(path)]}", params=[files_of(path)])
    return dict(rows.to_arrow_table().to_pydict())


def with_polars(path: Path) -> Columns:
    import polars as pl

    readers: dict[str, Callable[[str], pl.DataFrame]] = {
        "parquet": lambda files: pl.read_parquet(files, hive_partitioning=path.is_dir()),
        "jsonl": pl.read_ndjson,
        "arrow": pl.read_ipc,
        "arrows": pl.read_ipc_stream,
        "csv": pl.read_csv,
    }
    return dict(readers[format_of(path)](files_of(path)).to_arrow().to_pydict())


def with_fastparquet(path: Path) -> Columns:
    import fastparquet

    frame = fastparquet.ParquetFile(str(path)).to_pandas()
    # pandas has NaN for a missing float or text.
    return {name: list(column.astype(object).where(column.notna(), None)) for name, column in frame.items()}


def spark_reader() -> Reader:
    os.environ["SPARK_LOCAL_IP"] = "127.0.0.1"
    from pyspark.sql import SparkSession

    spark = (
        SparkSession.builder.master("local[1]")
        .config("spark.ui.enabled", "false")
        .config("spark.ui.showConsoleProgress", "false")
        .config("spark.driver.host", "127.0.0.1")
        .config("spark.driver.bindAddress", "127.0.0.1")
        .config("spark.driver.extraJavaOptions", "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC")
        .getOrCreate()
    )
    spark.sparkContext.setLogLevel("OFF")

    def read(path: Path) -> Columns:
        readers: dict[str, Callable[[str], Any]] = {
            "parquet": spark.read.parquet,
            "jsonl": spark.read.json,
            "csv": lambda name: spark.read.csv(name, header=True, inferSchema=True, multiLine=True, escape='"'),
        }
        frame = readers[format_of(path)](str(path))
        rows = frame.collect()
        return {name: [row[at] for row in rows] for at, name in enumerate(frame.columns)}

    return read


def main() -> None:
    program, result, *names = sys.argv[1:]
    os.environ["TZ"] = "UTC"
    time.tzset()
    others = {"pyarrow": with_pyarrow, "DuckDB": with_duckdb, "Polars": with_polars, "fastparquet": with_fastparquet}
    is_spark = program.startswith("Spark")
    read = spark_reader() if is_spark else others[program]
    found: dict[str, Columns | str] = {}
    for path in map(Path, names):
        # Spark is held to the types of a folder's values. Some others leave all of those as text.
        parses_times = not (is_spark and path.is_dir())
        try:
            found[str(path)] = {name: spell(values, parses_times) for name, values in read(path).items()}
        except Exception as error:  # noqa: BLE001
            found[str(path)] = str(error)[:200]
    Path(result).write_text(json.dumps(found))


if __name__ == "__main__":
    main()

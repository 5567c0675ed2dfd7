"""What is written, and which programs are known not to read it alike. `docs/readers.md` says the same in words."""

import datetime as dt
import random
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from decimal import Decimal
from typing import Any

import pyarrow as pa

SPARK_3, SPARK_4, PYARROW, DUCKDB, POLARS, FASTPARQUET = PROGRAMS = (
    "Spark 3.3",
    "Spark 4",
    "pyarrow",
    "DuckDB",
    "Polars",
    "fastparquet",
)
SPARKS = {SPARK_3, SPARK_4}
# Enough for dictionaries to give way to other encodings, and for several pages.
ROWS = 20_000
NOON = dt.datetime.fromisoformat("2024-01-02T12:04:05")


@dataclass
class Case:
    name: str
    columns: dict[str, pa.Array]
    # The programs that fail, or give other values.
    unlike: set[str] = field(default_factory=set)
    flags: tuple[str, ...] = ()
    programs: tuple[str, ...] = PROGRAMS
    # The programs that the command must name in a warning. With none it must give no warning.
    warned: set[str] = field(default_factory=set)

    @property
    def table(self) -> pa.Table:
        rows = len(next(iter(self.columns.values())))
        return pa.table({"id": pa.array(range(rows), pa.int64()), **self.columns})


def column(kind: pa.DataType, draw: Callable[[random.Random], Any], rows: int = ROWS) -> pa.Array:
    source = random.Random(str(kind))
    return pa.array([None if row % 7 == 3 else draw(source) for row in range(rows)], kind)


def integers(kind: pa.DataType) -> pa.Array:
    low = -(1 << kind.bit_width - 1) if pa.types.is_signed_integer(kind) else 0
    high = low + (1 << kind.bit_width) - 1
    return column(kind, lambda r: r.choice([low, high, r.randint(low, high)]))


def decimals(kind: pa.DataType) -> pa.Array:
    return column(kind, lambda r: Decimal(f"{r.randrange(1 - 10**kind.precision, 10**kind.precision)}e-{kind.scale}"))


def instant(source: random.Random) -> dt.datetime:
    return NOON + dt.timedelta(milliseconds=source.randrange(-(10**12), 10**12))


def text(source: random.Random) -> str:
    return source.choice(["é😀", 'a "b", c', "x\ny", "back\\slash", f"name {source.random()}"])


def text_format_columns() -> dict[str, pa.Array]:
    return {
        "int64": integers(pa.int64()),
        "double": column(pa.float64(), lambda r: r.uniform(-1e6, 1e6)),
        "boolean": column(pa.bool_(), lambda r: r.random() < 0.5),
        "text": column(pa.string(), text),
        "date": column(pa.date32(), lambda r: instant(r).date()),
        "local_ms": column(pa.timestamp("ms"), instant),
        "utc_us": column(pa.timestamp("us", "UTC"), instant),
    }


def usual_columns() -> dict[str, pa.Array]:
    widths = [pa.int8(), pa.int16(), pa.int32(), pa.uint8(), pa.uint16(), pa.uint32(), pa.uint64()]
    return {
        **text_format_columns(),
        **{str(kind): integers(kind) for kind in widths},
        "float": column(pa.float32(), lambda r: r.random()),
        "name": column(pa.string(), lambda r: f"name {r.random()}" * 4),
        "empty": column(pa.large_string(), lambda r: r.choice(["", "a"])),
        "view": column(pa.string_view(), text),
        "category": column(pa.string(), lambda r: r.choice("abc")).dictionary_encode(),
        "bytes": column(pa.binary(), lambda r: r.randbytes(r.randrange(9))),
        "local_s": column(pa.timestamp("s"), lambda r: instant(r).replace(microsecond=0)),
        "local_us": column(pa.timestamp("us"), instant),
        "tokyo_ms": column(pa.timestamp("ms", "Asia/Tokyo"), instant),
        "list": column(pa.list_(pa.int64()), lambda r: [r.randrange(99) for _ in range(r.randrange(3))]),
        "nothing": pa.nulls(ROWS),
    }


def types() -> list[Case]:
    def one(name: str, values: list[Any], kind: pa.DataType, unlike: set[str]) -> Case:
        return Case(f"{name}.parquet", {"x": pa.array([*values, None], kind)}, unlike)

    def refused(case: Case, by: set[str] = SPARKS) -> Case:
        return replace(case, unlike=case.unlike | by, warned=by)

    clock, nanos, old = dt.time(3, 4, 5, 123000), 1_704_164_645_123_456_789, NOON.replace(year=1500)
    record, wide = pa.struct([("a", pa.int64()), ("b", pa.string())]), pa.decimal256(50, 2)
    return [
        Case("decimals.parquet", {f"d{p}": decimals(pa.decimal128(p, 2)) for p in (4, 9, 18, 38)}, {FASTPARQUET}),
        refused(Case("decimal50.parquet", {"x": decimals(wide)}, {DUCKDB, FASTPARQUET}), SPARKS | {POLARS}),
        one("not-finite", [float("nan"), float("inf"), -0.0], pa.float64(), {FASTPARQUET}),
        refused(one("half", [1.5], pa.float16(), {FASTPARQUET})),
        refused(one("local-ns", [nanos], pa.timestamp("ns"), set())),
        refused(one("utc-ns", [nanos], pa.timestamp("ns", "UTC"), set())),
        refused(one("time-ms", [clock], pa.time32("ms"), {FASTPARQUET})),
        refused(one("time-us", [clock], pa.time64("us"), {FASTPARQUET})),
        refused(one("time-ns", [clock], pa.time64("ns"), {FASTPARQUET})),
        one("duration", [dt.timedelta(seconds=5)], pa.duration("ms"), SPARKS | {DUCKDB, FASTPARQUET}),
        one("old-date", [old.date()], pa.date32(), {SPARK_3, FASTPARQUET}),
        one("old-timestamp", [old], pa.timestamp("us", "UTC"), {SPARK_3}),
        one("fixed-bytes", [b"ab"], pa.binary(2), {SPARK_3}),
        one("struct", [{"a": 1, "b": "x"}], record, {FASTPARQUET}),
        one("lists", [[[1], [], [2, None]]], pa.list_(pa.list_(pa.int64())), {FASTPARQUET}),
        one("structs", [[{"a": 1, "b": None}]], pa.list_(record), {FASTPARQUET}),
        one("map", [[("a", 1)], []], pa.map_(pa.string(), pa.int64()), set()),
    ]


def partitions() -> list[Case]:
    def by(name: str, values: pa.Array | list[Any], unlike: set[str], key: str = "k") -> Case:
        columns = {key: values if isinstance(values, pa.Array) else pa.array(values)}
        return Case(f"by-{name}", columns, unlike, ("--partition-by", key), PROGRAMS[:-1], warned=unlike)

    return [
        by("text", ["a/b", "a b", "a+b", "é", "50%", "a=b", "a\nb", "*", ".", "_a", "a._COPYING_", None], set()),
        by("number", [1, -20, None], set()),
        by("date", [NOON.date(), None], set()),
        by("boolean", [True, False], set()),
        by("timestamp", [NOON, NOON.replace(hour=0), None], set()),
        by("fraction", [NOON.replace(microsecond=123456)], SPARKS),
        by("zone", pa.array([NOON], pa.timestamp("us", "Asia/Tokyo")), SPARKS),
        by("time", [NOON.time()], set()),
        by("empty", ["", "a"], SPARKS),
        by("nulls", pa.array([None], pa.string()), {PYARROW}),
        by("null-text", ["__HIVE_DEFAULT_PARTITION__", "a"], {PYARROW, POLARS}),
        by("underscore", [2024], {DUCKDB, POLARS}, "_year"),
        by("colon", [1], {DUCKDB, POLARS}, "a:b"),
    ]


def cases() -> list[Case]:
    usual, plain, no_fastparquet = usual_columns(), text_format_columns(), PROGRAMS[:-1]
    in_parts = ("--shuffle-by", "id", "--partitions", "3")
    shops = pa.array(f"shop {row % 3}" for row in range(ROWS))
    nested = pa.StructArray.from_arrays([usual["view"], usual["category"]], ["view", "category"])
    return [
        Case("usual.parquet", usual),
        Case("joined.parquet", usual, flags=in_parts),
        Case("folder", usual, flags=in_parts),
        Case("partitioned", {**usual, "shop": shops}, flags=("--partition-by", "shop")),
        Case("usual.csv", plain, programs=no_fastparquet),
        Case("usual.csv.gz", plain, programs=no_fastparquet),
        Case("usual.csv.zst", plain, programs=(PYARROW, DUCKDB, POLARS)),
        Case("empty-text.csv", {"x": pa.array(["", None, "a"])}, SPARKS, programs=no_fastparquet),
        Case("usual.jsonl", plain, programs=no_fastparquet),
        Case("usual.arrow", {**usual, "nested": nested}, flags=in_parts, programs=(PYARROW, POLARS)),
        Case("usual.arrows", {**usual, "nested": nested}, flags=in_parts, programs=(PYARROW, POLARS)),
        *types(),
        *partitions(),
    ]

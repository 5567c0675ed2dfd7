"""Seeded rows, and holding what `overhand` reads to what another program does."""

import datetime as dt
import math
import operator
import subprocess
from collections import Counter
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path

import pyarrow as pa
from pyarrow import ipc

TEXTS = ["A/A", "B B", "%20", "a=b", "é😀", "it's", "x" * 40 + "😀", "x" * 40 + "a", "+", "#?", None]
FLOATS = [0.0, -1.5, 0.1, 3e9, math.nan, math.inf, None]
EPOCH = dt.datetime(1970, 1, 1, tzinfo=dt.UTC)
SCHEMA = pa.schema(
    {
        "id": pa.int64(),
        "n": pa.int32(),
        "kind": pa.string(),
        "ratio": pa.float32(),
        "price": pa.decimal128(20, 2),
        "day": pa.date32(),
        "at": pa.timestamp("us", "UTC"),
        "point": pa.struct({"x": pa.int32(), "label": pa.string()}),
        "tags": pa.list_(pa.struct({"weight": pa.int32()})),
        "codes": pa.list_(pa.int32()),
        "notes": pa.map_(pa.string(), pa.int32()),
    }
)


def value_of(random, kind):
    types = pa.types
    if types.is_string(kind) or types.is_large_string(kind):
        return random.choice(TEXTS)
    if types.is_floating(kind):
        return random.choice(FLOATS)
    # pyiceberg reads a null list of structs as an empty one.
    has_structs = (types.is_list(kind) or types.is_large_list(kind)) and types.is_struct(kind.value_type)
    if random.random() < 0.1 and not has_structs:
        return None
    if types.is_integer(kind):
        return random.randrange(-3, 4)
    if types.is_decimal(kind):
        return Decimal(random.choice([1, 10**17 + 1]) * random.randrange(-9, 10)) / 100
    if types.is_date(kind):
        return EPOCH.date() + dt.timedelta(random.choice([-1, 0, 19_000, 19_031]))
    if types.is_timestamp(kind):
        return EPOCH + dt.timedelta(random.choice([-1, 19_000, 19_001]), microseconds=random.choice([0, 456_789, 999_999]))
    if types.is_struct(kind):
        return {field.name: value_of(random, field.type) for field in kind}
    if types.is_map(kind):
        return [(key, value_of(random, kind.item_type)) for key in "ab"[: random.randrange(3)]]
    return [value_of(random, kind.value_type) for _ in range(random.randrange(3))]


def random_rows(random, schema, ids):
    rows = [{field.name: key if field.name == "id" else value_of(random, field.type) for field in schema} for key in ids]
    return pa.Table.from_pylist(rows, schema)


def spelled(value):
    if isinstance(value, dict):
        return str({name: spelled(member) for name, member in value.items()})
    if isinstance(value, list | tuple):
        return str([spelled(item) for item in value])
    return str(value.astimezone(dt.UTC)) if isinstance(value, dt.datetime) and value.tzinfo else repr(value)


def assert_same(ours, theirs, what):
    own, other = (Counter(spelled(dict(sorted(row.items()))) for row in rows) for rows in (ours, theirs))
    assert own == other, f"{what}: only we have {list(own - other)[:2]}, and only they {list(other - own)[:2]}"


def literal(value):
    if isinstance(value, str):
        return "'" + value.replace("'", "''") + "'"
    kinds = {dt.datetime: "TIMESTAMP '{}'", dt.date: "DATE '{}'", float: "{:.17e}"}
    return kinds.get(type(value), "{}").format(value)


@dataclass
class Overhand:
    command: str
    scratch: Path
    compared: int = 0

    def run(self, *arguments):
        done = subprocess.run([self.command, "run", *map(str, arguments)], capture_output=True, text=True, check=False)
        assert done.returncode == 0, f"{arguments}: {done.stderr}"

    def read(self, table, *flags):
        self.run(table, *flags, "--to", self.scratch / "read.arrow", "--mode", "overwrite")
        return ipc.open_file(self.scratch / "read.arrow").read_all().to_pylist()

    def write(self, rows, table, *flags):
        with ipc.new_file(self.scratch / "written.arrow", rows.schema) as writer:
            writer.write_table(rows)
        self.run(self.scratch / "written.arrow", "--to", table, *flags)

    def compare(self, random, table, option, theirs):
        """All rows of one version, and those that pass some filters on values which it has."""
        flags, rows = ["--option", option], theirs.to_pylist()
        assert_same(self.read(table, *flags), rows, f"{table} with {option}")
        self.compared += 1
        ranked = lambda value: (value != value, value if value == value else 0)  # noqa: PLR0124
        flat = [field.name for field in theirs.schema if not pa.types.is_nested(field.type)]
        for name in random.sample(flat, 3) if rows else []:
            value = random.choice(rows)[name]
            sign, holds = random.choice([("=", operator.eq), (">=", operator.ge), ("<=", operator.le), (">", operator.gt)])
            if value is None or (isinstance(value, float) and not math.isfinite(value)):
                where, kept = f'"{name}" IS NULL', [row for row in rows if row[name] is None]
            else:
                where = f'"{name}" {sign} {literal(value)}'
                kept = [row for row in rows if row[name] is not None and holds(ranked(row[name]), ranked(value))]
            assert_same(self.read(table, *flags, "--where", where), kept, f"{table} with {option} where {where}")

"""From plain Python values to Arrow, by way of JSON, whose reader knows every type and refuses what does not fit."""

import datetime as dt
import json
from collections.abc import Collection, Mapping, Sequence
from decimal import Decimal
from typing import Any
from uuid import UUID

from overhand._arguments import quoted
from overhand._errors import InvalidArgumentError, InvalidDataError
from overhand._native import Schema, Table

GIVE_A_SCHEMA = 'give a schema, as in schema="id BIGINT, name TEXT"'
GIVE_ARROW = "convert it, or give the rows as a table of pyarrow, Polars or pandas"
#: A class stands before its base class.
TYPES: list[tuple[type, str]] = [
    (bool, "BOOLEAN"),
    (int, "BIGINT"),
    (float, "DOUBLE"),
    (str, "TEXT"),
    (bytes, "BINARY"),
    (dt.datetime, "TIMESTAMP"),
    (dt.date, "DATE"),
    (dt.time, "TIME"),
    (UUID, "UUID"),
    (Decimal, "DECIMAL"),
    (Mapping, "STRUCT"),
    (list, "ARRAY"),
]
SIMPLE = {type(None), *(base for base, _ in TYPES)} - {Mapping, list}


def plain(value: Any) -> Any:
    """`value`, with NumPy's numbers and pandas' missing values as Python's own."""
    if type(value) in SIMPLE:
        return value
    if isinstance(value, Mapping):
        return {key: item if type(item) in SIMPLE else plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        items = [item if type(item) in SIMPLE else plain(item) for item in value]
        return tuple(items) if isinstance(value, tuple) else items
    if type(value).__name__ in ("NAType", "NaTType"):
        return None
    # NumPy would give a time in nanoseconds as a bare integer.
    is_numpy = type(value).__module__ == "numpy" and value.dtype.kind in "biufU"
    return value.tolist() if is_numpy else value


def table_of(rows: Sequence[object], schema: Schema, known: Collection[str]) -> Table:
    names = schema.names
    allowed = {*names, *known}
    # Bytes pass as hexadecimal text, so the reader cannot tell the two apart.
    unfit = [(name, str if "BINARY" in own else bytes) for name, own in zip(names, schema.types, strict=True)]

    def line(row: object) -> str:
        if isinstance(row, tuple) and len(row) == len(names):
            row = dict(zip(names, row, strict=True))
        if not isinstance(row, Mapping):
            raise InvalidDataError(
                f"a row is a {type(row).__name__}, and no dict or tuple of {len(names)} values",
                f"the columns are {', '.join(names)}",
            )
        if not allowed.issuperset(row):
            extra = next(key for key in row if key not in allowed)
            raise InvalidDataError(f"a row has the key `{extra}`, which is no column", GIVE_A_SCHEMA)
        for name, kind in unfit:
            if isinstance(row.get(name), kind):
                raise InvalidDataError(f"column `{name}` cannot hold {kind.__name__}", "encode or decode the value")
        return ENCODER.encode(row)

    return Table._from_json([line(row) for row in rows], schema)


def spelled(value: object) -> object:
    """What JSON has no value for, as its reader takes it."""
    if isinstance(value, dt.date | dt.time):
        return value.isoformat()
    if isinstance(value, bytes):
        return value.hex()
    if isinstance(value, Decimal):
        return format(value, "f")
    if isinstance(value, UUID):
        return str(value)
    raise InvalidDataError(f"a {type(value).__name__} is no plain value", GIVE_ARROW)


ENCODER = json.JSONEncoder(default=spelled)


def columns_of(rows: Sequence[Any], within: str = "") -> str:
    """The schema of `rows`, as text."""
    if not all(isinstance(row, Mapping) and all(isinstance(key, str) for key in row) for row in rows):
        raise InvalidArgumentError("only dicts with text for keys name their columns", GIVE_A_SCHEMA)
    keys = dict.fromkeys(key for row in rows for key in row)
    return ", ".join(f"{quoted(key)} {type_of([row.get(key) for row in rows], within + key)}" for key in keys)


def type_of(values: Sequence[Any], column: str) -> str:
    values = [value for value in values if value is not None]
    classes = set(map(type, values))
    kinds = {next((name for base, name in TYPES if issubclass(own, base)), own.__name__) for own in classes}
    if "DECIMAL" in kinds or ("DOUBLE" in kinds and all(abs(own) <= 2**53 for own in values if type(own) is int)):
        kinds.discard("BIGINT")
    if kinds == {"TIMESTAMP"}:
        kinds = {"TIMESTAMPTZ" if value.utcoffset() is not None else "TIMESTAMP" for value in values}
    if unknown := kinds - {"TIMESTAMPTZ", *(name for _, name in TYPES)}:
        raise InvalidDataError(f"`{column}` has a {min(unknown)}, which is no plain value", GIVE_ARROW)
    if len(kinds) != 1:
        found = " and ".join(sorted(kinds)) or "only None"
        raise InvalidArgumentError(f"cannot tell the type of `{column}`, which has {found}", GIVE_A_SCHEMA)
    match kinds.pop():
        case "DECIMAL":
            return f"DECIMAL(38, {max(len(format(Decimal(value), 'f').partition('.')[2]) for value in values)})"
        case "STRUCT":
            return f"STRUCT<{columns_of(values, column + '.')}>"
        case "ARRAY":
            return f"ARRAY<{type_of([item for value in values for item in value], column + '[]')}>"
        case plain:
            return plain

"""From whatever holds rows to objects with Arrow streams."""

import datetime as dt
import json
import sys
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from decimal import Decimal
from itertools import groupby, islice
from typing import Any, TypeGuard, cast
from uuid import UUID

from overhand._arguments import ArrowStream, quoted
from overhand._errors import InvalidArgumentError, InvalidDataError
from overhand._native import Schema, Table

#: A dict, or a tuple in the order of the columns.
Row = Mapping[str, Any] | tuple[Any, ...]
#: Arrow; a dict of columns; or an iterable of Arrow batches, rows and lists of rows.
Rows = ArrowStream | Mapping[str, Iterable[Any]] | Iterable[ArrowStream | Row | list[Any]]

BATCH_ROWS = 8192
GIVE_A_SCHEMA = 'give a schema, as in schema="id BIGINT, name TEXT"'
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


def is_arrow(data: object) -> TypeGuard[ArrowStream]:
    return hasattr(data, "__arrow_c_stream__")


def is_from(library: str, data: object) -> bool:
    return type(data).__module__.lstrip("_").partition(".")[0] == library


def importable(data: Any) -> ArrowStream:
    """Polars exports its Null type with a buffer, which Arrow's format has not. Such a column becomes text, as in CSV."""
    if not is_from("polars", data) or not hasattr(data, "get_columns"):
        return cast(ArrowStream, data)
    polars = sys.modules["polars"]

    def typed(dtype: Any) -> Any:
        if isinstance(dtype, polars.List):
            return polars.List(typed(dtype.inner))
        if isinstance(dtype, polars.Struct):
            return polars.Struct({field.name: typed(field.dtype) for field in dtype.fields})
        return polars.String if dtype == polars.Null else dtype

    changed = [own.cast(typed(own.dtype)) for own in data.get_columns() if typed(own.dtype) != own.dtype]
    return cast(ArrowStream, data.with_columns(changed) if changed else data)


def chunks(data: Rows, schema: Schema | None, known: Collection[str] = ()) -> Iterator[ArrowStream]:
    """Plain rows get `schema`, or that of the first of them. They may have the columns `known` too, which are skipped."""
    if is_arrow(data):
        yield importable(data)
        return
    for are_arrow, run in groupby(items_of(data), is_arrow):
        if are_arrow:
            yield from map(importable, run)
            continue
        # What is in memory anyway is looked at whole.
        size = None if schema is None and isinstance(data, Sequence | Mapping) else BATCH_ROWS
        while rows := list(islice(run, size)):
            schema = schema or Schema(columns_of(rows))
            yield table_of(rows, schema, known)


def items_of(data: object) -> Iterator[Any]:
    if isinstance(data, Mapping):
        columns = [list(values) if is_column(values) else None for values in data.values()]
        if None in columns or len({len(column or ()) for column in columns}) > 1:
            raise InvalidArgumentError("a dict of columns needs lists of one length", "put a single row in a list")
        yield from (dict(zip(data, row, strict=True)) for row in zip(*filter(None, columns), strict=True))
    elif isinstance(data, Iterable) and is_column(data):
        for item in data:
            yield from item if isinstance(item, list) else [item]
    else:
        raise InvalidArgumentError(
            f"cannot read rows from a {type(data).__name__}",
            "give an Arrow table or data frame, a dict of columns, or an iterable of batches, dicts or tuples",
        )


def is_column(values: object) -> bool:
    return isinstance(values, Iterable) and not isinstance(values, str | bytes | Mapping)


def table_of(rows: Sequence[object], schema: Schema, known: Collection[str]) -> Table:
    names = schema.names
    allowed = {*names, *known}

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
    if isinstance(value, Mapping):
        return dict(value)
    raise InvalidDataError(f"no column holds a {type(value).__name__}", "convert it, or give the rows as Arrow")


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
    if kinds & {"DOUBLE", "DECIMAL"}:
        kinds.discard("BIGINT")
    if kinds == {"TIMESTAMP"}:
        kinds = {"TIMESTAMPTZ" if value.utcoffset() is not None else "TIMESTAMP" for value in values}
    if len(kinds) != 1 or kinds - {"TIMESTAMPTZ", *(name for _, name in TYPES)}:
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

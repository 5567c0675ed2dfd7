"""From whatever holds rows to objects with Arrow streams."""

import sys
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from itertools import groupby, islice
from typing import Any, TypeGuard, cast

from overhand._arguments import ArrowStream
from overhand._errors import InvalidArgumentError
from overhand._native import Schema
from overhand._plain import columns_of, plain, table_of

#: A dict, or a tuple in the order of the columns.
Row = Mapping[str, Any] | tuple[Any, ...]
#: Arrow; a dict of columns; or an iterable of Arrow batches, rows and lists of rows.
Rows = ArrowStream | Mapping[str, Iterable[Any]] | Iterable[ArrowStream | Row | list[Any]]

BATCH_ROWS = 8192


def is_arrow(data: object) -> TypeGuard[ArrowStream]:
    return hasattr(data, "__arrow_c_stream__")


def is_from(library: str, data: object) -> bool:
    return type(data).__module__.lstrip("_").partition(".")[0] == library


def importable(data: Any) -> ArrowStream:
    if is_from("pandas", data) and hasattr(data, "columns"):
        return with_index_as_columns(data)
    if is_from("polars", data) and hasattr(data, "get_columns"):
        return with_typed_nulls(data)
    return cast(ArrowStream, data)


def with_index_as_columns(data: Any) -> ArrowStream:
    """pandas may export an index as a mere range. One that only numbers the rows, or repeats columns, is left out."""
    index = data.index
    only_numbers = index.names == [None] and index.dtype.kind in "iu"
    repeats = index.name in data and index.equals(sys.modules["pandas"].Index(data[index.name]))
    return cast(ArrowStream, data.reset_index(drop=only_numbers or repeats))


def with_typed_nulls(data: Any) -> ArrowStream:
    """Polars exports its Null type with a buffer, which Arrow's format has not. Such a column becomes text, as in CSV."""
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
        while rows := [plain(row) for row in islice(run, size)]:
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

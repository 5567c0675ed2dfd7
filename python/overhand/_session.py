"""The memory, threads and scratch folders that jobs share."""

from __future__ import annotations

import atexit
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any, overload

from overhand import _native
from overhand._arguments import Location, Option, SchemaLike, folders, pairs
from overhand._connector import ReadOnce, Scan, native_source
from overhand._dataset import Dataset
from overhand._errors import InvalidArgumentError, warn
from overhand._native import Schema, Table
from overhand._progress import progress_line
from overhand._rows import Rows, importable, is_arrow, is_from
from overhand._stream import Stream

if TYPE_CHECKING:
    from typing_extensions import Self

Readable = Location | Sequence[Location] | Dataset | Scan | Rows

#: pyarrow's, Polars' and pandas' ways to tell a size in memory. What has none may be a query that is yet to run.
SIZES = ("nbytes", "estimated_size", "memory_usage")

atexit.register(_native.end_calls)
os.register_at_fork(after_in_child=_native.forget_calls)


def locations_in(source: object) -> list[str]:
    each: Sequence[Any] = source if isinstance(source, list | tuple) else [source]
    return folders(each) if all(isinstance(own, str | os.PathLike) for own in each) else []


def is_in_memory(source: object) -> bool:
    return isinstance(source, Table) or any(hasattr(type(source), size) for size in SIZES)


class Session:
    """A budget, threads and scratch folders of your own. The functions of the module share a default one.

    `history` is a folder for event logs. `progress` is shown by default on a terminal and in a notebook.
    """

    def __init__(
        self,
        *,
        memory: str | int = "1GiB",
        threads: int | None = None,
        scratch: Location | Iterable[Location] = (),
        history: Location | None = None,
        progress: bool | None = None,
    ) -> None:
        self._native = _native.Session(str(memory), threads, folders(scratch), history)
        self._shows_progress = progress

    def read(
        self, source: Readable, /, *, format: str | None = None, schema: SchemaLike | None = None, **options: Option
    ) -> Dataset:
        """As `overhand.read`."""
        columns = None if schema is None else Schema(schema)
        if locations := locations_in(source):
            native, warnings = self._native.read((locations, format, columns, pairs(options)))
            warn(warnings)
            return Dataset(self, native)
        if format or options or (schema and isinstance(source, Dataset | Scan)):
            unserved = "format" if format else next(iter(options), "schema")
            raise InvalidArgumentError(f"a {type(source).__name__} takes no `{unserved}`", "leave it out")
        return self._of_object(source, columns)

    def _of_object(self, source: Any, schema: Schema | None) -> Dataset:
        if isinstance(source, Dataset):
            return source
        if isinstance(source, Stream):
            raise InvalidArgumentError("a stream has no end, and so is no dataset", "join it in its own `sql`")
        if isinstance(source, type):
            raise InvalidArgumentError(f"{source.__name__} is a class", f"give an instance: {source.__name__}()")
        if isinstance(source, Scan):
            return Dataset(self, self._native.of_source(native_source(source)))
        if is_arrow(source) and is_in_memory(source) and schema is None:
            return Dataset(self, self._native.of_table(Table(importable(source))))
        once = Dataset(self, self._native.of_source(native_source(ReadOnce(source, schema))), is_read_once=True)
        if is_in_memory(source) or isinstance(source, Sequence | Mapping):
            return Dataset(self, self._native.of_table(once.collect()))
        if is_from("duckdb", source):
            # While its stream is open, its connection can run no other query, or cuts the stream short with one.
            kept = Dataset(self, once.cache()._native)
            kept.count()
            return kept
        return once

    def read_stream(
        self,
        source: Location,
        /,
        *,
        format: str | None = None,
        schema: SchemaLike | None = None,
        watermark: tuple[str, str] | None = None,
        **options: Option,
    ) -> Stream:
        """As `overhand.read_stream`."""
        columns = None if schema is None else Schema(schema)
        return Stream(self, self._native.read_stream((folders(source), format, columns, pairs(options)), watermark))

    @overload
    def sql(self, query: str, /, **tables: Readable) -> Dataset: ...
    @overload
    def sql(self, query: str, /, **tables: Readable | Stream) -> Dataset | Stream: ...
    def sql(self, query: str, /, **tables: Readable | Stream) -> Dataset | Stream:
        """As `overhand.sql`."""
        if any(isinstance(table, Stream) for table in tables.values()):
            return self._stream_sql(query, tables)
        datasets = self._datasets(tables)
        native, warnings = self._native.sql(query, [(name, own._native) for name, own in datasets.items()])
        warn(warnings)
        return Dataset(self, native, any(own._is_read_once for own in datasets.values()))

    def _stream_sql(self, query: str, tables: Mapping[str, Readable | Stream]) -> Stream:
        streams = [(name, own._native) for name, own in tables.items() if isinstance(own, Stream)]
        datasets = [(name, own._native) for name, own in self._datasets(tables).items()]
        native, warnings = self._native.stream_sql(query, datasets, streams)
        warn(warnings)
        return Stream(self, native)

    def _datasets(self, tables: Mapping[str, Readable | Stream]) -> dict[str, Dataset]:
        datasets = {name: self.read(own) for name, own in tables.items() if not isinstance(own, Stream)}
        # A query may scan a table twice, and a sort after it runs it twice.
        return {name: own.cache() if own._is_read_once else own for name, own in datasets.items()}

    def _progress_line(self) -> AbstractContextManager[Callable[[], None]]:
        return progress_line(self._native, self._shows_progress)

    def close(self) -> None:
        """Cancels its jobs, and removes their shuffles and cached rows."""
        self._native.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

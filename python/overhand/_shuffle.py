"""Spark's sort shuffle, for an engine that schedules its own tasks."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, Literal, NamedTuple

from overhand import _native
from overhand._arguments import Location, Names, SchemaLike, folders, names
from overhand._connector import ReadOnce, native_source
from overhand._errors import InvalidArgumentError
from overhand._native import Reader, Schema
from overhand._rows import Rows

if TYPE_CHECKING:
    from typing_extensions import Self


class BlockSize(NamedTuple):
    """What one map has written for one partition."""

    partition: int
    rows: int
    bytes: int


class Shuffle:
    """Write each map, from as many threads as you like, and then read the partitions."""

    def __init__(self, native: _native.Shuffle, schema: Schema) -> None:
        self._native, self._schema = native, schema
        #: Which of `bypass`, `serialized` and `sort` writes it, and why.
        self.writer, self.reason = native.choice()

    def write(self, map: int, rows: Rows) -> list[BlockSize]:
        """Commits the output of one map: all of it or none. If an earlier attempt has committed, that one stands."""
        return [BlockSize(*size) for size in self._native.write(map, native_source(ReadOnce(rows, self._schema)))]

    def read(self, partitions: int | range) -> Reader:
        """The rows of one partition, or of neighbours. A map that has not committed is an error, never a gap."""
        if isinstance(partitions, int):
            partitions = range(partitions, partitions + 1)
        if partitions.step != 1:
            raise InvalidArgumentError("the partitions are no neighbours", "give a range with no step")
        return self._native.read(partitions.start, partitions.stop)

    def unregister(self) -> None:
        """Removes its output."""
        self._native.unregister()


class ShuffleManager:
    """Shuffles whose writers and readers share one budget, and spill to the scratch folders."""

    def __init__(self, *, memory: str | int = "1GiB", scratch: Location | Iterable[Location] = ()) -> None:
        self._native = _native.ShuffleManager(str(memory), folders(scratch))

    def register(
        self,
        schema: SchemaLike,
        *,
        maps: int,
        partitions: int,
        by: Names = (),
        sort_by: Names = (),
        aggregates: str | None = None,
        serializer: Literal["packed", "arrow-ipc"] = "packed",
    ) -> Shuffle:
        """Declares a shuffle that the maps from 0 to `maps - 1` will write.

        Rows go by Spark's hash of the columns `by`, or else round robin. With `aggregates` such as "sum(x) as total",
        those that agree in `by` are combined. A reader gives its rows in the order of `sort_by`.
        """
        columns = Schema(schema)
        dependency = {
            "partitions": partitions,
            "by": names(by),
            "sort_by": names(sort_by),
            "aggregates": aggregates,
            "serializer": serializer,
        }
        return Shuffle(self._native.register(columns, maps, dependency), columns)

    def stop(self) -> None:
        """Removes every shuffle, and takes no more."""
        self._native.stop()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.stop()

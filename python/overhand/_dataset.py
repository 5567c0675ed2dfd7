"""A lazy chain of steps from a source to a sink."""

from __future__ import annotations

import importlib
import importlib.util
import os
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any, Literal

from overhand import _native
from overhand._arguments import Location, Names, Option, SchemaLike, names, pairs, quoted
from overhand._errors import InvalidArgumentError, warn
from overhand._native import Reader, Schema, Table
from overhand._output import Destination, Report, SaveMode
from overhand._rows import Rows, chunks

if TYPE_CHECKING:
    from overhand._session import Readable, Session

JoinKind = Literal["inner", "left", "right", "full", "semi", "anti"]
StorageLevel = Literal["memory_only", "memory_only_packed", "memory_and_disk", "memory_and_disk_packed", "disk_only"]
ROWS_SHOWN = 10


class Dataset:
    """Rows that are described but not yet computed. `overhand.read` and `overhand.sql` make one.

    Each step checks its names and types at once, and gives a new dataset. Nothing is read before an action.
    Expressions and predicates are SQL's. A sort key is a column's name, with `:desc` after it for largest first.
    """

    def __init__(self, session: Session, native: _native.Dataset, is_read_once: bool = False) -> None:
        self._session, self._native, self._is_read_once = session, native, is_read_once

    def _then(self, native: _native.Dataset, other: Dataset | None = None) -> Dataset:
        return Dataset(self._session, native, self._is_read_once or (other is not None and other._is_read_once))

    @property
    def schema(self) -> Schema:
        """Its columns, with their types."""
        return self._native.schema

    @property
    def columns(self) -> list[str]:
        """Its columns' names."""
        return self.schema.names

    def select(self, *columns: Names) -> Dataset:
        """Keeps or computes these columns, as in `select("id", "user.city", "price * amount as total")`."""
        # A name with a comma would otherwise be taken for a list.
        items = [quoted(item) if "," in item and item in self.columns else item for item in names(*columns)]
        return self._then(self._native.select(items))

    def drop(self, *columns: Names) -> Dataset:
        """Leaves these columns out."""
        return self._then(self._native.drop(names(*columns)))

    def rename(self, old: str, new: str) -> Dataset:
        """Calls the column `old` `new`."""
        return self._then(self._native.rename(old, new))

    def with_column(self, name: str, expression: str) -> Dataset:
        """Adds a column or replaces it, as in `with_column("total", "price * amount")`. For functions, use `sql`."""
        return self._then(self._native.with_column(name, expression))

    def cast(self, column: str, to: str) -> Dataset:
        """Gives a column a type such as `BIGINT` or `DECIMAL(10,2)`. A value that does not fit is an error."""
        return self._then(self._native.cast(column, Schema(f"{quoted(column)} {to}")))

    def filter(self, predicate: str) -> Dataset:
        """Keeps the rows for which the text of a `WHERE` clause is true."""
        return self._then(self._native.filter(predicate))

    def limit(self, rows: int) -> Dataset:
        """Keeps the first rows."""
        if rows < 0:
            raise InvalidArgumentError(f"a limit of {rows} rows is negative", "leave it out to keep all rows")
        return self._then(self._native.limit(rows))

    def limit_by(self, rows: int, keys: Names, order: Names = ()) -> Dataset:
        """Keeps the first rows for each value of `keys`, as in `limit_by(1, "user", "at:desc")` for each one's latest."""
        return self._then(self._native.limit_by(rows, names(keys), names(order)))

    def sort(self, *keys: Names, partitions: int | None = None) -> Dataset:
        """Orders all rows. Nulls come first, or last with `:desc`."""
        return self._in_parts(self._native.sort(names(*keys)), partitions)

    def repartition(self, partitions: int) -> Dataset:
        """Deals the rows evenly into so many partitions."""
        return self._then(self._native.repartition(partitions))

    def repartition_by(self, *columns: Names, partitions: int | None = None, sort_by: Names = ()) -> Dataset:
        """Brings rows that agree in `columns` into one partition, by Spark's hash, and orders each by `sort_by`."""
        shuffled = self._in_parts(self._native.repartition_by(names(*columns)), partitions)
        return self._then(shuffled._native.sort_within_partitions(order)) if (order := names(sort_by)) else shuffled

    def _in_parts(self, shuffled: _native.Dataset, partitions: int | None) -> Dataset:
        return self._then(shuffled if partitions is None else shuffled.partitions(partitions))

    def group_by(self, *keys: Names) -> Groups:
        """As in `group_by("shop").agg("sum(total) as total")`. With no keys, all rows are one group."""
        return Groups(self, names(*keys))

    def distinct(self) -> Dataset:
        """Keeps one of each set of equal rows."""
        return self._then(self._native.distinct())

    def union(self, other: Readable) -> Dataset:
        """Its rows and then those of `other`, with columns matched by name."""
        other = self._session.read(other)
        return self._then(self._native.union(other._native), other)

    def join(self, right: Readable, on: Names | Mapping[str, str], how: JoinKind = "inner") -> Dataset:
        """Joins where the columns `on` are equal. A dict pairs the left side's names with the right's."""
        keys = list(on.items()) if isinstance(on, Mapping) else [(name, name) for name in names(on)]
        right = self._session.read(right)
        return self._then(self._native.join(right._native, keys, how), right)

    def sql(self, query: str, /, **tables: Readable) -> Dataset:
        """The rows of a query, in which this dataset is the table `this`."""
        return self._session.sql(query, this=self, **tables)

    def map_batches(
        self,
        function: Callable[[Table], Rows],
        schema: SchemaLike | None = None,
        *,
        deterministic: bool = True,
        version: str | None = None,
    ) -> Dataset:
        """Replaces each batch with what `function` makes of it, which has `schema`, or else the same columns.

        It is called from several threads, and may see a row twice, unless it is not `deterministic`.
        A checkpoint behind it is resumed only if it has a `version`, which must change whenever its code does.
        """
        wanted = self.schema if schema is None else Schema(schema)

        def call(batch: Table) -> Iterable[object]:
            return chunks(function(batch), wanted)

        return self._then(self._native.map_batches(call, wanted, version, deterministic))

    def cache(self) -> Dataset:
        """Keeps the rows once an action has computed them: in memory while they fit the budget, and else on disk."""
        return self.persist()

    def persist(self, level: StorageLevel = "memory_and_disk_packed") -> Dataset:
        """As `cache`, at a level of your choice."""
        return self._then(self._native.persist(level))

    def unpersist(self) -> None:
        """Frees what `cache` or `persist` has kept."""
        self._native.unpersist()

    def checkpoint(self, place: Location, *, lazy: bool = False, **options: Option) -> Dataset:
        """Commits the rows to a folder or URL, now or at the first action, and reads them from there.

        If it holds the result of the same steps over unchanged inputs, that is used.
        """
        if lazy:
            return self._then(self._native.lazy_checkpoint(os.fspath(place), pairs(options)))
        with self._session._progress_line() as tick:
            return Dataset(self._session, self._native.checkpoint(os.fspath(place), pairs(options), tick))

    def write(
        self,
        to: Location,
        *,
        format: str | None = None,
        mode: SaveMode = "error",
        partition_by: Names = (),
        key: Names = (),
        write_id: str | None = None,
        **options: Option,
    ) -> Report:
        """Writes all rows or none: to one file such as `a.csv`, to a folder of parts, or to a URL.

        `mode` says what happens where that exists, and `key` tells rows apart for `upsert`. Once a write with a
        `write_id` is committed there, another with the same does nothing. `options` are the format's.
        """
        where = Destination(
            to, format=format, mode=mode, partition_by=partition_by, key=key, write_id=write_id, options=options
        )
        with self._session._progress_line() as tick:
            report = Report(**self._native.write(where, tick))
        warn(report.warnings)
        return report

    def count(self) -> int:
        """How many rows it has."""
        with self._session._progress_line() as tick:
            return self._native.count(tick)

    def collect(self) -> Table:
        """All rows, in memory."""
        with self._session._progress_line() as tick:
            return self._native.collect(tick)

    def batches(self) -> Reader:
        """The rows batch by batch, in bounded memory."""
        return self._native.reader()

    def to_pylist(self) -> list[dict[str, Any]]:
        """A dict for each row."""
        return self.collect().to_pylist()

    def to_arrow(self) -> Any:
        """All rows as a `pyarrow.Table`. Where pyarrow is not installed, it is the Arrow table of `collect`."""
        rows = self.collect()
        return importlib.import_module("pyarrow").table(rows) if importlib.util.find_spec("pyarrow") else rows

    def to_polars(self) -> Any:
        """All rows as a `polars.DataFrame`."""
        return importlib.import_module("polars").DataFrame(self.collect())

    def to_pandas(self) -> Any:
        """All rows as a `pandas.DataFrame`. It needs pyarrow."""
        return importlib.import_module("pyarrow").table(self.collect()).to_pandas()

    def show(self, rows: int = ROWS_SHOWN) -> None:
        """Prints the first rows."""
        print(self.limit(rows).collect()._text(rows), end="")

    def explain(self) -> str:
        """The plan: what is pushed into each source, and which shuffles run with which writer."""
        return self._native.explain()

    def __arrow_c_schema__(self) -> object:
        return self.schema.__arrow_c_schema__()

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        return self.batches().__arrow_c_stream__(requested_schema)

    def __repr__(self) -> str:
        return repr(self.schema).replace("Schema", "Dataset", 1)

    def _repr_html_(self) -> str | None:
        # Showing a generator's rows would use them up.
        if self._is_read_once:
            return None
        first = self.limit(ROWS_SHOWN + 1).collect()
        return (
            first._html(ROWS_SHOWN, f"the first {ROWS_SHOWN} rows") if len(first) > ROWS_SHOWN else first._repr_html_()
        )


class Groups:
    """The rows of a dataset, by the values of some keys."""

    def __init__(self, rows: Dataset, keys: list[str]) -> None:
        self._rows, self._keys = rows, keys

    def agg(self, *aggregates: str, **named: str) -> Dataset:
        """A row for each group, with `sum`, `count`, `min`, `max` or `avg` of a column, as in `agg(n="count(*)")`."""
        texts = [*aggregates, *(f"{text} as {quoted(name)}" for name, text in named.items())]
        if not texts and not self._keys:
            raise InvalidArgumentError("there is no key and no aggregate", 'give one, as in agg(n="count(*)")')
        return self._rows._then(self._rows._native.group_by(self._keys, texts))

"""Sources written in Python. Each tier is told more of what a job needs, and Overhand does the rest."""

import operator
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from itertools import chain
from typing import Any, ClassVar, Literal, NamedTuple, get_args
from weakref import WeakValueDictionary

from overhand._arguments import ArrowStream, SchemaLike
from overhand._errors import InvalidArgumentError
from overhand._native import Reader, Schema, Source, Table
from overhand._plain import GIVE_A_SCHEMA
from overhand._rows import Rows, chunks

#: Whether a scan gives only the rows that pass a filter, may give others too, or is not told of it.
Support = Literal["exact", "inexact", "unsupported"]
Operator = Literal["=", "!=", "<", "<=", ">", ">=", "in", "is null", "is not null"]

COMPARISONS: dict[str, Callable[[Any, Any], bool]] = {
    "=": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}


class Filter(NamedTuple):
    """A test of one column against a constant, or for `in` a list of them."""

    column: str
    op: Operator
    value: Any

    def matches(self, value: Any) -> bool:
        """Whether a row with this `value` passes. None passes only `is null`, and NaN is above every number."""
        if self.op in ("is null", "is not null"):
            return (value is None) == (self.op == "is null")
        if value is None:
            return False
        if self.op == "in":
            return ordered(value) in map(ordered, self.value)
        return COMPARISONS[self.op](ordered(value), ordered(self.value))


def ordered(value: Any) -> tuple[bool, Any]:
    is_nan = isinstance(value, float) and not value <= float("inf")
    return is_nan, 0 if is_nan else value


class Scan(ABC):
    """What all tiers share. Set these on the class, or in `__init__`."""

    #: All of the columns: text such as "id BIGINT, name TEXT", or an Arrow schema.
    schema: SchemaLike
    #: How many partitions can be scanned side by side. Each row is in one.
    partitions: int = 1
    #: Text that names these very rows, such as a table and its last change. Two sources of one class and version are
    #: taken for the same. A checkpoint is resumed only over inputs that have one.
    version: str | None = None
    #: Whether a partition that is scanned again gives the same rows.
    repeatable: bool = True


class TableScan(Scan):
    """A source that returns every column of every row."""

    @abstractmethod
    def scan(self, partition: int) -> Rows:
        """The rows of one partition: dicts, tuples or Arrow batches. It may be a generator."""


class PrunedScan(Scan):
    """A source that can leave out columns."""

    @abstractmethod
    def scan(self, partition: int, columns: list[str]) -> Rows:
        """As `TableScan.scan`. Only `columns` are needed, and a tuple has just those."""


class PrunedFilteredScan(Scan):
    """A source that can leave out columns, and rows that fail simple filters."""

    def support(self, filter: Filter) -> Support:
        """What `scan` does with `filter`. By default it may ignore any, and Overhand filters again."""
        return "inexact"

    @abstractmethod
    def scan(self, partition: int, columns: list[str], filters: list[Filter]) -> Rows:
        """As `PrunedScan.scan`. Rows that fail any of `filters` may be left out."""


class ExpressionScan(Scan):
    """A source that is given whole predicates as SQL, such as `(a + b) > 3`."""

    def support(self, predicate: str) -> Support:
        """What `scan` does with `predicate`. By default it may ignore any, and Overhand filters again."""
        return "inexact"

    @abstractmethod
    def scan(self, partition: int, columns: list[str], predicates: list[str]) -> Rows:
        """As `PrunedScan.scan`. Rows for which any of `predicates` is not true may be left out."""


Simple = tuple[str, Operator, Any] | None


class Adapter:
    """Every tier, in the one form that the native part calls."""

    def __init__(self, source: Scan) -> None:
        if not hasattr(source, "schema"):
            raise InvalidArgumentError(f"{type(source).__name__} has no schema", 'set schema = "id BIGINT, name TEXT"')
        self.source, self.schema = source, Schema(source.schema)

    def support(self, predicate: str, simple: Simple) -> Support:
        answer: Support = "unsupported"
        if isinstance(self.source, ExpressionScan):
            answer = self.source.support(predicate)
        elif isinstance(self.source, PrunedFilteredScan) and simple is not None:
            answer = self.source.support(Filter(*simple))
        if answer not in get_args(Support):
            raise InvalidArgumentError(f"`support` gave {answer!r}", 'give "exact", "inexact" or "unsupported"')
        return answer

    def scan(self, partition: int, columns: list[str], filters: list[tuple[str, Simple]]) -> Iterator[ArrowStream]:
        # Rows that are only counted still need a column.
        source, columns = self.source, columns or self.schema.names[:1]
        if isinstance(source, TableScan):
            return chunks(source.scan(partition), self.schema)
        wanted = self.schema.select(columns)
        if isinstance(source, PrunedScan):
            rows = source.scan(partition, columns)
        elif isinstance(source, PrunedFilteredScan):
            rows = source.scan(partition, columns, [Filter(*simple) for _, simple in filters if simple])
        else:
            assert isinstance(source, ExpressionScan)
            rows = source.scan(partition, columns, [predicate for predicate, _ in filters])
        return chunks(rows, wanted, self.schema.names)


def native_source(source: Scan) -> Source:
    adapter = Adapter(source)
    version = (
        None if source.version is None else f"{type(source).__module__}.{type(source).__qualname__} {source.version}"
    )
    return Source(adapter, adapter.schema, source.partitions, version, source.repeatable)


class ReadOnce(TableScan):
    """A generator, or another library's stream. A second scan fails, where it would otherwise find no rows."""

    repeatable = False
    #: Who reads each iterator, by its `id`. Two readers would each get some of the rows.
    readers: ClassVar[WeakValueDictionary[int, Scan]] = WeakValueDictionary()

    def __init__(self, data: Rows, schema: Schema | None) -> None:
        self.data = data
        is_iterator = isinstance(data, Iterator) or hasattr(data, "read_next_batch")
        if is_iterator and self.readers.setdefault(id(data), self) is not self:
            raise InvalidArgumentError(
                f"another dataset reads this {type(data).__name__} already, and it can be read only once",
                "make one dataset with overhand.read(…).cache(), and use that twice",
            )
        rest = chunks(data, schema)
        if schema is None:
            first = next(rest, None)
            if first is None:
                raise InvalidArgumentError("there is no row to tell the columns from", GIVE_A_SCHEMA)
            opened = Reader(first)
            schema, rest = opened.schema, (chunk for chunk in chain([opened], rest))
        self.schema = schema
        self.unread = [rest]

    def scan(self, partition: int) -> Rows:
        try:
            return self.unread.pop()
        except IndexError:
            raise InvalidArgumentError(
                "the generator or stream behind this dataset can be read only once, and has been",
                "read it anew, and call .cache() on that dataset before its first action",
            ) from None


def check_source(
    source: Scan | Callable[[], Scan], *, rows: ArrowStream | None = None, seed: int = 0, cases: int = 300
) -> None:
    """Puts a source through the conformance kit, and raises an `ExternalError` with the smallest scan that it fails.

    Scans with random columns, filters and limits are compared with a full scan that is filtered afterwards.
    `source` may be its class, or a function that makes it, to have it opened twice. With `rows`, the full scan must give just those.
    """
    first, second = (native_source(source if isinstance(source, Scan) else source()) for _ in range(2))
    first.check(second, None if rows is None else Table(rows), seed, cases)

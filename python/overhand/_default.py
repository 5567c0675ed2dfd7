"""The functions that need no session of your own."""

import os
from functools import cache
from typing import overload

from overhand._arguments import Location, Option, SchemaLike
from overhand._dataset import Dataset
from overhand._session import Readable, Session
from overhand._stream import Stream


@cache
def session_of(process: int) -> Session:
    """A forked child cannot use its parent's."""
    return Session()


def read(
    source: Readable, /, *, format: str | None = None, schema: SchemaLike | None = None, **options: Option
) -> Dataset:
    """A dataset of the rows of `source`, which is one of these:

    - a file, folder, glob or URL, or a list of them. `overhand connectors` lists the formats and their `options`;
    - an object with `__arrow_c_stream__`, as of pyarrow, Polars, pandas or DuckDB;
    - a dict of columns, or a list or generator of dicts, tuples or Arrow batches;
    - a connector of your own: see `TableScan`.

    A `schema` is text such as "id BIGINT, name TEXT", or an Arrow schema. By default it is inferred.
    """
    return session_of(os.getpid()).read(source, format=format, schema=schema, **options)


def read_stream(
    source: Location,
    /,
    *,
    format: str | None = None,
    schema: SchemaLike | None = None,
    watermark: tuple[str, str] | None = None,
    **options: Option,
) -> Stream:
    """A folder that files arrive in, a Delta table, or a URL such as `kafka://host:9092/topic`.

    A `watermark` such as `("at", "10s")` names the column of event time, and how late a row may be.
    """
    return session_of(os.getpid()).read_stream(source, format=format, schema=schema, watermark=watermark, **options)


@overload
def sql(query: str, /, **tables: Readable) -> Dataset: ...
@overload
def sql(query: str, /, **tables: Readable | Stream) -> Dataset | Stream: ...
def sql(query: str, /, **tables: Readable | Stream) -> Dataset | Stream:
    """The rows of one query. Each keyword names a table: a dataset, a stream, or anything that `read` takes.

    The query may name files and URLs too, as in `FROM 'sales.csv'`. It runs in the session of its first dataset.
    """
    own = next((table._session for table in tables.values() if isinstance(table, Dataset | Stream)), None)
    return (own or session_of(os.getpid())).sql(query, **tables)

"""Rows that keep arriving, and the queries that run on them in micro-batches."""

from __future__ import annotations

import json
import os
from collections.abc import AsyncGenerator, Callable, Coroutine, Generator, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal, TypedDict

from overhand import _native
from overhand._arguments import Location, Names, Option, pairs
from overhand._errors import InvalidArgumentError, warn
from overhand._native import Reader, Schema
from overhand._output import Destination, SaveMode

if TYPE_CHECKING:
    from overhand._session import Readable, Session

OutputMode = Literal["append", "update", "complete"]


class BatchProgress(TypedDict):
    """The figures of a batch that has been committed."""

    batch: int
    input_rows: int
    output_rows: int
    late_rows: int
    rejected_rows: int
    duration_ms: float
    lag: int
    watermark: str | None
    state_rows: int
    state_bytes: int
    state_loads: int


@dataclass(frozen=True)
class StreamReport:
    """What one run of a query did."""

    batches: int
    input_rows: int
    output_rows: int
    late_rows: int


class Stream:
    """A stream, or a query on streams. `overhand.read_stream` makes one.

    `write` and `for_each_batch` run it until Ctrl-C or `stop`. A `trigger` such as "1s" says how often a batch starts,
    and "available-now" works off what is there and ends. A run with the same `checkpoint` goes on from the last.
    """

    def __init__(self, session: Session, native: _native.Stream) -> None:
        self._session, self._native = session, native
        self._runs: list[_native.Run] = []

    @property
    def schema(self) -> Schema:
        """Its columns, with their types."""
        return self._native.schema

    def sql(self, query: str, /, **tables: Readable | Stream) -> Stream:
        """A query in which this stream is the table `this`."""
        return self._session._stream_sql(query, {"this": self, **tables})

    def write(
        self,
        to: Location,
        *,
        checkpoint: Location,
        trigger: str | None = None,
        output_mode: OutputMode = "append",
        format: str | None = None,
        mode: SaveMode = "error",
        partition_by: Names = (),
        key: Names = (),
        checkpoint_options: Mapping[str, Option] | None = None,
        on_progress: Callable[[BatchProgress], object] | None = None,
        **options: Option,
    ) -> StreamReport:
        """Writes each batch to a folder or URL: exactly once, where that can give it."""
        where = Destination(to, format=format, mode=mode, partition_by=partition_by, key=key, options=options)
        return self._run(where, (os.fspath(checkpoint), pairs(checkpoint_options)), trigger, output_mode, on_progress)

    def for_each_batch(
        self,
        function: Callable[[Reader, int], object],
        *,
        checkpoint: Location | None = None,
        trigger: str | None = None,
        output_mode: OutputMode = "append",
        checkpoint_options: Mapping[str, Option] | None = None,
        on_progress: Callable[[BatchProgress], object] | None = None,
    ) -> StreamReport:
        """Calls `function` with each batch's rows and number, on another thread. A crash may have it see one again."""
        place = None if checkpoint is None else (os.fspath(checkpoint), pairs(checkpoint_options))

        def take(rows: Reader, number: int) -> None:
            result = function(rows, number)
            # Its body has not run, and the batch must not count as handled.
            if isinstance(result, Coroutine | Generator | AsyncGenerator):
                raise InvalidArgumentError(
                    f"the function gave a {type(result).__name__}, which nothing would run",
                    "give a plain function, which may call asyncio.run",
                )

        return self._run(take, place, trigger, output_mode, on_progress)

    def stop(self) -> None:
        """Has its runs end after their current batch. Call it from a callback, or from another thread."""
        for run in self._runs:
            run.stop()

    def _run(
        self,
        target: Destination | Callable[[Reader, int], object],
        checkpoint: tuple[str, list[tuple[str, str]]] | None,
        trigger: str | None,
        output_mode: OutputMode,
        on_progress: Callable[[BatchProgress], object] | None,
    ) -> StreamReport:
        query = self if self._native.is_query else self.sql("SELECT * FROM this")
        run = query._native.prepare(target, checkpoint, trigger, output_mode)

        def tell() -> None:
            for kind, text in run.events():
                if kind == "warning":
                    warn([text])
                elif on_progress is not None:
                    on_progress(json.loads(text))

        self._runs.append(run)
        try:
            report = StreamReport(*run.wait(tell))
        finally:
            self._runs.remove(run)
        tell()
        return report

    def __repr__(self) -> str:
        return repr(self.schema).replace("Schema", "Stream", 1)

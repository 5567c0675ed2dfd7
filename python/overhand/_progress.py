"""A line on standard error that follows a long job."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from overhand import _native

QUIET_SECONDS = 1.0
REDRAW_SECONDS = 0.2
BAR_WIDTH = 20


def is_watched() -> bool:
    return "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())


@contextmanager
def progress_line(session: _native.Session, wanted: bool | None) -> Iterator[Callable[[], None]]:
    """Gives the function that a waiting job calls now and then."""
    started, shown = time.monotonic(), ""
    due = started + QUIET_SECONDS if (is_watched() if wanted is None else wanted) else float("inf")

    def draw(line: str) -> None:
        nonlocal shown
        print(f"\r{line:{len(shown)}}", end="" if line else "\r", file=sys.stderr, flush=True)
        shown = line

    def tick() -> None:
        nonlocal due
        now = time.monotonic()
        if now >= due and (progress := session.progress()):
            stage, done, tasks, rows = progress
            bar = "=" * (BAR_WIDTH * done // max(tasks, 1))
            draw(f"{stage} [{bar:{BAR_WIDTH}}] {done}/{tasks} tasks, {rows:,} rows, {now - started:.0f}s")
            due = now + REDRAW_SECONDS

    try:
        yield tick
    finally:
        if shown:
            draw("")

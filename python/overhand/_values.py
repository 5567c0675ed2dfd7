"""The values that the native part cannot make itself. Each is `None` where Python has no exact one."""

import datetime as dt
from decimal import Decimal
from uuid import UUID

EPOCH = dt.datetime(1970, 1, 1, tzinfo=dt.timezone.utc)
NANOS_PER_DAY = 86_400 * 10**9


def duration(nanos: int) -> dt.timedelta | None:
    micros, rest = divmod(nanos, 1000)
    try:
        return None if rest else dt.timedelta(microseconds=micros)
    except OverflowError:
        return None


def instant(nanos: int) -> dt.datetime | None:
    since = duration(nanos)
    try:
        return None if since is None else EPOCH + since
    except OverflowError:
        return None


def timestamp(nanos: int) -> dt.datetime | None:
    at = instant(nanos)
    return None if at is None else at.replace(tzinfo=None)


def date(days: int) -> dt.date | None:
    at = instant(days * NANOS_PER_DAY)
    return None if at is None else at.date()


def time(nanos: int) -> dt.time | None:
    at = instant(nanos)
    return at.time() if at is not None and 0 <= nanos < NANOS_PER_DAY else None


def decimal(text: str) -> Decimal:
    return Decimal(text)


def uuid(data: bytes) -> UUID | None:
    return UUID(bytes=data) if len(data) == 16 else None

"""The forms that arguments come in, and the ones that the native part takes."""

import os
from collections.abc import Iterable, Mapping
from typing import Protocol

from overhand._errors import InvalidArgumentError

Location = str | os.PathLike[str]
Names = str | Iterable[str]
Option = str | int | float | bool | os.PathLike[str]


class ArrowStream(Protocol):
    """A table, frame or reader of pyarrow, Polars, pandas, DuckDB or any other library that speaks Arrow."""

    def __arrow_c_stream__(self, requested_schema: object = None) -> object: ...


class ArrowSchema(Protocol):
    def __arrow_c_schema__(self) -> object: ...


SchemaLike = str | ArrowSchema


def names(*given: Names) -> list[str]:
    """Both `"a", "b"` and `["a", "b"]`."""
    return [name for each in given for name in ([each] if isinstance(each, str) else each)]


def quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def pairs(options: Mapping[str, Option] | None) -> list[tuple[str, str]]:
    def spelled(key: str, value: Option | None) -> str:
        if value is None or not isinstance(value, str | int | float | os.PathLike):
            raise InvalidArgumentError(f"option `{key}` is a {type(value).__name__}", "give text, a number or a bool")
        return str(value).lower() if isinstance(value, bool) else str(value)

    return [(key, spelled(key, value)) for key, value in (options or {}).items()]


def folders(given: Location | Iterable[Location]) -> list[str]:
    return [os.fspath(each) for each in ([given] if isinstance(given, str | os.PathLike) else given)]

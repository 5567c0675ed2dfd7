"""An exception for each kind of error."""

import warnings
from collections.abc import Iterable
from typing import Literal

CommitOutcome = Literal["not committed", "committed", "unknown", "partial"]


class OverhandError(Exception):
    """What went wrong and where, with the cure if one is known."""

    def __init__(
        self,
        message: str,
        hint: str | None = None,
        commit_outcome: CommitOutcome | None = None,
        retryable: bool = False,
    ) -> None:
        super().__init__(message)
        self.message = message
        self.hint = hint
        #: For a write, what became of its rows.
        self.commit_outcome = commit_outcome
        #: Whether the same call may succeed if it is made again.
        self.retryable = retryable

    def __str__(self) -> str:
        return self.message if self.hint is None else f"{self.message}\nhint: {self.hint}"


class InvalidArgumentError(OverhandError, ValueError):
    """An option, column name, expression or call is wrong."""


class InvalidDataError(OverhandError, ValueError):
    """Data is malformed, or does not fit its schema."""


class NotFoundError(OverhandError, FileNotFoundError):
    """An input does not exist."""


class AlreadyExistsError(OverhandError, FileExistsError):
    """An output is there already."""


class UnsupportedError(OverhandError):
    """The request makes sense, but this source, sink or type cannot serve it."""


class NumericOverflowError(OverhandError, OverflowError):
    """A number does not fit its type."""


class ResourceExhaustedError(OverhandError):
    """The disk is full, or a stated limit is passed."""


class CancelledError(OverhandError):
    """The session has been closed."""


class FetchFailedError(OverhandError):
    """A shuffle block is missing or damaged. Running its map again cures it."""


class StorageError(OverhandError, OSError):
    """A call to a file, a store or the network failed."""


class ExternalError(OverhandError):
    """A connector or a function failed. If it is one of yours, its exception is the `__cause__`."""


class OverhandWarning(UserWarning):
    """What you should know of how rows were read or written."""


def warn(messages: Iterable[str]) -> None:
    for message in messages:
        warnings.warn(message, OverhandWarning, stacklevel=3)

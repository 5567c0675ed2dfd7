"""Where rows go, and what a write reports."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

from overhand._arguments import Location, Names, Option, names, pairs

SaveMode = Literal["error", "overwrite", "overwrite-partitions", "append", "upsert", "ignore"]


class Destination:
    def __init__(
        self,
        location: Location,
        *,
        format: str | None,
        mode: SaveMode,
        partition_by: Names,
        key: Names,
        options: Mapping[str, Option],
        write_id: str | None = None,
    ) -> None:
        self.location, self.format, self.mode, self.write_id = os.fspath(location), format, mode, write_id
        self.partition_by, self.key, self.options = names(partition_by), names(key), pairs(options)


@dataclass(frozen=True)
class Report:
    """What a write did."""

    rows_read: int
    rows_written: int
    #: The bad rows that were set aside, in the file that the option `rejects` names.
    rows_rejected: int
    bytes_read: int
    seconds: float
    #: Whether nothing ran, for the mode `ignore` or a `write_id` that had been committed.
    skipped: bool
    warnings: list[str]

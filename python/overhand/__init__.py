"""Datasets, SQL and streams over files, databases and lake tables, in bounded memory.

import overhand as oh

oh.read("logs/*.parquet").filter("status = 500").repartition_by("user").write("by-user")
oh.sql("SELECT shop, sum(total) FROM s GROUP BY 1", s="sales.csv").show()
"""

from overhand._connector import (
    ExpressionScan,
    Filter,
    PrunedFilteredScan,
    PrunedScan,
    Support,
    TableScan,
    check_source,
)
from overhand._dataset import Dataset, Groups
from overhand._default import read, read_stream, sql
from overhand._errors import (
    AlreadyExistsError,
    CancelledError,
    ExternalError,
    FetchFailedError,
    InvalidArgumentError,
    InvalidDataError,
    NotFoundError,
    NumericOverflowError,
    OverhandError,
    OverhandWarning,
    ResourceExhaustedError,
    StorageError,
    UnsupportedError,
)
from overhand._native import VERSION, Reader, Schema, Table
from overhand._output import Report
from overhand._session import Session
from overhand._shuffle import BlockSize, Shuffle, ShuffleManager
from overhand._stream import BatchProgress, Stream, StreamReport

__version__ = VERSION
__all__ = [
    "AlreadyExistsError",
    "BatchProgress",
    "BlockSize",
    "CancelledError",
    "Dataset",
    "ExpressionScan",
    "ExternalError",
    "FetchFailedError",
    "Filter",
    "Groups",
    "InvalidArgumentError",
    "InvalidDataError",
    "NotFoundError",
    "NumericOverflowError",
    "OverhandError",
    "OverhandWarning",
    "PrunedFilteredScan",
    "PrunedScan",
    "Reader",
    "Report",
    "ResourceExhaustedError",
    "Schema",
    "Session",
    "Shuffle",
    "ShuffleManager",
    "StorageError",
    "Stream",
    "StreamReport",
    "Support",
    "Table",
    "TableScan",
    "UnsupportedError",
    "check_source",
    "read",
    "read_stream",
    "sql",
]

"""`peers.py NAME URL [FILE]` runs one peer as `main.rs` runs Overhand: it prints `start`, and then the count of rows.

Imports come before the start, and connecting after it.
"""

import sys
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from datetime import date
from itertools import islice
from typing import Any
from urllib.parse import urlsplit

import adbc_driver_postgresql.dbapi as adbc
import cassandra.cluster
import connectorx
import pyarrow as pa
import pymongo
import pymongoarrow.api
import redis
from cassandra.query import tuple_factory

TASKS = 2
PAGE = 5000


def read_connectorx(url: str, partitions: int) -> pa.Table:
    split = {"partition_on": "l_orderkey", "partition_num": partitions} if partitions > 1 else {}
    return connectorx.read_sql(url, "SELECT * FROM lineitem", return_type="arrow", **split)


def read_adbc(url: str) -> pa.Table:
    with adbc.connect(url) as connection, connection.cursor() as cursor:
        cursor.execute("SELECT * FROM lineitem")
        return cursor.fetch_arrow_table()


def ingest(url: str, rows: pa.Table) -> pa.Table:
    with adbc.connect(url) as connection, connection.cursor() as cursor:
        cursor.adbc_ingest("written", rows, mode="create_append")
        connection.commit()
    return rows


def read_mongodb(url: str) -> pa.Table:
    return pymongoarrow.api.find_arrow_all(pymongo.MongoClient(url).tests.lineitem, {})


def read_cassandra(url: str) -> pa.Table:
    """In token ranges, with the driver's compiled decoder and the next page always on its way."""
    profile = cassandra.cluster.ExecutionProfile(row_factory=tuple_factory, request_timeout=120)
    profiles = {cassandra.cluster.EXEC_PROFILE_DEFAULT: profile}
    session = cassandra.cluster.Cluster(["127.0.0.1"], urlsplit(url).port, execution_profiles=profiles).connect()
    select = session.prepare("SELECT * FROM tests.lineitem WHERE token(l_orderkey) >= ? AND token(l_orderkey) <= ?")
    select.fetch_size = PAGE

    def column(values: tuple[Any, ...]) -> pa.Array:
        if isinstance(values[0], cassandra.util.Date):
            return pa.array([value.days_from_epoch for value in values], pa.int32()).cast(pa.date32())
        return pa.array(values, pa.decimal128(38, 2) if hasattr(values[0], "quantize") else None)

    def read(tokens: tuple[int, int]) -> list[pa.RecordBatch]:
        batches, pending = [], session.execute_async(select, tokens)
        while pending:
            page = pending.result()
            pending = page.paging_state and session.execute_async(select, tokens, paging_state=page.paging_state)
            if page.current_rows:
                batches.append(pa.record_batch([column(own) for own in zip(*page.current_rows)], page.column_names))
        return batches

    with ThreadPoolExecutor(TASKS) as pool:
        return pa.Table.from_batches([batch for part in pool.map(read, [(-(2**63), -1), (0, 2**63 - 1)]) for batch in part])


def read_redis(url: str, like: pa.Schema) -> pa.Table:
    """With hiredis, by pipelines, and with Arrow's own parsing of the text."""
    client = redis.Redis.from_url(url)
    keys: Iterator[bytes] = client.scan_iter("lineitem:*", count=PAGE)
    batches = []
    while page := list(islice(keys, PAGE)):
        pipeline = client.pipeline(transaction=False)
        for key in page:
            pipeline.hgetall(key)
        hashes = pa.array(pipeline.execute(), pa.struct([(name, pa.string()) for name in like.names]))
        columns = [own.cast(field.type) for own, field in zip(hashes.flatten(), like)]
        batches.append(pa.record_batch([pa.array(page, pa.string()), *columns], ["_key", *like.names]))
    return pa.Table.from_batches(batches)


def main() -> None:
    name, url, file = sys.argv[1:]
    rows = pa.ipc.open_stream(file).read_all() if name == "ingest" else None
    schema = pa.ipc.open_stream(file).schema
    peers: dict[str, Callable[[], pa.Table]] = {
        "connectorx": lambda: read_connectorx(url, TASKS),
        "connectorx-1": lambda: read_connectorx(url, 1),
        "adbc": lambda: read_adbc(url),
        "ingest": lambda: ingest(url, rows),
        "pymongoarrow": lambda: read_mongodb(url),
        "cassandra-driver": lambda: read_cassandra(url),
        "redis-py": lambda: read_redis(url, schema),
    }
    # The first conversion of a date imports a module.
    pa.array([date.today()])
    print("start", flush=True)
    table = peers[name]()
    print(table.num_rows, flush=True)
    sys.stdin.read()


if __name__ == "__main__":
    main()

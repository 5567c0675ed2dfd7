"""`compare.py [SERVER…]` times Overhand beside each database's peer, on two million rows of TPC-H's lineitem."""

import statistics
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import adbc_driver_postgresql.dbapi as adbc
import cassandra.cluster
import psutil
import pyarrow as pa
import pymysql
from servers import PORT, ROOT, processor_seconds, running

ROWS = 2_000_000
RUNS = 3
FILE = ROOT / "target/benchmarks/lineitem.arrows"
OVERHAND = str(ROOT / "target/release/overhand-benchmarks-databases")
KEY = "l_orderkey,l_linenumber"
POSTGRES = f"postgres://tester@127.0.0.1:{PORT}/postgres"
MYSQL = f"mysql://tester:tester-secret@127.0.0.1:{PORT}/tests"


@dataclass
class Database:
    url: str
    table: str
    # Only for writing, and only for reading.
    load: str
    read: str
    peers: list[str]


DATABASES = {
    "postgres": Database(POSTGRES, "table=lineitem", "", "", ["connectorx", "connectorx-1", "adbc"]),
    "mysql": Database(MYSQL, "table=lineitem&sslmode=disable", "", "", ["connectorx", "connectorx-1"]),
    "mariadb": Database(MYSQL, "table=lineitem&sslmode=disable", "", "", ["connectorx", "connectorx-1"]),
    "mongodb": Database(f"mongodb://127.0.0.1:{PORT}/tests", "collection=lineitem", "", "", ["pymongoarrow"]),
    "cassandra": Database(
        f"cassandra://127.0.0.1:{PORT}/tests", "table=lineitem", f"&key_columns={KEY}", "&numeric_scale=2", ["cassandra-driver"]
    ),
    "valkey": Database(f"redis://127.0.0.1:{PORT}/0", "keys=lineitem:*:*", f"&key_columns={KEY}", "", ["redis-py"]),
}
MYSQL_TABLE = f"""CREATE TABLE lineitem (l_orderkey BIGINT, l_partkey BIGINT, l_suppkey BIGINT, l_linenumber INT,
    l_quantity DECIMAL(15,2), l_extendedprice DECIMAL(15,2), l_discount DECIMAL(15,2), l_tax DECIMAL(15,2), l_returnflag CHAR(1),
    l_linestatus CHAR(1), l_shipdate DATE, l_commitdate DATE, l_receiptdate DATE, l_shipinstruct VARCHAR(25),
    l_shipmode VARCHAR(10), l_comment VARCHAR(44), PRIMARY KEY ({KEY}))"""


def generate() -> None:
    command = [str(ROOT / "target/release/overhand"), "run", "tpch://lineitem?scale=0.34", "--limit", str(ROWS), "--to", str(FILE)]
    subprocess.run(command, check=True)
    rows = pa.ipc.open_stream(pa.py_buffer(FILE.read_bytes())).read_all()
    plain = pa.schema([(own.name, pa.string() if own.type == pa.string_view() else own.type) for own in rows.schema])
    with pa.ipc.new_stream(FILE, plain) as writer:
        writer.write_table(rows.cast(plain))


def measure(command: list[str], server: psutil.Process) -> tuple[float, float, float]:
    """The time on the clock, and the processor time of the client and of the server."""
    with psutil.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as client:
        assert client.stdout.readline() == "start\n", command
        before = time.perf_counter(), processor_seconds(client), processor_seconds(server)
        assert client.stdout.readline() == f"{ROWS}\n", command
        return time.perf_counter() - before[0], processor_seconds(client) - before[1], processor_seconds(server) - before[2]


def report(what: str, side: str, runs: list[tuple[float, float, float]]) -> None:
    clock, client, server = map(statistics.median, zip(*runs))
    print(f"| {what} | {side} | {clock:.2f} s | {client:.2f} s | {server:.2f} s |", flush=True)


def peer(name: str, url: str) -> list[str]:
    return [sys.executable, "-B", "-W", "ignore", str(Path(__file__).with_name("peers.py")), name, url, str(FILE)]


def run_sql(name: str, *statements: str) -> None:
    if name == "postgres":
        connection = adbc.connect(POSTGRES, autocommit=True)
    else:
        connection = pymysql.connect(host="127.0.0.1", port=PORT, user="tester", password="tester-secret", database="tests")
    with connection, connection.cursor() as cursor:
        for statement in statements:
            cursor.execute(statement)


def load(name: str, server: psutil.Process) -> None:
    database = DATABASES[name]
    if database.url == MYSQL:
        run_sql(name, MYSQL_TABLE)
    elif name == "cassandra":
        with cassandra.cluster.Cluster(["127.0.0.1"], PORT) as cluster:
            cluster.connect().execute("CREATE KEYSPACE tests WITH replication = {'class': 'SimpleStrategy', 'replication_factor': 1}")
    report(f"{name}, load", "Overhand", [measure([OVERHAND, "write", f"{database.url}?{database.table}{database.load}", str(FILE)], server)])
    if database.url == MYSQL:
        run_sql(name, "ANALYZE TABLE lineitem")
    elif name == "postgres":
        run_sql(name, "VACUUM ANALYZE lineitem", "CHECKPOINT")


def compare_reads(name: str, server: psutil.Process) -> None:
    database = DATABASES[name]
    sides = {"Overhand": [OVERHAND, "read", f"{database.url}?{database.table}{database.read}"]}
    sides |= {own: peer(own, database.url) for own in database.peers}
    # The server's caches and its compiler are warmed for all.
    measure(sides["Overhand"], server)
    rounds = [[measure(command, server) for command in sides.values()] for _ in range(RUNS)]
    for side, runs in zip(sides, zip(*rounds)):
        report(f"{name}, read", side, list(runs))


def compare_writes(server: psutil.Process) -> None:
    sides = {"Overhand": [OVERHAND, "write", f"{POSTGRES}?table=written", str(FILE)], "ADBC": peer("ingest", POSTGRES)}
    for what, create in [("a new table", "SELECT 1"), ("an existing table", "CREATE TABLE written (LIKE lineitem)")]:
        runs: dict[str, list[tuple[float, float, float]]] = {side: [] for side in sides}
        for side in [*sides] * RUNS:
            run_sql("postgres", "DROP TABLE IF EXISTS written", create, "CHECKPOINT")
            runs[side].append(measure(sides[side], server))
        for side in sides:
            report(f"postgres, write to {what}", side, runs[side])


def main() -> None:
    if not FILE.exists():
        generate()
    print("| | | clock | the client's processor | the server's |\n| --- | --- | --- | --- | --- |")
    for name in sys.argv[1:] or DATABASES:
        with running(name) as server:
            load(name, server)
            compare_reads(name, server)
            if name == "postgres":
                compare_writes(server)


if __name__ == "__main__":
    main()

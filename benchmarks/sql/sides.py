"""The contenders. Each has its tables registered, and stays warm in a process."""

import atexit
import json
import subprocess
import time
from pathlib import Path
from typing import Protocol

import duckdb
import pyarrow as pa
from suites import SERVER, WORK


class QueryError(Exception):
    pass


class Side(Protocol):
    def run(self, sql: str) -> tuple[float, pa.Table]:
        """The seconds from the text to the last row in Arrow, and the rows."""


class DuckDB:
    def __init__(self, tables: Path) -> None:
        self.connection = duckdb.connect()
        self.connection.execute("SET enable_progress_bar = false")
        # Both DataFusions keep footers between queries too.
        self.connection.execute("SET parquet_metadata_cache = true")
        self.connection.execute("SET default_null_order = 'nulls_last_on_asc_first_on_desc'")
        for file in tables.iterdir():
            self.connection.read_parquet(str(file)).create_view(file.stem)

    def run(self, sql: str) -> tuple[float, pa.Table]:
        started = time.perf_counter()
        rows = self.connection.sql(sql).to_arrow_table()
        return time.perf_counter() - started, rows


class DataFusion:
    def __init__(self, name: str, tables: Path, *flags: str) -> None:
        self.answer = WORK / f"{name}.arrows"
        command = [str(SERVER), "serve", str(tables), str(self.answer), *flags]
        self.server = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)

    def run(self, sql: str) -> tuple[float, pa.Table]:
        assert self.server.stdin and self.server.stdout
        print(json.dumps(sql), file=self.server.stdin, flush=True)
        reply = json.loads(self.server.stdout.readline())
        if "error" in reply:
            raise QueryError(reply["error"])
        return reply["seconds"], pa.ipc.open_stream(self.answer.read_bytes()).read_all()


class Cluster:
    """Two executors as processes. A time is that of the client's whole process."""

    def __init__(self, program: Path, tables: Path, *flags: str) -> None:
        launch = [str(program), "launch", "--port", "0", "--executors", "2", "--slots", "1", *flags]
        launcher = subprocess.Popen(launch, stdout=subprocess.PIPE, text=True)
        atexit.register(launcher.terminate)
        assert launcher.stdout
        self.client = [str(program), "sql", "--cluster", launcher.stdout.readline().strip(), "--partitions", "4"]
        self.tables = list(tables.iterdir())

    def run(self, sql: str) -> tuple[float, pa.Table]:
        answer, started = WORK / "cluster.arrow", time.perf_counter()
        tables = [f"--table={file.stem}={file}" for file in self.tables if file.stem in sql.lower()]
        command = [*self.client, *tables, "--to", str(answer), "--mode", "overwrite"]
        client = subprocess.run(command, input=sql, text=True, capture_output=True, check=False)
        if "more than one column is called" in client.stderr:
            # A file cannot hold them. As a subquery's they get other names.
            return self.run(f"SELECT * FROM ({sql.strip().rstrip(';')}\n) AS answer")
        if client.returncode:
            raise QueryError(client.stderr)
        return time.perf_counter() - started, pa.ipc.open_file(answer.read_bytes()).read_all()

"""One database at a time, with its own defaults, but for caches that hold the table."""

import os
import shutil
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import psutil

ROOT = Path(__file__).parents[2]
PORT = 23456
FLAGS = {
    "mysql": ["--local-infile=1", "--innodb-buffer-pool-size=2G"],
    "mariadb": ["--innodb-buffer-pool-size=2G"],
    "mongodb": [],
    "cassandra": [],
    "valkey": [],
}


def postgres_command(folder: Path) -> list[str]:
    programs = max(Path("/usr/lib/postgresql").glob("*/bin"))
    # PostgreSQL refuses to run as root.
    as_owner = ["setpriv", "--reuid=postgres", "--regid=postgres", "--clear-groups"] if os.getuid() == 0 else []
    if as_owner:
        shutil.chown(folder, "postgres")
    create = [*as_owner, str(programs / "initdb"), "-D", str(folder / "data"), "-U", "tester", "-A", "trust", "-E", "UTF8"]
    subprocess.run(create, check=True, stdout=subprocess.DEVNULL, cwd=folder)
    settings = ["-h", "127.0.0.1", "-p", str(PORT), "-k", "", "-c", "shared_buffers=2GB", "-c", "max_wal_size=8GB"]
    return [*as_owner, str(programs / "postgres"), "-D", str(folder / "data"), *settings]


@contextmanager
def running(name: str) -> Iterator[psutil.Process]:
    with tempfile.TemporaryDirectory() as text, tempfile.TemporaryFile() as log:
        folder = Path(text)
        command = postgres_command(folder) if name == "postgres" else [str(ROOT / ".ci/database"), name, text, str(PORT), *FLAGS[name]]
        environment = {**os.environ, "CASSANDRA_JAVA_FLAGS": "-Xms6g -Xmx6g"}
        server = psutil.Popen(command, stdout=log, stderr=log, env=environment, cwd=folder)
        try:
            while True:
                with socket.socket() as probe:
                    if probe.connect_ex(("127.0.0.1", PORT)) == 0:
                        break
                if server.poll() is not None:
                    log.seek(0)
                    raise RuntimeError(log.read().decode()[-2000:])
                time.sleep(0.2)
            time.sleep(1)
            yield server
        finally:
            for process in [*server.children(), server]:
                process.kill()
            server.wait()


def processor_seconds(process: psutil.Process) -> float:
    """With its children, both those that run and those that have ended."""
    own = process.cpu_times()
    total: float = own.user + own.system + own.children_user + own.children_system
    for child in process.children():
        try:
            total += sum(child.cpu_times()[:2])
        except psutil.NoSuchProcess:
            return processor_seconds(process)
    # A child that has ended meanwhile is in neither figure.
    return total if process.cpu_times().children_user == own.children_user else processor_seconds(process)

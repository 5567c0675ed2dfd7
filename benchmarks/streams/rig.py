"""What the benchmarks of streams share: a broker, the peers' processes, and Overhand's command line."""

import json
import os
import shutil
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from confluent_kafka.admin import AdminClient
from confluent_kafka.cimpl import NewTopic

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]
WORK = ROOT / "target" / "benchmarks" / "streams"
OVERHAND_SQL = os.environ.get("OVERHAND_SQL", str(ROOT / "target" / "release" / "overhand-sql"))
PORT = 29092
BROKER = f"127.0.0.1:{PORT}"
THREADS = 2
# PyFlink pins packages that pyspark needs in other versions, so it has an environment of its own.
FLINK = "apache-flink==2.2.1"
CONNECTORS = {
    "spark": "org.apache.spark:spark-sql-kafka-0-10_2.13:4.3.0",
    "flink": "org.apache.flink:flink-sql-connector-kafka:5.0.0-2.2",
}


def fresh(name: str) -> Path:
    """A path at which there is nothing."""
    shutil.rmtree(WORK / name, ignore_errors=True)
    WORK.mkdir(parents=True, exist_ok=True)
    return WORK / name


@contextmanager
def running(command: list[str], **how: Any) -> Iterator[subprocess.Popen[str]]:
    with subprocess.Popen(command, text=True, **how) as process:
        try:
            yield process
        finally:
            process.kill()


@contextmanager
def broker() -> Iterator[AdminClient]:
    """Its topics stay from run to run."""
    WORK.mkdir(parents=True, exist_ok=True)
    command, flags = [str(ROOT / ".ci" / "kafka"), str(WORK / "kafka"), str(PORT)], {"KAFKA_JAVA_FLAGS": "-Xmx2g"}
    with (WORK / "kafka.log").open("w") as log, running(command, env=os.environ | flags, stdout=log, stderr=log):
        admin = AdminClient({"bootstrap.servers": BROKER, "log_level": 0})
        admin.list_topics(timeout=300)
        yield admin


def create_topic(admin: AdminClient, name: str) -> None:
    admin.create_topics([NewTopic(name, THREADS, config={"retention.ms": "-1"})])[name].result()


def overhand(*flags: str) -> list[str]:
    """A query with a new checkpoint."""
    return [OVERHAND_SQL, "--threads", str(THREADS), "--checkpoint", str(fresh("checkpoint")), *flags]


def jars_of(peer: str) -> Path:
    """The folder of a peer's Kafka connector."""
    folder = WORK / f"{peer}-jars"
    if not (folder / "jars").exists():
        folder.mkdir(parents=True, exist_ok=True)
        group, artifact, version = CONNECTORS[peer].split(":")
        (folder / "pom.xml").write_text(
            "<project><modelVersion>4.0.0</modelVersion><groupId>peer</groupId><artifactId>peer</artifactId>"
            f"<version>1</version><dependencies><dependency><groupId>{group}</groupId><artifactId>{artifact}"
            f"</artifactId><version>{version}</version></dependency></dependencies></project>"
        )
        # Spark has the rest already, and Flink's connector is one jar.
        only = [artifact, "spark-token-provider-kafka-0-10_2.13", "kafka-clients", "commons-pool2"]
        wanted = f"-DincludeArtifactIds={','.join(only if peer == 'spark' else only[:1])}"
        copy = ["dependency:copy-dependencies", "-DoutputDirectory=jars", wanted]
        subprocess.run(["mvn", "--quiet", "--batch-mode", *copy], cwd=folder, check=True)
    return folder / "jars"


def python_of(peer: str) -> str:
    if peer == "spark":
        return sys.executable
    home = WORK / "flink"
    if not (home / "ready").exists():
        subprocess.run([sys.executable, "-m", "venv", home], check=True)
        subprocess.run([home / "bin" / "pip", "install", "--quiet", FLINK], check=True)
        (home / "ready").touch()
    return str(home / "bin" / "python")


class Peer:
    """Spark or Flink in one JVM, which stays warm from call to call."""

    def __init__(self, name: str) -> None:
        self.name = name
        command = [python_of(name), "-B", str(HERE / f"on_{name}.py"), str(jars_of(name)), BROKER, str(THREADS)]
        with (WORK / f"{name}.log").open("w") as log:
            pipe = subprocess.PIPE
            self.process = subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=log, text=True, cwd=WORK)

    def call(self, function: str, **arguments: Any) -> Any:
        print(json.dumps([function, arguments]), file=self.process.stdin, flush=True)
        for line in self.process.stdout or []:
            if line.startswith("answer "):
                return json.loads(line.removeprefix("answer "))
        sys.exit(f"{self.name} failed: see {WORK / self.name}.log")

    def close(self) -> None:
        self.process.communicate()

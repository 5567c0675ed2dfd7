"""Flink SQL, on a cluster in this process's JVM, with the state on its heap."""

import os
import sys
import tempfile
import time
from pathlib import Path

import queries
from calls import serve
from pyflink.common import Configuration
from pyflink.table import EnvironmentSettings, TableEnvironment

jars, broker, threads = sys.argv[1:]
os.environ["JAVA_TOOL_OPTIONS"] = "-Xmx8g -Duser.timezone=UTC"
checkpoints = tempfile.TemporaryDirectory(dir=".")
KAFKA = f"'connector' = 'kafka', 'properties.bootstrap.servers' = '{broker}'"
EARLIEST = "'scan.startup.mode' = 'earliest-offset'"


def environment(settings: dict[str, str]) -> TableEnvironment:
    configuration = Configuration()
    for key, value in {
        "pipeline.jars": ";".join(jar.as_uri() for jar in Path(jars).iterdir()),
        "parallelism.default": threads,
        "pipeline.object-reuse": "true",
        "execution.checkpointing.dir": Path(checkpoints.name).resolve().as_uri(),
        "restart-strategy.type": "none",
        "taskmanager.memory.managed.size": "1g",
        "rest.bind-address": "127.0.0.1",
        "jobmanager.bind-host": "127.0.0.1",
        "taskmanager.bind-host": "127.0.0.1",
        **settings,
    }.items():
        configuration.set_string(key, value)
    mode = EnvironmentSettings.new_instance().in_streaming_mode()
    return TableEnvironment.create(mode.with_configuration(configuration).build())


def nexmark(query: str, topic: str, output: str | None) -> float:
    """Gives the seconds that it takes to work off the topic. Without an output, the rows are dropped."""
    tables = environment({"execution.checkpointing.interval": "10s"})
    tables.execute_sql(f"""CREATE TABLE events (
        kind INT, ms BIGINT, {queries.columns("ROW<{}>")}, t AS TO_TIMESTAMP_LTZ(ms, 3),
        WATERMARK FOR t AS t - INTERVAL '{queries.DELAY_SECONDS}' SECOND
    ) WITH ({KAFKA}, {EARLIEST}, 'topic' = '{topic}', 'format' = 'json', 'scan.bounded.mode' = 'latest-offset')""")
    for kind in queries.KINDS:
        tables.execute_sql(f"CREATE VIEW {kind} AS {queries.view(kind)}")
    result = tables.sql_query(queries.FLINK[query])
    schema = result.get_resolved_schema()
    fields = zip(schema.get_column_names(), schema._j_resolved_schema.getColumnDataTypes(), strict=True)
    columns = ", ".join(f"{name} {kind.getLogicalType().asSerializableString()}" for name, kind in fields)
    sink = f"'filesystem', 'path' = '{output}', 'format' = 'csv'" if output else "'blackhole'"
    tables.execute_sql(f"CREATE TABLE results ({columns}) WITH ('connector' = {sink})")
    job = result.execute_insert("results").get_job_client()
    started = time.perf_counter()
    job.get_job_execution_result().result()
    return time.perf_counter() - started


def relay(source: str, target: str) -> None:
    """A row is committed at a checkpoint, so those come as often as Flink allows."""
    tables = environment({"execution.checkpointing.interval": "10ms", "execution.buffer-timeout.interval": "0ms"})
    raw = f"(line BYTES) WITH ({KAFKA}, 'format' = 'raw'"
    tables.execute_sql(f"CREATE TABLE source {raw}, 'topic' = '{source}', {EARLIEST})")
    tables.execute_sql(f"""CREATE TABLE target {raw}, 'topic' = '{target}', 'sink.delivery-guarantee' = 'exactly-once',
        'sink.transactional-id-prefix' = '{target}', 'sink.transaction-naming-strategy' = 'POOLING',
        'properties.transaction.timeout.ms' = '60000')""")
    tables.execute_sql("INSERT INTO target SELECT * FROM source")


serve(nexmark, relay)

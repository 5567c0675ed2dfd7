"""Spark's structured streaming, in local mode."""

import os
import sys
import tempfile
import time
from pathlib import Path

import queries
from calls import serve
from pyspark.sql import DataFrame, SparkSession

jars, broker, threads = sys.argv[1:]
os.environ["SPARK_LOCAL_IP"] = "127.0.0.1"
checkpoints = tempfile.TemporaryDirectory(dir=".")
settings = {
    "spark.master": f"local[{threads}]",
    "spark.driver.memory": "8g",
    "spark.driver.extraClassPath": ":".join(map(str, Path(jars).iterdir())),
    "spark.ui.enabled": "false",
    "spark.sql.shuffle.partitions": threads,
    "spark.sql.session.timeZone": "UTC",
    "spark.sql.streaming.checkpointLocation": checkpoints.name,
}
spark = SparkSession.builder.config(map=dict(settings)).getOrCreate()


def records(topic: str) -> DataFrame:
    options = {"kafka.bootstrap.servers": broker, "subscribe": topic, "startingOffsets": "earliest"}
    return spark.readStream.format("kafka").options(**options).load()


def nexmark(query: str, topic: str, output: str | None) -> float:
    """Gives the seconds that it takes to work off the topic. Without an output, the rows are dropped."""
    schema = f"kind INT, ms BIGINT, {queries.columns('STRUCT<{}>')}"
    events = records(topic).selectExpr(f"from_json(CAST(value AS STRING), '{schema}') AS e")
    events = events.selectExpr("e.*", "timestamp_millis(e.ms) AS t")
    events.withWatermark("t", f"{queries.DELAY_SECONDS} seconds").createOrReplaceTempView("events")
    for kind in queries.KINDS:
        spark.sql(queries.view(kind)).createOrReplaceTempView(kind)
    writer = spark.sql(queries.SPARK[query]).writeStream.trigger(availableNow=True)
    writer = writer.format("csv").option("path", output) if output else writer.format("noop")
    started = time.perf_counter()
    writer.start().awaitTermination()
    return time.perf_counter() - started


def relay(source: str, target: str) -> None:
    writer = records(source).select("value").writeStream.format("kafka")
    options = {"kafka.bootstrap.servers": broker, "kafka.linger.ms": "0", "topic": target}
    writer.options(**options).start()


serve(nexmark, relay)
spark.stop()

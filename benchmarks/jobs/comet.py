"""Comet's native shuffle and Overhand take turns: the shuffle alone by Comet's own metrics, and then the whole job."""

import json
import os
import subprocess
import time
from pathlib import Path

from harness import OVERHAND, THREADS, WORK, check, lineitem, overhand, remove, run
from pyspark.sql import DataFrame, SparkSession

ARTIFACT, VERSION = "comet-spark-spark4.1_2.13", "1.2.0"
MAPS, PARTITIONS, KEY, ROUNDS = 8, 200, "l_partkey", 3
# Comet's timers, in nanoseconds. Its total for the writer is larger than the first four together.
STEPS = ["repart_time", "interleave_time", "encode_time", "shuffleWriteTime", "decode_time"]


def jar() -> Path:
    path = WORK / f"{ARTIFACT}-{VERSION}.jar"
    if not path.exists():
        copy = ["dependency:copy", f"-Dartifact=org.apache.datafusion:{ARTIFACT}:{VERSION}", "-DoutputDirectory=."]
        subprocess.run(["mvn", "--quiet", "--batch-mode", *copy], cwd=WORK, check=True)
    return path


def session(threads: int, source: Path) -> SparkSession:
    os.environ["SPARK_LOCAL_IP"] = "127.0.0.1"
    settings = {
        "spark.master": f"local[{threads}]",
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
        "spark.driver.memory": "4g",
        "spark.driver.extraClassPath": str(jar()),
        "spark.plugins": "org.apache.spark.CometPlugin",
        "spark.shuffle.manager": "org.apache.spark.sql.comet.execution.shuffle.CometShuffleManager",
        "spark.memory.offHeap.enabled": "true",
        "spark.memory.offHeap.size": "8g",
        # The adaptive planner would hide the exchange, and could not change it.
        "spark.sql.adaptive.enabled": "false",
        "spark.sql.files.maxPartitionBytes": str(source.stat().st_size // MAPS + 1),
    }
    return SparkSession.builder.config(map=dict(settings)).getOrCreate()


def shuffled(spark: SparkSession, source: Path) -> DataFrame:
    return spark.read.parquet(str(source)).repartition(PARTITIONS, KEY)


def comet_alone(spark: SparkSession, source: Path) -> tuple[float, int]:
    """Seconds and bytes. The scan is not counted, nor is the making of Spark's rows."""
    node = shuffled(spark, source)._jdf.queryExecution().executedPlan()
    while node.nodeName() != "CometExchange":
        node = node.children().head()
    assert "CometNativeShuffle" in node.simpleString(9), "Comet has not chosen its native shuffle"
    node.executeColumnar().count()
    metric = lambda name: node.metrics().apply(name).value()
    return sum(map(metric, STEPS)) / 1e9, metric("shuffleBytesWritten")


def overhand_alone() -> tuple[float, int]:
    case, figures = f"lineitem/{PARTITIONS}/", WORK / "alone.json"
    command = [str(OVERHAND.with_name("overhand-benchmarks")), case, "--only-overhand", "--rounds", "1"]
    subprocess.run([*command, "--json", figures], check=True, stdout=subprocess.DEVNULL)
    [line] = json.loads(figures.read_text())[case]
    return line["seconds"], line["bytes"]


def comet_job(spark: SparkSession, source: Path, output: Path) -> tuple[float, int]:
    remove(output)
    os.sync()
    started = time.perf_counter()
    shuffled(spark, source).write.parquet(str(output), compression="snappy")
    return time.perf_counter() - started, sum(file.stat().st_size for file in output.glob("*.parquet"))


def overhand_job(source: Path, output: Path) -> tuple[float, int]:
    flags = ["--memory", "8GiB", "--shuffle-by", KEY, "--partitions", str(PARTITIONS)]
    done = run(overhand(source, output, *flags), output)
    return done.seconds, int(done.output_mib * 2**20)


def report(case: str, rounds: list[tuple[tuple[float, int], tuple[float, int]]]) -> None:
    ours, theirs = (min(side) for side in zip(*rounds))
    ratios = [comet[0] / own[0] for own, comet in rounds]
    sides = " | ".join(f"{seconds:.2f} s, {size / 2**20:.0f} MiB" for seconds, size in [ours, theirs])
    print(f"| {case} | {sides} | {theirs[0] / ours[0]:.2f}x ({min(ratios):.2f} to {max(ratios):.2f}) |", flush=True)


def main() -> None:
    source, output = lineitem(), WORK / "out"
    print("| | Overhand | Comet | times as fast |\n|---|---|---|---|")
    # In each session, the first run mostly compiles.
    with session(1, source) as spark:
        comet_alone(spark, source)
        report("the shuffle alone", [(overhand_alone(), comet_alone(spark, source)) for _ in range(ROUNDS)])
    with session(THREADS, source) as spark:
        comet_job(spark, source, output)
        check(output, source, together=KEY)
        report("the whole job", [(overhand_job(source, output), comet_job(spark, source, output)) for _ in range(ROUNDS)])
    remove(output)


if __name__ == "__main__":
    main()

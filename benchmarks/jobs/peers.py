"""`peers.py ENGINE JOB INPUT OUTPUT MIB` runs one job, and prints its seconds without start-up."""

import os
import sys
import time
from functools import partial

THREADS = 2
ORDER = ["l_shipdate", "l_orderkey", "l_linenumber"]
SORTED = ["sort", "first rows"]
SQL = {
    "repartition": "SELECT *, l_partkey % 200 AS part FROM lineitem",
    "sort": f"SELECT * FROM lineitem ORDER BY {', '.join(ORDER)}",
    "first rows": f"SELECT * FROM lineitem ORDER BY {', '.join(ORDER)} LIMIT 3",
    "group": "SELECT l_partkey, l_suppkey, sum(l_quantity) AS q, count(*) AS n FROM lineitem GROUP BY 1, 2",
    "from CSV": "SELECT * FROM lineitem",
    "from JSON": "SELECT * FROM lineitem",
    "group from JSON": "SELECT l_suppkey, sum(l_partkey) AS q, count(*) AS n FROM lineitem GROUP BY 1",
}


def quoted(text):
    return "'" + text.replace("'", "''") + "'"


def by_format(source, csv, json, parquet):
    return {".csv": csv, ".jsonl": json}.get(os.path.splitext(source)[1], parquet)


def on_duckdb(job, source, output, mib):
    import duckdb

    config = {"threads": THREADS, "memory_limit": f"{mib}MiB", "preserve_insertion_order": job in SORTED}
    connection = duckdb.connect(config=config)
    connection.execute("SET enable_progress_bar = false")
    by = ", PARTITION_BY (part)" if job == "repartition" else ""

    def run():
        by_format(source, connection.read_csv, connection.read_json, connection.read_parquet)(source).create_view("lineitem")
        connection.execute(f"COPY ({SQL[job]}) TO {quoted(output)} (FORMAT parquet, COMPRESSION snappy{by})")

    return run


def on_polars(job, source, output, _mib):
    os.environ["POLARS_MAX_THREADS"] = str(THREADS)
    import polars as pl

    def run():
        rows = by_format(source, partial(pl.scan_csv, try_parse_dates=True), pl.scan_ndjson, pl.scan_parquet)(source)
        target = output
        if job == "repartition":
            rows = rows.with_columns(part=pl.col("l_partkey") % 200)
            target = pl.PartitionBy(output, key="part", include_key=False)
        elif job == "sort":
            rows = rows.sort(ORDER)
        elif job == "first rows":
            rows = rows.sort(ORDER).head(3)
        elif job == "group":
            rows = rows.group_by("l_partkey", "l_suppkey").agg(q=pl.col("l_quantity").sum(), n=pl.len())
        elif job == "group from JSON":
            rows = rows.group_by("l_suppkey").agg(q=pl.col("l_partkey").sum(), n=pl.len())
        rows.sink_parquet(target, compression="snappy", maintain_order=job in SORTED, mkdir=True)

    return run


def on_datafusion(job, source, output, mib):
    from datafusion import RuntimeEnvBuilder, SessionConfig, SessionContext

    runtime = RuntimeEnvBuilder().with_disk_manager_os().with_fair_spill_pool(mib << 20)
    context = SessionContext(SessionConfig().with_target_partitions(THREADS), runtime)
    by = "PARTITIONED BY (part)" if job == "repartition" else ""

    def run():
        register_json = partial(context.register_json, file_extension=".jsonl")
        by_format(source, context.register_csv, register_json, context.register_parquet)("lineitem", source)
        options = "OPTIONS ('format.compression' 'snappy')"
        context.sql(f"COPY ({SQL[job]}) TO {quoted(output)} STORED AS PARQUET {by} {options}").collect()

    return run


def on_spark(job, source, output, mib):
    os.environ["SPARK_LOCAL_IP"] = "127.0.0.1"
    from pyspark.sql import SparkSession

    builder = SparkSession.builder.master(f"local[{THREADS}]").config("spark.ui.enabled", "false")
    spark = builder.config("spark.driver.memory", f"{mib}m").getOrCreate()

    def run():
        read_csv = partial(spark.read.csv, header=True, inferSchema=True)
        rows = by_format(source, read_csv, spark.read.json, spark.read.parquet)(source)
        rows.createOrReplaceTempView("lineitem")
        rows = rows.repartition(200, "l_partkey") if job == "repartition" else spark.sql(SQL[job])
        rows.write.mode("overwrite").parquet(output, compression="snappy")

    # The first run in a JVM mostly compiles.
    run()
    return run


ENGINES = {"DuckDB": on_duckdb, "Polars": on_polars, "DataFusion": on_datafusion, "Spark": on_spark}

if __name__ == "__main__":
    engine, job, source, output, mib = sys.argv[1:]
    work = ENGINES[engine](job, source, output, int(mib))
    started = time.perf_counter()
    work()
    print(time.perf_counter() - started)

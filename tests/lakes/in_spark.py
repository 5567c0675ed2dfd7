"""Random histories in Spark, which alone writes delete files, deletion vectors and widened types."""

import os
import subprocess
import sys
from pathlib import Path

import pyarrow as pa
from pyarrow import parquet
from pyspark.sql import SparkSession
from rows import SCHEMA, assert_same, random_rows

JARS = [
    "io.delta:delta-spark_4.1_2.13:4.4.1",
    "io.delta:delta-storage:4.4.1",
    "io.delta:delta-kernel-api:4.4.1",
    "io.delta:delta-kernel-defaults:4.4.1",
    "org.apache.iceberg:iceberg-spark-runtime-4.1_2.13:1.12.0",
]


def start(folder):
    jars = Path(sys.prefix) / "jars"
    for jar in JARS:
        if not (jars / "{1}-{2}.jar".format(*jar.split(":"))).exists():
            subprocess.run(["mvn", "--quiet", "--batch-mode", "dependency:copy", f"-Dartifact={jar}", f"-DoutputDirectory={jars}"], check=True)
    os.environ.update(SPARK_LOCAL_IP="127.0.0.1", PYSPARK_PYTHON=sys.executable)
    settings = {
        "spark.master": "local[1]",
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
        "spark.log.level": "ERROR",
        "spark.driver.extraClassPath": f"{jars}/*",
        "spark.sql.session.timeZone": "UTC",
        "spark.sql.shuffle.partitions": "1",
        "spark.sql.codegen.wholeStage": "false",
        "spark.sql.warehouse.dir": str(folder / "warehouse"),
        "spark.databricks.delta.snapshotPartitions": "1",
        "spark.sql.extensions": "io.delta.sql.DeltaSparkSessionExtension,org.apache.iceberg.spark.extensions.IcebergSparkSessionExtensions",
        "spark.sql.catalog.spark_catalog": "org.apache.spark.sql.delta.catalog.DeltaCatalog",
        "spark.sql.catalog.ice": "org.apache.iceberg.spark.SparkCatalog",
        "spark.sql.catalog.ice.type": "hadoop",
        "spark.sql.catalog.ice.cache-enabled": "false",
        "spark.sql.catalog.ice.warehouse": str(folder),
    }
    return SparkSession.builder.config(map=settings).getOrCreate()


def history(spark, overhand, random, name, folder, changes):
    """Takes every step once, in a random order, with appends between. Each of `changes` is SQL or a function."""

    def ours(ids):
        before = spark.table(name).toArrow()
        rows = random_rows(random, before.schema, ids)
        overhand.write(rows, folder, "--mode", "append")
        assert_same(before.to_pylist() + rows.to_pylist(), spark.table(name).toArrow().to_pylist(), f"{folder} after our append")

    steps = [
        f"DELETE FROM {name} WHERE id % 7 = {random.randrange(7)}",
        f"DELETE FROM {name} WHERE id % 3 = {random.randrange(3)}",
        f"UPDATE {name} SET kind = 'updated' WHERE id % 5 = {random.randrange(5)}",
        f"ALTER TABLE {name} RENAME COLUMN price TO `unit price`",
        f"ALTER TABLE {name} RENAME COLUMN point.label TO name; ALTER TABLE {name} ADD COLUMN point.label INT",
        f"ALTER TABLE {name} DROP COLUMN notes; ALTER TABLE {name} ADD COLUMN notes STRING",
        f"ALTER TABLE {name} ALTER COLUMN n TYPE BIGINT; ALTER TABLE {name} ALTER COLUMN ratio TYPE DOUBLE",
        ours,
        *changes,
    ]
    random.shuffle(steps)
    for at, step in enumerate(steps):
        if at % 2 == 0:
            rows = random_rows(random, spark.table(name).limit(0).toArrow().schema, range(at * 100, at * 100 + 30))
            spark.createDataFrame(rows).coalesce(1).writeTo(name).append()
        if callable(step):
            step(range(at * 100 + 50, at * 100 + 70))
        else:
            for statement in step.split(";"):
                spark.sql(statement)


def columns(spark):
    return spark.createDataFrame(SCHEMA.empty_table()).schema.toDDL()


def delta_history(spark, overhand, random, folder):
    name = f"delta.`{folder}`"
    properties = f"""'delta.enableDeletionVectors' = 'true', 'delta.enableTypeWidening' = 'true', 'delta.checkpointInterval' = '4',
        'delta.columnMapping.mode' = '{random.choice(["name", "id"])}', 'delta.checkpointPolicy' = '{random.choice(["classic", "v2"])}'"""
    partitions = random.choice(["", "PARTITIONED BY (day)"])
    spark.sql(f"CREATE TABLE {name} ({columns(spark)}) USING delta {partitions} TBLPROPERTIES ({properties})")

    def upsert(ids):
        before = spark.table(name).toArrow()
        rows = random_rows(random, before.schema, [*ids, *range(9)])
        overhand.write(rows, folder, "--mode", "upsert", "--key", "id")
        kept = [row for row in before.to_pylist() if row["id"] >= 9]
        assert_same(kept + rows.to_pylist(), spark.table(name).toArrow().to_pylist(), f"{folder} after our upsert")

    changes = [upsert, f"ALTER TABLE {name} ADD CONSTRAINT positive CHECK (id >= 0)", f"OPTIMIZE {name}"]
    history(spark, overhand, random, name, folder, changes)
    for (version,) in spark.sql(f"DESCRIBE HISTORY {name}").select("version").collect():
        overhand.compare(random, folder, f"version={version}", spark.sql(f"SELECT * FROM {name} VERSION AS OF {version}").toArrow())


def delete_by_key(spark, folder, column, values):
    """Spark itself writes no equality deletes, so this commits one through Iceberg's Java library, for all partitions."""
    java = spark._jvm.org.apache.iceberg
    table = java.hadoop.HadoopTables(spark._jsc.hadoopConfiguration()).load(str(folder))
    key, path = table.schema().findField(column).fieldId(), folder / "data" / f"keys-{column}.parquet"
    field = pa.field(column, values.type, metadata={"PARQUET:field_id": str(key)})
    parquet.write_table(pa.table([values], pa.schema([field])), path)
    ids = spark._sc._gateway.new_array(spark._jvm.int, 1)
    ids[0] = key
    file = java.FileMetadata.deleteFileBuilder(table.specs().get(0)).ofEqualityDeletes(ids).withPath(str(path))
    table.newRowDelta().addDeletes(file.withFileSizeInBytes(path.stat().st_size).withRecordCount(len(values)).build()).commit()


def iceberg_history(spark, overhand, random, folder):
    name = f"ice.{folder.parent.name}.{folder.name}"
    properties = f"""'format-version' = '2', 'write.delete.mode' = 'merge-on-read', 'write.update.mode' = 'merge-on-read',
        'write.delete.granularity' = '{random.choice(["file", "partition"])}'"""
    spark.sql(f"CREATE TABLE {name} ({columns(spark)}) USING iceberg TBLPROPERTIES ({properties})")
    fields = random.sample(["kind", "days(at)", "bucket(3, id)", "months(day)", "truncate(500, id)"], 2)
    changes = [
        *(f"ALTER TABLE {name} ADD PARTITION FIELD {field}" for field in fields),
        lambda _: delete_by_key(spark, folder, "kind", pa.array(["B B", "+"])),
        lambda _: delete_by_key(spark, folder, "day", pa.array([None], pa.date32())),
        f"CALL ice.system.rewrite_manifests('{name}')",
    ]
    history(spark, overhand, random, name, folder, changes)
    for (snapshot,) in spark.sql(f"SELECT snapshot_id FROM {name}.snapshots").collect():
        overhand.compare(random, folder, f"snapshot={snapshot}", spark.sql(f"SELECT * FROM {name} VERSION AS OF {snapshot}").toArrow())
    assert_same(overhand.read(folder), spark.table(name).toArrow().to_pylist(), f"{folder} as it stands")


def read_ours(spark, tables):
    for kind, folder, rows in tables:
        table = spark.read.format(kind).load(str(folder))
        assert_same(rows, table.toArrow().to_pylist(), f"{folder}, read in Spark")
        # Spark skips files by our statistics and partitions.
        for where, passes in [
            ("kind = 'A/A'", lambda row: row["kind"] == "A/A"),
            ("id = 107", lambda row: row["id"] == 107),
            ("at > '2022-01-09 00:00:00.999'", lambda row: row["at"] and str(row["at"]) > "2022-01-09 00:00:00.999000"),
        ]:
            assert_same([row for row in rows if passes(row)], table.where(where).toArrow().to_pylist(), f"{folder} where {where}")

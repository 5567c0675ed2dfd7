"""Has Spark write the two small tables in `tests/data/lakes`."""

import shutil
from pathlib import Path

import in_spark
import pyarrow as pa

ROOT = Path("/tmp/lake-samples")
COLUMNS = "(id INT, `the kind` STRING, point STRUCT<x: INT>, note STRING)"
ROWS = "(1, 'a', struct(1), 'old'), (2, 'b', struct(2), 'old'), (3, NULL, struct(3), 'old'), (4, 'x', struct(4), 'old')"


def change(spark, name):
    spark.sql(f"INSERT INTO {name} SELECT /*+ COALESCE(1) */ * FROM VALUES {ROWS}")
    spark.sql(f"DELETE FROM {name} WHERE id = 2")
    for step in ["RENAME COLUMN id TO key", "RENAME COLUMN point.x TO y", "DROP COLUMN note", "ADD COLUMN note STRING"]:
        spark.sql(f"ALTER TABLE {name} {step}")
    spark.sql(f"ALTER TABLE {name} ALTER COLUMN key TYPE BIGINT")


def main():
    shutil.rmtree(ROOT, ignore_errors=True)
    spark, delta, iceberg = in_spark.start(ROOT), f"delta.`{ROOT}/spark-delta`", "ice.`spark-iceberg`"
    features = "'delta.enableDeletionVectors' = 'true', 'delta.enableTypeWidening' = 'true', 'delta.columnMapping.mode' = 'name'"
    spark.sql(f"CREATE TABLE {delta} {COLUMNS} USING delta TBLPROPERTIES ({features}, 'delta.checkpointInterval' = '5')")
    spark.sql(f"CREATE TABLE {iceberg} {COLUMNS} USING iceberg TBLPROPERTIES ('write.delete.mode' = 'merge-on-read')")
    change(spark, delta)
    change(spark, iceberg)
    in_spark.delete_by_key(spark, ROOT / "spark-iceberg", "the kind", pa.array(["x"]))
    spark.sql(f"ALTER TABLE {iceberg} ADD PARTITION FIELD `the kind`")
    for name in (delta, iceberg):
        spark.sql(f"INSERT INTO {name} VALUES (5000000000, 'x', struct(5), 'new')")
        spark.table(name).show()
    *older, _ = sorted(ROOT.glob("spark-iceberg/metadata/v*.json"), key=lambda path: int(path.name.split(".")[0][1:]))
    for path in [*older, *ROOT.rglob("*.crc")]:
        path.unlink()
    shutil.copytree(ROOT, Path(__file__).parents[1] / "data" / "lakes")


if __name__ == "__main__":
    main()

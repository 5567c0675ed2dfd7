"""Random histories in deltalake and pyiceberg, and their reading of what `overhand` writes."""

import deltalake
import pyarrow as pa
from pyiceberg import transforms, types
from pyiceberg.catalog.sql import SqlCatalog
from pyiceberg.table import StaticTable
from rows import SCHEMA, assert_same, random_rows


def delta_rows(folder, version=None):
    table = deltalake.DeltaTable(folder, version=version)
    return pa.table(deltalake.QueryBuilder().register("t", table).execute("SELECT * FROM t").read_all())


def delta_history(overhand, random, folder):
    schema, partition_by = SCHEMA, random.choice([None, ["kind"], ["day", "n"], ["at"]])
    deltalake.write_deltalake(folder, random_rows(random, schema, range(20)), partition_by=partition_by)
    for step in range(1, 14):
        table, new = deltalake.DeltaTable(folder), range(step * 100, step * 100 + 20)
        match random.choice(["append", "delete", "update", "column", "compact", "checkpoint", "ours", "upsert"]):
            case "append":
                deltalake.write_deltalake(folder, random_rows(random, schema, new), mode="append")
            case "delete":
                table.delete(f"id % 7 = {random.randrange(7)}")
            case "update":
                table.update({"price": "price + 1"}, predicate=f"id % 5 = {random.randrange(5)}")
            case "column":
                schema = schema.append(pa.field(f"added{step}", pa.int64()))
                deltalake.write_deltalake(folder, random_rows(random, schema, new), mode="append", schema_mode="merge")
            case "compact":
                table.optimize.compact()
            case "checkpoint":
                table.create_checkpoint()
            case action:
                is_upsert = action == "upsert"
                before, rows = delta_rows(folder).to_pylist(), random_rows(random, schema, [*new, *range(9 * is_upsert)])
                overhand.write(rows, folder, *(["--mode", "upsert", "--key", "id"] if is_upsert else ["--mode", "append"]))
                kept = [row for row in before if not (is_upsert and row["id"] < 9)]
                assert_same(kept + rows.to_pylist(), delta_rows(folder).to_pylist(), f"{folder} after our {action}")
    for version in range(deltalake.DeltaTable(folder).version() + 1):
        overhand.compare(random, folder, f"version={version}", delta_rows(folder, version))


def iceberg_history(overhand, random, folder):
    folder.mkdir()
    catalog = SqlCatalog("test", uri=f"sqlite:///{folder}/catalog.db", warehouse=f"file://{folder}")
    catalog.create_namespace("db")
    table = catalog.create_table("db.t", SCHEMA, properties={"format-version": random.choice("12")})
    fields = [
        ("kind", transforms.IdentityTransform()),
        ("at", transforms.DayTransform()),
        ("id", transforms.BucketTransform(3)),
        ("day", transforms.MonthTransform()),
    ]
    random.shuffle(fields)
    for step in range(12):
        names = table.schema().column_names
        match random.choice(["append", "append", "delete", "overwrite", "partition", "rename", "again", "widen"]):
            case "delete" if table.current_snapshot():
                table.delete(f"id >= {random.randrange(step * 100)} and id < {random.randrange(step * 100)}")
            case "overwrite" if table.current_snapshot():
                table.overwrite(random_rows(random, table.schema().as_arrow(), range(5)), overwrite_filter="id < 5")
            case "partition" if fields:
                with table.update_spec() as update:
                    update.add_field(*fields.pop())
            case "rename" if "price" in names:
                table.update_schema().rename_column("price", "cost").rename_column("point.x", "y").commit()
            case "again":
                table.update_schema().delete_column("n").commit()
                table.update_schema().add_column("n", types.LongType()).commit()
            case "widen":
                table.update_schema().update_column("ratio", types.DoubleType()).commit()
        table.append(random_rows(random, table.schema().as_arrow(), range(step * 100, step * 100 + 20)))
    for snapshot in table.snapshots():
        theirs = table.scan(snapshot_id=snapshot.snapshot_id).to_arrow()
        overhand.compare(random, table.location(), f"snapshot={snapshot.snapshot_id}", theirs)
    assert_same(overhand.read(table.metadata_location), table.scan().to_arrow().to_pylist(), "by its metadata file")


def iceberg_rows(folder, **scan):
    return StaticTable.from_metadata(str(folder)).scan(**scan).to_arrow()


def our_tables(overhand, random, folder):
    """Has `overhand` create and append to tables. Returns the format, the folder and the rows of each."""
    tables = []
    for at, (kind, flags) in enumerate(
        [
            ("delta", []),
            ("delta", ["--partition-by", "kind,day"]),
            ("delta", ["--partition-by", "at,price"]),
            ("iceberg", []),
            ("iceberg", ["--partition-by", "kind,price"]),
            ("iceberg", ["--to-option", "partition_spec=day(at), bucket(4, id), truncate(2, kind)"]),
        ]
    ):
        table, rows = folder / f"ours{at}", []
        for step in range(12 if at == 0 else 2):
            new = random_rows(random, SCHEMA, range(step * 100, step * 100 + 30))
            overhand.write(new, table, *(["--mode", "append"] if step else ["--to-format", kind, *flags]))
            rows += new.to_pylist()
        read = delta_rows if kind == "delta" else iceberg_rows
        assert_same(rows, read(table).to_pylist(), f"{table}, read in Python")
        if kind == "iceberg":
            kept = [row for row in rows if row["id"] == 107]
            assert_same(kept, iceberg_rows(table, row_filter="id = 107").to_pylist(), f"{table}, filtered in Python")
        tables.append((kind, table, rows))
    return tables

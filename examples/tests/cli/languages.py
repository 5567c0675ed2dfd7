"""Run in a folder with sales.csv, with `overhand` on the PATH, and the `c_stream` example as argument."""

import ctypes
import io
import subprocess
import sys

import duckdb
import polars
import pyarrow
import pyarrow.compute
import pyarrow.feather


def piped():
    command = ["overhand", "run", "sales.csv", "--shuffle-by", "shop", "--to-format", "arrow"]
    return subprocess.Popen(command, stdout=subprocess.PIPE).stdout


def total(stream):
    command = ["overhand", "run", "-", "--agg", "sum(cents) as c, count(shop) as n"]
    return subprocess.run(command, input=stream, stdout=subprocess.PIPE, check=True).stdout


def stream_of(reader):
    sink = io.BytesIO()
    with pyarrow.ipc.new_stream(sink, reader.schema) as writer:
        for batch in reader:
            writer.write_batch(batch)
    return sink.getvalue()


table = pyarrow.ipc.open_stream(piped()).read_all()
frame = polars.read_ipc_stream(piped().read())
sales = pyarrow.ipc.open_stream(piped())
assert pyarrow.compute.sum(table["cents"]).as_py() == frame["cents"].sum() == 700
assert duckdb.sql("SELECT sum(cents) FROM sales").fetchall() == [(700,)]

feather = io.BytesIO()
pyarrow.feather.write_feather(table, feather)
for given in [
    stream_of(table.to_reader()),
    feather.getvalue(),
    frame.write_ipc_stream(None, compression="zstd").getvalue(),
    frame.write_ipc(None).getvalue(),
    stream_of(pyarrow.RecordBatchReader.from_stream(duckdb.sql("SELECT * FROM frame"))),
]:
    assert total(given) == b"c,n\n700,5\n"

subprocess.run(["overhand", "run", "sales.csv", "--to", "sales.arrow"], check=True)
assert pyarrow.feather.read_table("sales.arrow").num_rows == polars.read_ipc("sales.arrow").height == 5

library = ctypes.CDLL(sys.argv[1])
library.overhand_example_stream.restype = ctypes.c_void_p


def exported():
    return pyarrow.RecordBatchReader._import_from_c(library.overhand_example_stream())


orders = exported()
assert duckdb.sql("SELECT sum(orders.orders) FROM orders").fetchall() == [(15000,)]
assert polars.DataFrame(exported())["orders"].sum() == 15000
assert exported().read_all().num_rows == 3
print("all agree")

"""Threads, signals and forks."""

import os
import threading
import time
from pathlib import Path

import pytest

import overhand as oh

ENDLESS = """
import os, signal, overhand as oh, pyarrow as pa
def endless():
    for n in range(10**9):
        if n == 20:
            os.kill(os.getpid(), signal.SIGINT)
        yield pa.record_batch({"n": [n]})
rows = oh.read(endless())
"""


@pytest.mark.parametrize(
    ("action", "said"),
    [
        ("rows.sort('n').write('out')", "nothing was committed"),
        ("rows.count()", ""),
        ("rows.sql('SELECT max(n) FROM this').collect()", ""),
        ("[*rows.batches()]", ""),
    ],
)
def test_ctrl_c_stops_a_job_and_leaves_the_session_usable(python, action, said):
    code = f"""{ENDLESS}
try:
    {action}
except KeyboardInterrupt as interrupt:
    print(interrupt, oh.read("sales.csv").sort("cents").write("out").rows_written)
"""
    assert python(code) == f"{said} 5\n"


def test_other_threads_run_during_a_job():
    begun, answered = threading.Event(), threading.Event()

    def wait_for_an_answer(rows):
        begun.set()
        assert answered.wait(60)
        return rows

    threading.Thread(target=lambda: begun.wait(60) and answered.set()).start()
    assert oh.read("sales.csv").map_batches(wait_for_an_answer).count() == 5


def test_a_forked_child_works_and_leaves_the_parent_s_files_alone(python):
    code = """
import os, sys, warnings, overhand as oh
warnings.simplefilter("ignore", DeprecationWarning)
kept = oh.read("sales.csv").persist("disk_only")
kept.count()
os.rename("sales.csv", "moved.csv")
for _ in range(3):
    if os.fork() == 0:
        oh.sql("SELECT * FROM 'moved.csv'").repartition(2).write("all", mode="append")
        try:
            kept.count()
        except oh.UnsupportedError as error:
            sys.exit(0 if "before a fork" in str(error) else 1)
print([os.wait()[1] for _ in range(3)], kept.count(), oh.read("all").count())
"""
    assert python(code) == "[0, 0, 0] 5 15\n"


def test_no_scratch_file_outlives_the_process(python, monkeypatch):
    os.mkdir("temporary")
    monkeypatch.setenv("TMPDIR", os.path.abspath("temporary"))
    assert python("import overhand as oh; rows = oh.read('sales.csv').sort('cents'); print(rows.count())") == "5\n"
    assert list(Path("temporary").iterdir()) == []


def test_a_long_job_shows_its_progress(capsys):
    said = []

    def until_shown(rows):
        for _ in range(600):
            said.append(capsys.readouterr().err)
            if "tasks" in "".join(said):
                break
            time.sleep(0.1)
        return rows

    oh.Session(progress=True).read("sales.csv").map_batches(until_shown).write("out")
    assert "\rwriting [" in "".join(said)


def test_a_forked_child_reads_and_writes_lake_tables(python):
    code = """
import os, warnings, overhand as oh
warnings.simplefilter("ignore", DeprecationWarning)
oh.read("sales.csv").write("lake", format="delta")
if os.fork() == 0:
    oh.read("lake").write("other", format="iceberg")
    os._exit(0)
print(os.wait()[1], oh.read("other").count())
"""
    assert python(code) == "0 5\n"


@pytest.mark.parametrize("last_line", ["rows.limit(3).count()", "reader = rows.batches(); next(reader)"])
@pytest.mark.parametrize("pause", [0, 0.02])
def test_python_exits_cleanly_while_a_generator_is_half_read(python, last_line, pause):
    code = f"""
import time, overhand as oh, pyarrow as pa
def pages():
    for n in range(10**6):
        time.sleep({pause})
        yield pa.table({{"n": [n]}})
rows = oh.read(pages())
{last_line}
"""
    assert python(code) == ""


def test_ctrl_c_is_raised_through_another_library(python):
    code = f"""{ENDLESS}
try:
    try:
        pa.table(rows.sort('n'))
    except Exception:
        import time; time.sleep(60)
except KeyboardInterrupt:
    print("stopped")
"""
    assert python(code) == "stopped\n"


@pytest.mark.parametrize("take", ["pa.table(rows)", "pl.DataFrame(rows)", "duckdb.sql('FROM rows').fetchall()"])
def test_another_library_can_read_our_rows_within_our_call(python, take):
    code = f"""
import duckdb, overhand as oh, polars as pl, pyarrow as pa
def count(rows):
    print(len({take}))
def pages():
    count(oh.read(iter([{{"n": 1}}])).map_batches(lambda batch: batch))
    yield {{"n": 1}}
oh.read("sales.csv").write("inbox/a.csv")
oh.read_stream("inbox", format="csv", settle_seconds=0).for_each_batch(lambda rows, _: count(rows), trigger="available-now")
oh.read(pages(), schema="n BIGINT").count()
sales = oh.read("sales.csv")
print(oh.read(duckdb.sql("FROM sales")).count())
"""
    assert python(code) == "5\n1\n5\n"

"""Rows to and from other libraries."""

import datetime as dt

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import overhand as oh

COLUMNS = {"n": [3, 1, 2], "text": ["c", None, "a text of more than twelve bytes"]}
SORTED = [{"n": 1, "text": None}, {"n": 2, "text": COLUMNS["text"][2]}, {"n": 3, "text": "c"}]


def relation():
    return duckdb.connect().from_arrow(pa.table(COLUMNS))


@pytest.mark.parametrize(
    "make",
    [
        pa.table,
        pa.record_batch,
        pl.DataFrame,
        pd.DataFrame,
        lambda _: relation(),
        lambda own: pa.table(own).to_reader(),
    ],
)
def test_each_library_gives_rows(make):
    assert oh.read(make(COLUMNS)).sort("n").to_pylist() == SORTED


def test_each_library_takes_rows():
    rows = oh.read(COLUMNS).sort("n")
    assert rows.to_arrow().to_pylist() == pa.table(rows).to_pylist() == SORTED
    assert rows.to_polars().to_dicts() == pl.DataFrame(rows).to_dicts() == SORTED
    assert list(rows.to_pandas()["n"]) == list(pd.DataFrame.from_arrow(rows)["n"]) == [1, 2, 3]
    assert duckdb.sql("SELECT sum(n) FROM rows").fetchall() == [(6,)]
    assert sum(len(batch) for batch in rows.batches()) == 3


def test_nothing_is_copied():
    table = pa.table({"n": pa.array(range(1000))})

    def address(rows):
        return rows["n"].chunk(0).buffers()[1].address

    for given in (table, table.to_reader(), iter([table])):
        assert address(pa.table(oh.read(given))) == address(table)


def test_polars_types():
    frame = pl.DataFrame({"none": [None, None], "kind": ["a", "b"], "list": [[], []], "struct": [{"a": None}] * 2})
    frame = frame.with_columns(pl.col("kind").cast(pl.Categorical))
    assert oh.read(frame).sort("kind").to_pylist() == frame.to_dicts()


def test_two_relations_of_one_connection_keep_their_rows():
    connection = duckdb.connect()
    first, second = (oh.read(connection.sql("FROM range(3000000)")) for _ in range(2))
    connection.sql("SELECT 1").fetchall()
    assert first.union(second).count() == 6_000_000


def test_a_generator_is_read_as_it_is_needed_and_only_once():
    made = []

    def batches():
        for start in range(0, 1000, 10):
            made.append(start)
            yield pa.record_batch({"n": range(start, start + 10)})

    rows = oh.read(batches())
    assert (rows.limit(5).count(), len(made) < 10) == (5, True)
    with pytest.raises(oh.InvalidArgumentError, match="only once"):
        rows.count()
    assert oh.read(batches()).sort("n:desc").to_arrow()["n"].to_pylist() == list(range(999, -1, -1))
    kept = oh.read(batches()).cache()
    assert (kept.count(), kept.count()) == (1000, 1000)
    assert oh.sql("SELECT * FROM t a JOIN t b USING (n)", t=batches()).sort("n").count() == 1000


@pytest.mark.parametrize(
    ("later", "phrase"), [({"n": [1.5]}, "do not fit"), ({"n": ["1"]}, "do not fit"), ({"n": [1], "m": [2]}, "`m`")]
)
def test_a_later_batch_must_fit_the_first(later, phrase):
    with pytest.raises(oh.InvalidDataError, match=phrase):
        oh.read(pa.record_batch(columns) for columns in ({"n": [1]}, later)).count()


def test_a_failure_is_never_taken_for_the_end():
    def broken():
        yield pa.record_batch({"n": [1]})
        raise OSError("gone")

    with pytest.raises(pa.ArrowException, match="gone"):
        pa.table(oh.read(broken()))
    reader = oh.read(broken()).batches()
    with pytest.raises(oh.ExternalError, match="gone"):
        list(reader)
    with pytest.raises(oh.InvalidArgumentError):
        next(reader)


def test_python_code_runs_while_a_consumer_waits():
    rows = oh.read(COLUMNS).map_batches(lambda batch: pl.DataFrame(batch).select(pl.col("n") * 2), "n BIGINT")
    assert pl.DataFrame(rows)["n"].to_list() == [6, 2, 4]


def test_none_of_them_is_needed(python):
    code = """
import sys
sys.modules.update(dict.fromkeys(["pyarrow", "polars", "pandas", "duckdb", "numpy"]))
import overhand as oh
print(oh.read(oh.sql("SELECT sum(cents) AS c FROM 'sales.csv'").to_arrow()).to_pylist())
"""
    assert python(code) == "[{'c': 700}]\n"


@pytest.mark.filterwarnings("ignore::overhand.OverhandWarning")
def test_a_pandas_index_stays_with_its_rows():
    frame = pd.DataFrame({"v": [30, 10, 20]}, index=pd.RangeIndex(1, 4, name="id"))
    assert oh.read(frame).sort("v").to_pandas().to_dict("list") == {"id": [2, 3, 1], "v": [10, 20, 30]}
    assert oh.read(frame.reset_index().set_index("id", drop=False)).columns == ["id", "v"]
    assert oh.read(frame.reset_index().iloc[[2, 0, 1]]).columns == ["id", "v"]
    frame.to_parquet("ranged.parquet")
    for source in ("ranged.parquet", pa.table(frame)):
        assert oh.read(source).sort("v").to_pandas().index.name is None


def test_one_iterator_is_never_shared_by_two_datasets():
    for rows in (({"n": n} for n in range(10)), pa.table(COLUMNS).to_reader()):
        with pytest.raises(oh.InvalidArgumentError, match="another dataset"):
            oh.read(rows).union(rows)


def test_numpy_s_and_pandas_values_are_plain():
    rows = oh.read({"n": np.arange(2), "m": [np.int32(7), pd.NA], "at": [dt.date(2024, 1, 5), pd.NaT]})
    assert rows.to_pylist() == [{"n": 0, "m": 7, "at": dt.date(2024, 1, 5)}, {"n": 1, "m": None, "at": None}]
    waits = {"wait": [dt.timedelta(seconds=-1.5), None]}
    assert [row["wait"] for row in oh.read(pa.table(waits)).to_pylist()] == waits["wait"]


@pytest.mark.parametrize(
    ("values", "schema"),
    [(["abcd"], "a BINARY"), ([b"ab"], "a TEXT"), ([2**53 + 1, 2.5], None), ([np.datetime64(1, "ns")], None)],
)
def test_a_plain_value_is_never_taken_for_another(values, schema):
    with pytest.raises(ValueError, match="`a`"):
        oh.read({"a": values}, schema=schema)


def test_an_exception_is_the_cause_through_sql():
    with pytest.raises(oh.ExternalError) as failure:
        oh.read(COLUMNS).map_batches(lambda batch: {}["x"]).sql("SELECT n FROM this").collect()
    assert isinstance(failure.value.__cause__, KeyError)

"""Steps, actions and errors."""

import datetime as dt
import pickle
from decimal import Decimal
from pathlib import Path
from uuid import UUID

import pytest

import overhand as oh


def tuples(rows):
    return [tuple(row.values()) for row in rows.to_pylist()]


def test_steps():
    sales = oh.read("sales.csv")
    totals = sales.filter("cents > 60").group_by("shop").agg("sum(cents) as total", n="count(*)")
    assert tuples(totals.sort("total:desc").limit(2)) == [("b", 300, 1), ("a", 250, 1)]
    assert tuples(sales.select("item").distinct().union({"item": ["ale"]}).sort("item")) == [
        ("ale",),
        ("jam",),
        ("tea",),
    ]
    best = sales.limit_by(1, "shop", "cents:desc").with_column("euros", "cents / 100").cast("cents", "TEXT")
    named = best.join([{"id": "a", "town": "Oslo"}], on={"shop": "id"}).drop("id", "item")
    assert named.to_pylist() == [{"shop": "a", "cents": "250", "euros": 2.5, "town": "Oslo"}]
    assert tuples(sales.repartition_by("item", partitions=1, sort_by="cents").select("cents").limit(2)) == [
        (None,),
        (50,),
    ]


def test_writes_go_through_every_kind_of_file():
    sales = oh.read("sales.csv").sort("shop", "item")
    for to, format in [("a.csv", None), ("a.jsonl", None), ("parts", None), ("d", "delta"), ("i", "iceberg")]:
        assert sales.write(Path(to), format=format).rows_written == 5
        assert tuples(oh.read(to).sort("shop", "item")) == tuples(sales)
    assert [sales.write("parts", mode="append", write_id="monday").skipped for _ in range(2)] == [False, True]
    oh.read([{"shop": "c", "item": "tea", "cents": 1}]).write("d", mode="upsert", key=["shop", "item"])
    assert tuples(oh.read("d").group_by().agg("sum(cents)")) == [(601,)]
    sales.write("bare.csv", header=False, delimiter=";")
    assert Path("bare.csv").read_text().startswith("a;jam;250\n")


def test_plain_values_come_back_as_they_went_in():
    row = {
        "flag": True,
        "whole": -(2**63),
        "float": float("inf"),
        "text": "2024-01-01",
        "bytes": b"\x00\xff",
        "decimal": Decimal("-1.050"),
        "date": dt.date(1, 1, 1),
        "time": dt.time(23, 59, 59, 999_999),
        "naive": dt.datetime.fromisoformat("1969-12-31T23:59:59.000001"),
        "aware": dt.datetime.fromisoformat("2024-06-01T12:00:00+02:00"),
        "uuid": UUID(int=7),
        'odd "name"': [{"a": [1, None]}, None],
    }
    assert oh.read([row, {}]).repartition(1).to_pylist() == [row, dict.fromkeys(row)]


@pytest.mark.parametrize(
    ("rows", "phrase"),
    [
        ([{"a": 1}, {"a": "x"}], "BIGINT and TEXT"),
        ([{"a": None}], "only None"),
        ([{"a": 2**64}], "`a`"),
        ([(1, 2)], "give a schema"),
        ({"a": [1], "b": [1, 2]}, "one length"),
        ([], "no row"),
        (7, "cannot read rows from a int"),
    ],
)
def test_plain_values_that_do_not_fit_are_refused(rows, phrase):
    with pytest.raises(ValueError, match=phrase):
        oh.read(rows)


def test_sql_takes_datasets_files_and_objects():
    query = "SELECT town, sum(cents) AS total FROM s JOIN t USING (shop) GROUP BY 1 ORDER BY 2 DESC, 1"
    towns = {"shop": ["a", "c"], "town": ["Oslo", "Rome"]}
    assert tuples(oh.sql(query, s="sales.csv", t=towns)) == [("Oslo", 300), ("Rome", 100)]
    shouted = oh.read("sales.csv").filter("cents < 200").sql("SELECT upper(shop) AS shop FROM this").sort("shop")
    assert tuples(shouted) == [("A",), ("C",)]
    assert oh.sql("SELECT * FROM 'sales.csv' WHERE item = 'tea'").count() == 3
    with pytest.raises(oh.InvalidArgumentError, match="one query"):
        oh.sql("COPY 'sales.csv' TO 'copy.csv'")


def test_sql_spills_within_a_small_budget():
    with oh.Session(memory="32MiB") as session:
        query = "SELECT value % 400000 AS k, count(*) AS n FROM range(800000) GROUP BY 1"
        assert tuples(session.sql(query).group_by().agg("sum(n)", "count(*)")) == [(800_000, 400_000)]


def test_a_checkpoint_is_resumed():
    calls = []

    def job():
        seen = oh.read("sales.csv").map_batches(lambda rows: calls.append(1) or rows, version="1")
        return seen.checkpoint("kept").count()

    assert (job(), job(), len(calls), oh.read("kept").count()) == (5, 5, 1, 5)


def test_errors_have_a_class_a_hint_and_an_outcome():
    with pytest.raises(oh.InvalidArgumentError) as caught:
        oh.read("sales.csv").select("cnets")
    assert pickle.loads(pickle.dumps(caught.value)).hint == "did you mean `cents`?"
    with pytest.raises(FileNotFoundError, match="nothing.csv"):
        oh.read("nothing.csv")
    with pytest.raises(oh.AlreadyExistsError):
        oh.read({"a": [1]}).write("sales.csv")
    with pytest.raises(oh.ExternalError) as caught:
        oh.read("sales.csv").map_batches(lambda rows: 1 / 0).write("out")
    assert isinstance(caught.value.__cause__, ZeroDivisionError)
    assert caught.value.commit_outcome == "not committed"
    with pytest.raises(oh.OverhandError) as caught:
        oh.read("postgres://me:hunter2@127.0.0.1:1/db?table=t")
    assert "hunter2" not in str(caught.value)


def test_a_source_s_warnings_are_python_s():
    Path("mixed.jsonl").write_text('{"a": 1}\n{"a": "x"}\n')
    with pytest.warns(oh.OverhandWarning, match="`a`"):
        oh.read("mixed.jsonl")


def test_a_notebook_gets_the_first_rows_as_text():
    page = oh.read({"<b>": ["<script>"] * 50})._repr_html_()
    assert page.count("<td>&lt;script&gt;</td>") == 10
    assert "<th>&lt;b&gt;" in page
    generated = oh.read({"n": n} for n in range(3))
    assert (generated._repr_html_(), repr(generated), generated.count()) == (None, "Dataset(n BIGINT)", 3)


def test_a_cast_keeps_the_written_day_and_guesses_no_unit():
    rows, day = oh.read({"at": ["2024-01-05T23:00:00-05:00"], "n": [1700000000]}), "2024-01-05"
    query = "SELECT at::DATE AS at, '2024-01-05 23:00:00-05:00'::DATE AS n FROM this"
    assert str(rows.cast("at", "DATE").to_pylist()[0]["at"]) == day
    assert list(map(str, rows.sql(query).to_pylist()[0].values())) == [day, day]
    with pytest.raises(oh.InvalidArgumentError, match="to_timestamp_seconds"):
        rows.cast("n", "TIMESTAMP")


def test_names_are_taken_as_they_are_given():
    rows = oh.read({"a": [1], "b": [2], "a,b": [3]})
    assert rows.select("a,b").to_pylist() == [{"a,b": 3}]
    assert oh.sql('SELECT a FROM "Sales" UNION ALL SELECT a FROM Sales', Sales=rows).count() == 2
    with pytest.raises(oh.InvalidArgumentError, match="`a:desc`"):
        rows.sort("a desc")

"""Sources written in Python."""

import datetime as dt
import sqlite3
from contextlib import closing
from decimal import Decimal

import pytest

import overhand as oh

ROWS = [
    {
        "id": n,
        "score": [None, float("nan"), -0.0, n / 7][n % 4],
        "name": [None, "", "é", f"it's {n}"][n % 4],
        "price": Decimal(n) / 4,
        "day": dt.date(2024, 1, 1) + dt.timedelta(n),
        "at": dt.datetime.fromisoformat("2024-01-01T00:00:00+00:00") + dt.timedelta(seconds=n / 3),
    }
    for n in range(24)
]


class Whole(oh.TableScan):
    schema = "id BIGINT, score DOUBLE, name TEXT, price DECIMAL(10,2), day DATE, at TIMESTAMPTZ"
    partitions = 2

    def scan(self, partition):
        return ROWS[partition::2]


class Pruned(oh.PrunedScan):
    schema = Whole.schema

    def scan(self, partition, columns):
        self.asked = columns
        return (tuple(row[name] for name in columns) for row in ROWS)


class Filtered(oh.PrunedFilteredScan):
    schema = Whole.schema

    def support(self, filter):
        return "exact"

    def scan(self, partition, columns, filters):
        self.asked = (columns, filters)
        return [row for row in ROWS if all(test.matches(row[test.column]) for test in filters)]


class Told(oh.ExpressionScan):
    schema = Whole.schema

    def scan(self, partition, columns, predicates):
        self.asked = predicates
        return ROWS


@pytest.mark.parametrize("source", [Whole, Pruned, Filtered, Told])
def test_each_tier_passes_the_kit(source):
    assert oh.check_source(source, rows=oh.read(ROWS, schema=Whole.schema), cases=100) is None


def test_each_tier_is_told_what_it_can_use():
    pruned, filtered, told = Pruned(), Filtered(), Told()
    for source in (Whole(), pruned, filtered, told):
        rows = oh.read(source).filter("day > '2024-01-22' AND id % 2 = 0").select("id")
        assert rows.to_pylist() == [{"id": 22}]
    assert pruned.asked == ["id", "day"]
    assert filtered.asked == (["id"], [oh.Filter("day", ">", dt.date(2024, 1, 22))])
    assert told.asked == ["day > DATE '2024-01-22'", "(id % 2) = 0"]
    assert oh.sql("SELECT name FROM t WHERE id IN (3, 7, 11, 15)", t=filtered).count() == 4
    assert filtered.asked[1] == [oh.Filter("id", "in", [3, 7, 11, 15])]


def test_a_constant_that_python_would_round_is_not_pushed_down():
    source = Filtered()
    assert oh.read(source).filter("at < '2024-01-01 00:00:00.000000001'").count() == 1
    assert source.asked[1] == []


def test_the_kit_finds_a_lost_row():
    class Careless(Filtered):
        def scan(self, partition, columns, filters):
            return super().scan(partition, columns, [test._replace(op=test.op.replace(">=", ">")) for test in filters])

    with pytest.raises(oh.ExternalError, match=r"fails, with seed 0"):
        oh.check_source(Careless)


def test_a_scan_stays_on_one_thread():
    class Counting(oh.TableScan):
        schema = "n BIGINT"

        def scan(self, partition):
            with closing(sqlite3.connect(":memory:")) as database:
                yield from database.execute(
                    "WITH t(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM t LIMIT 30000) SELECT n FROM t"
                )

    assert oh.read(Counting()).count() == 30_000


def test_a_retryable_error_runs_the_task_again():
    failures = [oh.StorageError("busy", retryable=True)]

    class Flaky(Whole):
        partitions = 1

        def scan(self, partition):
            if failures:
                raise failures.pop()
            return ROWS

    assert oh.read(Flaky()).write("out").rows_written == len(ROWS)


def test_a_checkpoint_tells_two_classes_apart():
    class One(oh.TableScan):
        schema, version, n = "n BIGINT", "1", 1

        def scan(self, partition):
            return [(self.n,)]

    class Two(One):
        n = 2

    assert [oh.read(source()).checkpoint("kept").to_pylist() for source in (One, Two)] == [[{"n": 1}], [{"n": 2}]]

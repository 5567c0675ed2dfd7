"""Streams."""

from pathlib import Path

import pytest

import overhand as oh


def arrive(name, *lines):
    Path("inbox").mkdir(exist_ok=True)
    Path("inbox", name).write_text("page,at\n" + "".join(f"{page},2024-01-01 00:{at}\n" for page, at in lines))


def clicks():
    return oh.read_stream(
        "inbox", format="csv", schema="page TEXT, at TIMESTAMP", watermark=("at", "10s"), settle_seconds=0
    )


def test_windows_are_written_once_across_runs():
    def run():
        query = "SELECT tumble(at, INTERVAL '1 minute') AS minute, title, count(*) AS n FROM c JOIN p USING (page) GROUP BY 1, 2"
        views, figures = oh.sql(query, c=clicks(), p={"page": ["a"], "title": ["Home"]}), []
        report = views.write("views", checkpoint="kept", trigger="available-now", on_progress=figures.append)
        assert set(figures[0]) == set(oh.BatchProgress.__annotations__)
        return report.input_rows

    arrive("1.csv", ("a", "00:01"), ("a", "00:02"), ("a", "01:30"))
    assert run() == 3
    arrive("2.csv", ("a", "05:00"))
    assert run() == 1
    assert oh.read("views").sort("n").select("title", "n").to_pylist() == [{"title": "Home", "n": n} for n in (1, 2)]


def test_a_function_gets_each_batch_and_can_stop_the_query():
    arrive("1.csv", ("a", "00:01"), ("b", "00:02"))
    stream, seen = clicks().sql("SELECT page FROM this").sql("SELECT upper(page) AS page FROM this"), []

    def take(rows, number):
        seen.append((number, sorted(row["page"] for row in rows.collect().to_pylist())))
        stream.stop()

    assert stream.for_each_batch(take).output_rows == 2
    assert seen == [(1, ["A", "B"])]


def test_a_batch_whose_function_fails_comes_again():
    arrive("1.csv", ("a", "00:01"))
    with pytest.raises(oh.ExternalError, match="division"):
        clicks().for_each_batch(lambda rows, number: 1 / 0, checkpoint="kept", trigger="available-now")
    seen = []
    clicks().for_each_batch(
        lambda rows, _: seen.append(len(rows.collect())), checkpoint="kept", trigger="available-now"
    )
    assert seen == [1]


def test_rows_that_outlive_their_function_hold_nothing_up():
    arrive("1.csv", ("a", "00:01"))
    kept = []
    clicks().for_each_batch(lambda rows, _: kept.append(rows), trigger="available-now")
    with pytest.raises(oh.InvalidArgumentError, match="until the function"):
        kept[0].collect()


@pytest.mark.filterwarnings("ignore:coroutine")
def test_a_function_whose_body_never_runs_is_refused():
    async def take(rows, number):
        rows.collect()

    arrive("1.csv", ("a", "00:01"))
    with pytest.raises(oh.InvalidArgumentError, match="plain function"):
        clicks().for_each_batch(take, checkpoint="kept", trigger="available-now")
    assert clicks().for_each_batch(lambda rows, _: 0, checkpoint="kept", trigger="available-now").input_rows == 1

"""`nexmark.py [EVENTS [QUERY…]]`: how fast Overhand, Spark and Flink work off one topic. DuckDB checks the answers."""

import json
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import duckdb
import queries
import rig
from confluent_kafka import Producer
from confluent_kafka.admin import AdminClient
from rig import BROKER, THREADS, WORK, Peer, broker, create_topic, fresh

ROUNDS = 2
# Events of this time, in 2100, end each partition and so close all windows.
END_MS = 4_102_444_800_000
# A job on this topic, which has only those, takes as long as its start-up.
EMPTY = "nexmark-0"

Contender = Callable[[str, str, Path | None], float]


def events(count: int) -> Iterator[tuple[int, str]]:
    """The `nexmark` crate's, at its 10,000 a second of event time, each with its partition."""
    generator = WORK / "generator" / "bin" / "nexmark"
    if not generator.exists():
        install = ["cargo", "install", "--quiet", "nexmark@0.2.0", "--features", "bin"]
        subprocess.run([*install, "--root", WORK / "generator"], check=True)
    with rig.running([str(generator), "--no-wait", "--number", str(max(count, 50))], stdout=subprocess.PIPE) as process:
        latest = {}
        for number, line in enumerate(process.stdout or []):
            ((name, fields),) = json.loads(line).items()
            kind = name.lower()
            latest[kind] = {"kind": list(queries.KINDS).index(kind), "ms": fields.pop("date_time"), kind: fields}
            if number < count:
                # Kinds come in rounds of 50, so each partition takes whole rounds.
                yield number // 50 % THREADS, json.dumps(latest[kind], separators=(",", ":"))
    # Spark filters before it looks at times, so these must pass each query's filter.
    for partition in range(THREADS):
        yield from ((partition, json.dumps(event | {"ms": END_MS})) for event in latest.values())


def fill(admin: AdminClient, count: int) -> str:
    """Gives the topic, and leaves a copy in a file of its name."""
    topic = f"nexmark-{count}"
    if not (WORK / f"{topic}.jsonl").exists():
        create_topic(admin, topic)
        producer, unfinished = Producer({"bootstrap.servers": BROKER, "enable.idempotence": True}), WORK / "unfinished"
        with unfinished.open("w") as copy:
            for number, (partition, event) in enumerate(events(count)):
                producer.produce(topic, event.encode(), partition=partition)
                print(event, file=copy)
                if number % 50_000 == 0:
                    producer.flush()
        producer.flush()
        unfinished.rename(WORK / f"{topic}.jsonl")
    return topic


def on_overhand(query: str, topic: str, output: Path | None) -> float:
    """The whole process is timed. It has no sink that drops rows, so it encodes them as Arrow for /dev/null."""
    views = "".join(f"CREATE VIEW {kind} AS {queries.view(kind)};" for kind in queries.KINDS)
    command = rig.overhand(
        f"--stream=raw=kafka://{BROKER}/{topic}?epoch_unit=ms",
        f"--schema=raw=kind INT, ms TIMESTAMP, {queries.columns('STRUCT<{}>')}",
        f"--watermark=raw.ms={queries.DELAY_SECONDS}s",
        "--trigger=available-now",
        f"--command=CREATE VIEW events AS SELECT *, ms AS t FROM raw; {views} {queries.OVERHAND[query]}",
        *([f"--to={output}", "--to-format=csv", "--to-option=header=false"] if output else ["--to-format=arrow"]),
    )
    with (WORK / "overhand.log").open("w") as log:
        started = time.perf_counter()
        subprocess.run(command, stdout=subprocess.DEVNULL, stderr=log, check=True)
        return time.perf_counter() - started


def on_peer(peer: Peer, query: str, topic: str, output: Path | None) -> float:
    """Less the time of the same job with no events, which is its start-up."""
    run = partial(peer.call, "nexmark", query=query)
    return run(topic=topic, output=output and str(output)) - (0 if output else run(topic=EMPTY, output=None))


def load(topic: str) -> duckdb.DuckDBPyConnection:
    database = duckdb.connect()
    database.execute("SET TimeZone = 'UTC'; SET enable_progress_bar = false")
    types = {"kind": "INT", "ms": "BIGINT"} | {kind: f"STRUCT({fields})" for kind, fields in queries.KINDS.items()}
    read = "CREATE TABLE events AS SELECT *, epoch_ms(ms) AS t FROM read_json($1, columns = $2) WHERE ms < $3"
    database.execute(read, [str(WORK / f"{topic}.jsonl"), types, END_MS])
    for kind in queries.KINDS:
        database.execute(f"CREATE VIEW {kind} AS {queries.view(kind)}")
    return database


def check(database: duckdb.DuckDBPyConnection, query: str, name: str, output: Path) -> None:
    def fingerprint(rows: duckdb.DuckDBPyRelation) -> list[Any]:
        return rows.aggregate(f"count(*), sum(hash({', '.join(f'#{at + 1}' for at in range(len(types)))}))").fetchall()

    wanted = database.sql(queries.ANSWERS[query])
    types = {f"c{at}": str(kind) for at, kind in enumerate(wanted.types)}
    files = [str(file) for file in output.glob("part-*") if file.stat().st_size]
    found = database.read_csv(files, header=False, columns=types).filter("year(c0) < 2099")  # type: ignore[arg-type]
    if fingerprint(found) != fingerprint(wanted):
        sys.exit(f"{name} gives {fingerprint(found)} for {query}, and DuckDB {fingerprint(wanted)}")


def main() -> None:
    count, chosen = int(sys.argv[1]) if sys.argv[1:] else 5_000_000, sys.argv[2:] or queries.OVERHAND
    with broker() as admin:
        fill(admin, 0)
        topic, peers, ratios = fill(admin, count), [Peer("spark"), Peer("flink")], []
        database = load(topic)
        contenders: dict[str, Contender] = {"Overhand": on_overhand}
        contenders |= {peer.name: partial(on_peer, peer) for peer in peers}
        print(f"| thousands of events a second | {' | '.join(contenders)} | against the faster |")
        for query in chosen:
            # This round warms the JVMs too.
            for name, run in contenders.items():
                run(query, topic, output := fresh("output"))
                check(database, query, name, output)
            rounds = [[run(query, topic, None) for run in contenders.values()] for _ in range(ROUNDS)]
            rates = [count / min(seconds) / 1000 for seconds in zip(*rounds, strict=True)]
            ratios.append(rates[0] / max(rates[1:]))
            print(f"| {query} | {' | '.join(f'{rate:,.0f}' for rate in rates)} | {ratios[-1]:.2f}x |", flush=True)
        print(f"geometric mean: {statistics.geometric_mean(ratios):.2f}x")
        for peer in peers:
            peer.close()


if __name__ == "__main__":
    main()

"""`latency.py [ENGINE…]`: the time from a record's producer, through a stateless query, to a consumer of committed records."""

import statistics
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack

from confluent_kafka import Consumer, Producer, TopicPartition
from confluent_kafka.admin import AdminClient
from rig import BROKER, THREADS, Peer, broker, create_topic, overhand, running

PER_SECOND = 10_000
# The first of these seconds start the query and warm the JVMs, the broker's too. Only the last count.
SECONDS, MEASURED_SECONDS = 90, 30
RECORD_BYTES = 100
PATIENCE_SECONDS = 60


def produce(topic: str) -> None:
    """A record has its number and the time at which it was due, so a producer that is held up hides nothing."""
    producer = Producer({"bootstrap.servers": BROKER, "linger.ms": 1, "socket.nagle.disable": True})
    started = time.monotonic()
    for number in range(SECONDS * PER_SECOND):
        due = started + number / PER_SECOND
        if due > time.monotonic():
            time.sleep(0.001)
        # A record leaves the producer's queue only once its receipt has been taken.
        if number % 1000 == 0:
            producer.poll(0)
        producer.produce(topic, f"{number} {due}".ljust(RECORD_BYTES).encode(), partition=number % THREADS)
    producer.flush()


def consume(topic: str) -> list[float]:
    """Gives the milliseconds of each measured record."""
    settings = {"group.id": topic, "isolation.level": "read_committed", "enable.auto.commit": False}
    consumer = Consumer({"bootstrap.servers": BROKER, **settings})
    delays: dict[int, float] = {}
    consumer.assign([TopicPartition(topic, partition, 0) for partition in range(THREADS)])
    while len(delays) < SECONDS * PER_SECOND:
        record = consumer.poll(PATIENCE_SECONDS)
        if record is None or record.error():
            sys.exit(f"only {len(delays)} records came")
        number, due = (record.value() or b"").split()
        if int(number) in delays:
            sys.exit(f"record {number!r} came twice")
        delays[int(number)] = (time.monotonic() - float(due)) * 1000
    consumer.close()
    return [delays[number] for number in range((SECONDS - MEASURED_SECONDS) * PER_SECOND, len(delays))]


def measure(admin: AdminClient, engine: str) -> list[float]:
    source, target = (f"latency-{end}-{time.time_ns()}" for end in ["in", "out"])
    create_topic(admin, source)
    create_topic(admin, target)
    with ExitStack() as stack:
        if engine == "overhand":
            flags = [f"--stream=s=kafka://{BROKER}/{source}", f"--to=kafka://{BROKER}/{target}", "--progress=none"]
            stack.enter_context(running(overhand(*flags, "--command=SELECT value FROM s")))
        else:
            peer = Peer(engine)
            stack.callback(peer.close)
            peer.call("relay", source=source, target=target)
        stack.enter_context(ProcessPoolExecutor(1)).submit(produce, source)
        delays = consume(target)
    for deleted in admin.delete_topics([source, target]).values():
        deleted.result()
    return delays


def main() -> None:
    with broker() as admin:
        print("| milliseconds | median | p99 | most |")
        for engine in sys.argv[1:] or ["overhand", "spark", "flink"]:
            delays = measure(admin, engine)
            percentiles = statistics.quantiles(delays, n=100)
            print(f"| {engine} | {percentiles[49]:.0f} | {percentiles[98]:.0f} | {max(delays):.0f} |", flush=True)


if __name__ == "__main__":
    main()

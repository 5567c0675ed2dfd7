"""Nexmark's events and queries, in each engine's SQL. A query reads the views `person`, `auction` and `bid`."""

# Each kind of event has its fields under its own key. Its time, in milliseconds, is the key `ms` beside that.
KINDS = {
    "person": "id BIGINT, name STRING, email_address STRING, credit_card STRING, city STRING, state STRING, "
    "extra STRING",
    "auction": "id BIGINT, item_name STRING, description STRING, initial_bid BIGINT, reserve BIGINT, "
    "expires BIGINT, seller BIGINT, category BIGINT, extra STRING",
    "bid": "auction BIGINT, bidder BIGINT, price BIGINT, channel STRING, url STRING, extra STRING",
}
DELAY_SECONDS = 4


def columns(struct: str) -> str:
    """`struct` is an engine's way to spell one."""
    return ", ".join(f"{kind} {struct.format(fields)}" for kind, fields in KINDS.items())


def view(kind: str) -> str:
    fields = ", ".join(f"e.{kind}.{name} AS {name}" for name in KINDS[kind].split()[::2])
    return f"SELECT {fields}, t FROM events e WHERE kind = {list(KINDS).index(kind)}"


# Each result has a time `t` first, by which the events that close the last windows are left out of the check.
COMMON = {
    "q0": "SELECT t, auction, bidder, price, extra FROM bid",
    "q1": "SELECT t, auction, bidder, 0.908 * price AS price, extra FROM bid",
    "q2": "SELECT t, auction, price FROM bid WHERE auction % 123 = 0",
    "q3": """SELECT a.t, p.name, p.city, p.state, a.id FROM auction a JOIN person p ON a.seller = p.id
        WHERE a.category = 10 AND p.state IN ('or', 'id', 'ca')""",
}

OVERHAND = COMMON | {
    "q5": """WITH counts AS (
            SELECT hop(t, INTERVAL '10 seconds', INTERVAL '2 seconds') AS w, auction, count(*) AS bids
            FROM bid GROUP BY 1, 2)
        SELECT c.w.start AS t, auction, bids FROM counts c
        JOIN (SELECT w, max(bids) AS most FROM counts GROUP BY w) m ON c.w = m.w AND bids >= most""",
    "q7": """SELECT t, auction, price, bidder, extra FROM bid
        JOIN (SELECT tumble(t, INTERVAL '10 seconds') AS w, max(price) AS most FROM bid GROUP BY 1) m
        ON price = most AND t >= w.start AND t < w."end\"""",
    "q8": """SELECT p.w.start AS t, id, name
        FROM (SELECT tumble(t, INTERVAL '10 seconds') AS w, id, name FROM person GROUP BY 1, 2, 3) p
        JOIN (SELECT tumble(t, INTERVAL '10 seconds') AS w, seller FROM auction GROUP BY 1, 2) a
        ON id = seller AND p.w = a.w""",
    "q11": """SELECT w.start AS t, bidder, bids
        FROM (SELECT session(t, INTERVAL '10 seconds') AS w, bidder, count(*) AS bids FROM bid GROUP BY 1, 2)""",
}

SPARK = COMMON | {
    # Spark allows a stream one column of event time.
    "q3": """SELECT timestamp_millis(ms) AS t, p.name, p.city, p.state, a.id
        FROM (SELECT id, seller, unix_millis(t) AS ms FROM auction WHERE category = 10) a
        JOIN (SELECT id, name, city, state FROM person WHERE state IN ('or', 'id', 'ca')) p ON a.seller = p.id""",
    # Joined with itself, `counts` gets a watermark on one side only, and no row comes. This form counts just once.
    "q5": """WITH counts AS (
            SELECT window AS w, auction, count(*) AS bids FROM bid
            GROUP BY window(t, '10 seconds', '2 seconds'), auction)
        SELECT w.start AS t, inline(filter(auctions, one -> one.bids >= most))
        FROM (SELECT w, max(bids) AS most, collect_list(struct(auction, bids)) AS auctions FROM counts GROUP BY w)""",
    "q7": """SELECT t, auction, price, bidder, extra FROM bid
        JOIN (SELECT window_time(w) AS last, most
            FROM (SELECT window AS w, max(price) AS most FROM bid GROUP BY window(t, '10 seconds'))) m
        ON price = most AND t > last - INTERVAL 10 SECONDS AND t <= last""",
    "q8": """SELECT p.w.start AS t, id, name
        FROM (SELECT window AS w, id, name FROM person GROUP BY window(t, '10 seconds'), id, name) p
        JOIN (SELECT window AS w, seller FROM auction GROUP BY window(t, '10 seconds'), seller) a
        ON id = seller AND p.w = a.w""",
    "q11": """SELECT session_window.start AS t, bidder, count(*) AS bids FROM bid
        GROUP BY session_window(t, '10 seconds'), bidder""",
}

WINDOW = "window_start, window_end"
FLINK = COMMON | {
    # Flink's regular joins give no column of event time.
    "q3": COMMON["q3"].replace("a.t,", "CAST(a.t AS TIMESTAMP(3)) AS t,"),
    "q5": f"""WITH counts AS (
            SELECT {WINDOW}, auction, count(*) AS bids
            FROM TABLE(HOP(TABLE bid, DESCRIPTOR(t), INTERVAL '2' SECOND, INTERVAL '10' SECOND))
            GROUP BY {WINDOW}, auction)
        SELECT c.window_start AS t, auction, bids FROM counts c
        JOIN (SELECT {WINDOW}, max(bids) AS most FROM counts GROUP BY {WINDOW}) m
        ON c.window_start = m.window_start AND c.window_end = m.window_end AND bids >= most""",
    "q7": f"""SELECT t, auction, price, bidder, extra FROM bid
        JOIN (SELECT window_time AS ends, max(price) AS most
            FROM TABLE(TUMBLE(TABLE bid, DESCRIPTOR(t), INTERVAL '10' SECOND)) GROUP BY {WINDOW}, window_time) m
        ON price = most AND t > ends - INTERVAL '10' SECOND AND t <= ends""",
    "q8": f"""SELECT p.window_start AS t, id, name
        FROM (SELECT {WINDOW}, id, name FROM TABLE(TUMBLE(TABLE person, DESCRIPTOR(t), INTERVAL '10' SECOND))
            GROUP BY {WINDOW}, id, name) p
        JOIN (SELECT {WINDOW}, seller FROM TABLE(TUMBLE(TABLE auction, DESCRIPTOR(t), INTERVAL '10' SECOND))
            GROUP BY {WINDOW}, seller) a
        ON id = seller AND p.window_start = a.window_start AND p.window_end = a.window_end""",
    "q11": """SELECT SESSION_START(t, INTERVAL '10' SECOND) AS t, bidder, count(*) AS bids FROM bid
        GROUP BY SESSION(t, INTERVAL '10' SECOND), bidder""",
}

# The answers, as DuckDB finds them with no windows of its own.
TEN = "time_bucket(INTERVAL 10 SECOND, t)"
ANSWERS = COMMON | {
    "q5": """SELECT time_bucket(INTERVAL 2 SECOND, t) - to_seconds(back) AS start, auction, count(*) AS bids
        FROM bid, range(0, 10, 2) AS steps(back) GROUP BY 1, 2 QUALIFY bids = max(bids) OVER (PARTITION BY start)""",
    "q7": f"SELECT t, auction, price, bidder, extra FROM bid QUALIFY price = max(price) OVER (PARTITION BY {TEN})",
    "q8": f"""SELECT w, id, name FROM (SELECT DISTINCT {TEN} AS w, id, name FROM person)
        JOIN (SELECT DISTINCT {TEN} AS w, seller AS id FROM auction) USING (w, id)""",
    "q11": """WITH gaps AS (
            SELECT *, coalesce(t - lag(t) OVER (PARTITION BY bidder ORDER BY t) > INTERVAL 10 SECOND, true) AS starts
            FROM bid)
        SELECT min(t), bidder, count(*)
        FROM (SELECT *, sum(starts::INT) OVER (PARTITION BY bidder ORDER BY t) AS session FROM gaps)
        GROUP BY bidder, session""",
}

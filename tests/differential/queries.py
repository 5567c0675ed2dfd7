"""Seeded tables and queries, in the SQL that DuckDB and Overhand share.

They stay clear of the differences of dialect that the manual lists.
"""

import datetime
import random
import struct
from decimal import Decimal

import pyarrow as pa

NEGATIVE_NAN = struct.unpack("<d", struct.pack("<Q", 0xFFF8_0000_0000_0001))[0]
STAMP = datetime.datetime.fromisoformat
# Each kind of value: its type, what a column of it holds, and its literals.
KINDS = {
    "n": (pa.int64(), [0, 1, 1, 2, 3, -1], ["0", "1", "2", "-1"]),
    "big": (pa.int64(), [2**63 - 1, -(2**63), 9 * 10**18, -(9 * 10**18), 1, -1], ["1::BIGINT", "9000000000000000000"]),
    "i": (pa.int32(), [2**31 - 1, -(2**31), 50_000, 1, 0], ["1::INT", "50000::INT"]),
    "x": (
        pa.float64(),
        [0.0, -0.0, 1.5, -2.0, float("nan"), NEGATIVE_NAN, float("inf"), float("-inf")],
        ["0::DOUBLE", "1.5::DOUBLE", "'NaN'::DOUBLE", "'inf'::DOUBLE"],
    ),
    "m": (pa.decimal128(10, 2), [Decimal(text) for text in ["0.10", "0.30", "-1.25", "99999999.99"]], ["0.1::DECIMAL(10,2)"]),
    "s": (pa.string(), ["a", "a", "b", "", "B", "é"], ["'a'", "''", "'c'"]),
    "t": (
        pa.timestamp("us"),
        [STAMP(text) for text in ["2024-01-02", "2024-01-02 03:04:05.000006", "9999-12-31", "0001-01-01"]],
        [],
    ),
}
TIMES = ["'2024-01-02'", "'9999-12-31 00:00:00'", "TIMESTAMP '0001-01-01 00:00:00'", "DATE '2024-01-02'"]
COMPARISONS = ["=", "<>", "<", "<=", ">", ">="]
TABLES = ["a", "b", "c"]


def table(draw: random.Random) -> pa.Table:
    rows, share_of_nulls = draw.choice([0, 1, 4, 9, 14]), draw.choice([0, 0.2, 0.2, 0.5])
    columns = {"id": pa.array(range(rows), pa.int64())}
    for name, (kind, values, _) in KINDS.items():
        columns[name] = pa.array([None if draw.random() < share_of_nulls else draw.choice(values) for _ in range(rows)], kind)
    return pa.table(columns)


class Queries:
    def __init__(self, draw: random.Random) -> None:
        self.draw, self.aliases = draw, 0

    def one_of(self, *choices):
        """A choice that is a function is called, so that only the chosen one recurses."""
        choice = self.draw.choice(choices)
        return choice() if callable(choice) else choice

    def kind(self) -> str:
        return self.one_of(*KINDS, "n", "n", "x", "x")

    def source(self) -> tuple[str, str]:
        self.aliases += 1
        return f"{self.one_of(*TABLES)} r{self.aliases}", f"r{self.aliases}"

    def value(self, kind: str, row: str, depth: int = 1) -> str:
        column = f"{row}.{kind}"
        if depth == 0 or self.draw.random() < 0.6:
            return column

        def other() -> str:
            return self.one_of(lambda: self.value(kind, row, depth - 1), *KINDS[kind][2][:2])

        forms = [
            lambda: f"coalesce({column}, {other()})",
            lambda: f"nullif({column}, {other()})",
            lambda: f"{self.one_of('greatest', 'least')}({column}, {other()})",
            lambda: f"CASE WHEN {self.comparison(row, 0)} THEN {column} END",
        ]
        if kind == "m":
            forms.append(f"CAST({column} AS DECIMAL(10,1))")
        if kind not in "st":
            forms += [lambda: f"({column} {self.one_of('+', '-', '*')} {other()})"] * 3 + [f"(-{column})", f"abs({column})"]
        return self.one_of(*forms)

    def comparison(self, row: str, depth: int = 1) -> str:
        kind = self.kind()
        value, literals = self.value(kind, row, depth), KINDS[kind][2] or TIMES
        return self.one_of(
            lambda: f"{value} {self.one_of(*COMPARISONS)} {self.one_of(*literals)}",
            lambda: f"{value} {self.one_of(*COMPARISONS)} {self.value(kind, row, depth)}",
            lambda: f"({value} IS {self.one_of('', 'NOT ')}DISTINCT FROM {self.one_of(*literals)})",
            lambda: f"{value} IS {self.one_of('', 'NOT ')}NULL",
            lambda: f"{value} {self.one_of('', 'NOT ')}IN ({', '.join(self.draw.choices([*literals, 'NULL'], k=self.one_of(2, 5)))})",
            lambda: f"{value} BETWEEN {self.one_of(*literals)} AND {self.one_of(*literals)}",
        )

    def subquery(self, row: str) -> str:
        kind, key, (source, inner) = self.kind(), self.kind(), self.source()
        link = f"{inner}.{key} {self.one_of('=', '=', '<')} {row}.{key}"
        where = self.one_of("", lambda: f" WHERE {self.comparison(inner)}", f" WHERE {link}")
        value = self.one_of(*[lambda: self.value(kind, row)] * 4, *KINDS[kind][2][:1])
        rows = f"(SELECT {self.value(kind, inner)} FROM {source}{where})"
        if self.draw.random() < 0.2:
            having = self.one_of("", f" HAVING count(*) {self.one_of('=', '>')} 0", f" HAVING max({inner}.n) > 0")
            value, kind = f"{row}.n", "n"
            rows = f"(SELECT {self.one_of('count', 'max')}({inner}.n) FROM {source}{where}{having})"
        return self.one_of(
            f"{value} IN {rows}",
            f"{value} NOT IN {rows}",
            f"{value} NOT IN {rows}",
            f"{self.one_of('', 'NOT ')}EXISTS {rows}",
            f"{value} {self.one_of(*COMPARISONS)} {self.one_of('ANY', 'ALL')} {rows}",
            f"{value} {self.one_of(*COMPARISONS)} (SELECT {self.one_of('min', 'max')}({inner}.{kind}) FROM {source}{where})",
            f"{row}.n {self.one_of(*COMPARISONS)} (SELECT count({self.one_of('*', f'{inner}.n')}) FROM {source}{where})",
        )

    def condition(self, row: str, depth: int = 2) -> str:
        leaves = [lambda: self.comparison(row), lambda: self.subquery(row)]

        def inner() -> str:
            return self.condition(row, depth - 1)

        joined = [
            lambda: f"({inner()} OR {inner()})",
            lambda: f"({inner()} AND {inner()})",
            lambda: f"(NOT ({inner()}))",
            lambda: f"(({inner()}) IS {self.one_of('NULL', 'NOT TRUE', 'FALSE')})",
        ]
        return self.one_of(*leaves, *(joined if depth else []))

    def select(self, kinds: list[str]) -> str:
        source, row = self.source()
        columns = ", ".join(f"{self.value(kind, row)} AS c{at}" for at, kind in enumerate(kinds))
        where = self.one_of("", "", lambda: f" WHERE {self.comparison(row)}")
        return f"SELECT {self.one_of('', '', '', 'DISTINCT ')}{columns} FROM {source}{where}"

    def filtered(self) -> str:
        source, row = self.source()
        return f"SELECT {row}.id FROM {source} WHERE {self.condition(row)}"

    def set_operation(self, kinds: list[str], depth: int = 2) -> str:
        def side() -> str:
            return self.set_operation(kinds, depth - 1) if depth > 1 and self.draw.random() < 0.3 else self.select(kinds)

        return f"({side()}) {self.one_of('UNION', 'EXCEPT', 'INTERSECT')}{self.one_of('', ' ALL')} ({side()})"

    def aggregate(self, row: str) -> str:
        kind = self.kind()
        function = self.one_of("count", "min", "max", *([] if kind in "st" else ["sum", "sum"]))
        return f"{function}({self.one_of('', '', 'DISTINCT ')}{self.value(kind, row)})"

    def grouped(self) -> str:
        source, row = self.source()
        keys = [f"{row}.{kind}" for kind in self.draw.sample(sorted(KINDS), self.one_of(0, 1, 1, 2))]
        columns = keys + [f"{self.aggregate(row)} AS c{at}" for at in range(self.one_of(1, 2, 3))]
        group = f" GROUP BY {self.one_of('{}', '{}', 'ROLLUP ({})').format(', '.join(keys))}" if keys else ""
        having = self.one_of("", "", lambda: f" HAVING max({row}.x) {self.one_of(*COMPARISONS)} 0::DOUBLE")
        return f"SELECT {', '.join(columns)} FROM {source}{group}{having}"

    def joined(self) -> str:
        (left, one), (right, other), kind = self.source(), self.source(), self.kind()
        operator = self.one_of("=", "=", "=", "<", "IS NOT DISTINCT FROM")
        on = self.one_of(
            *[lambda: f"ON ({self.value(kind, one)} {operator} {self.value(kind, other)})"] * 2,
            lambda: f"ON {one}.{kind} = {other}.{kind} AND {self.comparison(self.one_of(one, other))}",
            f"USING ({kind})",
        )
        where = self.one_of("", lambda: f" WHERE {self.condition(self.one_of(one, other), 1)}")
        how = self.one_of("", "LEFT", "RIGHT", "FULL")
        return f"SELECT {one}.id AS c0, {other}.id AS c1 FROM {left} {how} JOIN {right} {on}{where}"

    def ordered(self, row: str) -> str:
        return f"{self.value(self.kind(), row)} {self.one_of('ASC', 'DESC')} NULLS {self.one_of('FIRST', 'LAST')}"

    def windowed(self) -> str:
        source, row = self.source()
        partition, order = self.one_of("", f"PARTITION BY {row}.{self.kind()} "), f"ORDER BY {self.ordered(row)}"
        frame = self.one_of("", order, f"{order}, {row}.id ROWS BETWEEN 1 PRECEDING AND 1 FOLLOWING")
        call = self.one_of(
            f"{self.one_of('rank', 'dense_rank')}() OVER ({partition}{order})",
            f"{self.one_of('sum', 'avg')}({row}.x) OVER ({partition}{frame})",
            lambda: f"{self.aggregate(row)} OVER ({partition}{frame})",
        )
        return f"SELECT {row}.id, {call} AS c FROM {source}"

    def top(self) -> str:
        source, row = self.source()
        return f"SELECT {row}.id FROM {source} ORDER BY {self.ordered(row)}, {row}.id LIMIT 3"

    def query(self) -> str:
        kinds = [self.kind() for _ in range(self.one_of(1, 1, 2))]
        forms = [self.filtered] * 3 + [lambda: self.set_operation(kinds), self.grouped] * 2
        return self.one_of(*forms, lambda: self.select(kinds), self.joined, self.windowed, self.top)

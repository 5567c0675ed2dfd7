"""TPC-H and TPC-DS on Overhand, stock DataFusion and DuckDB. docs/performance.md has the method."""

import argparse
import math
import sys
from decimal import Decimal
from pathlib import Path

import pyarrow as pa
from sides import Cluster, DataFusion, DuckDB, QueryError, Side
from suites import queries, tables

Times = dict[str, float]


def is_same_value(ours: object, theirs: object) -> bool:
    if not isinstance(ours, (float, Decimal)) or not isinstance(theirs, (int, float, Decimal)):
        return ours == theirs
    # DataFusion cuts a decimal quotient off, where DuckDB gives a double.
    is_cut = isinstance(ours, Decimal) and isinstance(theirs, float)
    return math.isclose(ours, theirs, rel_tol=1e-5 if is_cut else 1e-12, abs_tol=1e-4 if is_cut else 0)


def are_same_rows(ours: pa.Table, theirs: pa.Table) -> bool:
    """In any order, since rows that tie may come either way."""
    left, others = ([*zip(*(column.to_pylist() for column in table.columns), strict=True)] for table in (ours, theirs))
    for row in left:
        same = next((other for other in others if all(map(is_same_value, row, other))), None)
        if same is None:
            return False
        others.remove(same)
    return not others and ours.num_columns == theirs.num_columns


def best_times(sides: dict[str, Side], sql: str, rounds: int) -> Times:
    """A side that fails, or whose rows are not DuckDB's, has no time."""
    expected, able = sides["DuckDB"].run(sql)[1], []
    for name, side in sides.items():
        try:
            if name != "DuckDB" and not are_same_rows(side.run(sql)[1], expected):
                raise QueryError("its rows are not DuckDB's")
            able.append(name)
        except QueryError as error:
            print(f"{name}: {error!s:.300}", file=sys.stderr)
    best = dict.fromkeys(able, math.inf)
    for _ in range(rounds):
        # Each round starts with another side, so that none always follows the same one.
        able.append(able.pop(0))
        for name in able:
            best[name] = min(best[name], sides[name].run(sql)[0])
    return best


def row(label: str, names: list[str], results: list[Times]) -> str:
    """Each side's total, and Overhand's over it, for the queries that both answer."""
    cells = []
    for name in names:
        both = [times for times in results if name in times and "Overhand" in times]
        total = sum(times[name] for times in both)
        count = f", {len(both)} of {len(results)}" if len(both) < len(results) else ""
        cells.append(f"{total:.3f} s, {sum(times['Overhand'] for times in both) / total:.2f}{count}" if both else "fails")
    return f"| {label} | {' | '.join(cells)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suite", choices=["tpch", "tpcds"])
    parser.add_argument("queries", nargs="*", type=int, help="run only these")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--mebibytes", help="limit Overhand's memory, and leave stock DataFusion out")
    parser.add_argument("--cluster", type=Path, help="run Overhand on a cluster of this overhand-cluster, and leave stock out")
    arguments = parser.parse_args()
    folder, limit = tables(arguments.suite), ["--mebibytes", arguments.mebibytes] if arguments.mebibytes else []
    ours = Cluster(arguments.cluster, folder) if arguments.cluster else DataFusion("overhand", folder, *limit)
    sides: dict[str, Side] = {"Overhand": ours, "DuckDB": DuckDB(folder)}
    if not limit and not arguments.cluster:
        sides["stock DataFusion"] = DataFusion("stock", folder, "--stock")
    names, results = list(sides), {}
    print(f"| query | {' | '.join(names)} |\n|---|{'---|' * len(names)}")
    for number, statements in queries(arguments.suite).items():
        if number in (arguments.queries or [number]):
            parts = [best_times(sides, sql, arguments.rounds) for sql in statements]
            results[number] = {name: sum(part[name] for part in parts) for name in names if all(name in part for part in parts)}
            print(row(str(number), names, [results[number]]), flush=True)
    print(row("odd: tuned on", names, [times for number, times in results.items() if number % 2]))
    print(row("even: held out", names, [times for number, times in results.items() if not number % 2]))
    print(row("all", names, list(results.values())))
    sys.exit(0 if all("Overhand" in times for times in results.values()) else "Overhand did not answer every query")


if __name__ == "__main__":
    main()

"""Compares the answers of `overhand-sql` with DuckDB's, on seeded random tables and queries.

    check.py OVERHAND_SQL FIRST_SEED LAST_SEED

Each seed is three tables and twenty queries. A query may be refused; it may not have other rows.
"""

import random
import re
import subprocess
import sys
import tempfile
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import duckdb
import pyarrow as pa
from pyarrow import ipc, parquet
from queries import TABLES, Queries, table

QUERIES_PER_SEED = 20
# What a refusal may say. Any other error is a fault.
REFUSALS = {
    "an overflow": r"overflow",
    "a subquery in a place where none runs": r"subquery|Subquery|__scalar_sq",
    "a subquery that casts the column by which it is correlated": r'the expression "CAST.*have the same name',
    "sum(DISTINCT) of doubles over a moving frame": r"only supported for BIGINT",
}


def rows_of(found: pa.Table) -> Counter:
    def plain(value):
        return "NaN" if isinstance(value, float) and repr(value) == "nan" else value

    return Counter(zip(*(map(plain, column.to_pylist()) for column in found.columns), strict=True))


def outcome_of(sql: str, command: list[str], reference: duckdb.DuckDBPyConnection) -> tuple[str, str]:
    ours = subprocess.run([*command, "-c", sql], capture_output=True, check=False)
    try:
        expected = rows_of(reference.sql(sql).to_arrow_table())
    except duckdb.OutOfRangeException:
        # Whether a row that overflows is reached depends on the plan.
        return ("both overflow" if ours.returncode else "only DuckDB overflows"), ""
    if ours.returncode != 0:
        error = ours.stderr.decode()
        reason = next((reason for reason, pattern in REFUSALS.items() if re.search(pattern, error)), None)
        return (f"refused: {reason}", "") if reason and "Internal" not in error else ("FAILS", error[:400])
    found = rows_of(ipc.open_stream(ours.stdout).read_all())
    return ("the same", "") if found == expected else ("DIFFERS", f"extra {found - expected}, missing {expected - found}")


def run_seed(overhand: str, seed: int) -> Counter:
    draw, outcomes = random.Random(seed), Counter()
    with tempfile.TemporaryDirectory() as folder, duckdb.connect(config={"threads": 1}) as reference:
        # Without its optimizer it evaluates a query as it is written.
        reference.execute("PRAGMA disable_optimizer")
        command = [overhand, "--to-format", "arrow", "--threads", "1", "--partitions", str(draw.choice([1, 3]))]
        for name in TABLES:
            rows, path = table(draw), Path(folder, f"{name}.parquet")
            parquet.write_table(rows, path, row_group_size=4)
            reference.from_arrow(rows).create(name)
            command += ["--table", f"{name}={path}"]
        for _ in range(QUERIES_PER_SEED):
            sql = Queries(draw).query()
            outcome, detail = outcome_of(sql, command, reference)
            outcomes[outcome] += 1
            if detail:
                print(f"seed {seed} {outcome}: {sql}\n    {detail.strip()}", flush=True)
    return outcomes


def main() -> None:
    overhand, first, last = sys.argv[1:]
    with ProcessPoolExecutor() as pool:
        outcomes = sum(pool.map(partial(run_seed, overhand), range(int(first), int(last) + 1)), Counter())
    for outcome, count in outcomes.most_common():
        print(f"{count:7,} {outcome}")
    sys.exit(1 if outcomes["FAILS"] or outcomes["DIFFERS"] or not outcomes["the same"] else 0)


if __name__ == "__main__":
    main()

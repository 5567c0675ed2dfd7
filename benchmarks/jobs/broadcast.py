"""A `Dataset` join of lineitem with part, beside DuckDB's. They take turns, and DuckDB checks the output."""

import time

import duckdb
from harness import OVERHAND, THREADS, WORK, check, lineitem, overhand, remove, run
from peers import quoted

ROUNDS = 5


def main() -> None:
    source, part, output = lineitem(), WORK / "part.parquet", WORK / "out.parquet"
    run(overhand("tpch://part?scale=1", part), part)
    joined = f"source JOIN {quoted(str(part))} ON l_partkey = p_partkey"
    grouped = f"SELECT p_brand, sum(l_quantity) AS q FROM {joined} GROUP BY 1"
    jobs = {"written": f"SELECT source.*, p_partkey, p_brand FROM {joined}", "grouped": grouped}
    print("| the join, then | Overhand | DuckDB | times as fast |\n|---|---|---|---|")
    for job, sql in jobs.items():
        ours, theirs = [], []
        for turn in range(ROUNDS):
            ours.append(run([OVERHAND.with_name("overhand-benchmarks-broadcast"), job, source, part, output], output).seconds)
            if turn == 0:
                check(output, source, expected=sql)
            remove(output)
            with duckdb.connect(config={"threads": THREADS, "preserve_insertion_order": False}) as connection:
                connection.execute("SET enable_progress_bar = false")
                started = time.perf_counter()
                connection.read_parquet(str(source)).create_view("source")
                connection.execute(f"COPY ({sql}) TO {quoted(str(output))} (FORMAT parquet, COMPRESSION snappy)")
                theirs.append(time.perf_counter() - started)
        ratios = [peer / own for own, peer in zip(ours, theirs, strict=True)]
        spread = f"{min(ratios):.2f} to {max(ratios):.2f}"
        print(f"| {job} | {min(ours):.2f} | {min(theirs):.2f} | {min(theirs) / min(ours):.2f}x ({spread}) |")
    remove(output)


if __name__ == "__main__":
    main()

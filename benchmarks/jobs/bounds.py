"""Overhand's peak memory under a budget, with 256 file descriptors. DuckDB checks every output."""

import json
import resource
import sys

from harness import WORK, check, lineitem, overhand, query, remove, run


def repartition(partitions):
    return ["--shuffle-by", "l_partkey", "--partitions", str(partitions)], {"together": "l_partkey"}


def sort(keys):
    return ["--sort-by", keys], {"order": keys}


def group(keys):
    expected = f"SELECT {keys}, sum(l_quantity) AS q FROM source GROUP BY ALL"
    return ["--group-by", keys, "--agg", "sum(l_quantity) as q"], {"expected": expected}


def hot_key():
    path = WORK / "hot-key.parquet"
    if not path.exists():
        key = "CASE WHEN hash(l_orderkey, l_linenumber) % 2 = 0 THEN 1 ELSE l_partkey END AS l_partkey"
        query(f"COPY (SELECT * REPLACE ({key}) FROM read_parquet($1)) TO $2", lineitem(), path)
    return path


MAIN_JOBS = {
    "200 partitions": repartition(200),
    "2,000 partitions": repartition(2000),
    "group": group("l_partkey,l_suppkey"),
    "sort": sort("l_shipdate,l_orderkey"),
}
LARGE_JOBS = MAIN_JOBS | {"group": group("l_orderkey,l_partkey")}
HOT_JOBS = {"200 partitions": repartition(200), "sort": sort("l_partkey")}
# Each input, with what makes it, its budget in MiB, and its jobs.
INPUTS = {
    "csv": (lambda: lineitem(1, "csv"), 256, MAIN_JOBS),
    "parquet": (lineitem, 256, MAIN_JOBS),
    "scale-1": (lineitem, 128, LARGE_JOBS),
    "hot-key": (hot_key, 128, HOT_JOBS),
    "scale-10": (lambda: lineitem(10), 128, LARGE_JOBS),
}


def main():
    resource.setrlimit(resource.RLIMIT_NOFILE, (256, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))
    output, report = WORK / "out", WORK / "report.json"
    print("| input | job | budget, MiB | peak, MiB | seconds | writer | spills | rows written |\n" + "|---" * 8 + "|")
    for name in sys.argv[1:] or INPUTS:
        make, mib, jobs = INPUTS[name]
        for job, (flags, checks) in jobs.items():
            done = run(overhand(make(), output, "--memory", f"{mib}MiB", "--report", report, *flags), output)
            check(output, make(), **checks)
            figures = json.loads(report.read_text())
            shuffle = f"{figures['shuffle']['writer']} | {figures['shuffle']['spills']}"
            print(f"| {name} | {job} | {mib} | {done.peak_mib} | {done.seconds:.2f} | {shuffle} | {figures['rows_written']:,} |", flush=True)
    remove(output)


if __name__ == "__main__":
    main()

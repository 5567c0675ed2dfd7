"""Whole jobs: Overhand and its peers take turns, and DuckDB checks every output."""

import argparse
import json
import subprocess
import sys
from pathlib import Path

from harness import WORK, check, lineitem, overhand, remove, run
from peers import ENGINES, ORDER, SQL

AMPLE_MIB = 8192
FLAGS = {
    "repartition": ["--shuffle-by", "l_partkey", "--partitions", "200"],
    "sort": ["--sort-by", ",".join(ORDER)],
    "first rows": ["--sort-by", ",".join(ORDER), "--limit", "3"],
    "group": ["--group-by", "l_partkey,l_suppkey", "--agg", "sum(l_quantity) as q, count(*) as n"],
    "from CSV": [],
    "from JSON": [],
    "group from JSON": ["--group-by", "l_suppkey", "--agg", "sum(l_partkey) as q, count(*) as n"],
}
CHECKS = {
    "repartition": {},
    "sort": {"order": ", ".join(ORDER)},
    "first rows": {"expected": SQL["first rows"].replace("lineitem", "source"), "order": ", ".join(ORDER)},
    "group": {"expected": SQL["group"].replace("lineitem", "source")},
    "from CSV": {},
    "from JSON": {},
    "group from JSON": {"expected": SQL["group from JSON"].replace("lineitem", "source")},
}
EXTENSIONS = {"from CSV": "csv", "from JSON": "jsonl", "group from JSON": "jsonl"}
CASES = {job: (job, AMPLE_MIB) for job in FLAGS} | {f"{job}, 256 MiB": (job, 256) for job in ["repartition", "sort"]}


def measure(job, mib, engines, rounds):
    """Each engine's runs. One that fails has none."""
    source = lineitem(1, EXTENSIONS.get(job, "parquet"))
    output = WORK / ("out" if job == "repartition" else "out.parquet")
    runs = {engine: [] for engine in engines}
    for turn in range(rounds):
        for engine in [engine for engine in engines if len(runs[engine]) == turn]:
            command = [sys.executable, Path(__file__).with_name("peers.py"), engine, job, source, output, str(mib)]
            if engine == "Overhand":
                command = overhand(source, output, "--memory", f"{mib}MiB", *FLAGS[job])
            elif engine == "Spark" and turn > 0:
                continue
            try:
                runs[engine].append(run(command, output))
            except subprocess.CalledProcessError as failure:
                print(f"{engine} failed: {failure.stderr.strip()[-300:]}", file=sys.stderr)
                continue
            if engine != "Overhand":
                # A peer times itself, so that starting Python and loading its library do not count.
                runs[engine][-1].seconds = float(runs[engine][-1].printed.split()[-1])
            if turn == 0:
                check(output, source, **CHECKS[job])
    remove(output)
    return runs


def report(case, runs):
    ours = [own.seconds for own in runs["Overhand"]]
    print(f"\n{case}\n\n| | seconds | against Overhand | peak MiB | output MiB |\n|---|---|---|---|---|")
    figures = []
    for engine, own in runs.items():
        if not own:
            print(f"| {engine} | fails | | | |")
            continue
        best = min(own, key=lambda one: one.seconds)
        ratio, ratios = best.seconds / min(ours), [one.seconds / seconds for one, seconds in zip(own, ours)]
        spread, peak = f"{min(ratios):.2f} to {max(ratios):.2f}", "" if engine == "Spark" else best.peak_mib
        print(f"| {engine} | {best.seconds:.2f} | {ratio:.2f}x ({spread}) | {peak} | {best.output_mib:.1f} |")
        figures.append({"name": engine, "seconds": best.seconds, "ratio": ratio, "spread": [min(ratios), max(ratios)]})
    return figures


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=list(CASES), help=f"any of {list(CASES)}")
    parser.add_argument("--peers", nargs="*", default=list(ENGINES), choices=list(ENGINES))
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--json", type=Path)
    arguments, figures = parser.parse_args(), {}
    for case in arguments.cases:
        job, mib = CASES[case]
        # Polars has no limit to set, and Spark does not start in so little.
        peers = [peer for peer in arguments.peers if mib == AMPLE_MIB or peer in ("DuckDB", "DataFusion")]
        figures[case] = report(case, measure(job, mib, ["Overhand", *peers], arguments.rounds))
    if arguments.json:
        arguments.json.write_text(json.dumps(figures, indent=2))


if __name__ == "__main__":
    main()

"""Runs seeded random histories of lake tables in other programs, and has `overhand` read every version as they do.
They also read all that it writes.

    check.py OVERHAND FIRST_SEED END_SEED [PROGRAM...]

The programs are deltalake, pyiceberg and spark, and by default all.
"""

import sys
import tempfile
from pathlib import Path
from random import Random

import in_python
import in_spark
from rows import Overhand


def main():
    command, first, end, *programs = sys.argv[1:]
    programs = programs or ["deltalake", "pyiceberg", "spark"]
    with tempfile.TemporaryDirectory() as scratch:
        root = Path(scratch)
        overhand, spark = Overhand(command, root), in_spark.start(root) if "spark" in programs else None
        for seed in range(int(first), int(end)):
            folder = root / f"seed{seed}"
            folder.mkdir()
            ours = in_python.our_tables(overhand, Random(seed), folder)
            if "deltalake" in programs:
                in_python.delta_history(overhand, Random(seed), folder / "deltalake")
            if "pyiceberg" in programs:
                in_python.iceberg_history(overhand, Random(seed), folder / "pyiceberg")
            if spark:
                in_spark.read_ours(spark, ours)
                in_spark.iceberg_history(spark, overhand, Random(seed), folder / "iceberg")
                in_spark.delta_history(spark, overhand, Random(seed), folder / "delta")
            print(f"seed {seed}: {overhand.compared} versions are read alike so far", flush=True)


if __name__ == "__main__":
    main()

"""The shuffle manager."""

from concurrent.futures import ThreadPoolExecutor

import pyarrow as pa
import pytest

import overhand as oh


def test_maps_on_threads_and_combining_readers():
    with oh.ShuffleManager(memory="16MiB") as manager, ThreadPoolExecutor(4) as pool:
        shuffle = manager.register(
            "k BIGINT, v BIGINT", maps=8, partitions=3, by="k", aggregates="sum(v) as v", sort_by="k"
        )
        sizes = pool.map(lambda map: shuffle.write(map, pa.table({"k": range(100), "v": [map] * 100})), range(8))
        assert [sum(block.rows for block in blocks) for blocks in sizes] == [100] * 8
        parts = [pa.table(shuffle.read(partition)) for partition in range(3)]
        assert all(part["k"].to_pylist() == sorted(part["k"].to_pylist()) for part in parts)
        assert pa.concat_tables(parts).sort_by("k").to_pydict() == {"k": list(range(100)), "v": [28] * 100}
        assert shuffle.writer == "sort"


def test_a_map_that_failed_leaves_an_error_and_can_run_again():
    def broken():
        yield [(1,)]
        raise OSError("gone")

    with oh.ShuffleManager() as manager:
        shuffle = manager.register("k BIGINT", maps=1, partitions=2)
        with pytest.raises(oh.ExternalError):
            shuffle.write(0, broken())
        with pytest.raises(oh.FetchFailedError):
            shuffle.read(0).collect()
        shuffle.write(0, [(1,), (2,), (3,)])
        assert len(shuffle.read(range(2)).collect()) == 3

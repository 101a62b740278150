"""Workers stay within the least memory limit, and give the right rows, whatever their input."""

import json
import os

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import shapes
from program import attempt, cluster, overhand, parts, peak_mib

LIMIT_MIB = 128
LONG = bool(os.environ.get("OVERHAND_TEST_LONG"))
JOBS = ["shuffle", "merge", "sort"]


def in_key_order(table):
    return table.take(np.argsort(table["key"].to_numpy()))


def check(folder, path, table, jobs, *flags):
    """Runs the jobs on a tight cluster. The table is what the file holds, if that is known."""
    if table is not None:
        table = in_key_order(table)
    keys = folder / "keys.parquet"
    pq.write_table(pa.table({"key": np.arange(len(table) if table else 100)}), keys)
    commands = {
        "shuffle": [path, "--on", "key"],
        "merge": [keys, path, "--on", "key", "--how", "outer"],
        "sort": [path, "--by", "key"],
    }
    out = folder / "out"
    with cluster(folder, "ucx", "--memory-limit", f"{LIMIT_MIB}MiB") as (joined, pids):
        for job in jobs:
            command = [job, *commands[job], *flags, *joined]
            summary = overhand(*command, "--output", out, "--overwrite")
            print(f"{job}: {summary['seconds']:.1f} s, {peak_mib(pids)} MiB")
            assert summary["workers_lost"] == 0 and peak_mib(pids) <= LIMIT_MIB, job
            if table is not None:
                found = pa.concat_tables(pq.ParquetFile(part).read() for part in parts(out))
                found = found if job == "sort" else in_key_order(found)
                assert found.cast(table.schema).equals(table), job


@pytest.mark.parametrize("name", shapes.HARD)
def test_a_table_that_its_footer_does_not_show_to_be_hard(tmp_path, name):
    table = shapes.HARD[name](np.random.default_rng(1), tmp_path / name)
    check(tmp_path, tmp_path / name, table, JOBS if LONG else JOBS[:1])


@pytest.mark.parametrize("seed", range(200 if LONG else 4))
def test_a_random_table(tmp_path, seed):
    table, path, description = shapes.random_table(
        seed, (160 if LONG else 40) * shapes.MB, tmp_path
    )
    print(description)
    check(tmp_path, path, table, JOBS)


def test_a_sort_into_many_parts(tmp_path):
    table = shapes.floats(np.random.default_rng(1), tmp_path / "in.parquet", 1, 2_500_000)
    check(
        tmp_path, tmp_path / "in.parquet", table, ["sort"], "--partitions", 16_384 if LONG else 2048
    )


def test_a_broadcast_of_the_largest_size(tmp_path):
    rng = np.random.default_rng(1)
    table = shapes.keyed([shapes.strings(rng, np.full(60_000, 1000))])
    pq.write_table(table, tmp_path / "small.parquet")
    pq.write_table(pa.table({"key": np.arange(9_000_000)}), tmp_path / "large.parquet")
    job = ["merge", tmp_path / "large.parquet", tmp_path / "small.parquet", "--on", "key"]
    job += ["--layout", "any", "--output", tmp_path / "out"]
    with cluster(tmp_path, "ucx", "--memory-limit", f"{LIMIT_MIB}MiB") as (joined, pids):
        assert "probe" in overhand(*job, *joined)["phases"]
        assert peak_mib(pids) <= LIMIT_MIB
    assert pq.read_table(tmp_path / "out").equals(in_key_order(table))


def test_a_large_dictionary_that_is_left_out_takes_no_memory(tmp_path):
    values = shapes.strings(np.random.default_rng(1), np.full(1000, 150_000))
    table = shapes.keyed([pa.DictionaryArray.from_arrays(np.arange(1000), values)])
    pa.feather.write_feather(table, tmp_path / "in.arrow", "uncompressed")
    check(tmp_path, tmp_path / "in.arrow", table.select(["key"]), JOBS[:1], "--columns", "key")


def test_the_planner_samples_strings_whose_size_is_not_stated(tmp_path):
    path = tmp_path / "in.parquet"
    shapes.repeated_long_strings(np.random.default_rng(1), path)
    job = ["merge", path, path, "--on", "key", "--layout", "any", "--output", tmp_path / "out"]
    plan = overhand(*job, "--explain")
    assert plan["inputs"][0]["bytes"] == pytest.approx(800 * shapes.MB, rel=0.01)
    assert plan["partitions"] == 16 and "broadcast" not in plan["plan"]


@pytest.mark.parametrize("kind", ["string", "list", "arrow"])
def test_a_row_above_the_limit_is_refused_and_a_long_one_is_not(tmp_path, kind):
    def write(size):
        lengths = np.array([10, size, 10])
        column = shapes.strings(np.random.default_rng(1), lengths)
        if kind == "list":
            offsets = np.concatenate([[0], np.cumsum(lengths // 16)]).astype(np.int32)
            column = pa.ListArray.from_arrays(offsets, np.zeros(offsets[-1]))
        table = shapes.keyed([column])
        (pa.feather.write_feather if kind == "arrow" else pq.write_table)(table, path)
        return table

    path = tmp_path / ("in.arrow" if kind == "arrow" else "in.parquet")
    write(200 * shapes.MB)
    with cluster(tmp_path, "ucx", "--memory-limit", f"{LIMIT_MIB}MiB") as (joined, pids):
        ran = attempt(
            "shuffle", path, "--on", "key", "--output", tmp_path / "out", "--json", *joined
        )
        error = json.loads(ran.stdout)["error"]
        assert error["code"] == "too_large" and "has a row of at least" in error["message"]
        assert peak_mib(pids) <= LIMIT_MIB and not (tmp_path / "out").exists()
    check(tmp_path, path, write(10 * shapes.MB), JOBS)

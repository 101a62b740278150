"""Hive folders: their names, what other engines read from them, and appending."""

import datetime
import decimal
import json
import os
import resource

import dask.dataframe as dd
import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq
import pytest
from messy import messy_table, read_parts, rows_of, save
from program import attempt, cluster, overhand, peak_mib

LONG = bool(os.environ.get("OVERHAND_TEST_LONG"))
ODD = [
    "..",
    "../../up",
    "/abs",
    "a=b",
    "50%",
    "%41",
    "a b+c",
    "日本",
    "tab\t\n",
    "_x",
    ".y",
    "NULL",
]
# Dask loses a value such as 007 among other text, whoever has written the lake.
ODD += ["", "a\\b:*?", "Case", "case"]


@pytest.fixture(scope="module")
def joined(tmp_path_factory):
    with cluster(tmp_path_factory.mktemp("cluster"), "tcp") as (flags, _):
        yield flags


def files_of(lake):
    return {str(path.relative_to(lake)): path.read_bytes() for path in lake.rglob("part-*")}


def read_back(lake, out, joined):
    """The lake's rows as Overhand itself reads them, which must need no warning."""
    ran = attempt("sort", lake, "--by", "row", "--strict", "-o", out, "--overwrite", *joined)
    assert ran.returncode == 0 and "WARN" not in ran.stderr.upper(), ran.stderr
    return read_parts(out)


@pytest.mark.parametrize("by", ["day", "word,flag", "ratio", "number"])
def test_a_lake_has_the_rows_of_duckdbs(tmp_path, joined, by):
    table, lake = messy_table(2, 3000), tmp_path / "lake"
    source = save(table, tmp_path / "in")
    summary = overhand("shuffle", source, "--partition-by", by, "-o", lake, *joined)
    types = dict(
        duckdb.sql(
            f'select column_name, column_type from (describe select {by} from "table")'
        ).fetchall()
    )
    files = f"read_parquet('{lake}/**/*.parquet', hive_types = {types})"
    found = f"select {', '.join(table.schema.names)} from {files}"
    for one, other in [(found, 'from "table"'), ('from "table"', found)]:
        assert not duckdb.sql(f"{one} except all {other}").fetchall()
    [(folders,)] = duckdb.sql(
        f'select count(*) from (select distinct {by} from "table")'
    ).fetchall()
    assert summary["folders"] == folders == len(files_of(lake))
    for path in lake.rglob("part-*"):
        part = pq.ParquetFile(path).read()
        assert not set(by.split(",")) & set(part.schema.names)
        assert part["row"].to_pylist() == sorted(part["row"].to_pylist())


def test_five_engines_read_odd_values(tmp_path, joined):
    table = pa.table({"row": range(2 * len(ODD)), "kind": 2 * ODD, "year": [2025, 2026] * len(ODD)})
    lake = tmp_path / "deep" / "lake"
    overhand(
        "shuffle", save(table, tmp_path / "in"), "--partition-by", "year,kind", "-o", lake, *joined
    )
    assert sorted(os.listdir(tmp_path)) == ["deep", "in"] and os.listdir(lake.parent) == ["lake"]
    assert (lake / "year=2026/kind=..%2F..%2Fup/part-00000.parquet").exists()
    frames = {
        "pandas": pd.read_parquet(lake),
        "Dask": dd.read_parquet(lake).compute(),
        "Polars": pl.read_parquet(lake).to_pandas(),
        "DuckDB": duckdb.sql(f"from '{lake}/**/*.parquet'").df(),
        "pyarrow": ds.dataset(lake, partitioning="hive").to_table().to_pandas(),
        "Overhand": read_back(lake, tmp_path / "out", joined).to_pandas(),
    }
    for name, frame in frames.items():
        assert frame.sort_values("row").to_dict("list") == table.to_pydict(), name


def test_folders_of_every_type_come_back_with_it(tmp_path, joined):
    moment = datetime.datetime(2026, 10, 25, 0, 30, 0, 1500)
    columns = {
        "_text": pa.array(["007", "__HIVE_DEFAULT_PARTITION__", None]),
        "small": pa.array([-1, 2, None], pa.int8()),
        "large": pa.array([2**64 - 1, 0, None], pa.uint64()),
        "ratio": pa.array([0.1, float("-inf"), float("nan")], pa.float32()),
        "price": pa.array(
            [decimal.Decimal("1.50"), decimal.Decimal("-0.01"), None], pa.decimal128(9, 2)
        ),
        "naive": pa.array([moment, moment.replace(microsecond=0), None], pa.timestamp("us")),
        "zoned": pa.array(
            [moment, moment.replace(hour=1), None], pa.timestamp("ns", "Europe/Paris")
        ),
        "time": pa.array([moment.time(), datetime.time(), None]),
        "a/b=": pa.array([True, False, None]),
    }
    table, lake = pa.table({"row": range(3), **columns}), tmp_path / "lake"
    overhand(
        "shuffle",
        save(table, tmp_path / "in"),
        "--partition-by",
        ",".join(columns),
        "-o",
        lake,
        *joined,
    )
    found = read_back(lake, tmp_path / "out", joined)
    assert found.schema.types == table.schema.types and rows_of(found) == rows_of(table)


def test_buckets_order_and_distinct_inside_folders(tmp_path, joined):
    table, lake = messy_table(4, 5000), tmp_path / "lake"
    source, write = save(table, tmp_path / "in"), ["--partitions", 4, "--overwrite", *joined]
    overhand("shuffle", source, "--on", "number", "-o", tmp_path / "flat", *write)
    buckets = [
        set(pq.read_table(part)["row"].to_pylist())
        for part in sorted((tmp_path / "flat").glob("part-*"))
    ]
    job = ["shuffle", source, "--partition-by", "day", "--on", "number", "--sort-by", "word:desc"]
    for more, kept in [([], "true"), (["--distinct"], "row = min(row) over (partition by number)")]:
        overhand(*job, *more, "-o", lake, *write)
        rows = []
        for path in lake.rglob("part-*"):
            part = pq.ParquetFile(path).read()
            label = json.loads(part.schema.metadata[b"overhand"])
            assert path.name == f"part-{label['partition']:05}.parquet" and label["partitions"] == 4
            assert set(part["row"].to_pylist()) <= buckets[label["partition"]]
            assert (
                part["row"] == part.sort_by([("word", "descending"), ("row", "ascending")])["row"]
            )
            rows += part["row"].to_pylist()
        due = duckdb.sql(
            f'select row from "table" qualify {kept} and count(*) over () > 0'
        ).fetchall()
        assert sorted(rows) == sorted(row for (row,) in due)


def test_appending(tmp_path, joined):
    lake = tmp_path / "lake"

    def append(days, value, *more, by="year,day"):
        table = pa.table({"year": [2026] * 9, "day": (days + [0] * 9)[:9], "value": [value] * 9})
        pq.write_table(table[: len(days)], tmp_path / "new.parquet")
        return attempt(
            "shuffle",
            tmp_path / "new.parquet",
            "--partition-by",
            by,
            "--append",
            "-o",
            lake,
            *more,
            *joined,
        )

    def content():
        return duckdb.sql(f"select day, value from '{lake}/**/*.parquet' order by day").fetchall()

    assert [append(days, 1).returncode for days in ([], [1, 2], [3], [])] == [0] * 4
    before = files_of(lake)
    (lake / "year=2026/day=1/notes.txt").write_text("mine")
    for ran, words in [
        (append([4, 2], 2), "day=2 is in the lake already"),
        (append([4, 1], 2, "--overwrite"), "notes.txt is no part"),
        (append([4], "text"), '"value" is Int64'),
        (append([4], 2, by="day,year"), 'where the folders of "day" would be'),
        (append([4], 2, by="year"), "more levels"),
        (append([4], 2, "--format", "arrow"), "is no arrow file"),
    ]:
        assert ran.returncode == 1 and words in ran.stderr, ran.stderr
    assert files_of(lake) == before
    assert append([2, 4], 3, "--overwrite").returncode == 0
    assert content() == [(1, 1), (2, 3), (3, 1), (4, 3)] and (lake / "_SUCCESS").exists()
    assert sorted(os.listdir(tmp_path)) == ["lake", "new.parquet"]


def test_refusals_leave_nothing(tmp_path, joined):
    table = pa.table(
        {"id": np.arange(150_000), "blob": [b""] * 150_000, "long": ["é" * 200] * 150_000}
    )
    source = save(table, tmp_path / "in")
    for by, words in [
        ("id", "more than 100000 folders"),
        ("blob", "has the type Binary"),
        ("long", "405 bytes"),
        ("id,ID", "twice"),
    ]:
        ran = attempt("shuffle", source, "--partition-by", by, "-o", tmp_path / "out", *joined)
        assert ran.returncode == 1 and words in ran.stderr, ran.stderr
        assert os.listdir(tmp_path) == ["in"]


@pytest.mark.timeout(1800)
def test_many_folders_in_little_memory_with_few_descriptors(tmp_path):
    folders, files = (10_000, 80) if LONG else (1000, 6)
    random, rows = np.random.default_rng(0), 1 << 18
    (tmp_path / "in").mkdir()
    for file in range(files):
        noise = pa.FixedSizeBinaryArray.from_buffers(
            pa.binary(112), rows, [None, pa.py_buffer(random.bytes(112 * rows))]
        )
        table = pa.table(
            {
                "row": np.arange(rows) + file * rows,
                "folder": random.integers(0, folders, rows),
                "noise": noise,
            }
        )
        pq.write_table(table, tmp_path / f"in/{file}.parquet", use_dictionary=False)
    with cluster(tmp_path, "ucx", "--memory-limit", "128MiB") as (flags, pids):
        for pid in pids:
            resource.prlimit(pid, resource.RLIMIT_NOFILE, (128, 128))
        summary = overhand(
            "shuffle", tmp_path / "in", "--partition-by", "folder", "-o", tmp_path / "lake", *flags
        )
        print(f"{summary['seconds']:.1f} s, {peak_mib(pids)} MiB")
        assert summary["workers_lost"] == 0 and peak_mib(pids) <= 128
    assert summary["folders"] == folders == len(list((tmp_path / "lake").rglob("part-*")))
    sums = "select folder, count(*), sum(hash(row)) from '{}/**/*.parquet' group by 1 order by 1"
    ours, due = (duckdb.sql(sums.format(tmp_path / name)).fetchall() for name in ["lake", "in"])
    assert ours == due

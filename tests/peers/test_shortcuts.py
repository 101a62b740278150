"""Codes, fixed-size lists read as their items, and pages left uncompressed change no row."""

import duckdb
import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from program import overhand, parts

ROWS = 6000


def categories(rng, file):
    """Each file has other dictionaries, and in some a column has none that is small."""

    def column(names, nulls=0.0):
        return pa.array(rng.choice(names, ROWS), mask=rng.random(ROWS) < nulls)

    return {
        "same": column(["A", "N", "R"]),
        "moving": column([f"é{file + n}" * n for n in range(5)], 0.2),
        "mixed": column([f"name {n}" for n in range(3000 if file % 2 else 3)], 0.1),
        "long": column(["", "x" * 70, "y"]),
        "rare": column(["only"], 1.0 if file else 0.99),
        "bytes": column(["a", "bc"]).cast(pa.binary()),
    }


@pytest.mark.parametrize(
    "job",
    [
        "shuffle {0} --on key",
        "shuffle {0} --on moving",
        "shuffle {0} --on key,same --partitions 300",
        "merge {0} {0} --on key --partitions 300",
        "sort {0} --by same,key:desc",
        "merge {0} {0} --on key --how outer",
        "merge {0}/1.parquet {0} --on key,same --how outer",
    ],
)
def test_codes_change_no_byte_of_a_part(tmp_path, job):
    rng = np.random.default_rng(1)
    for name in ["coded", "plain"]:
        (tmp_path / name).mkdir()
    for file in range(4):
        table = pa.table({"key": rng.integers(0, 4 * ROWS, ROWS), **categories(rng, file)})
        for name in ["coded", "plain"]:
            pq.write_table(
                table, tmp_path / f"{name}/{file}.parquet", use_dictionary=name == "coded"
            )
    sent = {}
    for name in ["coded", "plain"]:
        flags = ["--workers", 2, "--nthreads", 1, "-o", tmp_path / f"{name}.out"]
        flags += [] if "--partitions" in job else ["--partitions", 4]
        sent[name] = overhand(*job.format(tmp_path / name).split(), *flags)["bytes_sent"]
    coded, plain = (parts(tmp_path / f"{name}.out") for name in ["coded", "plain"])
    assert [part.read_bytes() for part in coded] == [part.read_bytes() for part in plain]
    if job.endswith("--on key"):
        assert 0 < sent["coded"] < sent["plain"]


@pytest.mark.parametrize("null", [None, "list", "item"])
@pytest.mark.parametrize("size, item", [(2, np.int8), (3, np.float64), (257, np.float32)])
@pytest.mark.parametrize("version, statistics", [("1.0", False), ("2.0", True)])
def test_fixed_lists_come_out_as_they_went_in(tmp_path, null, size, item, version, statistics):
    rng = np.random.default_rng(size)
    is_late = np.arange(ROWS * size) == ROWS * size - 5
    items = pa.array((100 * rng.random(ROWS * size)).astype(item), mask=is_late & (null == "item"))
    mask = pa.array(np.arange(ROWS) == ROWS - 2) if null == "list" else None
    lists = pa.FixedSizeListArray.from_arrays(items, size, mask=mask)
    table = pa.table({"first": lists, "key": np.arange(ROWS), "last": lists})
    options = {"data_page_version": version, "write_statistics": statistics, "data_page_size": 5000}
    pq.write_table(table, tmp_path / "in.parquet", **options)
    overhand(
        "shuffle", tmp_path / "in.parquet", "--on", "key", "--partitions", 1, "-o", tmp_path / "out"
    )
    found = pl.read_parquet(parts(tmp_path / "out")[0])
    assert found.equals(pl.from_arrow(table))


def test_bytes_under_null_strings_change_no_byte_of_a_merge(tmp_path):
    rows = 3000
    valid = pa.array(np.arange(rows) % 3 > 0)
    full = pa.array([f"{row:2000}" for row in range(rows)])
    texts = {
        "hidden": pa.StringArray.from_buffers(rows, *full.buffers()[1:], valid.buffers()[1]),
        "clean": pa.array(full.to_pylist(), mask=~valid.to_numpy(False)),
    }
    pq.write_table(pa.table({"key": np.arange(rows)}), tmp_path / "keys.parquet")
    for name, text in texts.items():
        table = pa.table({"key": np.arange(rows), "text": text})
        with pa.ipc.new_file(tmp_path / f"{name}.arrow", table.schema) as writer:
            writer.write(table)
        sides = [tmp_path / f"{name}.arrow", tmp_path / "keys.parquet"]
        overhand("merge", *sides, "--on", "key", "--partitions", 1, "-o", tmp_path / name)
    assert parts(tmp_path / "hidden")[0].read_bytes() == parts(tmp_path / "clean")[0].read_bytes()


def test_every_engine_reads_pages_that_snappy_has_not_been_tried_on(tmp_path):
    rng = np.random.default_rng(1)
    rows = 20_000
    blobs = pa.array([rng.bytes(300) for _ in range(rows)], mask=rng.random(rows) < 0.1)
    table = pa.table({"key": rng.integers(0, 2**63, rows), "blob": blobs})
    pq.write_table(table, tmp_path / "in.parquet")
    overhand(
        "shuffle", tmp_path / "in.parquet", "--on", "key", "--partitions", 1, "-o", tmp_path / "out"
    )
    [part] = parts(tmp_path / "out")
    assert pq.read_table(part).equals(table)
    assert pl.read_parquet(part).equals(pl.from_arrow(table))
    assert duckdb.sql(f"from '{part}'").to_arrow_table().equals(table)

"""Folders and files as other engines write them, whole and damaged."""

import datetime as dt
import gzip
import os
import random
from decimal import Decimal

import duckdb
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq
import pytest
from program import attempt, cluster, overhand, parts

ROWS = range(300)
TABLE = pa.table(
    {
        "row": ROWS,
        "text": [None if row % 7 == 0 else f"é{row % 40}" for row in ROWS],
        "real": [row / 8 for row in ROWS],
        "flag": [row % 3 == 0 for row in ROWS],
        "items": [list(range(row % 4)) for row in ROWS],
    }
)


def shuffled(tmp_path, *args, key="row"):
    out = tmp_path / "out"
    overhand("shuffle", *args, "--on", key, "--partitions", 3, "-o", out, "--overwrite")
    return out


def rows(folder):
    return sorted(pq.read_table(folder).to_pylist(), key=lambda row: row["row"])


def write_arrow(path, table, new=pa.ipc.new_file, **options):
    with new(path, table.schema, options=pa.ipc.IpcWriteOptions(**options)) as writer:
        writer.write_table(table, max_chunksize=100)


def test_every_codec_and_encoding_is_read(tmp_path):
    plain = {"use_dictionary": False, "data_page_version": "2.0", "write_page_checksum": True}
    encodings = [
        {"row": "DELTA_BINARY_PACKED", "text": "DELTA_BYTE_ARRAY", "real": "BYTE_STREAM_SPLIT"},
        {"row": "BYTE_STREAM_SPLIT", "text": "DELTA_LENGTH_BYTE_ARRAY", "flag": "RLE"},
    ]
    codecs = ["none", "snappy", "gzip", "brotli", "zstd", "lz4"]
    options = [{"compression": codec} for codec in codecs] + [{"version": "1.0"}]
    options += [{**plain, "column_encoding": encoding} for encoding in encodings]
    (folder := tmp_path / "in").mkdir()
    for number, option in enumerate(options):
        pq.write_table(TABLE, folder / f"part-{number}", **option)
    for codec in [None, "lz4", "zstd"]:
        write_arrow(folder / f"{codec}.Feather", TABLE, compression=codec)
        write_arrow(folder / f"{codec}.arrows", TABLE, pa.ipc.new_stream, compression=codec)
    write_arrow(folder / "old.arrow", TABLE, use_legacy_format=True)
    pl.from_arrow(TABLE).write_ipc(folder / "polars.arrow")
    pl.from_arrow(TABLE).write_ipc_stream(folder / "polars.arrows")
    copies = len(list(folder.iterdir()))
    assert rows(shuffled(tmp_path, folder)) == [r for r in TABLE.to_pylist() for _ in range(copies)]


@pytest.mark.parametrize("output", ["parquet", "arrow"])
def test_types_that_only_arrow_has_keep_their_values(tmp_path, output):
    table = pa.table(
        {
            "row": [0, 1],
            "second": pa.array([1, None], pa.timestamp("s", "Asia/Tokyo")),
            "clock": pa.array([1, 2], pa.time32("s")),
            "day": pa.array([0, 86_400_000], pa.date64()),
            "runs": pc.run_end_encode(pa.array(["a", "a"])),
            "view": pa.array([[1], None], pa.list_view(pa.int8())),
            "half": pa.array([1.5, None], pa.float16()),
            "coded": pa.array([7, 7]).dictionary_encode(),
        }
    )
    span = pa.array([(1, 2, 3_000_000), None], pa.month_day_nano_interval())
    write_arrow(tmp_path / "in", table.append_column("span", span))
    out = shuffled(tmp_path, tmp_path / "in", "--format", output)
    if output == "arrow":
        found = pa.concat_tables(pa.ipc.open_file(part).read_all() for part in parts(out))
        assert sorted(found["span"].to_pylist(), key=bool) == span.to_pylist()[::-1]
    else:
        found = pq.read_table(out)
        spans = duckdb.sql(f"select span::text from '{out}/*.parquet' order by row").fetchall()
        assert spans == [("1 month 2 days 00:00:00.003",), (None,)]
    assert sorted(found.drop("span").to_pylist(), key=lambda r: r["row"]) == table.to_pylist()


def test_coded_seconds_stay_times(tmp_path):
    coded = pa.array([1, 1], pa.timestamp("s")).dictionary_encode()
    write_arrow(tmp_path / "in", pa.table({"row": [0, 1], "at": coded}))
    found = duckdb.sql(f"select \"at\" from '{shuffled(tmp_path, tmp_path / 'in')}/*.parquet'")
    assert found.fetchall() == [(dt.datetime(1970, 1, 1, 0, 0, 1),)] * 2


@pytest.mark.parametrize("unscaled", [3_000_000_000, 2**70])
def test_a_decimal_beyond_its_precision_is_refused(tmp_path, unscaled):
    buffers = [None, pa.py_buffer(unscaled.to_bytes(16, "little"))]
    money = pa.Array.from_buffers(pa.decimal128(9, 2), 1, buffers)
    write_arrow(tmp_path / "in", pa.table({"row": [0], "money": money}))
    ran = attempt("shuffle", tmp_path / "in", "--on", "row", "-o", tmp_path / "out")
    assert "too large for its type" in ran.stderr and not (tmp_path / "out").exists()


def frame():
    levels = pd.CategoricalDtype(["low", "unused", "mid", "high"], ordered=True)
    return pd.DataFrame(
        {
            "row": ROWS,
            "level": pd.Series(["high", "mid", "low"] * 100, dtype=levels),
            "kind": pd.Series([f"k{row % 5}" for row in ROWS], dtype="category"),
            "count": pd.Series([None if row % 4 else row for row in ROWS], dtype="Int32"),
            "at": pd.date_range("2024-03-30", periods=300, freq="h", tz="Europe/Oslo"),
            "money": [Decimal(row) / 4 for row in ROWS],
            "point": [{"x": row, "y": str(row)} for row in ROWS],
        }
    )


def test_pandas_reads_back_what_it_wrote(tmp_path):
    frame().to_parquet(tmp_path / "in.parquet", row_group_size=70)
    out = shuffled(tmp_path, tmp_path / "in.parquet")
    after = pd.read_parquet(out).sort_values("row", ignore_index=True)
    pd.testing.assert_frame_equal(after, pd.read_parquet(tmp_path / "in.parquet"))
    bounds = duckdb.sql(f"select min(level), max(level) from '{out}/*.parquet'").fetchall()
    assert bounds == [("high", "mid")]


@pytest.mark.parametrize("writer", ["pyarrow", "pandas", "polars", "duckdb"])
def test_each_engine_reads_the_output_of_every_engines_data(tmp_path, writer):
    path, source = tmp_path / "in.parquet", pa.Table.from_pandas(frame())
    source = source.append_column("view", pa.array(map(str, ROWS), pa.string_view()))
    {
        "pyarrow": lambda: pq.write_table(source, path),
        "pandas": lambda: frame().to_parquet(path),
        "polars": lambda: pl.from_arrow(source).write_parquet(path),
        "duckdb": lambda: duckdb.from_arrow(source).write_parquet(str(path)),
    }[writer]()
    out = shuffled(tmp_path, path)
    assert rows(out) == rows(path)
    types = pq.read_table(path).schema.types
    stored = [pa.large_string() if kind == pa.string_view() else kind for kind in types]
    assert pq.read_table(out).schema.types == stored
    assert pl.read_parquet(out).sort("row").equals(pl.read_parquet(path))
    before, after = (pd.read_parquet(p).sort_values("row", ignore_index=True) for p in [path, out])
    pd.testing.assert_frame_equal(after, before, check_categorical=False)
    before, after = (duckdb.sql(f"from '{p}' order by row") for p in [path, f"{out}/*.parquet"])
    assert after.types == before.types and after.to_arrow_table() == before.to_arrow_table()


def test_a_named_range_index_becomes_a_column(tmp_path):
    before = pd.DataFrame({"row": [9, 8, 7]}, pd.RangeIndex(10, 16, 2, name="id"))
    before.to_parquet(tmp_path / "in.parquet", row_group_size=2)
    after = pd.read_parquet(shuffled(tmp_path, tmp_path / "in.parquet")).sort_index()
    pd.testing.assert_frame_equal(after, before, check_index_type=False)


def test_struct_members_match_by_name_and_extension_types_must_agree(tmp_path):
    (folder := tmp_path / "in").mkdir()
    pq.write_table(pa.table({"row": [0], "s": [[{"a": 1, "b": "x"}]]}), folder / "a.pq")
    pq.write_table(pa.table({"row": [1], "s": [[{"c": True, "a": 0.5}]]}), folder / "b.pq")
    due = [[{"a": 1.0, "b": "x", "c": None}], [{"a": 0.5, "b": None, "c": True}]]
    assert [row["s"] for row in rows(shuffled(tmp_path, folder))] == due
    for name, unit in [("a.pq", "M"), ("b.pq", "D")]:
        pd.DataFrame({"row": [0], "p": [pd.Period("2024-01-01", unit)]}).to_parquet(folder / name)
    refusal = attempt("shuffle", folder, "--on", "row", "--explain").stderr
    assert all(f'pandas periods {{"freq": "{unit}"}}' in refusal for unit in "MD")


def test_categories_that_differ_between_files_neither_overflow_nor_claim_an_order(tmp_path):
    (tmp_path / "in").mkdir()
    for file in range(9):
        values = pd.Categorical([f"{file}-{row}" for row in range(100)], ordered=True)
        pd.DataFrame({"row": range(100), "kind": values}).to_parquet(tmp_path / f"in/{file}.pq")
    kinds = pq.read_table(shuffled(tmp_path, tmp_path / "in"))["kind"]
    assert len(set(kinds.to_pylist())) == 900 and not kinds.type.ordered


@pytest.mark.parametrize("writer", ["pyarrow", "polars", "duckdb"])
def test_hive_folders_become_columns(tmp_path, writer):
    table = pa.table(
        {
            "row": range(4),
            "year": [2023, 2024, 2024, 2024],
            "month": ["01", "12", "12", "12"],
            "day": [dt.date(2024, 1, 2)] * 4,
            "city": ["São Paulo", "a/b=c%", "大阪", None],
        }
    )
    keys, root = table.column_names[1:], tmp_path / "my data [1]"
    if writer == "pyarrow":
        pq.write_to_dataset(table, root, keys)
    elif writer == "polars":
        pl.from_arrow(table).write_parquet(root, partition_by=keys)
    else:
        duckdb.from_arrow(table).write_parquet(str(root), partition_by=keys)
    for inputs in [[root], [root / "**/*.parquet"], sorted(root.rglob("*.parquet"))]:
        assert rows(shuffled(tmp_path, *inputs, key="city")) == table.to_pylist()


def test_columns_are_chosen_before_anything_else_is_looked_at(tmp_path):
    (folder := tmp_path / "in").mkdir()
    pq.write_table(pa.table({"Row": [1], "zip": ["007"], "odd": [1], "v": [1]}), folder / "a.pq")
    pq.write_table(pa.table({"odd": ["x"], "Row": [2], "v": [2**60 + 1]}), folder / "b.pq")
    (folder / "c.csv").write_text("v,zip,Row\n0.5,8,3\n")
    job = ["shuffle", folder, "--on", " row", "-o", tmp_path / "no"]
    said = attempt(*job).stderr
    assert 'b.pq has the column "odd"' in said and "--types" in said
    assert 'b.pq at row 1, column "v"' in attempt(*job, "--columns", "v").stderr
    out = shuffled(tmp_path, folder, "--columns", "ZIP,odd", "--types", "odd:string")
    assert pq.read_table(out).sort_by("Row").to_pydict() == {
        "zip": ["007", None, "8"],
        "odd": ["1", "x", None],
        "Row": [1, 2, 3],
    }


def test_a_merge_explains_itself_and_runs_nothing(tmp_path):
    keys = pa.array([7] * 900 + list(range(100, 200)), pa.int32())
    pq.write_table(pa.table({"ID": keys, "a": keys, "b": keys}), tmp_path / "left.parquet")
    (tmp_path / "right.csv").write_text("id,c,d\n7,x,y\n")
    job = ["merge", tmp_path / "left.parquet", tmp_path / "right.csv", "--on", "id"]
    job += ["--left-columns", "b", "--right-columns", "d", "--partitions", 4, "-o", tmp_path / "o"]
    plan = overhand(*job, "--explain", "--scheduler", "127.0.0.1:1")
    assert [column["name"] for column in plan["schema"]] == ["b", "ID", "d"]
    assert plan["skew"]["top_key"] == ["7"] and 3.6 < plan["skew"]["largest_over_mean"] < 3.9
    assert "ID: Int32, cast to Int64" in attempt(*job, "--explain").stdout
    assert len(list(tmp_path.iterdir())) == 2
    assert overhand(*job)["rows"] == 900


def test_over_2_gib_of_strings_fit_one_partition(tmp_path):
    values = pa.DictionaryArray.from_arrays([0] * 2048, ["x" * 65536]).dictionary_decode()
    pq.write_table(pa.table({"k": [1] * 2048, "v": values}), tmp_path / "in.pq", row_group_size=256)
    job = ["sort", *[tmp_path / "in.pq"] * 17, "--by", "k", "--partitions", 1]
    overhand(*job, "-o", tmp_path / "out")
    batches = pq.ParquetFile(parts(tmp_path / "out")[0]).iter_batches(1024, columns=["v"])
    assert sum(pc.sum(pc.binary_length(batch[0])).as_py() for batch in batches) == 17 << 27


def test_damaged_files_never_crash_a_worker_or_hang_a_job(tmp_path):
    table = TABLE.append_column("coded", TABLE["text"].dictionary_encode()).slice(0, 150)
    pq.write_table(table, tmp_path / "a.parquet", row_group_size=100)
    pq.write_table(table, tmp_path / "b.parquet", compression="zstd", data_page_version="2.0")
    write_arrow(tmp_path / "c.arrow", table)
    write_arrow(tmp_path / "d.arrows", table, pa.ipc.new_stream, compression="lz4")
    pyarrow.csv.write_csv(TABLE.drop("items"), tmp_path / "e.csv")
    (tmp_path / "f.csv.gz").write_bytes(gzip.compress((tmp_path / "e.csv").read_bytes()))
    pl.from_arrow(table).write_ndjson(tmp_path / "g.jsonl")
    whole = [(path.name, path.read_bytes()) for path in sorted(tmp_path.iterdir())]
    refused, seeds = 0, range(5000 if os.environ.get("OVERHAND_TEST_LONG") else 280)
    with cluster(tmp_path, "tcp") as (flags, _):
        for seed in seeds:
            (name, content), chance = whole[seed % len(whole)], random.Random(seed)
            content = bytearray(content)
            if chance.random() < 0.2:
                del content[chance.randrange(len(content)) :]
            for _ in range(chance.choice([1, 1, 4]) * bool(content)):
                content[chance.randrange(len(content))] ^= 1 << chance.randrange(8)
            (tmp_path / name).write_bytes(content)
            job = ["shuffle", tmp_path / name, "--on", "row", "-o", tmp_path / "out", "--overwrite"]
            ran = attempt(*job, *flags, "--json")
            assert ran.returncode in (0, 1) and "panic" not in ran.stderr, (seed, ran)
            assert '"internal"' not in ran.stdout, (seed, ran)
            refused += ran.returncode
    assert refused > len(seeds) / 4

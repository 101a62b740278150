"""Old and new readers open the outputs, and skip the row groups that a filter rules out."""

import math
import os
import struct
import subprocess
import sys
from decimal import Decimal
from pathlib import Path

import duckdb
import pandas as pd
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq
import pytest
from program import overhand, parts

NUMBERS = pa.array([1, None, 3])
TEXTS = pa.array(["é", None, "text that is too long for a view"])
MONEY = [Decimal("1.25"), None, Decimal("-3.00")]
INTEGERS = [f"{sign}int{bits}" for sign in ["", "u"] for bits in [8, 16, 32, 64]]
TIMES = [pa.timestamp("ms"), pa.timestamp("us", "UTC"), pa.time64("us"), pa.duration("us")]
COLUMNS = {
    "k": pa.array([1, 2, 3]),
    **{str(kind): NUMBERS.cast(kind) for kind in [*INTEGERS, "bool", "float", "double", *TIMES]},
    **{kind: TEXTS.cast(kind) for kind in ["string", "large_string", "binary"]},
    "nanos": pa.array([1000, None, 3000], pa.timestamp("ns")),
    "date": pa.array([1, None, 3], pa.date32()),
    "odd": pa.array([math.nan, -0.0, math.inf]),
    "half": NUMBERS.cast(pa.float16()),
    "fixed": pa.array([b"ab", None, b"cd"], pa.binary(2)),
    "category": TEXTS.dictionary_encode(),
    "decimal": pa.array(MONEY, pa.decimal128(30, 2)),
    "decimal256": pa.array(MONEY, pa.decimal256(50, 2)),
    "list": pa.array([[0.5, None], None, []]),
    "vector": pa.array([[0.5, 1], [2, 3], [4, 5]], pa.list_(pa.float32(), 2)),
    "struct": pa.array([{"x": 0.5, "s": "a"}, None, {"x": None, "s": "b"}]),
    "map": pa.array([[("a", 0.5)], None, []], pa.map_(pa.string(), pa.float64())),
    "null": pa.nulls(3),
    "records": pa.array([[{"on": True, "n": [1, None]}, None], [{"on": None, "n": []}] * 40, None]),
    "empty": pa.array([[], None, [None]], pa.list_(pa.string())),
    "categories": pa.ListArray.from_arrays([0, 1, 2, 3], TEXTS.dictionary_encode()),
}
# Each type that old readers do not know by name, with the one that they can take it for.
NEWER = {
    "view": (TEXTS, pa.string_view()),
    "binary_view": (TEXTS.cast(pa.binary()), pa.binary_view()),
    "views": (pa.array([["a"], None, []]), pa.list_(pa.string_view())),
    "decimal32": (pa.array(MONEY, pa.decimal128(5, 2)), pa.decimal32(5, 2)),
    "decimal64": (pa.array(MONEY, pa.decimal128(15, 2)), pa.decimal64(15, 2)),
}
# What a reader cannot read in pyarrow's own files either.
UNSUPPORTED = {
    ("old", "polars"): ["decimal256"],
    ("old", "pyarrow"): ["half"],
    ("old", "duckdb"): [],
    ("new", "polars"): ["decimal256"],
    ("new", "pyarrow"): [],
    ("new", "duckdb"): [],
    ("new", "fastparquet"): ["time64[us]"],
}


def python(age):
    if age == "old" and "OVERHAND_OLD_PYTHON" not in os.environ:
        pytest.skip(
            "OVERHAND_OLD_PYTHON names no Python with old readers; scripts/test --all makes one"
        )
    return os.environ["OVERHAND_OLD_PYTHON"] if age == "old" else sys.executable


@pytest.mark.parametrize("age, reader", UNSUPPORTED)
def test_a_reader_finds_in_an_output_what_it_does_in_pyarrows_file(tmp_path, age, reader):
    common = {name: COLUMNS[name] for name in COLUMNS if name not in UNSUPPORTED[age, reader]}
    newer = {name: values.cast(kind) for name, (values, kind) in NEWER.items()}
    older = {name: values for name, (values, _) in NEWER.items()}
    pq.write_table(pa.table(common | newer), tmp_path / "in.parquet")
    pq.write_table(pa.table(common | older), tmp_path / "due.parquet", data_page_version="1.0")
    check = [
        python(age),
        Path(__file__).with_name("read_back.py"),
        reader,
        tmp_path / "due.parquet",
    ]
    # A table from pandas makes the result describe every column in pandas' terms.
    pd.DataFrame({"k": [1, 2, 3]}).to_parquet(tmp_path / "pandas.parquet")
    for job, *flags in [
        ["shuffle", "--on", "k"],
        ["sort", "--by", "k,double,string,bool,decimal"],
        ["merge", tmp_path / "pandas.parquet", "--on", "k"],
    ]:
        overhand(job, tmp_path / "in.parquet", *flags, "--partitions", 1, "-o", tmp_path / job)
        ran = subprocess.run([*check, *parts(tmp_path / job)], capture_output=True, text=True)
        assert ran.returncode == 0, ran.stderr


@pytest.mark.parametrize("age", ["old", "new"])
@pytest.mark.parametrize("reader", ["polars", "pyarrow", "duckdb"])
def test_uuids_and_json_stay_so_through_two_jobs_and_open_as_before(tmp_path, age, reader):
    source = tmp_path / "in.parquet"
    rows = "select 1 k, uuid() u, '{}'::json j, [uuid()] l, {'j': '[1]'::json} s"
    duckdb.sql(rows).write_parquet(str(source))
    overhand("shuffle", source, "--on", "k", "-o", tmp_path / "once")
    overhand("sort", tmp_path / "once", "--by", "u", "-o", tmp_path / "twice")
    [part] = parts(tmp_path / "twice")
    assert duckdb.read_parquet(str(part)).types == duckdb.read_parquet(str(source)).types
    if reader == "polars":
        # It takes DuckDB's JSON for bytes, and an output's for the text that it is.
        as_text = duckdb.read_parquet(str(source)).select("k, u, j::text j, l, {'j': s.j::text} s")
        as_text.write_parquet(str(source := tmp_path / "text.parquet"))
    check = [python(age), Path(__file__).with_name("read_back.py"), reader, source, part]
    ran = subprocess.run(check, capture_output=True, text=True)
    assert ran.returncode == 0, ran.stderr


@pytest.mark.parametrize("kind", [pa.float16(), pa.float32(), pa.float64()])
def test_the_bounds_of_floats_keep_the_rules_for_zeros_and_nan(tmp_path, kind):
    values = {"above": [0.0, 2.0], "below": [-2.0, -0.0], "nan": [1.0, math.nan]}
    columns = {name: pa.array(pair).cast(kind) for name, pair in values.items()}
    nested = pa.StructArray.from_arrays(columns.values(), columns.keys())
    pq.write_table(pa.table({"k": [1, 1], **columns, "nested": nested}), tmp_path / "in")
    overhand("shuffle", tmp_path / "in", "--on", "k", "-o", tmp_path / "out")
    group = pq.read_metadata(parts(tmp_path / "out")[0]).row_group(0)

    def bounds(leaf):
        stated = group.column(leaf).statistics
        if stated.has_min_max:
            pair = [stated.min, stated.max]
            return [struct.unpack("<e", b)[0] if isinstance(b, bytes) else b for b in pair]

    assert repr([bounds(leaf) for leaf in range(1, 7)]) == repr(
        [[-0.0, 2.0], [-2.0, 0.0], None] * 2
    )


def test_a_sorted_output_states_its_order_and_pyarrow_prunes_it_by_a_float(tmp_path):
    rows = 1_200_000
    floats = pa.array(range(rows)).cast(pa.float64())
    nested = pa.StructArray.from_arrays([pa.nulls(rows, pa.int8())] * 2, ["a", "b"])
    pq.write_table(pa.table({"nested": nested, "x": floats}), tmp_path / "in")
    overhand("sort", tmp_path / "in", "--by", "x:desc", "--partitions", 1, "-o", tmp_path / "out")
    [part] = ds.dataset(parts(tmp_path / "out")).get_fragments()
    assert part.num_row_groups > 1 == len(part.split_by_row_group(ds.field("x") < 10.0))
    group = part.metadata.row_group(0)
    assert group.sorting_columns == (pq.SortingColumn(2, descending=True, nulls_first=False),)
    assert group.column(2).has_column_index
    assert all(group.column(leaf).has_offset_index for leaf in range(3))

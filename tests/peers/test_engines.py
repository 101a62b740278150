"""Other engines write Overhand's inputs, read its outputs, and agree on its partitions."""

import datetime as dt
import struct
from decimal import Decimal

import duckdb
import mmh3
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from program import overhand, parts

ROWS = range(400)


def some(value, kind=None):
    return pa.array([None if row % 11 == 5 else value(row) for row in ROWS], kind)


def shuffle(source, keys, output):
    overhand("shuffle", source, "--on", keys, "--partitions", 7, "--output", output)


def long(value):
    return struct.pack("<q", value)


def shortest(unscaled):
    length = (unscaled + (unscaled < 0)).bit_length() // 8 + 1
    return unscaled.to_bytes(length, "big", signed=True)


EPOCH = dt.datetime(1970, 1, 1)
KEYS = {
    "int": (some(lambda row: row * 7919 - 10**6, pa.int32()), long),
    "uint": (some(lambda row: 2**64 - 1 - row, pa.uint64()), lambda v: struct.pack("<Q", v)),
    "bool": (some(lambda row: row % 3 == 0), long),
    "float": (some(lambda row: (row - 9) / -8, pa.float32()), lambda v: struct.pack("<d", v + 0.0)),
    "text": (some(lambda row: "ü" * (row % 9) + str(row)).dictionary_encode(), str.encode),
    "bytes": (some(lambda row: bytes(range(row % 13))), bytes),
    "decimal": (
        some(lambda row: Decimal(row**3 - 5000) / 100, pa.decimal128(12, 2)),
        lambda value: shortest(int(value * 100)),
    ),
    "date": (some(lambda row: row - 200, pa.date32()), lambda v: long((v - EPOCH.date()).days)),
    "time": (
        some(lambda row: (row - 200) * 999_999, pa.timestamp("ms")),
        lambda value: long((value - EPOCH) // dt.timedelta(microseconds=1)),
    ),
}


@pytest.mark.parametrize("keys", [*KEYS, "text,int,decimal"])
def test_mmh3_agrees_on_every_rows_partition(tmp_path, keys):
    pq.write_table(pa.table({name: key[0] for name, key in KEYS.items()}), tmp_path / "in.parquet")
    shuffle(tmp_path / "in.parquet", keys, tmp_path / "out")
    rows = 0
    for index, part in enumerate(parts(tmp_path / "out")):
        for row in pq.read_table(part).to_pylist():
            folded = 0
            for key in keys.split(","):
                folded = 31 * folded + (
                    0 if row[key] is None else mmh3.hash(KEYS[key][1](row[key]))
                )
            assert (folded & 0x7FFFFFFF) % 7 == index, row
            rows += 1
    assert rows == len(ROWS)


def test_pyarrow_reads_back_what_it_wrote(tmp_path):
    point = pa.struct([("x", pa.float64()), ("tags", pa.list_(pa.string()))])
    table = pa.table(
        {
            "row": pa.array(ROWS),
            **{name: key[0] for name, key in KEYS.items()},
            "wide": some(lambda row: Decimal(row) / 8, pa.decimal256(50, 3)),
            "zoned": some(lambda row: row, pa.timestamp("us", "Europe/Oslo")),
            "zoned_seconds": some(lambda row: row, pa.timestamp("s", "Asia/Tokyo")),
            "span": some(lambda row: row, pa.duration("s")),
            "view": some(lambda row: "long enough for a buffer " * (row % 3), pa.string_view()),
            "point": some(lambda row: {"x": row / 3, "tags": ["a", None][: row % 3]}, point),
            "map": some(lambda row: [("k", row)], pa.map_(pa.string(), pa.int16())),
            "vector": pa.array([[row, -row] for row in ROWS], pa.list_(pa.float32(), 2)),
            "uuid": some(lambda row: row.to_bytes(16, "big"), pa.uuid()),
            "nothing": pa.nulls(len(ROWS)),
        },
        metadata={"origin": "test"},
    )
    pq.write_table(table, tmp_path / "in.parquet", row_group_size=90)
    shuffle(tmp_path / "in.parquet", "text", tmp_path / "out")
    before, after = pq.read_table(tmp_path / "in.parquet"), pq.read_table(tmp_path / "out")
    stored = [pa.large_string() if t == pa.string_view() else t for t in before.schema.types]
    assert after.schema.types == stored
    assert after.schema.metadata[b"origin"] == b"test"
    assert sorted(after.to_pylist(), key=lambda row: row["row"]) == before.to_pylist()


def test_polars_reads_back_what_it_wrote(tmp_path):
    frame = pl.DataFrame({"row": ROWS}).with_columns(
        label=(pl.col("row") % 3).cast(pl.String).cast(pl.Enum(["2", "1", "0", "unused"])),
        category=(pl.col("row") % 5).cast(pl.String).cast(pl.Categorical),
        items=pl.int_ranges(pl.col("row") % 4),
        money=pl.col("row").cast(pl.Decimal(10, 2)),
    )
    frame.write_parquet(tmp_path / "in.parquet")
    shuffle(tmp_path / "in.parquet", "category", tmp_path / "out")
    after = pl.read_parquet(tmp_path / "out").sort("row")
    assert after.schema == frame.schema and after.equals(frame)


def test_duckdb_reads_back_what_it_wrote(tmp_path):
    duckdb.sql(
        f"""copy (select range as id, to_months(range::int) + to_days(2) + to_seconds(range) span,
            [to_months(1) + to_days(range::int)] spans,
            uuid() uuid, (range / 4)::decimal(4, 1) small,
            {{'a': range, 'b': [range::text]}} record, '[1]'::json json, time '01:02:03' clock
            from range(400)) to '{tmp_path}/in.parquet'"""
    )
    shuffle(tmp_path / "in.parquet", "uuid", tmp_path / "out")
    before, after = (
        duckdb.sql(f"from '{tmp_path}/{name}' order by id")
        for name in ["in.parquet", "out/*.parquet"]
    )
    assert after.types == before.types
    assert (
        after.select("columns(*)::text").fetchall() == before.select("columns(*)::text").fetchall()
    )


def test_sparks_distant_times_survive(tmp_path):
    times = [dt.datetime(1, 1, 1), dt.datetime(9999, 12, 31, 1, 2, 3, 4)]
    times = pa.array(times, pa.timestamp("us", "UTC"))
    table = pa.table({"k": [1, 1], "time": times})
    with pq.ParquetWriter(
        tmp_path / "in.parquet",
        table.schema,
        use_deprecated_int96_timestamps=True,
        store_schema=False,
    ) as writer:
        writer.write(table)
        writer.add_key_value_metadata({"org.apache.spark.version": "3.5.0"})
    shuffle(tmp_path / "in.parquet", "k", tmp_path / "out")
    assert pq.read_table(tmp_path / "out")["time"].to_pylist() == times.to_pylist()


def test_other_int96_times_keep_their_nanoseconds_or_are_refused(tmp_path):
    options = {"use_deprecated_int96_timestamps": True, "store_schema": False}
    fine = pa.table({"k": [1, 1], "time": pa.array([-1, 10**18 + 1], pa.timestamp("ns"))})
    pq.write_table(fine, tmp_path / "fine.parquet", **options)
    shuffle(tmp_path / "fine.parquet", "k", tmp_path / "out")
    assert pq.read_table(tmp_path / "out")["time"].equals(fine["time"])
    distant = pa.table({"k": [1], "times": [[dt.datetime(9999, 12, 31)]]})
    pq.write_table(distant, tmp_path / "distant.parquet", **options)
    with pytest.raises(AssertionError, match="outside the years"):
        shuffle(tmp_path / "distant.parquet", "k", tmp_path / "refused")


def test_dates_stay_dates_and_categories_keep_their_order(tmp_path):
    levels = pa.DictionaryArray.from_arrays([1, 0], ["low", "high"], ordered=True)
    table = pa.table({"k": [1, 1], "day": pa.array([0, 86_400_000], pa.date64()), "level": levels})
    pq.write_table(table, tmp_path / "in.parquet")
    shuffle(tmp_path / "in.parquet", "k", tmp_path / "out")
    assert str(duckdb.sql(f"select day from '{tmp_path}/out/*.parquet'").types[0]) == "DATE"
    after = pq.read_table(tmp_path / "out")["level"]
    assert after.to_pylist() == ["high", "low"] and after.type.ordered
    assert [part.dictionary.to_pylist() for part in after.chunks if len(part)] == [["low", "high"]]

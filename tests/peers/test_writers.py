"""What a writer meant, by its metadata or despite its slips, is still true of the result."""

import datetime as dt
import json
import struct
import uuid

import fastparquet
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from program import attempt, overhand

SPARK = "org.apache.spark."


def write(path, columns, footer=None, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    table = pa.table(columns)
    with pq.ParquetWriter(path, table.schema, store_schema=not footer, **options) as writer:
        writer.write_table(table)
        writer.add_key_value_metadata(footer or {})
    return path


def run(tmp_path, *job):
    overhand(*job, "--on", "k", "--partitions", 1, "-o", tmp_path / "out", "--overwrite")
    return tmp_path / "out/part-00000.parquet"


def test_sparks_int96_times_meet_other_instants(tmp_path):
    when = [dt.datetime(2021, 3, 4, 5, tzinfo=dt.UTC)]
    footer = {f"{SPARK}version": "3.4.1"}
    write(tmp_path / "in/a.parquet", {"k": [1], "t": when})
    write(tmp_path / "in/b.parquet", {"k": [1], "t": when}, footer, flavor="spark")
    found = pq.read_table(
        run(tmp_path, "merge", tmp_path / "in", write(tmp_path / "r", {"k": [1]}))
    )
    assert found["t"].to_pylist() == when * 2
    assert found.schema.metadata[f"{SPARK}version".encode()] == b"3.4.1"


@pytest.mark.parametrize(
    "footer", [{"version": "2.4.8"}, {"version": "3.3.0", "legacyDateTime": ""}]
)
def test_each_files_calendar_is_applied_to_its_own_dates(tmp_path, footer):
    day = dt.date(1500, 1, 1)
    # The Julian calendar was then nine days behind.
    stored = day + dt.timedelta(9)
    footer = {SPARK + key: value for key, value in footer.items()}
    write(tmp_path / "in/a.parquet", {"k": [1], "d": [stored], "l": [[stored]]}, footer)
    write(tmp_path / "in/b.parquet", {"k": [2], "d": [day], "l": [[day]]})
    found = pq.read_table(run(tmp_path, "shuffle", tmp_path / "in"))
    assert found.to_pydict() == {"k": [1, 2], "d": [day] * 2, "l": [[day]] * 2}
    marks = {key: value for key, value in found.schema.metadata.items() if b"spark" in key}
    assert list(marks) == [f"{SPARK}version".encode()] and min(marks.values()) >= b"3.1"


def test_an_early_legacy_time_needs_its_writers_zone(tmp_path):
    stored = dt.datetime(1800, 1, 1, 17, tzinfo=dt.UTC)
    path = write(tmp_path / "in.parquet", {"k": [1], "t": [stored]}, {f"{SPARK}version": "2.4.8"})
    assert "--spark-zone" in attempt("head", path).stderr
    found = pq.read_table(run(tmp_path, "shuffle", path, "--spark-zone", "America/New_York"))
    # Noon in New York, whose mean time was 4:56:02 behind Greenwich.
    assert found["t"].to_pylist() == [stored.replace(hour=16, minute=56, second=2)]


def test_distant_int96_times_are_read_in_microseconds_when_asked(tmp_path):
    times = [dt.datetime(2020, 1, 1), dt.datetime(4712, 12, 31)]
    path = write(tmp_path / "in.parquet", {"k": [1, 2], "t": times}, {"by": "hive"}, flavor="spark")
    assert "--types" in attempt("head", path).stderr
    found = pq.read_table(run(tmp_path, "shuffle", path, "--types", "t:timestamp"))
    assert found["t"].to_pylist() == times


def test_an_int96_times_text_does_not_depend_on_the_rows_beside_it(tmp_path):
    def stored(nanos_of_day, day):
        return struct.pack("<qI", nanos_of_day, 2_440_588 + day)

    path = tmp_path / "in.parquet"
    times = pa.array([123_456_789, 1], pa.timestamp("ns"))
    plain = {
        "compression": "none",
        "use_dictionary": False,
        "use_deprecated_int96_timestamps": True,
    }
    write(path, {"k": [1, 2], "t": times}, {"by": "hive"}, **plain)
    last_day = (dt.date(9999, 12, 31) - dt.date(1970, 1, 1)).days
    path.write_bytes(path.read_bytes().replace(stored(1, 0), stored(0, last_day)))
    near, far = pq.read_table(run(tmp_path, "shuffle", path, "--types", "t:string"))[
        "t"
    ].to_pylist()
    assert near.endswith("00:00:00.123456789") and far.startswith("9999-12-31")
    assert "1677 to 2262" in attempt("head", path, "--types", "t:int64").stderr


def test_fastparquets_fixed_bytes_are_read_despite_their_padding(tmp_path):
    values = [b"abc", b"xyz"] * 3 + [b"end"]
    frame = pd.DataFrame({"k": range(7), "s": values})
    fastparquet.write(str(tmp_path / "in.parquet"), frame, fixed_text={"s": 3})
    found = pq.read_table(run(tmp_path, "shuffle", tmp_path / "in.parquet"))
    assert found["s"].to_pylist() == values


@pytest.mark.parametrize("writer", ["pyarrow", "fastparquet"])
@pytest.mark.parametrize("reader", ["pyarrow", "fastparquet"])
def test_pandas_types_outlive_mixing_choosing_and_merging(tmp_path, writer, reader):
    sizes = pd.CategoricalDtype(["S", "M", "L"], ordered=True)
    frame = pd.DataFrame(
        {
            "k": [1, 2],
            "n": pd.array([2**60 + 1, None], "Int64"),
            "ok": pd.array([None, True], "boolean"),
            "size": pd.Series(["L", "S"], dtype=sizes),
            "at": pd.date_range("2024-01-01", periods=2, tz="Asia/Tokyo"),
        }
    )
    write(tmp_path / "in/a.parquet", {"k": [0], "n": pa.array([5], pa.int8())})
    frame.to_parquet(tmp_path / "in/b.parquet", engine=writer)
    other = write(tmp_path / "other.parquet", {"k": [1, 2], "n": ["x", "y"], "f": [0.5, None]})

    def read(*job):
        return pd.read_parquet(run(tmp_path, *job), engine=reader)

    mixed = read("shuffle", tmp_path / "in", "--columns", "size,n")
    assert mixed["n"].tolist() == [5, 2**60 + 1, pd.NA] and mixed["size"].dtype == sizes
    merged = read("merge", other, tmp_path / "in/b.parquet").rename(columns={"n_right": "n"})
    assert merged["n_left"].tolist() == ["x", "y"]
    pd.testing.assert_frame_equal(merged[["n", "ok"]], frame[["n", "ok"]])
    assert list(map(str, merged["at"])) == list(map(str, frame["at"]))
    assert merged["size"].tolist() == ["L", "S"] and merged["size"].dtype == sizes


def test_fastparquet_opens_pandas_integers_that_have_gained_nulls(tmp_path):
    write(tmp_path / "in/b.parquet", {"k": [2], "m": pa.array([None], pa.int64())})
    frame = pd.DataFrame({"k": [1], "n": [7], "m": [8], "ok": [True]})
    frame.to_parquet(tmp_path / "in/a.parquet")
    sides = [tmp_path / "in/a.parquet", write(tmp_path / "right", {"k": [2]})]
    for job in [["shuffle", tmp_path / "in"], ["merge", *sides, "--how", "outer"]]:
        found = pd.read_parquet(run(tmp_path, *job), engine="fastparquet")
        assert found[["n", "m", "ok"]].isna().values.tolist() == [[False] * 3, [True] * 3]


def test_an_index_that_partitioning_has_lost_is_named(tmp_path):
    frame = pd.DataFrame({"k": [1, 2, 3], "g": list("xyx")}, pd.RangeIndex(1, 4, name="id"))
    frame.to_parquet(tmp_path / "in", partition_cols=["g"])
    assert 'index "id"' in attempt("head", tmp_path / "in", "--strict").stderr
    overhand("head", tmp_path / "in", "--strict", "--columns", "k,g")


def test_counts_of_periods_or_intervals_meet_only_their_like(tmp_path):
    def interval(name, kind):
        fields = [{"name": "k", "type": f"interval {kind}", "nullable": True, "metadata": {}}]
        footer = {f"{SPARK}sql.parquet.row.metadata": json.dumps({"fields": fields})}
        return write(tmp_path / name, {"k": [648]}, footer)

    pd.DataFrame({"k": pd.PeriodIndex(["2024-01"], freq="M")}).to_parquet(tmp_path / "periods")
    plain, days = write(tmp_path / "plain", {"k": [648]}), interval("days", "day")
    overhand("head", days, interval("hours", "hour to second"))
    assert "Spark intervals in months" in attempt("head", days, interval("years", "year")).stderr
    for counts, name in [(tmp_path / "periods", "pandas periods"), (days, "Spark intervals")]:
        assert name in attempt("head", plain, counts).stderr
        assert name in attempt("merge", plain, counts, "--on", "k", "--explain").stderr
        assert name in attempt("head", counts, "--types", "k:string").stderr
        merged = run(tmp_path, "merge", counts, plain, "--types", "k:int64")
        assert pd.read_parquet(merged)["k"].tolist() == [648]


def test_geoparquet_follows_its_column_and_refuses_two_coordinate_systems(tmp_path):
    def shapes(name, code):
        note = {
            "encoding": "WKB",
            "bbox": [0, 0, 1, 1],
            "crs": {"name": name, "id": {"code": code}},
        }
        geo = {"version": "1.0.0", "primary_column": "g", "columns": {"g": note}}
        return write(tmp_path / "in" / name, {"k": [1], "g": [b"\1"]}, {"geo": json.dumps(geo)})

    part = run(tmp_path, "merge", shapes("a", 4326), shapes("b", 3857))
    geo = json.loads(pq.read_metadata(part).metadata[b"geo"])
    systems = {name: note["crs"]["name"] for name, note in geo["columns"].items()}
    assert systems == {"g_left": "a", "g_right": "b"} and geo["primary_column"] == "g_left"
    assert "bbox" not in geo["columns"]["g_left"]
    assert "coordinate system" in attempt("head", tmp_path / "in").stderr


def test_names_that_differ_only_in_case_meet_in_files_folders_and_structs(tmp_path):
    write(tmp_path / "in/DAY=9/a.parquet", {"k": [1], "Day": [1], "s": [{"x": 1}]})
    write(tmp_path / "in/day=2/b.parquet", {"K": [2], "S": [{"X": 2}]})
    (tmp_path / "in/e.csv").write_text("K,DAY\n3,3\n")
    found = pq.read_table(run(tmp_path, "shuffle", tmp_path / "in")).sort_by("k")
    assert found.to_pydict() == {"k": [1, 2, 3], "Day": [1, 2, 3], "s": [{"x": 1}, {"x": 2}, None]}


def test_names_that_differ_only_in_case_get_suffixes_in_a_merge(tmp_path):
    left = write(tmp_path / "left", {"k": [1], "Name": ["a"], "x": [1], "X": [2]})
    right = write(tmp_path / "right", {"K": [1], "name": ["b"]})
    overhand("merge", left, right, "--left-on", "k", "--right-on", "K", "-o", tmp_path / "out")
    due = {"k": [1], "Name_left": ["a"], "x": [1], "X": [2], "name_right": ["b"]}
    assert pq.ParquetFile(tmp_path / "out/part-00000.parquet").read().to_pydict() == due


def test_a_uuid_becomes_its_usual_text(tmp_path):
    keys = [uuid.UUID(int=number**30) for number in [1, 17]]
    left = write(tmp_path / "left", {"k": pa.array([key.bytes for key in keys], pa.uuid())})
    right = write(tmp_path / "right", {"k": list(map(str, keys))})
    found = pq.read_table(run(tmp_path, "merge", left, right, "--types", "k:string"))
    assert found["k"].to_pylist() == list(map(str, keys))


@pytest.mark.parametrize("statistics", [True, False])
def test_unsigned_keys_meet_signed_ones_whatever_their_size(tmp_path, statistics):
    right = write(tmp_path / "right", {"k": [-2, 7]})
    for largest, kind in [(2**64 - 2, pa.decimal128(20)), (2**63 - 1, pa.int64())]:
        keys = pa.array([largest, 7], pa.uint64())
        left = write(tmp_path / "left", {"k": keys}, write_statistics=statistics)
        found = pq.read_table(run(tmp_path, "merge", left, right, "--how", "outer"))["k"]
        assert found.to_pylist() == [largest, 7, -2] and found.type == kind


def dictionary_at_zero(footer, chunk):
    chunk.data_page_offset = chunk.dictionary_page_offset or chunk.data_page_offset
    chunk.dictionary_page_offset = 0


def dictionary_behind_the_data(footer, chunk):
    dictionary_at_zero(footer, chunk)
    chunk.dictionary_page_offset = chunk.data_page_offset + 9


def size_without_the_dictionarys_header(footer, chunk):
    footer.created_by = "parquet-mr version 1.2.8 (build 0)"
    chunk.total_compressed_size -= 13 * bool(chunk.dictionary_page_offset)


def size_too_large(footer, chunk):
    chunk.total_compressed_size += 11


def wrong_total(footer, chunk):
    footer.num_rows = 100


def short_statistics(footer, chunk):
    chunk.statistics.max_value = chunk.statistics.max = b"\1"


@pytest.mark.parametrize(
    "slip",
    [
        dictionary_at_zero,
        dictionary_behind_the_data,
        size_without_the_dictionarys_header,
        size_too_large,
        wrong_total,
        short_statistics,
    ],
)
def test_an_old_writers_slip_in_the_footer_is_mended(tmp_path, slip):
    table = pa.table({"k": range(250), "s": [f"s{row % 7}" for row in range(250)]})
    path = tmp_path / "in.parquet"
    pq.write_table(table, path, row_group_size=100, use_dictionary=["s"], store_schema=False)
    footer, whole = fastparquet.ParquetFile(str(path)).fmd, path.read_bytes()
    for group in footer.row_groups:
        for column in group.columns:
            slip(footer, column.meta_data)
    pages = whole[: -8 - struct.unpack("<I", whole[-8:-4])[0]]
    changed = bytes(footer.to_bytes())
    path.write_bytes(pages + changed + struct.pack("<I", len(changed)) + b"PAR1")
    assert pq.ParquetFile(path).read().equals(table)
    assert pq.read_table(run(tmp_path, "shuffle", path)).equals(table)

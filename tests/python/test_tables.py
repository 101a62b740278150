"""Jobs from Python: on files, on other libraries' tables, and on datasets."""

import datetime
import decimal
import os
import secrets
import signal
import subprocess
import sys
import uuid

import duckdb
import numpy as np
import overhand
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from processes import marked, until


def sales(rows=20_000, seed=0):
    random = np.random.default_rng(seed)
    keys = pa.array(random.integers(0, 500, rows), mask=random.random(rows) < 0.05)
    return pa.table(
        {"row": np.arange(rows), "key": keys, "city": random.choice(["Oslo", "Lima", "大阪"], rows)}
    )


def parts(folder):
    return pa.concat_tables(pq.read_table(part) for part in sorted(folder.glob("part-*")))


def test_flags_are_keywords_and_failures_have_codes(tmp_path, capsys):
    source, out = tmp_path / "-in, put.csv", tmp_path / "out"
    source.write_text("zip,price\n007,1.5\n8,n/a\n007,-\n")
    reading = {"types": {"zip": "string", "price": "decimal(9,2)"}, "null": ["n/a", "-"]}
    summary = overhand.sort(
        source, by=[("zip", "desc"), "price"], output=out, progress=True, **reading
    )
    assert summary["rows"] == 3 and "% |" in capsys.readouterr().err
    assert parts(out).to_pydict() == {
        "zip": ["8", "007", "007"],
        "price": [None, decimal.Decimal("1.50"), None],
    }
    for flags, code in [
        ({"on": "zip"}, "output_exists"),
        ({"on": "no"}, "bad_key"),
        ({"no": 1}, "usage"),
        ({"on": "zip", "seed": 0}, "usage"),
    ]:
        with pytest.raises(overhand.Error) as raised:
            overhand.shuffle(source, output=out, **reading, **flags)
        assert raised.value.code == code, raised.value
    with pytest.warns(overhand.JobWarning, match="more than once"):
        assert (
            overhand.shuffle([source, source], "zip", explain=True, **reading)["kind"] == "shuffle"
        )


def test_ctrl_c_cancels_a_job(tmp_path):
    pq.write_table(pa.table({"key": np.arange(600_000) % 5}), tmp_path / "in.parquet")
    script = "import overhand; overhand.merge('in.parquet', 'in.parquet', 'key', output='out')"
    mark = secrets.token_hex()
    running = subprocess.Popen(
        [sys.executable, "-c", script],
        cwd=tmp_path,
        env={**os.environ, "MARK": mark},
        stderr=subprocess.PIPE,
    )
    until(lambda: list(tmp_path.glob(".out.*/attempts/part-*")))
    running.send_signal(signal.SIGINT)
    assert b"KeyboardInterrupt" in running.communicate()[1]
    assert not marked(mark) and os.listdir(tmp_path) == ["in.parquet"]


@pytest.mark.parametrize(
    ("job", "flags"),
    [
        ("shuffle", {"on": "key", "sort_by": "city"}),
        ("shuffle", {"random": True, "seed": 5}),
        ("shuffle", {"on": "key", "distinct": True, "random": True, "seed": 5}),
        ("sort", {"by": ["city", "key:desc"], "columns": ["row"]}),
        ("merge", {"on": "key", "how": "outer"}),
        ("merge", {"on": "key", "how": "anti"}),
    ],
)
def test_a_dataset_has_the_rows_that_files_get(client, tmp_path, job, flags):
    tables = [sales(), sales(100, 1)][: 1 + (job == "merge")]
    paths = [tmp_path / f"{side}.parquet" for side in range(len(tables))]
    for table, path in zip(tables, paths, strict=True):
        pq.write_table(table, path)

    def run(sources, **more):
        return getattr(client, job)(*sources, partitions=5, **flags, **more)

    run(paths, output=tmp_path / "due")
    due = parts(tmp_path / "due")
    for sources in [tables, paths, [client.read(paths[0]), *paths[1:]]]:
        assert pa.table(run(sources)).equals(due)
    assert run(tables).write(tmp_path / "written", compression="zstd")["rows"] == len(due)
    run([client.read(tables[0]), *tables[1:]], output=tmp_path / "direct")
    assert parts(tmp_path / "written").equals(due) and parts(tmp_path / "direct").equals(due)
    assert not list(tmp_path.glob(".*"))


def test_four_libraries_give_tables_and_take_them(client):
    table = sales()
    due = table.sort_by([("key", "ascending"), ("row", "ascending")]).to_pydict()
    frame = table.to_pandas(types_mapper=pd.ArrowDtype)
    for source in [table, table.to_reader(), pl.from_arrow(table), frame, duckdb.from_arrow(table)]:
        result = client.sort(source, by=["key", "row"], partitions=3)
        assert pa.table(result).to_pydict() == due, type(source)
    assert pl.DataFrame(result).to_dict(as_series=False) == due and len(result) == len(table)
    assert duckdb.sql("select count(key) from result").fetchall() == [
        (len(table) - table["key"].null_count,)
    ]
    assert pd.DataFrame.from_arrow(result)["row"].tolist() == due["row"]
    assert pa.table(overhand.sort(table[:0], "row", workers=1)).equals(table[:0])


def test_tables_of_every_type_come_back_equal(client):
    moment = datetime.datetime(2026, 1, 2, 3, 4, 5)
    ordered = pa.DictionaryArray.from_arrays(
        pa.array([2, None, 0], pa.int8()), ["low", "unused", "high"], ordered=True
    )
    typed = [
        (1, kind)
        for kind in ["int8", "uint16", "int32", "uint64", "float32", "float64", "duration[s]"]
    ]
    typed += [("é", kind) for kind in ["string", "large_string", "string_view"]]
    typed += [(b"ab", kind) for kind in ["binary", "large_binary", "binary_view", pa.binary(2)]]
    typed += [
        (moment, pa.timestamp(unit, zone)) for unit in ["s", "ns"] for zone in [None, "Asia/Tokyo"]
    ]
    typed += [
        (moment.date(), "date32"),
        (moment.date(), "date64"),
        (moment.time(), "time32[s]"),
        (moment.time(), "time64[ns]"),
    ]
    typed += [
        (decimal.Decimal("1.5"), kind)
        for kind in [
            pa.decimal32(5, 1),
            pa.decimal128(9, 2),
            pa.decimal128(30, 2),
            pa.decimal256(50, 2),
        ]
    ]
    typed += [
        ([1, None], kind(pa.int16()))
        for kind in [pa.list_, pa.large_list, pa.list_view, lambda item: pa.list_(item, 2)]
    ]
    typed += [
        (True, "bool"),
        (None, "null"),
        (np.float16(1.5), "float16"),
        (uuid.UUID(int=7).bytes, pa.uuid()),
    ]
    typed += [
        ({"a": ["x"]}, pa.struct([("a", pa.list_(pa.string()))])),
        ([("k", 1)], pa.map_(pa.string(), pa.int8())),
    ]
    typed += [((1, 2, 3_000_000), pa.month_day_nano_interval())]
    columns = {
        f"c{place}": pa.array([value, None, value], kind)
        for place, (value, kind) in enumerate(typed)
    }
    table = pa.table({"row": [0, 1, 2], "ordered": ordered, **columns})
    shuffled = client.shuffle(table, "row", partitions=4).map_partitions(lambda own: own)
    found = pa.table(client.sort(shuffled, "row"))
    for name in table.column_names:
        assert found[name].equals(table[name]), table[name].type


def test_a_large_polars_frame_is_cut_without_growing(client):
    frame = pl.DataFrame({"row": np.arange(500_000)}).with_columns(
        text=pl.col("row").cast(pl.String).str.pad_start(150, "x")
    )
    uploaded = client.read(frame)
    sizes = uploaded.map_partitions(lambda own: pa.table({"bytes": [own.get_total_buffer_size()]}))
    assert uploaded.npartitions > 1 and sum(pa.table(sizes)["bytes"].to_pylist()) < 100e6
    assert pl.DataFrame(uploaded).equals(frame)


def test_functions_before_and_after_a_shuffle(client, tmp_path):
    table = sales()
    pq.write_table(table, tmp_path / "in.parquet")
    kept = client.read(tmp_path / "in.parquet", columns=["key", "row"]).map_partitions(
        lambda own, least: pl.from_arrow(own).filter(pl.col("row") >= least),
        client.submit(int, "19990"),
    )
    # Most partitions are empty, and so have columns of no type.
    sums = client.shuffle(kept, "key", partitions=64).map_partitions(
        lambda own: pa.table({"sum": [sum(own["row"].to_pylist())] * bool(len(own))})
    )
    assert sum(pa.table(sums)["sum"].to_pylist()) == sum(range(19_990, 20_000))
    with pytest.raises(ZeroDivisionError):
        pa.table(kept.map_partitions(lambda own: 1 / 0))
    with pytest.raises(TypeError, match="expected a table"):
        len(kept.map_partitions(len))


def test_a_dataset_spills_and_survives_a_killed_worker(tmp_path):
    random = np.random.default_rng(0)
    table = pa.table(
        {"row": np.arange(8_000_000), "a": random.random(8_000_000), "b": random.random(8_000_000)}
    )
    pq.write_table(table, tmp_path / "in.parquet", row_group_size=500_000, use_dictionary=False)
    (tmp_path / "spill").mkdir()
    with overhand.Client(
        workers=2, nthreads=1, memory_limit="256MiB", local_directory=tmp_path / "spill"
    ) as client:
        datasets = [
            client.shuffle(source, "row", partitions=32).map_partitions(
                lambda own: own.select(["row", "a"])
            )
            for source in [table, tmp_path / "in.parquet"]
        ]
        before = [pa.table(dataset) for dataset in datasets]
        assert list(tmp_path.glob("spill/*/*.spill")) and before[0].equals(before[1])
        assert before[0].sort_by("row").equals(table.select(["row", "a"]))
        victim = client.status()["workers"][0]["pid"]
        os.kill(victim, signal.SIGKILL)
        until(lambda: victim not in [worker["pid"] for worker in client.status()["workers"]])
        assert all(pa.table(dataset).equals(before[0]) for dataset in datasets)


def test_a_named_range_index_is_a_column_and_clients_do_not_mix(client):
    frame = pd.DataFrame({"value": [5, 6, 7]}, index=pd.RangeIndex(10, 40, 10, name="id"))
    own = client.read(frame)
    assert pa.table(own).to_pydict() == {"value": [5, 6, 7], "id": [10, 20, 30]}
    left, right = (overhand.shuffle(frame, "id", workers=1) for _ in range(2))
    assert len(overhand.merge(left, right, "id")) == 3
    with pytest.raises(overhand.Error, match="two clients"):
        overhand.merge(left, own, "id")

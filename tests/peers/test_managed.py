"""A table whose log decides which files count never gives a stale row, however it is named."""

import json

import deltalake
import fastparquet
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from program import attempt, overhand
from pyarrow import feather
from pyiceberg.catalog.sql import SqlCatalog
from pyiceberg.transforms import BucketTransform
from pyiceberg.types import LongType, StringType

ROWS = pa.table({"k": [1, 2, 3], "p": ["a", "a", "b"]})


def delta(folder):
    deltalake.write_deltalake(folder / "table", ROWS, partition_by="p")
    deltalake.DeltaTable(folder / "table").delete("k = 1")
    return folder / "table"


def iceberg(folder):
    catalog = SqlCatalog("test", uri=f"sqlite:///{folder}/catalog", warehouse=f"file://{folder}")
    catalog.create_namespace("all")
    table = catalog.create_table("all.table", ROWS.schema, location=f"file://{folder}/table")
    table.append(ROWS)
    table.delete("k = 1")
    return folder / "table"


@pytest.mark.parametrize("make, name", [(delta, "Delta"), (iceberg, "Iceberg")])
def test_a_table_with_deletes_is_refused_by_every_way_to_it(tmp_path, make, name):
    (lake := tmp_path / "lake").mkdir()
    root = make(lake)
    files = sorted(root.rglob("*.parquet"))
    (tmp_path / "link").symlink_to(files[0].parent)
    ways = [[root], [lake], [files[0].parent], [root / "**/*.parquet"], files, [tmp_path / "link"]]
    for inputs in ways:
        ran = attempt("shuffle", *inputs, "--on", "k", "-o", tmp_path / "out")
        assert ran.returncode == 1 and name in ran.stderr and "--raw-files" in ran.stderr, inputs
    assert name in attempt("head", root).stderr and not (tmp_path / "out").exists()
    raw = overhand("shuffle", root, "--on", "k", "--raw-files", "-o", tmp_path / "out")
    assert raw["rows"] == sum(pq.read_metadata(file).num_rows for file in files) > 3


@pytest.mark.parametrize(
    "data, others, name",
    [
        ("a.parquet", [".hoodie/hoodie.properties"], "Hudi"),
        ("bucket-0/a.parquet", ["snapshot/snapshot-1", "manifest/manifest-0"], "Paimon"),
        ("a.parquet", ["_spark_metadata/0"], "Spark stream"),
        ("delta_0000001_0000001_0000/a.parquet", [], "Hive"),
        ("ducklake-0198.parquet", [], "DuckLake"),
        ("part-0-tid-77-a.parquet", ["_started_77"], "Databricks"),
        ("00000-2-7c9e6679-7425-40de-944b-e07fc1f90ae7-00001.parquet", [], "Iceberg"),
        ("part-00000-7c9e6679-7425-40de-944b-e07fc1f90ae7-c000.parquet", [], None),
        ("cache-3f2a.arrow", ["dataset_info.json"], "Hugging Face"),
        ("delta_2024/a.parquet", ["metadata/sales.metadata.json", "snapshot/a.png"], None),
    ],
)
def test_other_logs_are_known_by_their_marks(tmp_path, data, others, name):
    for path in [data, *others]:
        (tmp_path / path).parent.mkdir(exist_ok=True)
        (tmp_path / path).touch()
    pq.write_table(ROWS, tmp_path / data)
    ran = attempt("head", tmp_path)
    assert (ran.returncode == 1 and name in ran.stderr) if name else ran.returncode == 0, ran


def test_a_file_that_the_summary_file_leaves_out_is_refused(tmp_path):
    frame = pd.DataFrame({"k": [1, 2], "p": "a"})
    root = tmp_path / "table"
    fastparquet.write(str(root), frame, 1, file_scheme="hive", partition_on=["p"])
    assert len(overhand("head", root)["rows"]) == 2
    frame[["k"]].to_parquet(root / "p=a/part.2.parquet")
    for way in [root, tmp_path, root / "p=a", root / "*/*.parquet"]:
        assert "part.2.parquet is not listed in the manifest" in attempt("head", way).stderr


def test_a_shard_of_an_earlier_hugging_face_save_is_refused(tmp_path):
    shard, stale = "data-00000-of-00001.arrow", "data-00001-of-00002.arrow"
    (tmp_path / "dataset_info.json").write_text("{}")
    (tmp_path / "state.json").write_text(json.dumps({"_data_files": [{"filename": shard}]}))
    feather.write_feather(ROWS, tmp_path / shard)
    assert len(overhand("head", tmp_path)["rows"]) == 3
    feather.write_feather(ROWS, tmp_path / stale)
    assert f"{stale} is not listed in the manifest" in attempt("head", tmp_path).stderr


def test_pyiceberg_agrees_on_the_buckets_of_one_key(tmp_path):
    table = pa.table({"n": range(-50, 50), "s": [f"é{row}" for row in range(100)]})
    pq.write_table(table, tmp_path / "in.parquet")
    for key, kind in [("n", LongType()), ("s", StringType())]:
        overhand(
            "shuffle", tmp_path / "in.parquet", "--on", key, "--partitions", 3, "-o", tmp_path / key
        )
        bucket = BucketTransform(3).transform(kind)
        for part in range(3):
            values = pq.read_table(tmp_path / key / f"part-{part:05}.parquet")[key].to_pylist()
            assert set(map(bucket, values)) == {part}

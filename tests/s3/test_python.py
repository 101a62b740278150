"""The Python package's own ways to S3: datasets, and tables in memory."""

import io

import overhand
import pyarrow as pa
import pyarrow.parquet as pq


def rows_of(bucket, folder):
    files = [content for name, content in bucket.contents(folder).items() if name != "_SUCCESS"]
    return pa.concat_tables(pq.read_table(io.BytesIO(file)) for file in files).sort_by("id")


def test_datasets_and_tables_in_memory(bucket, events):
    bucket.upload(events, "in")
    table = pq.read_table(events)
    with overhand.Client(workers=2, nthreads=1) as client:
        parts = client.shuffle(bucket / "in", on="user", partitions=3)
        assert parts.write(bucket / "written/")["output"] == bucket / "written"
        client.sort(parts, by="amount", output=bucket / "sorted")
    overhand.shuffle(table, on="user", output=bucket / "a/shuffled", workers=2)
    for folder in ["written", "sorted", "a/shuffled"]:
        assert rows_of(bucket, folder).equals(table), folder

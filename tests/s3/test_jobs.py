"""Jobs from S3 to S3 give the bytes that they give on a disk."""

import gzip
import shutil

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.feather
import pyarrow.parquet as pq
import pytest
from outputs import LOCAL, Cluster, failure, on_disk, result_of
from program import overhand, peak_mib

SCRIPTS = ["a b", "c+d", "100%", "%20", "Ünï", "東京", "q?&=#", "'\"<x>"]


def same_as_on_disk(bucket, tmp_path, command, inputs, *flags, cluster=LOCAL):
    """The `inputs` are paths within the test's folder, and keys in the bucket."""
    output = "out put+%é/result"
    summary = overhand(
        command, *(bucket / key for key in inputs), *flags, "--output", bucket / output, *cluster
    )
    assert summary["output"] == bucket / output
    expected = result_of(tmp_path, command, *(f"{tmp_path}/{key}" for key in inputs), *flags)
    assert len(expected) > 1 and bucket.contents(output) == expected
    assert len(bucket.keys("out put")) == len(expected)
    bucket.remove("out put")
    return summary


def test_over_a_thousand_objects_with_any_keys(bucket, tmp_path):
    random = np.random.default_rng(2)
    for number in range(1040):
        name = SCRIPTS[number % len(SCRIPTS)]
        path = tmp_path / f"in +%/zone={SCRIPTS[number % 3]}/{name} {number}.parquet"
        path.parent.mkdir(parents=True, exist_ok=True)
        keys = random.integers(500, size=20)
        pq.write_table(pa.table({"key": keys, "name": [name] * 20}), path)
    (tmp_path / "names").mkdir()
    names = pa.table({"key": range(400), "label": map(str, range(400))})
    pq.write_table(names, tmp_path / "names/0.parquet")
    for folder in ["in +%", "names"]:
        bucket.upload(tmp_path / folder, folder)

    with Cluster(tmp_path / "cluster") as cluster:
        for command, inputs, *flags in [
            ("shuffle", ["in +%"], "--on", "key", "--partitions", 5),
            ("merge", ["in +%", "names"], "--on", "key", "--how", "left"),
            ("sort", ["in +%"], "--by", "name,key", "--partitions", 3),
            ("shuffle", ["in +%"], "--partition-by", "name,zone"),
        ]:
            summary = same_as_on_disk(
                bucket, tmp_path, command, inputs, *flags, cluster=cluster.flags
            )
            assert summary["rows"] == 1040 * 20


@pytest.mark.parametrize(
    "flags",
    [
        ["--on", "user", "--partitions", 300],
        ["--on", "user", "--format", "arrow", "--columns", "user,shop"],
        ["--file-size", "100KiB"],
        ["--on", "user", "--file-size", "64KiB", "--partitions", 3],
        ["--on", "user", "--distinct", "--random", "--seed", 3],
        ["--partition-by", "shop", "--on", "user", "--partitions", 2, "--sort-by", "amount"],
    ],
    ids=lambda flags: " ".join(map(str, flags)),
)
def test_every_kind_of_shuffle(bucket, tmp_path, events, flags):
    bucket.upload(shutil.copytree(events, tmp_path / "in"), "in")
    same_as_on_disk(bucket, tmp_path, "shuffle", ["in"], *flags)


def test_every_format_and_way_to_name_it(bucket, tmp_path, events):
    table, folder = pq.read_table(events), tmp_path / "in"
    for name in ["text/2024", "text/2025", "typed", "[1]"]:
        (folder / name).mkdir(parents=True)
    pyarrow.csv.write_csv(table, folder / "text/2024/a.csv")
    (folder / "text/2025/b.csv.gz").write_bytes(
        gzip.compress((folder / "text/2024/a.csv").read_bytes(), 1)
    )
    table.to_pandas().to_json(folder / "text/2025/c.jsonl", orient="records", lines=True)
    pyarrow.feather.write_feather(table, folder / "typed/a.arrow", chunksize=1000)
    with pa.ipc.new_stream(folder / "typed/b.arrows", table.schema) as stream:
        stream.write_table(table, 1000)
    pq.write_table(table, folder / "typed/000000_0")
    pq.write_table(table, folder / "[1]/a.parquet")
    bucket.upload(folder, "in")
    # As a console makes folders.
    for marker in ["in/", "in/typed/", "in/typed/empty/"]:
        bucket.put(marker, b"")

    for names, copies in [
        (["in"], 7),
        (["in/text/2024/a.csv", "in/typed/"], 4),
        (["in/*/202?/*.csv*"], 2),
        (["in/**/*.jsonl"], 1),
        (["in/t*"], 6),
        (["in/*/*/"], 3),
        (["in/[1]/*.parquet"], 1),
    ]:
        summary = same_as_on_disk(bucket, tmp_path, "shuffle", names, "--on", "user", "--strict")
        assert summary["rows"] == copies * len(table), names
    head = overhand("head", bucket / "in/typed/a.arrow", "-n", 2, "--columns", "id")
    assert head["rows"] == [["0"], ["1"]]


def test_large_row_groups_text_and_parts_within_a_memory_limit(bucket, tmp_path, proxy):
    random, rows = np.random.default_rng(3), 1_500_000
    columns = {f"c{number}": random.integers(2**62, size=rows) for number in range(8)}
    table = pa.table({"key": np.arange(rows), **columns})
    (tmp_path / "in").mkdir()
    pq.write_table(table, tmp_path / "in/one group.parquet", row_group_size=rows)
    pyarrow.csv.write_csv(table[:250_000], tmp_path / "in/large.csv")
    bucket.upload(tmp_path / "in", "in")
    with Cluster(tmp_path / "cluster", "--memory-limit", "256MiB") as cluster:
        job = ["shuffle", ["in"], "--on", "key", "--partitions", 2]
        same_as_on_disk(bucket, tmp_path, *job, cluster=cluster.flags)
        assert peak_mib([cluster.running[name].pid for name in ["first", "second"]]) <= 256
    parts = [query for _, key, query in proxy.requests if key.endswith("part-00000.parquet")]
    assert any("partNumber=10&" in query for query in parts)
    reads = [key for method, key, _ in proxy.requests if method == "GET" and "group" in key]
    assert len(reads) < 70, "100 MB take 50 requests, and the rest are for the footer"


def test_a_disk_and_s3_can_be_mixed(bucket, tmp_path, events):
    job = ["--on", "user", "--partitions", 3]
    expected = result_of(tmp_path, "shuffle", events, events, *job)
    bucket.upload(events, "in")
    overhand("shuffle", events, bucket / "in", *job, "--output", tmp_path / "out", *LOCAL)
    overhand("shuffle", events, events, *job, "--output", bucket / "out/", *LOCAL)
    assert on_disk(tmp_path / "out") == bucket.contents("out") == expected


def test_outputs_that_lie_in_buckets_are_merged_without_an_exchange(bucket, tmp_path, events):
    for name in ["left", "right"]:
        job = ["--on", "id", "--partitions", 4, "--output", tmp_path / name]
        overhand("shuffle", events, *job, *LOCAL)
        bucket.upload(tmp_path / name, name)
    flags = ["--on", "id", "--how", "outer"]
    assert same_as_on_disk(bucket, tmp_path, "merge", ["left", "right"], *flags)["bytes_sent"] == 0


@pytest.mark.parametrize("change", ["replaced", "removed"])
def test_an_input_that_changes_fails_the_job(bucket, events, proxy, change):
    bucket.upload(events, "in")

    def once_planned(request):
        if request.key.endswith("/owner") and request.method == "PUT":
            if change == "removed":
                bucket.remove("in/3")
            else:
                bucket.put("in/3.parquet", (events / "4.parquet").read_bytes())

    proxy.choose_fault = once_planned
    code, message = failure("shuffle", bucket / "in", "--on", "id", "-o", bucket / "out", *LOCAL)
    assert code == "input_changed" and bucket / "in/3.parquet" in message
    assert bucket.keys("out") == []


def test_what_cannot_be_read_is_named(bucket, events):
    bucket.upload(events, "delta/day=1")
    bucket.put("delta/_delta_log/0.json", b"{}")
    bucket.put("bad/0.parquet", (events / "0.parquet").read_bytes()[:-100])
    for path, words in [
        (bucket / "nothing", "does not exist"),
        (bucket / "delta/day", "does not exist"),
        (bucket / "nothing/*.csv", "matches no"),
        (bucket / "delta/day=1/0.parquet", "is a Delta table"),
        (bucket / "bad", "bad/0.parquet is damaged"),
        (bucket / "a/../bad", "must not have"),
        ("s3://a?b/key", "no bucket"),
        ("gs://bucket/key", "gs:// is not supported"),
        ("s3a://bucket/key", "s3a:// is not supported"),
    ]:
        assert words in failure("head", path)[1], path

"""Outputs that are bucketed alike merge with no exchange, into the files that an exchange gives."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from program import overhand, parts

WORKERS = ["--workers", 2, "--nthreads", 1]


def bucketed(folder, name, buckets, integer=np.int64, on="key,kind", flags=()):
    rng = np.random.default_rng(len(name))
    rows = 600 * len(name)
    table = {
        "key": pa.array(rng.integers(0, 900, rows).astype(integer), mask=rng.random(rows) < 0.05),
        "kind": rng.choice(["a", "b"], rows),
        name: np.arange(rows),
    }
    pq.write_table(pa.table(table), folder / f"{name}.parquet")
    job = ["shuffle", folder / f"{name}.parquet", "--on", on, "--partitions", buckets, *flags]
    overhand(*job, "-o", folder / name)
    return folder / name


def without_labels(folder):
    """The same files, as another tool would have written them."""
    plain = folder.with_suffix(".plain")
    plain.mkdir()
    for part in parts(folder):
        table = (
            pq.read_table(part) if part.suffix == ".parquet" else pa.ipc.open_file(part).read_all()
        )
        pq.write_table(table.replace_schema_metadata(), plain / f"{part.stem}.parquet")
    return plain


def merge_like_an_exchange(folder, left, right, *flags, on="key,kind"):
    """Gives the plan and the summary, once the parts have proved to be an exchange's."""
    job = ["--on", on, "--how", "outer", *WORKERS]
    plan = overhand("merge", left, right, *job, *flags, "--explain")["plan"]
    summary = overhand("merge", left, right, *job, *flags, "-o", folder / "out")
    plain = [without_labels(side) for side in [left, right]]
    count = ["--partitions", summary["partitions"]]
    due = overhand("merge", *plain, *job, *count, "-o", folder / "due")
    assert [summary[name] for name in ["rows", "left", "right"]] == [
        due[name] for name in ["rows", "left", "right"]
    ]
    for found, wanted in zip(parts(folder / "out"), parts(folder / "due"), strict=True):
        assert pq.read_table(found).equals(pq.read_table(wanted))
    assert not list(folder.glob(".*"))
    return plan, summary


@pytest.mark.parametrize(
    "counts, asked",
    [((8, 8), 8), ((7, 7), None), ((3, 6), 6), ((12, 4), 4), ((4, 8), 2), ((4, 4), 8)],
)
def test_no_shard_is_sent(tmp_path, counts, asked):
    left = bucketed(tmp_path, "left", counts[0], np.int32)
    right = bucketed(tmp_path, "right", counts[1], flags=["--format", "arrow"])
    flags = ["--partitions", asked] if asked else []
    plan, summary = merge_like_an_exchange(tmp_path, left, right, *flags)
    assert plan.startswith("no exchange")
    assert (summary["bytes_sent"], summary["input_passes"]) == (0, 1)
    assert "split" not in summary["phases"]


@pytest.mark.parametrize(
    "buckets, keys, asked",
    [
        (6, "key,kind", 2),
        (4, "kind,key", 4),
        (4, "key", 4),
        (4, "key,kind", 3),
        (4, "key,kind", 64),
    ],
)
def test_other_buckets_are_exchanged(tmp_path, buckets, keys, asked):
    left, right = bucketed(tmp_path, "left", 4), bucketed(tmp_path, "right", buckets, on=keys)
    plan, summary = merge_like_an_exchange(tmp_path, left, right, "--partitions", asked)
    assert plan.startswith("split both sides") and "split" in summary["phases"]


def test_a_part_whose_keys_were_changed_loses_no_row(tmp_path):
    left, right = bucketed(tmp_path, "left", 4), bucketed(tmp_path, "right", 4)
    # pyarrow keeps the metadata, which then is wrong.
    table = pq.read_table(parts(right)[1])
    table = table.set_column(0, "key", pa.array(np.arange(len(table))))
    pq.write_table(table, parts(right)[1])
    plan, summary = merge_like_an_exchange(tmp_path, left, right, "--partitions", 4)
    assert plan.startswith("no exchange") and "split" in summary["phases"]

"""The sizes of files and of row groups, zstd's levels, and flags that do not go together."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from messy import read_parts, save
from program import attempt, cluster, overhand, parts

SIZE = 200_000


@pytest.fixture(scope="module")
def joined(tmp_path_factory):
    with cluster(tmp_path_factory.mktemp("cluster"), "tcp") as (flags, _):
        yield flags


@pytest.fixture(scope="module")
def uneven(tmp_path_factory):
    """Text of 1 to 40,000 bytes, in stretches that compress well and stretches that do not."""
    random, rows = np.random.default_rng(5), 8000
    lengths = np.minimum(random.lognormal(4.5, 2, rows), 40_000).astype(int) + 1
    texts = [
        random.bytes(length).hex()[:length] if row // 1000 % 3 else "word " * (length // 5)
        for row, length in enumerate(lengths)
    ]
    kinds = pa.array(random.choice(["a", "b"], rows)).dictionary_encode()
    keys = pa.StructArray.from_arrays([random.integers(0, 3000, rows)], ["id"])
    table = pa.table({"row": np.arange(rows), "text": texts, "kind": kinds, "meta": keys})
    return table, save(table, tmp_path_factory.mktemp("uneven") / "in", 40)


def assert_sizes(files):
    shares = [round(file.stat().st_size / SIZE, 2) for file in files]
    assert len(shares) > 2 and max(shares) <= 1.15 and min(shares[:-1]) >= 0.85, shares


@pytest.mark.parametrize(
    "more",
    [
        "",
        "--compression zstd",
        "--row-group-size 100",
        "--format arrow",
        "--format arrow --compression lz4",
    ],
)
def test_compacting_keeps_the_order_and_sends_nothing(tmp_path, joined, uneven, more):
    (table, source), out = uneven, tmp_path / "out"
    summary = overhand("shuffle", source, "--file-size", SIZE, *more.split(), "-o", out, *joined)
    assert_sizes(parts(out))
    assert summary["bytes_sent"] == 0 and summary["partitions"] == len(parts(out))
    assert read_parts(out).to_pylist() == table.to_pylist()


@pytest.mark.parametrize(
    "job",
    [
        "shuffle --random --seed 1",
        "shuffle --distinct",
        "shuffle --sort-by text",
        "sort --by meta.id",
    ],
)
def test_a_size_changes_only_where_files_end(tmp_path, joined, uneven, job):
    command, *flags = job.split()
    for name, size in [("whole", []), ("cut", ["--file-size", SIZE])]:
        overhand(command, uneven[1], *flags, *size, "-o", tmp_path / name, *joined)
    assert_sizes(parts(tmp_path / "cut"))
    assert read_parts(tmp_path / "cut").to_pylist() == read_parts(tmp_path / "whole").to_pylist()


def test_keys_stay_together_and_each_series_is_even(tmp_path, joined, uneven):
    (table, source), out = uneven, tmp_path / "out"
    job = ["shuffle", source, "--file-size", SIZE, "--overwrite", "-o", out, *joined]
    overhand(*job, "--on", "meta.id")
    assert_sizes(parts(out))
    keys = [{meta["id"] for meta in pq.read_table(part)["meta"].to_pylist()} for part in parts(out)]
    assert sum(map(len, keys)) == len(set().union(*keys))
    assert read_parts(out).sort_by("row").to_pylist() == table.to_pylist()
    for flags, series in [
        (["--on", "row", "--partitions", 2], ["part-00000-*", "part-00001-*"]),
        (["--partition-by", "kind"], ["kind=a/part-*", "kind=b/part-*"]),
    ]:
        assert overhand(*job, *flags)["rows"] == len(table)
        for pattern in series:
            assert_sizes(sorted(out.glob(pattern)))


def test_the_files_of_several_tasks_are_cut_anew(tmp_path, joined):
    # It is large only as it is decoded, so each task has under two files.
    rows = np.arange(40_000)
    noise = np.random.default_rng(0).integers(0, 1 << 62, (2, len(rows)))
    wide = pa.DictionaryArray.from_arrays(pa.array(rows * 0, pa.int32()), ["x" * 10_000]).cast(
        pa.string()
    )
    table = pa.table({"row": rows, "a": noise[0], "b": noise[1], "wide": wide})
    out = tmp_path / "out"
    job = [
        "shuffle",
        save(table, tmp_path / "in", 30),
        "--file-size",
        SIZE,
        "--compression",
        "zstd",
    ]
    overhand(*job, "-o", out, *joined)
    assert_sizes(parts(out))
    assert read_parts(out).equals(table)


def test_a_size_that_rows_cannot_meet_is_a_warning(tmp_path, joined):
    random = np.random.default_rng(0)
    table = pa.table({"blob": [random.bytes(30_000) for _ in range(5)]})
    ran = attempt(
        "shuffle",
        save(table, tmp_path / "in"),
        "--file-size",
        "10KB",
        "-o",
        tmp_path / "out",
        *joined,
    )
    assert "5 of 5 files are more than 15% from --file-size" in ran.stderr
    assert read_parts(tmp_path / "out").equals(table)


def test_row_groups_and_levels(tmp_path, joined):
    numbers = np.arange(700_000)
    source = save(
        pa.table({"row": numbers, "text": (numbers * 7919 % 99_991).astype(str)}), tmp_path / "in"
    )

    def footer(*flags):
        overhand(
            "sort", source, "--by", "row", *flags, "--overwrite", "-o", tmp_path / "out", *joined
        )
        assert np.array_equal(read_parts(tmp_path / "out")["row"], numbers)
        found = pq.read_metadata(parts(tmp_path / "out")[0])
        groups = [found.row_group(number) for number in range(found.num_row_groups)]
        sizes = [
            sum(group.column(leaf).total_compressed_size for leaf in range(2)) for group in groups
        ]
        return [group.num_rows for group in groups], sizes

    assert footer("--row-group-size", 600_001)[0] == [600_001, 99_999]
    assert all(0.7e6 < size < 1.15e6 for size in footer("--row-group-size", "1MB")[1][:-1])
    low, high = (
        footer("--compression", "zstd", "--compression-level", level)[1] for level in [1, 9]
    )
    assert sum(high) < sum(low)


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("", "--on"),
        ("--random --on k", "cannot keep keys together"),
        ("--random --sort-by k", "each decide the order"),
        ("--on k --seed 1", "--random, which is not given"),
        ("--on k --append", "needs shuffle's --partition-by"),
        ("--partition-by k --partitions 2", "counts the buckets"),
        ("--file-size 1MB --partitions 2", "each decide how many"),
        ("--file-size 128", "give a unit"),
        ("--on k --compression-level 3", "needs --compression zstd"),
        ("--on k --row-group-size 5 --format arrow", "only Parquet"),
    ],
)
def test_flags_that_have_no_meaning_together(tmp_path, flags, words):
    ran = attempt("shuffle", tmp_path / "missing", *flags.split(), "-o", tmp_path / "out")
    assert ran.returncode == 2 and words in ran.stderr, ran.stderr

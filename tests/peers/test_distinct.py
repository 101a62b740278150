"""Distinct, semi and anti give DuckDB's rows, and struct members work as keys."""

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from messy import FEW, messy_table, read_parts, rows_of, save
from program import attempt, cluster, overhand, parts, peak_mib

KEYS = ["number", "ratio", "word,day", "meta.domain", "meta.inner.level,flag"]


@pytest.fixture(scope="module")
def joined(tmp_path_factory):
    with cluster(tmp_path_factory.mktemp("cluster"), "tcp") as (flags, _):
        yield flags


@pytest.mark.parametrize(("seed", "on"), list(enumerate(KEYS)))
def test_the_first_row_of_each_key_stays(tmp_path, joined, seed, on):
    table = messy_table(seed, 20_000)
    out = tmp_path / "out"
    job = ["shuffle", save(table, tmp_path / "in"), "--on", on, "--distinct", "-o", out]
    summary = overhand(*job, "--partitions", [3, 300][seed == 0], *joined)
    due = duckdb.sql(f'select min(row) from "table" group by {on}')
    due = sorted(row for (row,) in due.fetchall())
    assert rows_of(read_parts(out).sort_by("row")) == rows_of(table.take(due))
    assert (summary["rows"], summary["duplicates_dropped"]) == (len(due), len(table) - len(due))
    for part in parts(out):
        order = pq.read_table(part)["row"].to_pylist()
        assert order == sorted(order)


@pytest.mark.parametrize("rows", [0, 30_000])
@pytest.mark.parametrize("more", [[], ["--random"], ["--sort-by", "word"], ["--format", "arrow"]])
def test_whole_rows_are_compared_at_every_depth(tmp_path, joined, rows, more):
    table = messy_table(7, rows).select(["ratio", "word", "meta", "scores", "tags"])
    out = tmp_path / "out"
    job = ["shuffle", save(table, tmp_path / "in"), "--distinct", "--partitions", 4, *more]
    summary = overhand(*job, "-o", out, *joined)
    found = read_parts(out)
    [(due,)] = duckdb.sql('select count(*) from (select distinct * from "table")').fetchall()
    assert len(found) == due == rows - summary["duplicates_dropped"] and (due < rows or not rows)
    assert not duckdb.sql('from "table" except from found').fetchall()


@pytest.mark.parametrize("how", ["semi", "anti"])
@pytest.mark.parametrize(("seed", "on"), list(enumerate(KEYS)))
def test_a_filtering_merge_keeps_left_rows_as_they_are(tmp_path, joined, how, seed, on):
    left, right = messy_table(seed, 10_000), messy_table(seed + 50, [300, 0, 9, 4, 2][seed])
    out = tmp_path / "out"
    sides = [save(left, tmp_path / "left"), save(right, tmp_path / "right")]
    layout = ["--layout", "any"] if seed == 2 else []
    job = ["merge", *sides, "--on", on, "--how", how, "--partitions", 3, *layout]
    summary = overhand(*job, "-o", out, *joined)
    equal = " and ".join(f"l.{key} = r.{key}" for key in on.split(","))
    # From the files, since DuckDB's filters on Arrow tables lose NaN.
    tables = [f"'{side}/*.parquet'" for side in sides]
    duckdb.sql("set disabled_optimizers = 'join_filter_pushdown'")
    due = duckdb.sql(f"select l.row from {tables[0]} l {how} join {tables[1]} r on {equal}")
    due = pa.array(sorted(row for (row,) in due.fetchall()), pa.int64())
    found = read_parts(out).sort_by("row")
    assert found.schema.names == left.schema.names and rows_of(found) == rows_of(left.take(due))
    unmatched = len(due) if how == "anti" else len(left) - len(due)
    assert summary["left"]["unmatched_rows"] == unmatched


def test_only_the_keys_of_the_right_side_move(tmp_path, joined):
    random = np.random.default_rng(0)
    wide = pa.table({"key": range(4000), "noise": [random.bytes(1000) for _ in range(4000)]})
    sides = [save(pa.table({"key": [1, 5000]}), tmp_path / "left"), save(wide, tmp_path / "right")]
    job = ["merge", *sides, "--on", "key", "--partitions", 4, "--overwrite", "-o", tmp_path / "out"]
    semi, inner = (overhand(*job, "--how", how, *joined) for how in ["semi", "inner"])
    assert semi["rows"] == 1 and 20 * semi["bytes_sent"] < inner["bytes_sent"]


def test_keys_that_outgrow_the_memory(tmp_path):
    random = np.random.default_rng(3)
    numbers = np.where(random.random(1_000_000) < 0.3, 7, random.integers(0, 900_000, 1_000_000))
    keys = pa.compute.utf8_lpad(pa.array(numbers).cast(pa.string()), 60, "x")
    source = save(pa.table({"key": keys, "row": np.arange(len(keys))}), tmp_path / "in")
    probes = save(pa.table({"key": keys[::1000], "row": np.arange(1000)}), tmp_path / "probes")
    out = ["--partitions", 1, "--overwrite", "-o", tmp_path / "out"]
    with cluster(tmp_path, "ucx", "--memory-limit", "128MiB") as (flags, pids):
        overhand("shuffle", source, "--on", "key", "--distinct", *out, *flags)
        firsts = np.sort(np.unique(numbers, return_index=True)[1])
        assert np.array_equal(read_parts(tmp_path / "out")["row"], firsts)
        overhand("merge", probes, source, "--on", "key", "--how", "semi", *out, *flags)
        assert np.array_equal(read_parts(tmp_path / "out")["row"], np.arange(1000))
        assert peak_mib(pids) <= 128


def test_a_member_is_a_key_of_any_job_and_stays_in_its_struct(tmp_path, joined):
    table = messy_table(1, 2000)
    source, out = save(table, tmp_path / "in"), tmp_path / "out"
    write = ["-o", out, "--overwrite", "--partitions", 4, *joined]
    overhand("sort", source, "--by", "META.domain:desc", "--columns", "row", *write)
    due = duckdb.sql('select row from "table" order by meta.domain desc nulls last, row')
    assert read_parts(out).schema.names == ["row", "meta"]
    assert read_parts(out)["row"].to_pylist() == [row for (row,) in due.fetchall()]

    flat = save(pa.table({"domain": FEW}), tmp_path / "flat")
    overhand("merge", source, flat, "--left-on", "meta.domain", "--right-on", "domain", *write)
    found = read_parts(out)
    assert found.schema.names == [*table.schema.names, "domain"]
    domains = [meta and meta["domain"] for meta in table["meta"].to_pylist()]
    assert len(found) == sum(domain is not None for domain in domains)
    assert [meta["domain"] for meta in found["meta"].to_pylist()] == found["domain"].to_pylist()

    wrong = attempt("shuffle", source, "--on", "meta.domian", *write)
    assert wrong.returncode == 1 and 'in the struct "meta"' in wrong.stderr

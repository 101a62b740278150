"""The random order is uniform, and is the documented function of the seed and the position."""

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest
from messy import read_parts, save
from program import attempt, cluster, overhand, parts

GAMMA = np.uint64(0x9E3779B97F4A7C15)


def mix(bits):
    bits = (bits ^ bits >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ bits >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
    return bits ^ bits >> np.uint64(31)


def documented_order(seed, rows):
    key = mix(np.array([seed], np.uint64) + GAMMA)
    return np.argsort(mix(mix(key + np.arange(rows, dtype=np.uint64) * GAMMA) ^ key))


def assert_chi_squared(counts, due, freedom):
    """Within 4.5 standard deviations on both sides: too even is no more random than too uneven."""
    assert abs(((counts - due) ** 2 / due).sum() - freedom) < 4.5 * np.sqrt(2 * freedom)


@pytest.fixture(scope="module")
def joined(tmp_path_factory):
    with cluster(tmp_path_factory.mktemp("cluster"), "tcp") as (flags, _):
        yield flags


def test_a_hundred_seeds_are_uniform_and_unrelated(tmp_path, joined):
    rows, out = 2000, tmp_path / "out"
    source = save(pa.table({"row": np.arange(rows)}), tmp_path / "in")
    orders = []
    for seed in range(100):
        job = ["shuffle", source, "--random", "--seed", seed, "--partitions", 2]
        assert overhand(*job, "-o", out, "--overwrite", *joined)["seed"] == seed
        orders.append(read_parts(out)["row"].to_numpy())
        assert np.array_equal(orders[-1], documented_order(seed, rows))
    orders = np.array(orders)
    places = np.argsort(orders)

    # Where each row lands, by tenths of the output.
    landed = np.array([np.bincount(own * 10 // rows, minlength=10) for own in places.T])
    assert_chi_squared(landed, 10, (rows - 1) * 9)
    # How far apart neighbours of the output were, and how far apart those of the input end up.
    for sequence in [orders, places]:
        gaps = np.diff(sequence) % rows
        assert_chi_squared(np.bincount(gaps.ravel())[1:], gaps.size / (rows - 1), rows - 2)
    between_seeds = np.corrcoef(places)[np.triu_indices(100, 1)]
    assert np.abs(between_seeds).max() < 5 / np.sqrt(rows)
    shared = [
        np.isin(a[:-1] * rows + a[1:], b[:-1] * rows + b[1:]).sum()
        for a, b in zip(orders, orders[1:], strict=False)
    ]
    assert 0.6 < np.mean(shared) < 1.4


def test_the_order_is_the_same_for_other_files_workers_and_parts(tmp_path):
    table = pa.table({"row": np.arange(30_000)})
    pyarrow.csv.write_csv(table, tmp_path / "rows.csv")
    sources = [
        save(table, tmp_path / "one", 1),
        save(table, tmp_path / "many", 17),
        tmp_path / "rows.csv",
    ]
    seed = []
    for source, workers, count in zip(sources, [1, 2, 5], [7, 300, 1], strict=True):
        out = tmp_path / f"out-{workers}"
        job = ["shuffle", source, "--random", *seed, "--partitions", count, "-o", out]
        ran = attempt(*job, "--workers", workers, "--nthreads", 1)
        printed = next(
            line.split()[1] for line in ran.stdout.splitlines() if "seed" in line.split()
        )
        seed = seed or ["--seed", printed]
        assert np.array_equal(read_parts(out)["row"], documented_order(int(seed[1]), len(table)))
        sizes = [pq.read_metadata(part).num_rows for part in parts(out)]
        assert len(sizes) == count and max(sizes) - min(sizes) <= 1


def test_distinct_rows_keep_the_ranks_of_their_positions(tmp_path, joined):
    shas = np.random.default_rng(0).integers(0, 5000, 20_000)
    source = save(pa.table({"sha": shas, "rank": np.arange(len(shas))}), tmp_path / "in")
    job = ["shuffle", source, "--on", "sha", "--distinct", "--random", "--partitions", 3]
    summary = overhand(*job, "-o", tmp_path / "out", *joined)
    order = documented_order(summary["seed"], len(shas))
    due = order[np.isin(order, np.unique(shas, return_index=True)[1])]
    assert read_parts(tmp_path / "out").equals(pa.table({"sha": shas[due], "rank": due}))
    assert summary["duplicates_dropped"] == len(shas) - len(due)
    assert summary["largest_partition_rows"] == -(-len(due) // 3)

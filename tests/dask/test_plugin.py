"""Dask's four operations give the same frames with Overhand's shuffle as with its own."""

import os
import signal
import time
from pathlib import Path

import dask
import dask.dataframe as dd
import distributed
import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster, WorkerPlugin
from overhand.dask import ShufflePlugin

LOCAL = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}


class Runs(WorkerPlugin):
    """Notes the classes of the runs that a worker has had, and what they have spilled."""

    name = "runs"

    def setup(self, worker):
        self.worker, self.modules, self.spilled = worker, set(), 0

    def transition(self, *args, **kwargs):
        for run in self.worker.plugins["shuffle"].shuffle_runs._runs:
            self.modules.add(type(run).__module__.split(".")[0])
            self.spilled += hasattr(run, "shards") and run.shards.bytes_on_disk()


def modules_used(client):
    def take(dask_worker):
        runs = dask_worker.plugins["runs"]
        used, runs.modules = runs.modules, set()
        return used

    return list(client.run(take).values())


def frame(seed, rows=6000):
    random = np.random.default_rng(seed)
    late = np.arange(rows) >= rows // 2
    table = pd.DataFrame(
        {
            "key": random.integers(0, 300, rows),
            "row": np.arange(rows),
            "object": pd.Series(random.choice(["a", "é", None], rows), dtype=object),
            "late": pd.Series(np.where(late, "x", None), dtype=object),
            "nothing": pd.Series([None] * rows, dtype=object),
            "text": pd.array(random.choice(["", "long " * 9, None], rows), "string"),
            "kind": pd.Categorical(
                random.choice(["lo", "hi", None], rows), ["lo", "no", "hi"], True
            ),
            "bins": pd.Categorical(random.integers(0, 3, rows)),
            "masked": pd.array(random.choice([1, None, 2**60], rows), "Int64"),
            "flag": pd.array(random.choice([True, None], rows), "boolean"),
            "mask": [[row % 3 == 0] * 500 for row in range(rows)] if rows < 1000 else None,
            "ratio": random.choice([np.nan, -0.0, 1.5], rows),
            "time": pd.to_datetime(random.integers(0, 10**9, rows), unit="s", utc=True).tz_convert(
                "Asia/Tokyo"
            ),
            "month": pd.period_range("2000-01", periods=rows, freq="M"),
        }
    )
    return table.set_index(pd.Index(random.permutation(rows), name="label")).sort_index()


def operations():
    left, right = dd.from_pandas(frame(0), 6), dd.from_pandas(frame(1, 200), 3)
    stacked = left.map_partitions(lambda part: part.set_index("bins", append=True))
    return {
        "shuffle": left.shuffle("key"),
        "few keys": left.shuffle("kind", npartitions=9),
        "empty": left[left.key < 0].shuffle("key"),
        "a MultiIndex": stacked.shuffle("key"),
        "no index": left[["key"]].shuffle("key", ignore_index=True),
        "some partitions": left.shuffle("key").partitions[1:3],
        "unknown categories": left.assign(text=left.text.astype("category")).shuffle("key"),
        "merge": left.merge(right, on="key", how="outer", broadcast=False),
        "merge of a shuffled side": left.shuffle("key").merge(right, on="key", broadcast=False),
        "set_index": left.set_index("time"),
        "sort_values": left.sort_values(["key", "row"]),
    }


def compute_all(client):
    results = {}
    for name, table in operations().items():
        results[name] = client.gather(client.compute(table.to_delayed()))
    return results


def assert_same(found, due, name):
    assert len(found) == len(due), name
    for own, other in zip(found, due, strict=True):
        # The order in which Dask meets unknown categories is that of their arrival.
        exact = name != "unknown categories"
        pd.testing.assert_frame_equal(
            own, other, check_exact=True, check_categorical=exact, obj=name
        )


@pytest.fixture(autouse=True)
def peer_to_peer():
    with dask.config.set({"dataframe.shuffle.method": "p2p", "dataframe.convert-string": False}):
        yield


@pytest.mark.parametrize("protocol", ["tcp", "overhand"])
def test_the_frames_are_dasks_own(protocol):
    with LocalCluster(protocol=protocol, **LOCAL) as cluster, Client(cluster) as client:
        client.register_plugin(Runs())
        due = compute_all(client)
        assert modules_used(client) == [{"distributed"}] * 2
        client.register_plugin(ShufflePlugin())
        client.restart()
        for name, found in compute_all(client).items():
            assert_same(found, due[name], name)
        assert modules_used(client) == [{"overhand"}] * 2


def test_a_killed_worker_and_one_that_joins(tmp_path):
    def die_once(part, path, partition_info=None):
        if partition_info and partition_info["number"] == 4 and not path.exists():
            path.touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return part

    def operations_with(path):
        left = dd.from_pandas(frame(2), 6)
        mortal = left.map_partitions(die_once, path, meta=left._meta)
        right = dd.from_pandas(frame(3, 200), 3)
        return [
            mortal.shuffle("key"),
            mortal.merge(right, on="key", broadcast=False),
            mortal.set_index("key", divisions=[0, 100, 200, 299]),
            mortal.sort_values(["key", "row"]),
        ]

    path = tmp_path / "died"
    with LocalCluster(**LOCAL) as cluster, Client(cluster) as client:
        path.touch()
        due = [table.compute() for table in operations_with(path)]
        client.register_plugin(Runs())
        client.register_plugin(ShufflePlugin())
        cluster.scale(3)
        for table, own in zip(operations_with(path), due, strict=True):
            client.wait_for_workers(3)
            path.unlink()
            pd.testing.assert_frame_equal(table.compute(), own)
            assert path.exists()
        client.wait_for_workers(3)
        dd.from_pandas(frame(2), 12).shuffle("key").compute()
        assert modules_used(client) == [{"overhand"}] * 3


def test_shards_spill(tmp_path):
    def part(number):
        rows = np.arange(1 << 20) + (number << 20)
        return pd.DataFrame({"key": rows * 7919, "value": rows / 2})

    with (
        LocalCluster(memory_limit="800MiB", local_directory=tmp_path, **LOCAL) as cluster,
        Client(cluster) as client,
    ):
        client.register_plugin(Runs())
        client.register_plugin(ShufflePlugin())
        shuffled = dd.from_map(part, range(24)).shuffle("key")
        sums = shuffled.map_partitions(lambda own: own[own.key == own.value * 2 * 7919].value.sum())
        assert sums.compute().sum() == (24 << 20) * ((24 << 20) - 1) / 4
        assert all(client.run(lambda dask_worker: dask_worker.plugins["runs"].spilled).values())
        deadline = time.monotonic() + 60
        while list(Path(tmp_path).rglob("*.spill")):
            assert time.monotonic() < deadline, "the spill files stay"
            time.sleep(0.05)


def test_an_unknown_release_keeps_dasks_shuffle(monkeypatch):
    with LocalCluster(**LOCAL) as cluster, Client(cluster) as client:
        client.register_plugin(Runs())
        with monkeypatch.context() as patch, pytest.warns(UserWarning, match="not 2099.1.0"):
            patch.setattr(distributed, "__version__", "2099.1.0")
            plugin = ShufflePlugin()
        client.register_plugin(plugin)
        assert len(dd.from_pandas(frame(0), 6).shuffle("key").compute()) == 6000
        assert modules_used(client) == [{"distributed"}] * 2

"""Dask's own clusters and commands, on the installed wheel."""

import asyncio
import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster, wait
from distributed.comm import connect
from distributed.core import send_recv

BIN = Path(sys.executable).parent
LOCAL = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}


def work(client):
    values = np.random.default_rng(0).random((600, 600))
    table = pd.DataFrame({"key": np.arange(50_000) % 997, "value": np.arange(50_000)})
    left, right = dd.from_pandas(table, 6), dd.from_pandas(table[:997], 3)
    scattered = client.scatter(values, broadcast=True)
    rows = [
        left.shuffle("key", shuffle_method="p2p"),
        left.shuffle("key", shuffle_method="tasks"),
        left.merge(right, on="key", broadcast=False),
    ]
    return [
        client.gather(client.map(pow, range(50), range(50))),
        client.gather(scattered).tolist(),
        client.submit(np.sum, scattered).result(),
        list(client.run(divmod, 7, 2).values()),
        da.from_array(values, (50, 600)).rechunk((600, 50), method="p2p").compute().tolist(),
        *[
            [sorted(part.compute().values.tolist()) for part in r.persist().partitions]
            for r in rows
        ],
    ]


def test_results_are_those_of_tcp():
    results = []
    for protocol in ["overhand", "tcp"]:
        with LocalCluster(protocol=protocol, **LOCAL) as cluster, Client(cluster) as client:
            assert all(address.startswith(protocol) for address in client.nthreads())
            results.append(work(client))
    assert results[0] == results[1]


def test_a_killed_worker_and_a_restart():
    with LocalCluster(protocol="overhand", **LOCAL) as cluster, Client(cluster) as client:
        assert client.scheduler_comm.comm.extra_info["transport"].startswith("ucx")
        squares = client.map(pow, range(40), [2] * 40)
        wait(squares)
        pids = set(client.run(os.getpid).values())
        os.kill(min(pids), signal.SIGKILL)
        assert client.submit(sum, squares).result() == sum(n * n for n in range(40))
        client.wait_for_workers(2)
        client.restart()
        assert len(set(client.run(os.getpid).values()) - pids) == 2
        assert client.submit(abs, -1).result() == 1


def test_a_frozen_worker_holds_up_neither_a_timeout_nor_an_abort():
    async def call(address, pid):
        timed, aborted = await connect(address), await connect(address)
        os.kill(pid, signal.SIGSTOP)
        os.waitid(os.P_PID, pid, os.WSTOPPED | os.WNOWAIT)
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(send_recv(timed, op="identity"), 0.1)
        closing = aborted.close()
        aborted.abort()
        await closing
        # The first close has outlived its caller.
        assert not timed.close().done()

    with LocalCluster(protocol="overhand", **LOCAL) as cluster, Client(cluster) as client:
        address, pid = client.run(os.getpid).popitem()
        try:
            asyncio.run(call(address, pid))
        finally:
            os.kill(pid, signal.SIGCONT)


def test_the_interpreter_exits_while_a_comm_is_busy(tmp_path):
    script = tmp_path / "program.py"
    script.write_text("""
import asyncio, threading
from distributed.comm import connect, listen
async def chatter(comm):
    while True:
        await comm.write(await comm.read())
        busy.set()
async def run():
    async with listen("overhand://127.0.0.1:0", chatter) as listener:
        comm = await connect(listener.contact_address)
        await comm.write(b"x" * 100_000)
        await chatter(comm)
busy = threading.Event()
threading.Thread(target=asyncio.run, args=(run(),), daemon=True).start()
assert busy.wait(60)
""")
    for _ in range(10):
        assert subprocess.run([sys.executable, script], timeout=120).returncode == 0


def test_the_interpreter_exits_with_nothing_to_say(tmp_path):
    script = tmp_path / "program.py"
    script.write_text(f"""
from distributed import Client, LocalCluster
# Whatever the protocol, Dask logs an error if a worker closes while its heartbeat is connecting.
async def last_heartbeat(dask_worker):
    dask_worker.periodic_callbacks["heartbeat"].stop()
    await dask_worker.heartbeat()
if __name__ == "__main__":
    with LocalCluster(protocol="overhand", **{LOCAL}) as cluster, Client(cluster) as client:
        print(sum(client.gather(client.map(abs, range(10)))))
        client.run(last_heartbeat)
""")
    for _ in range(20):
        ran = subprocess.run([sys.executable, script], capture_output=True, text=True, timeout=120)
        assert (ran.returncode, ran.stdout, ran.stderr) == (0, "45\n", "")


def test_dasks_commands(tmp_path):
    file = str(tmp_path / "cluster.json")
    flags = ["--host", "127.0.0.1", "--scheduler-file", file, "--no-dashboard"]
    flags += ["--dashboard-address", "127.0.0.1:0"]
    commands = [["scheduler", "--protocol", "overhand", "--port", "0"], ["worker"]]
    running = [subprocess.Popen([BIN / "dask", *command, *flags]) for command in commands]
    try:
        with Client(scheduler_file=file, timeout=60) as client:
            assert client.submit(abs, -3).result(60) == 3
            assert [address.split(":")[0] for address in client.nthreads()] == ["overhand"]
            client.shutdown()
        assert [process.wait(60) for process in running] == [0, 0]
    finally:
        for process in running:
            process.kill()


def test_the_wheels_command_shuffles_over_ucx(tmp_path):
    pd.DataFrame({"key": range(1000)}).to_parquet(tmp_path / "in.parquet")
    job = "shuffle in.parquet --on key --output out --workers 2 --json".split()
    summary = json.loads(subprocess.check_output([BIN / "overhand", *job], cwd=tmp_path))
    assert summary["transport"] == "ucx"
    assert sorted(pd.read_parquet(tmp_path / "out")["key"]) == list(range(1000))

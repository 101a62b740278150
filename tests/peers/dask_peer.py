"""Measures Dask on one protocol, with 2 workers of 1 thread, and prints JSON."""

import asyncio
import json
import logging
import multiprocessing
import statistics
import sys
import time

import numpy as np
from distributed import Client, LocalCluster, wait
from distributed.comm import connect, listen
from distributed.protocol import to_serialize

# As in `overhand bench comm`.
FRAME, BUFFERS, PASSES = 4 << 20, 32, 8


def serve(protocol: str, addresses: multiprocessing.Queue) -> None:
    async def answer(comm) -> None:
        while (message := await comm.read()) != "stop":
            if isinstance(message, bytes):
                await comm.write(message)
        await comm.close()
        done.set()

    async def run() -> None:
        async with listen(f"{protocol}://127.0.0.1:0", answer) as listener:
            addresses.put(listener.contact_address)
            await done.wait()

    done = asyncio.Event()
    asyncio.run(run())


async def talk(address: str) -> dict[str, float]:
    comm, trips = await connect(address), []

    async def round_trip() -> None:
        started = time.perf_counter()
        await comm.write(b"12345678")
        assert await comm.read() == b"12345678"
        trips.append(time.perf_counter() - started)

    for _ in range(500):
        await round_trip()
    round_trip_us = statistics.median(trips) * 1e6
    frames = np.random.default_rng(0).random(BUFFERS * FRAME // 8).reshape(BUFFERS, -1)
    for passes in [1, PASSES]:
        started = time.perf_counter()
        for frame in [*frames] * passes:
            await comm.write({"frame": to_serialize(frame)})
        await round_trip()
    gb_per_s = PASSES * frames.nbytes / (time.perf_counter() - started) / 1e9
    await comm.write("stop")
    await comm.close()
    return {"round_trip_us": round_trip_us, "gb_per_s": gb_per_s}


def comm(protocol: str) -> dict[str, float]:
    context = multiprocessing.get_context("spawn")
    addresses = context.Queue()
    server = context.Process(target=serve, args=(protocol, addresses), daemon=True)
    server.start()
    return asyncio.run(talk(addresses.get(timeout=60)))


def local(protocol: str) -> LocalCluster:
    quiet = {"dashboard_address": None, "silence_logs": logging.CRITICAL, "memory_limit": None}
    return LocalCluster(
        n_workers=2, threads_per_worker=1, protocol=protocol, host="127.0.0.1", **quiet
    )


def shuffle(protocol: str, method: str) -> dict[str, float]:
    import dask.array as da
    import dask.dataframe as dd

    with local(protocol) as cluster, Client(cluster) as client:
        if method == "plugin":
            from overhand.dask import ShufflePlugin

            client.register_plugin(ShufflePlugin())
            method = "p2p"
        for rows in [1000, (32 << 20) // 8]:
            values = da.random.default_rng(0).random(16 * rows, chunks=rows)
            table = dd.from_dask_array(values, columns="key").to_frame().persist()
            wait(table)
            started = time.perf_counter()
            shuffled = table.shuffle("key", shuffle_method=method, ignore_index=True).persist()
            wait(shuffled)
            seconds = time.perf_counter() - started
            assert len(shuffled) == 16 * rows
    return {"seconds": seconds}


def nothing(_: int) -> None:
    pass


def tasks(protocol: str) -> dict[str, float]:
    with local(protocol) as cluster, Client(cluster) as client:
        for count in [100, 2000]:
            started = time.perf_counter()
            assert len(client.gather(client.map(nothing, range(count), pure=False))) == count
        return {"tasks_per_s": count / (time.perf_counter() - started)}


def overhand_tasks() -> dict[str, float]:
    import overhand

    with overhand.Client(workers=2, nthreads=1) as client:
        for count in [100, 50_000]:
            started = time.perf_counter()
            assert len(client.gather(client.map(nothing, range(count)))) == count
        return {"tasks_per_s": count / (time.perf_counter() - started)}


def tiny(protocol: str, source: str, output: str) -> dict[str, float]:
    import dask.dataframe as dd

    with local(protocol) as cluster, Client(cluster):
        dd.read_parquet(source).shuffle("key").to_parquet(output)
    return {}


if __name__ == "__main__":
    works = {work.__name__: work for work in [comm, shuffle, tasks, overhand_tasks, tiny]}
    print(json.dumps(works[sys.argv[1]](*sys.argv[2:])))

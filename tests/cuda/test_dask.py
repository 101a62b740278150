"""Dask's CUDA frames on the double, by Dask's own serializers for CuPy and RMM."""

import asyncio
import functools
import gc
import os
import weakref
from contextlib import asynccontextmanager

import cupy
import dask.config
import numpy as np
import pytest
import rmm
from distributed import Client, LocalCluster
from distributed.comm import connect, listen
from distributed.protocol import to_serialize
from distributed.protocol.cuda import cuda_deserialize, cuda_serialize
from overhand import _cuda_frames


class Bare:
    """Has only a `cuda` serializer, and keeps the frame that it is given."""

    def __init__(self, frame):
        self.frame = frame


class Strict(Bare):
    """Its deserializer needs a GPU."""


@cuda_deserialize.register(Strict)
def load_strict(header, frames):
    return Strict(frames[0]) if frames[0].__cuda_array_interface__ else None


cuda_serialize.register(Bare, lambda bare: ({}, [bare.frame]))
cuda_deserialize.register(Bare, lambda header, frames: Bare(*frames))


@pytest.fixture(params=["ucx", "tcp"])
def carrier(request):
    with dask.config.set({"distributed.comm.overhand.ucx": request.param == "ucx"}):
        yield request.param


def on_a_loop(test):
    @functools.wraps(test)
    def run(**fixtures):
        asyncio.run(asyncio.wait_for(test(**fixtures), 120))

    return run


@asynccontextmanager
async def pair(near_has_gpu=True, far_has_gpu=True, **far_flags):
    accepted = asyncio.Queue()
    with dask.config.set({"distributed.comm.overhand.cuda": far_has_gpu}):
        listener = await listen("overhand://127.0.0.1:0", accepted.put, **far_flags)
    with dask.config.set({"distributed.comm.overhand.cuda": near_has_gpu}):
        ends = [await connect(listener.contact_address), await accepted.get()]
    listener.stop()
    try:
        yield ends
    finally:
        for end in ends:
            end.abort()


async def across(near, far, value):
    await near.write({"data": to_serialize(value)})
    return (await far.read())["data"]


def contents(frame):
    return cupy.asnumpy(cupy.asarray(frame)).tobytes()


@on_a_loop
async def test_a_frame_goes_from_gpu_to_gpu_once_its_stream_has_written_it(carrier, counts):
    async with pair() as (near, far):
        assert near.extra_info["device_transport"].startswith(carrier)
        assert near.extra_info["device_transport"].endswith("+pinned")
        for nbytes in [0, 1, 5000, (3 << 20) + 1]:
            due = np.random.default_rng(nbytes).bytes(nbytes)
            array = cupy.array(np.frombuffer(due, "u1"))
            before = counts(os.getpid())
            arrived = (await across(near, far, Bare(array))).frame
            after = counts(os.getpid())
            assert isinstance(arrived, rmm.DeviceBuffer) and contents(arrived) == due
            # The stand-in fills each new buffer from ordinary memory. The comm uses none.
            assert after["pageable"] - before["pageable"] == nbytes
            assert after["downloaded"] - before["downloaded"] == nbytes


@on_a_loop
async def test_dasks_own_serializers_get_what_they_expect(carrier):
    values = np.asfortranarray(np.arange(12.0).reshape(3, 4))
    buffer = rmm.DeviceBuffer(ptr=values.ctypes.data, size=16)
    async with pair() as (near, far):
        assert near.remote_info["cuda"]
        arrived = await across(near, far, [cupy.array(values), np.arange(3), buffer, "text"])
    assert isinstance(arrived[0], cupy.ndarray) and (cupy.asnumpy(arrived[0]) == values).all()
    assert (arrived[1].tolist(), arrived[3]) == ([0, 1, 2], "text")
    assert contents(arrived[2]) == values.tobytes("F")[:16]


@on_a_loop
async def test_a_peer_with_no_gpu_gets_host_memory_or_a_clear_error(carrier):
    async with pair(far_has_gpu=False) as (near, far):
        assert "device_transport" not in far.extra_info
        array = cupy.arange(1000)
        arrived = await across(near, far, Bare(array))
        assert bytes(arrived.frame) == np.arange(1000).tobytes()
        with pytest.raises(RuntimeError, match="from its GPU, and this process has no GPU"):
            await across(near, far, Strict(array))
        assert await across(near, far, "the comm goes on") == "the comm goes on"


@on_a_loop
async def test_a_frame_is_back_on_a_gpu_after_a_relay_that_has_none():
    async with pair(far_has_gpu=False, deserialize=False) as (near, relay):
        await relay.write({"data": await across(near, relay, Strict(cupy.arange(1000)))})
        arrived = (await near.read())["data"].frame
    assert isinstance(arrived, rmm.DeviceBuffer) and contents(arrived) == np.arange(1000).tobytes()


@on_a_loop
async def test_an_array_on_another_gpu_goes_by_the_host():
    async with pair() as (near, far):
        assert (await across(near, far, cupy.array([1, 2], device=1))).tolist() == [1, 2]


def test_a_peer_that_maps_frames_is_given_a_copy_in_the_pool():
    array = cupy.arange(100)
    sent = [_cuda_frames.to_send([array], is_direct)[0] for is_direct in [False, True]]
    assert [buffer.address == array.data.ptr for buffer in sent] == [True, False]
    assert contents(sent[1]) == contents(array)


@on_a_loop
async def test_a_cancelled_read_loses_no_cuda_frame():
    async with pair() as (near, far):
        await near.write({"data": to_serialize(cupy.arange(5))})
        while not (reading := asyncio.ensure_future(far.read())).done():
            await asyncio.sleep(0)
            if not reading.cancel():
                break
            await asyncio.wait([reading])
        assert reading.result()["data"].tolist() == list(range(5))


@on_a_loop
async def test_a_sent_array_is_let_go():
    async with pair() as (near, far):
        array, freed = cupy.arange(100_000), asyncio.Event()
        weakref.finalize(array, freed.set)
        await across(near, far, Bare(array))
        del array
        gc.collect()
        await freed.wait()


@pytest.mark.parametrize("limit", ["0.1", "1kB"])
def test_workers_swap_arrays_and_make_no_context_until_then(counts, tmp_path, limit):
    flags = {"dashboard_address": None, "host": "127.0.0.1", "local_directory": tmp_path}
    # With a small pool, the frame arrives in host memory, and is uploaded.
    with (
        dask.config.set({"distributed.comm.overhand.device-memory-limit": limit}),
        LocalCluster(n_workers=2, threads_per_worker=1, protocol="overhand", **flags) as cluster,
        Client(cluster) as client,
    ):
        first, second = client.nthreads()
        pids = client.run(os.getpid)
        assert not any(map(counts, pids.values()))
        array = client.submit(lambda: cupy.arange(50_000), workers=[first])
        doubled = client.submit(lambda values: values * 2, array, workers=[second])
        assert doubled.result().tolist() == list(range(0, 100_000, 2))
        # The stand-in has uploaded it from ordinary memory, and the comm has staged it in pinned.
        sender = counts(pids[first])
        assert sender["downloaded"] == 400_000 and sender["pageable"] == 400_000

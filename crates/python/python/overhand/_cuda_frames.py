"""Dask's CUDA frames, on their way into a comm and out of it."""

import functools
import importlib
from collections.abc import Callable
from typing import Any

from distributed.protocol.cuda import cuda_deserialize, cuda_serialize
from distributed.utils import ensure_memoryview

from overhand import _cuda_arrays, _native
from overhand._native import DeviceBuffer

# Dask takes the first that knows an object's type. Pickling a pointer would be of use to nobody.
FOR_GPU, FOR_HOST = ("cuda", "dask", "pickle"), ("dask", "cuda", "pickle")


class HostCopy(bytearray):
    """A CUDA frame in a process that has no GPU. Passed on to one that has, it is uploaded."""


def is_cuda(frame: Any) -> bool:
    return hasattr(frame, "__cuda_array_interface__") or isinstance(frame, HostCopy)


def to_send(frames: list[Any], is_direct: bool) -> list[Any]:
    """Gives the frames for the native comm, once the GPU has written them."""
    arrays = {
        place: _cuda_arrays.by_interface(frame)
        for place, frame in enumerate(frames)
        if hasattr(frame, "__cuda_array_interface__")
    }
    if arrays:
        _cuda_arrays.wait_for(arrays.values())
    buffers = {place: array.buffer for place, array in arrays.items()}
    if is_direct:
        # The peer keeps whatever it has read from mapped, so that must never be freed.
        buffers = {at: one.copy_to_pool() or one.download() for at, one in buffers.items()}
    return [buffers.get(at) or ensure_memoryview(one) for at, one in enumerate(frames)]


@functools.cache
def _allocator() -> Callable[[int], Any]:
    """Dask's and cuDF's deserializers expect RMM's buffers where it is installed."""
    try:
        rmm = importlib.import_module("rmm")
    except ImportError:
        return DeviceBuffer.allocate
    return lambda nbytes: rmm.DeviceBuffer(size=nbytes)


def _kept_on_gpu(arrived: list[Any]) -> list[Any]:
    """Copies frames out of the comm's pool, or out of host memory if that pool had no room."""
    sources = [frame if isinstance(frame, DeviceBuffer) else memoryview(frame) for frame in arrived]
    kept = [_allocator()(source.nbytes) for source in sources]
    targets = list(map(_cuda_arrays.by_interface, kept))
    # RMM gives out memory that earlier work on its stream may still be using.
    _cuda_arrays.wait_for(targets)
    copies = []
    for source, target in zip(sources, targets, strict=True):
        if isinstance(source, DeviceBuffer):
            copies.append((source, target.buffer))
        else:
            target.buffer.upload(source)
    _native.copy_on_gpu(copies)
    return kept


def received(arrived: list[Any], places: list[int], has_gpu: bool) -> list[Any]:
    """The frames as Dask's deserializers take them."""
    cuda_frames = [arrived[place] for place in places]
    kept = _kept_on_gpu(cuda_frames) if has_gpu else map(HostCopy, cuda_frames)
    by_place = dict(zip(places, kept, strict=True))
    return [by_place[at] if at in by_place else memoryview(one) for at, one in enumerate(arrived)]


# Without RMM, a deserializer may keep one of our buffers in what it gives.
cuda_serialize.register(DeviceBuffer, lambda buffer: ({}, [buffer]))
cuda_deserialize.register(DeviceBuffer, lambda header, frames: frames[0])

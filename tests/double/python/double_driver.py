"""The double of the driver, as the stand-ins for CuPy and RMM beside this file call it."""

import ctypes
import weakref
from ctypes import byref, c_size_t, c_uint64, c_void_p

library = ctypes.CDLL("libcuda.so")
DEFAULT_STREAM = c_void_p(1)
# What uploads will read once their stream is synchronised.
_being_uploaded: list[object] = []


def call(name: str, *args: object, device: int = 0) -> None:
    context = c_void_p()
    if library.cuInit(0) or library.cuDevicePrimaryCtxRetain(byref(context), device):
        raise RuntimeError("no CUDA-capable device is detected")
    library.cuCtxSetCurrent(context)
    if status := getattr(library, name)(*args):
        raise RuntimeError(f"{name} gave {status}")


def synchronize() -> None:
    done = len(_being_uploaded)
    call("cuStreamSynchronize", DEFAULT_STREAM)
    del _being_uploaded[:done]


class Memory:
    def __init__(self, nbytes: int, device: int = 0) -> None:
        address = c_uint64()
        call("cuMemAlloc_v2", byref(address), c_size_t(max(nbytes, 1)), device=device)
        self.address = address.value
        weakref.finalize(self, call, "cuMemFree_v2", address).atexit = False


def upload(data: bytes, address: int, owner: object, stream: c_void_p = DEFAULT_STREAM) -> None:
    """As on a real GPU, the memory has the data only once the stream is synchronised."""
    if data:
        _being_uploaded.append((data, owner))
        call("cuMemcpyHtoDAsync_v2", c_uint64(address), data, c_size_t(len(data)), stream)


def download(address: int, nbytes: int) -> bytes:
    data = ctypes.create_string_buffer(nbytes)
    if nbytes:
        call("cuMemcpyDtoHAsync_v2", data, c_uint64(address), c_size_t(nbytes), DEFAULT_STREAM)
        synchronize()
    return data.raw

"""Stands in for as much of RMM as Dask's serializers use."""

import ctypes

import double_driver as driver
import numpy as np


class DeviceBuffer:
    def __init__(self, *, ptr: int = 0, size: int = 0) -> None:
        self._memory, self.nbytes = driver.Memory(size), size
        # New memory may still be in use on the default stream, by whoever had it before.
        contents = ctypes.string_at(ptr, size) if ptr else b"\xee" * size
        driver.upload(contents, self._memory.address, self._memory)

    @property
    def __cuda_array_interface__(self) -> dict:
        data = (self._memory.address, False)
        return {"data": data, "shape": (self.nbytes,), "strides": None, "typestr": "|u1"}

    def copy_to_host(self) -> np.ndarray:
        return np.frombuffer(driver.download(self._memory.address, self.nbytes), "u1")

"""Stands in for as much of CuPy as the tests and Dask's serializers use.

Its arrays lie on the double, and NumPy does their work.
"""

from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import double_driver as driver
import numpy as np

__version__ = "13.0.0"
dtype = np.dtype
cuda = SimpleNamespace(Stream=SimpleNamespace(null=SimpleNamespace(synchronize=driver.synchronize)))


def _on_host(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_on_host, value))
    return asnumpy(value) if isinstance(value, ndarray) else value


def _by_numpy(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *args, **kwargs: array(function(*map(_on_host, args), **kwargs))


class ndarray(np.lib.mixins.NDArrayOperatorsMixin):
    def __init__(self, shape: tuple, dtype: Any, memptr: Any, strides: tuple | None = None) -> None:
        self.shape, self.dtype, self.data = tuple(shape), np.dtype(dtype), memptr
        like = np.empty(shape, dtype)
        self.strides, self.nbytes = tuple(strides or like.strides), like.nbytes
        self.flags = {"C_CONTIGUOUS": self.strides == like.strides, "F_CONTIGUOUS": True}

    @property
    def __cuda_array_interface__(self) -> dict:
        strides = None if self.flags["C_CONTIGUOUS"] else self.strides
        known = {"shape": self.shape, "typestr": self.dtype.str, "strides": strides}
        return known | {"data": (self.data.ptr, False), "stream": 1, "version": 3}

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any) -> "ndarray":
        return _by_numpy(getattr(ufunc, method))(*args)

    __getitem__ = _by_numpy(lambda values, index: values[index])
    view = _by_numpy(lambda values, dtype: values.view(dtype))

    def tolist(self) -> list:
        return asnumpy(self).tolist()


def array(values: Any, device: int = 0) -> ndarray:
    values = np.array(values, order="A")
    memory = driver.Memory(values.nbytes, device)
    driver.upload(values.tobytes("A"), memory.address, memory)
    pointer = SimpleNamespace(ptr=memory.address, owner=memory)
    return ndarray(values.shape, values.dtype, pointer, values.strides)


def asarray(values: Any) -> ndarray:
    if not hasattr(values, "__cuda_array_interface__"):
        return array(values)
    found = values.__cuda_array_interface__
    pointer = SimpleNamespace(ptr=found["data"][0], owner=values)
    return ndarray(found["shape"], found["typestr"], pointer, found["strides"])


def asnumpy(values: ndarray) -> np.ndarray:
    data = driver.download(values.data.ptr, values.nbytes)
    return np.ndarray(values.shape, values.dtype, data, strides=values.strides)


def get_default_memory_pool() -> SimpleNamespace:
    """It keeps nothing."""
    return SimpleNamespace(free_all_blocks=driver.synchronize)


arange, concatenate, searchsorted = map(_by_numpy, [np.arange, np.concatenate, np.searchsorted])
argsort = _by_numpy(lambda values: np.argsort(values, kind="stable"))

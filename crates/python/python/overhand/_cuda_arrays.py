"""Arrays in GPU memory: reads other libraries', and shows ours to them."""

import math
import re
from collections.abc import Iterable
from typing import Any, NamedTuple, NoReturn

from overhand import _native

# The legacy default stream, as both the CUDA array interface and DLPack name it.
DEFAULT_STREAM = 1
# Each thread's own default stream. The legacy one waits for those of all threads.
_THREADS_STREAM = 2
_DLPACK_CUDA, _DLPACK_MANAGED = 2, 13
_DLPACK_CODES = {"i": 0, "u": 1, "f": 2, "b": 6}


class Borrowed(NamedTuple):
    """Another library's array. Work on its stream may still be writing it."""

    buffer: _native.DeviceBuffer
    # As NumPy spells it, such as "<i8".
    typestr: str
    shape: tuple[int, ...]
    stream: int


def width_of(typestr: str) -> int:
    return int(re.findall(r"\d+", typestr)[0])


def _is_dense(shape: tuple[int, ...], strides: Iterable[int], width: int) -> bool:
    """Whether the values fill their memory, in any order of the dimensions."""
    for stride, length in sorted(zip(strides, shape, strict=True)):
        if length > 1 and stride != width:
            return 0 in shape
        width *= length
    return True


def by_interface(array: Any) -> Borrowed:
    interface = array.__cuda_array_interface__
    typestr, shape = interface["typestr"], tuple(map(int, interface["shape"]))
    if interface.get("mask") is not None:
        raise ValueError("it has nulls; fill or drop them first")
    if interface.get("strides") and not _is_dense(shape, interface["strides"], width_of(typestr)):
        raise ValueError("it is not contiguous; give a copy")
    nbytes = math.prod(shape) * width_of(typestr)
    buffer = _native.DeviceBuffer.borrow(interface["data"][0] or 0, nbytes, array)
    return Borrowed(buffer, typestr, shape, interface.get("stream") or DEFAULT_STREAM)


def has_dlpack_on_gpu(array: Any) -> bool:
    if not hasattr(array, "__dlpack_device__"):
        return False
    return array.__dlpack_device__()[0] in (_DLPACK_CUDA, _DLPACK_MANAGED)


def by_dlpack(column: Any) -> Borrowed:
    capsule = column.__dlpack__(stream=DEFAULT_STREAM)
    address, rows, step, code, bits = _native.read_dlpack(capsule)
    kinds = [kind for kind, known in _DLPACK_CODES.items() if known == code and bits % 8 == 0]
    if not kinds:
        raise TypeError(f"its values have DLPack's code {code}, and {bits} bits")
    if step != 1 and rows > 1:
        raise ValueError("it is not contiguous; give a copy")
    buffer = _native.DeviceBuffer.borrow(address, rows * bits // 8, capsule)
    return Borrowed(buffer, f"<{kinds[0]}{bits // 8}", (rows,), DEFAULT_STREAM)


def wait_for(arrays: Iterable[Borrowed]) -> None:
    for stream in {DEFAULT_STREAM, *(array.stream for array in arrays)} - {_THREADS_STREAM}:
        _native.wait_for_stream(stream)


class DeviceColumn:
    """A column in GPU memory. CuPy, cuDF, PyTorch, JAX and Numba take it without a copy."""

    def __init__(self, buffer: _native.DeviceBuffer, typestr: str) -> None:
        self._buffer, self.typestr = buffer, typestr

    def __len__(self) -> int:
        return self._buffer.nbytes // width_of(self.typestr)

    def __repr__(self) -> str:
        return f"<overhand.DeviceColumn: {len(self)} of {self.typestr}>"

    def __array__(self, dtype: object = None, copy: object = None) -> NoReturn:
        raise TypeError("a DeviceColumn is in GPU memory; take it with cupy.asarray")

    def __reduce__(self) -> NoReturn:
        raise TypeError("a DeviceColumn cannot be pickled; give columns from map_partitions")

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        own = {"shape": (len(self),), "typestr": self.typestr}
        return self._buffer.__cuda_array_interface__ | own

    def __dlpack_device__(self) -> tuple[int, int]:
        return _DLPACK_CUDA, 0

    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> object:
        """No work of Overhand's is under way on it, so no stream needs to wait."""
        if copy or dl_device not in (None, self.__dlpack_device__()):
            raise BufferError("a DeviceColumn is only given where it lies")
        if self.typestr[1] not in _DLPACK_CODES:
            raise BufferError(f"DLPack has no type for {self.typestr}")
        return self._buffer.to_dlpack(_DLPACK_CODES[self.typestr[1]], 8 * width_of(self.typestr))

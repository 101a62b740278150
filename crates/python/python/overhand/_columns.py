"""A device dataset's partitions, as a worker's interpreter takes and gives them.

The worker's `device_datasets.rs` has their format. Their columns come and go by a *ticket* for the
worker's GPU memory, or after their head if that had no room. A function gets a copy, which it may
change or keep.
"""

import itertools
import json
import secrets
import struct
import sys
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

from overhand import _cuda_arrays, _native
from overhand._cuda_arrays import Borrowed, DeviceColumn, width_of
from overhand._native import DeviceBuffer

if TYPE_CHECKING:
    import pyarrow as pa

_LENGTH = struct.Struct("<Q")
# What DLPack asks of a column's address.
_ALIGNMENT_BYTES = 256
# NumPy's NaT, which Arrow would take for a time.
_NOT_A_TIME = -(1 << 63)
_UNITS = ["s", "ms", "us", "ns"]
# Each type as NumPy spells it, and as Arrow does.
_TYPES = {
    "|b1": "bool",
    "|i1": "int8",
    "|u1": "uint8",
    **{f"<i{width}": f"int{8 * width}" for width in (2, 4, 8)},
    **{f"<u{width}": f"uint{8 * width}" for width in (2, 4, 8)},
    **{"<f2": "halffloat", "<f4": "float", "<f8": "double"},
    **{f"<M8[{unit}]": f"timestamp[{unit}]" for unit in _UNITS},
    **{f"<m8[{unit}]": f"duration[{unit}]" for unit in _UNITS},
}
_KINDS = "numbers, booleans, timestamps without a zone, and durations"


class _Head(NamedTuple):
    rows: int
    # Each name and type.
    columns: list[tuple[str, str]]

    def places(self) -> Iterator[tuple[str, str, int, int]]:
        """Each column's name, type, start and length."""
        start = 0
        for name, typestr in self.columns:
            nbytes = self.rows * width_of(typestr)
            yield name, typestr, start, nbytes
            start += nbytes + -nbytes % 8

    def body_bytes(self) -> int:
        return sum(nbytes + -nbytes % 8 for *_, nbytes in self.places())

    def to_bytes(self) -> bytes:
        text = json.dumps(
            self._asdict() | {"nonce": secrets.randbits(64)}, ensure_ascii=False
        ).encode()
        text += b" " * (-len(text) % 8)
        return _LENGTH.pack(len(text)) + text


def _open(partition: bytes) -> tuple[_Head, memoryview]:
    end = _LENGTH.size + _LENGTH.unpack_from(partition)[0]
    head = json.loads(partition[_LENGTH.size : end])
    return _Head(head["rows"], head["columns"]), memoryview(partition)[end:]


def count_rows(partition: bytes, ticket: bytes) -> int:
    return _open(partition)[0].rows


def to_columns(partition: bytes, ticket: bytes) -> dict[str, DeviceColumn]:
    head, body = _open(partition)
    steps = [nbytes + -nbytes % _ALIGNMENT_BYTES for *_, nbytes in head.places()]
    try:
        own = DeviceBuffer.allocate(sum(steps))
    except RuntimeError as error:
        advice = "to leave functions more of the GPU, lower --device-memory-limit or --nthreads"
        raise RuntimeError(f"{error}; {advice}") from None
    held = DeviceBuffer.redeem(ticket, head.body_bytes()) if ticket else None
    columns, copies = {}, []
    starts = itertools.accumulate(steps, initial=0)
    for (name, typestr, start, nbytes), own_start in zip(head.places(), starts, strict=False):
        column = own.slice(own_start, nbytes)
        if held:
            copies.append((held.slice(start, nbytes), column))
        else:
            column.upload(body[start : start + nbytes])
        columns[name] = DeviceColumn(column, typestr)
    _native.copy_on_gpu(copies)
    return columns


def to_table(partition: bytes, ticket: bytes) -> "pa.Table":
    import pyarrow as pa
    import pyarrow.compute as pc

    head, body = _open(partition)
    whole = pa.py_buffer(
        DeviceBuffer.redeem(ticket, head.body_bytes()).download() if ticket else body
    )
    columns = {}
    for name, typestr, start, nbytes in head.places():
        of_type = pa.type_for_alias(_TYPES[typestr])
        stored = pa.uint8() if of_type == pa.bool_() else of_type
        values = whole.slice(start, nbytes)
        column = pa.Array.from_buffers(stored, head.rows, [None, values]).cast(of_type)
        if pa.types.is_temporal(of_type):
            column = pc.if_else(pc.equal(column.view(pa.int64()), _NOT_A_TIME), None, column)
        columns[name] = column
    return pa.table(columns)


class _OnHost(NamedTuple):
    buffer: memoryview
    typestr: str
    shape: tuple[int, ...]


def _of_arrow(column: "pa.Array | pa.ChunkedArray") -> _OnHost:
    import pyarrow as pa

    typestr = next((own for own, name in _TYPES.items() if name == str(column.type)), None)
    if typestr is None:
        raise TypeError(f"it is {column.type}, and a GPU holds only {_KINDS}")
    if column.null_count:
        raise ValueError("it has nulls; fill or drop them first")
    if isinstance(column, pa.ChunkedArray):
        column = column.combine_chunks()
    if column.type == pa.bool_():
        column = column.cast(pa.uint8())
    values, width = memoryview(column.buffers()[1] or b"").cast("B"), width_of(typestr)
    return _OnHost(values[width * column.offset :][: width * len(column)], typestr, (len(column),))


def _find(column: Any) -> Borrowed | _OnHost:
    numpy, arrow = sys.modules.get("numpy"), sys.modules.get("pyarrow")
    if hasattr(column, "__cuda_array_interface__"):
        return _cuda_arrays.by_interface(column)
    if _cuda_arrays.has_dlpack_on_gpu(column):
        return _cuda_arrays.by_dlpack(column)
    if arrow and isinstance(column, arrow.Array | arrow.ChunkedArray):
        return _of_arrow(column)
    # A subclass may have a mask.
    if numpy and type(column) is numpy.ndarray:
        return _OnHost(memoryview(column.tobytes()), column.dtype.str, column.shape)
    wanted = "__cuda_array_interface__, DLPack on a GPU, or an array of NumPy or pyarrow"
    raise TypeError(f"it is a {type(column).__name__}; give {wanted}")


def _checked(name: object, column: Any) -> Borrowed | _OnHost:
    try:
        if not isinstance(name, str):
            raise TypeError("its name is no string")
        found = _find(column)
        # A single byte has no order.
        typestr = "|" + found.typestr[1:] if found.typestr[2:] == "1" else found.typestr
        if typestr not in _TYPES:
            raise TypeError(f"it is {typestr}, and a GPU holds only {_KINDS}")
        if len(found.shape) != 1:
            raise ValueError("it does not have one dimension")
    except (TypeError, ValueError) as error:
        kind = TypeError if isinstance(error, TypeError) else ValueError
        raise kind(f"the column {name!r} cannot be in a device dataset: {error}") from None
    return found._replace(typestr=typestr)


def _named_columns(result: Any) -> list[tuple[Any, Any]]:
    arrow = sys.modules.get("pyarrow")
    if arrow and isinstance(result, arrow.Table | arrow.RecordBatch):
        return list(zip(result.column_names, result.columns, strict=True))
    if not hasattr(result, "keys"):
        raise TypeError(f"expected columns by their names, not {type(result).__name__}")
    return [(name, result[name]) for name in result.keys()]


def from_columns(result: Any, ask_for_room: Callable[[int], bytes | None]) -> bytes:
    """Gives the partition's head, and after it the columns if the worker's GPU has no room."""
    named = _named_columns(result)
    found = {name: _checked(name, column) for name, column in named}
    if not found or len(found) != len(named):
        raise ValueError("a device dataset needs at least one column, and no name twice")
    lengths = {name: column.shape[0] for name, column in found.items()}
    if len(set(lengths.values())) != 1:
        raise ValueError(f"the columns differ in length: {lengths}")
    head = _Head(max(lengths.values()), [(name, column.typestr) for name, column in found.items()])
    start = head.to_bytes()
    if not head.rows:
        return start
    # The stream that an array names need not be the one that has written it.
    _native.wait_for_gpu()
    buffers = [column.buffer for column in found.values()]
    if ticket := ask_for_room(head.body_bytes()):
        _fill(DeviceBuffer.redeem(ticket, head.body_bytes()), head, buffers)
        return start
    parts: list[bytes | memoryview] = [start]
    for buffer in buffers:
        parts.append(buffer.download() if isinstance(buffer, DeviceBuffer) else buffer)
        parts.append(bytes(-buffer.nbytes % 8))
    return b"".join(parts)


def _fill(room: DeviceBuffer, head: _Head, buffers: list[DeviceBuffer | memoryview]) -> None:
    copies = []
    for (*_, start, nbytes), buffer in zip(head.places(), buffers, strict=True):
        if isinstance(buffer, DeviceBuffer):
            copies.append((buffer, room.slice(start, nbytes)))
        else:
            room.slice(start, nbytes).upload(buffer)
        if padding := -nbytes % 8:
            room.slice(start + nbytes, padding).upload(bytes(padding))
    _native.copy_on_gpu(copies)

"""Tables as Arrow files in memory, the form in which they go to and from workers.

pyarrow is imported only once it is needed, so that an interpreter for plain functions starts soon.
"""

import json
import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import pyarrow as pa

# A table is cut into partitions of about this size, as files are into pieces.
_PARTITION_BYTES = 32 << 20


def open_stream(table: Any) -> "pa.RecordBatchReader":
    import pyarrow as pa

    if hasattr(table, "collect") and not hasattr(table, "__arrow_c_stream__"):
        raise TypeError(f"a {type(table).__name__} has no rows yet; call its collect()")
    if not hasattr(table, "__arrow_c_stream__"):
        raise TypeError(f"expected a table with __arrow_c_stream__, not {type(table).__name__}")
    pandas = sys.modules.get("pandas")
    if pandas and isinstance(table, pandas.DataFrame) and table.index.name is not None:
        table = pa.Table.from_pandas(table, preserve_index=True)
    stream = pa.RecordBatchReader.from_stream(table)
    # A range index is no column, and would be false once the rows are cut or moved.
    described = stream.schema.pandas_metadata or {}
    if all(isinstance(index, str) for index in described.get("index_columns", [])):
        return stream
    metadata = {**stream.schema.metadata, b"pandas": json.dumps({**described, "index_columns": []})}
    return pa.RecordBatchReader.from_batches(stream.schema.with_metadata(metadata), stream)


def to_buffer(table: "pa.Table") -> "pa.Buffer":
    import pyarrow as pa

    def write(sink: "pa.NativeFile") -> None:
        # Unlike a file, a stream may change its dictionaries from batch to batch.
        with pa.ipc.new_stream(sink, table.schema) as writer:
            writer.write_table(table)

    # It is measured first, since a buffer that grows is copied each time.
    write(measure := pa.MockOutputStream())
    buffer = pa.allocate_buffer(measure.size())
    write(pa.FixedSizeBufferWriter(buffer))
    return buffer


def from_buffer(buffer: Any) -> "pa.Table":
    import pyarrow as pa

    buffer = pa.py_buffer(buffer)
    is_file = buffer[:6].to_pybytes() == b"ARROW1"
    return (pa.ipc.open_file if is_file else pa.ipc.open_stream)(buffer).read_all()


def _without_views(of_type: "pa.DataType") -> "pa.DataType":
    import pyarrow as pa

    def inner(field: "pa.Field") -> "pa.Field":
        return field.with_type(_without_views(field.type))

    if pa.types.is_struct(of_type):
        return pa.struct(map(inner, of_type))
    if pa.types.is_large_list(of_type):
        return pa.large_list(inner(of_type.value_field))
    if pa.types.is_list(of_type):
        return pa.list_(inner(of_type.value_field))
    if pa.types.is_string_view(of_type):
        return pa.large_string()
    return pa.large_binary() if pa.types.is_binary_view(of_type) else of_type


def _slices(batch: "pa.RecordBatch") -> Iterator["pa.RecordBatch"]:
    """A slice of views, as Polars has, would take along the text of the whole batch."""
    import pyarrow as pa

    count = -(-batch.nbytes // _PARTITION_BYTES)
    plain = pa.schema(field.with_type(_without_views(field.type)) for field in batch.schema)
    step = -(-batch.num_rows // max(count, 1))
    for start in range(0, batch.num_rows, max(step, 1)):
        rows = batch.slice(start, step)
        yield rows if plain == batch.schema else rows.cast(plain).cast(batch.schema)


def partitions(table: Any) -> Iterator["pa.Buffer"]:
    """A table's rows in order, as at least one buffer."""
    import pyarrow as pa

    stream = open_stream(table)
    group: list[pa.RecordBatch] = []
    size = 0
    for batch in stream:
        for rows in _slices(batch):
            if group and size + rows.nbytes > _PARTITION_BYTES:
                yield to_buffer(pa.Table.from_batches(group, stream.schema))
                group, size = [], 0
            group.append(rows)
            size += rows.nbytes
    yield to_buffer(pa.Table.from_batches(group, stream.schema))

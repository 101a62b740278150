"""One run of a Dask shuffle on one worker."""

import dataclasses
import os
import pickle
import threading
from collections import defaultdict
from itertools import groupby
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from dask.dataframe.dispatch import from_pyarrow_table_dispatch, to_pyarrow_table_dispatch
from distributed.shuffle._limiter import ResourceLimiter
from distributed.shuffle._shuffle import DataFrameShuffleRun, DataFrameShuffleSpec
from distributed.system import MEMORY_LIMIT
from pandas.core.dtypes.cast import find_common_type

from overhand import _native, _tables
from overhand._errors import calling

# Shards in memory get half of what a worker has free below this share of its limit, at which Dask
# starts to spill its own data. A worker that came to 80% would pause, and never free them.
_SPILL_SHARE = 0.6
# A frame is cut in batches of about this size, whose columns stay in cache.
_BATCH_BYTES = 4 << 20
# But each shard should have about this much.
_SHARD_BYTES = 32 << 10

# What an input has for one worker: the pickled `Form` and contents of its frames, and those frames.
Parcel = list[Any]
# An input's columns, as streams with no rows: with their own dictionaries, and as they are cut.
Form = tuple[bytes, bytes]


def _without_dictionaries(table: pa.Table) -> tuple[pa.Table, Form]:
    """Categoricals are cut as their codes, so that each keeps its categories and their order."""
    if any(pa.types.is_dictionary(field.type) for field in table.schema):
        table = table.unify_dictionaries()
    codes, examples = [], []
    for column in table.columns:
        if pa.types.is_dictionary(column.type):
            whole = column.combine_chunks()
            codes.append(whole.indices)
            examples.append(whole.slice(0, 0))
        else:
            codes.append(column)
            examples.append(pa.nulls(0, column.type))
    cut = pa.table(codes, names=[str(place) for place in range(len(codes))])
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema) as writer:
        writer.write_batch(pa.record_batch(examples, schema=table.schema))
    return cut, (sink.getvalue().to_pybytes(), cut.schema.serialize().to_pybytes())


def _with_dictionaries(streams: list[Any], examples: pa.RecordBatch) -> pa.Table:
    columns = []
    for stream, example in zip(streams, examples.columns, strict=True):
        column = _tables.from_buffer(stream).column(0)
        if pa.types.is_dictionary(example.type):
            column = pa.DictionaryArray.from_arrays(
                column.combine_chunks(), example.dictionary, ordered=example.type.ordered
            )
        columns.append(column)
    return pa.Table.from_arrays(columns, schema=examples.schema)


def _fitted(frame: pd.DataFrame, meta: pd.DataFrame) -> pd.DataFrame:
    """Arrow cannot tell all of pandas' types apart, so a column gets the one that Dask expects."""
    changes = {}
    for name, due in meta.dtypes.items():
        found = frame[name].dtype
        both = (found, due)
        if found == due or all(isinstance(one, pd.CategoricalDtype) for one in both):
            continue
        is_text = all(isinstance(one, pd.StringDtype) for one in both)
        changes[name] = due if is_text else find_common_type(list(both))
    return frame.astype(changes) if changes else frame


class Run(DataFrameShuffleRun):
    def __init__(self, *, worker_for: dict[int, str], memory_bytes: int, **arguments: Any) -> None:
        super().__init__(worker_for=worker_for, **arguments)
        self.owners = list(self.partitions_of)
        # Rows of partitions that nobody wants go to one more group, which is dropped.
        self.group_of = [len(self.owners)] * (max(worker_for) + 2)
        for group, owner in enumerate(self.owners):
            for partition in self.partitions_of[owner]:
                self.group_of[partition] = group
        self.shards = _native.Shards(os.path.dirname(arguments["directory"]), memory_bytes)
        self.forms: dict[int, Form] = {}
        self.keeping = threading.Lock()

    def _shard_partition(
        self, data: pd.DataFrame, partition_id: int, **kwargs: Any
    ) -> dict[str, Any]:
        if not len(data):
            return {}
        partitions = data[self.column].to_numpy()
        if partitions.max() >= len(self.group_of):
            partitions = np.minimum(partitions.astype(np.int64), len(self.group_of) - 1)
        rows = data.drop(columns=self.column) if self.drop_column else data
        cut, form = _without_dictionaries(to_pyarrow_table_dispatch(rows, preserve_index=True))
        batch_bytes = max(_BATCH_BYTES, _SHARD_BYTES * len(self.group_of))
        step = max(len(cut) * batch_bytes // max(cut.nbytes, 1), 1)
        frames: dict[int, list[Any]] = defaultdict(list)
        for start in range(0, len(cut), step):
            targets = pa.array(partitions[start : start + step].astype(np.uint32))
            batch = cut.slice(start, step).append_column("partition", targets)
            stream = memoryview(_tables.to_buffer(batch)).cast("B")
            for group, frame, contents in calling(_native.scatter, stream, self.group_of):
                frames[group].append((np.frombuffer(frame, np.uint8), contents))
        parcels = {}
        for group, owner in enumerate(self.owners):
            if own := frames.get(group):
                head = pickle.dumps((form, [contents for _, contents in own]))
                parcels[owner] = (partition_id, [head, *(frame for frame, _ in own)])
        if self.local_address in parcels:
            self._keep([parcels.pop(self.local_address)])
        return parcels

    def _keep(self, parcels: list[tuple[int, Parcel]]) -> None:
        """An input that is sent twice counts once."""
        with self.keeping:
            self.raise_if_closed()
            for number, (head, *frames) in parcels:
                if number in self.received:
                    continue
                self.received.add(number)
                self.forms[number], contents = pickle.loads(head)
                try:
                    for frame, own in zip(frames, contents, strict=True):
                        calling(self.shards.add, number, frame, own)
                        self.total_recvd += len(frame)
                except Exception as exception:
                    self._exception = exception
                    raise

    async def _receive(self, data: list[tuple[int, Any]]) -> None:
        await self.offload(self._keep, data)

    def _get_output_partition(self, partition_id: int, key: Any, **kwargs: Any) -> pd.DataFrame:
        if self._exception is not None:
            raise self._exception
        meta = self.meta.drop(columns=self.column) if self.drop_column else self.meta
        tables = []
        for (examples, model), alike in groupby(
            self.shards.inputs_of(partition_id), self.forms.__getitem__
        ):
            inputs = list(alike)
            streams = calling(self.shards.gather, partition_id, inputs[0], inputs[-1], model)
            first = pa.ipc.open_stream(examples).read_next_batch()
            tables.append(_with_dictionaries(streams, first))
        # A run that was closed meanwhile has dropped its shards.
        self.raise_if_closed()
        if not tables:
            return meta.copy()
        table = pa.concat_tables(tables, promote_options="permissive")
        return _fitted(from_pyarrow_table_dispatch(meta, table), meta)

    async def close(self) -> None:
        await super().close()
        self.shards.clear()


@dataclasses.dataclass(frozen=True)
class Spec(DataFrameShuffleSpec):
    def create_run_on_worker(
        self, run_id: int, span_id: str | None, worker_for: dict[int, str], plugin: Any
    ) -> Run:
        worker = plugin.worker
        limit = worker.memory_manager.memory_limit or MEMORY_LIMIT
        free = max(limit * _SPILL_SHARE - worker.monitor.get_process_memory(), 0)
        return Run(
            memory_bytes=int(free / 2) if self.disk else 1 << 62,
            worker_for=worker_for,
            run_id=run_id,
            span_id=span_id,
            **{name: getattr(self, name) for name in ["id", "column", "meta", "drop_column"]},
            **{
                name: getattr(worker, name)
                for name in ["rpc", "digest_metric", "scheduler", "loop"]
            },
            local_address=worker.address,
            directory=os.path.join(worker.local_directory, "shuffle"),
            executor=plugin._executor,
            memory_limiter_comms=plugin.memory_limiter_comms,
            # Dask's own buffer stays empty.
            disk=False,
            memory_limiter_disk=ResourceLimiter(None),
        )


def with_overhand(spec: Any) -> Any:
    """Arrays, and frames that are not pandas' own, keep Dask's shuffle."""
    if type(spec) is not DataFrameShuffleSpec or type(spec.meta) is not pd.DataFrame:
        return spec
    return Spec(**{field.name: getattr(spec, field.name) for field in dataclasses.fields(spec)})

"""A table whose partitions stay on the workers."""

import os
import tempfile
import weakref
from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, Self

from overhand import _commands, _tables
from overhand._errors import Error, calling
from overhand._partitioned import Partitioned, Partitions
from overhand._pickling import Forms
from overhand._progress import progress_bar
from overhand._tasks import Tasks

if TYPE_CHECKING:
    import pyarrow as pa

_WRITING_FLAGS = {"format", "compression", "compression_level", "row_group_size"}


class Dataset(Partitioned):
    """The result of a job with no output. It spills as needed, and is computed again after a loss.

    It is an input like any other, and pyarrow, Polars, pandas and DuckDB read it as a stream.
    """

    def _describe(self) -> tuple[int, "pa.Schema"]:
        client = self._tasks.client
        rows, empty = self._despite_losses(lambda: calling(client.describe, self._partitions))
        return rows, _tables.from_buffer(empty).schema

    @property
    def schema(self) -> "pa.Schema":
        """The columns that fit all partitions. It waits for those."""
        return self._describe()[1]

    def __len__(self) -> int:
        return self._describe()[0]

    def __repr__(self) -> str:
        return f"<overhand.Dataset: {self.npartitions} partitions>"

    def __reduce__(self) -> tuple[Any, ...]:
        raise TypeError("a Dataset cannot be pickled; use its map_partitions")

    def map_partitions(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Self:
        """Calls a function on each partition as a pyarrow Table. It may return any Arrow table."""
        make = self._calling(Forms("table", "table"), function, args, kwargs)
        return type(self)(self._tasks, make, [self])

    def _wait(self, progress: bool | None) -> None:
        """Shows the partitions as they end."""
        client, waiting = self._tasks.client, self._partitions
        with progress_bar(progress) as show:
            while waiting := [one for one in waiting if one.status() == "pending"]:
                done = self.npartitions - len(waiting)
                show(done / self.npartitions, f"{done} of {self.npartitions} partitions")
                if any(
                    waiting[place].status() != "finished"
                    for place in calling(client.first_ended, waiting, None)
                ):
                    return

    def _fetch(self, number: int) -> "pa.Table":
        client = self._tasks.client
        [buffer] = self._despite_losses(lambda: calling(client.gather, [self._partitions[number]]))
        return _tables.from_buffer(buffer)

    def _batches(self, schema: "pa.Schema") -> Iterator["pa.RecordBatch"]:
        import pyarrow as pa

        for number in range(self.npartitions):
            table = self._fetch(number)
            if table.num_rows and table.schema != schema:
                own = dict(zip(table.column_names, table.columns, strict=True))
                columns = [own.get(name, pa.nulls(table.num_rows)) for name in schema.names]
                table = pa.table(columns, names=schema.names).cast(schema)
            yield from table.to_batches() if table.num_rows else []

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        """Waits for all partitions, and then fetches one at a time, in order."""
        import pyarrow as pa

        self._wait(None)
        schema = self.schema
        stream = pa.RecordBatchReader.from_batches(schema, self._batches(schema))
        return stream.__arrow_c_stream__(requested_schema)

    def write(
        self,
        path: str | os.PathLike[str],
        *,
        overwrite: bool = False,
        progress: bool | None = None,
        **flags: Any,
    ) -> dict[str, Any]:
        """Writes each partition as a part of a folder, which is whole once it has `_SUCCESS`."""
        if others := sorted(set(flags) - _WRITING_FLAGS):
            raise Error(
                "usage", f"write has no {others[0]}; give the dataset to a job with an output"
            )
        work, client = _commands.work_of("shuffle", ["dataset"], flags), self._tasks.client
        self._wait(progress)
        rows = self._despite_losses(
            lambda: calling(client.write_dataset, work, self._partitions, path, overwrite)
        )
        return {
            "state": "done",
            "output": _commands.in_s3(path) or os.path.abspath(path),
            "rows": rows,
            "partitions": self.npartitions,
        }


def upload(tasks: Tasks, table: Any) -> Dataset:
    """A table can often be read only once, so it waits in a temporary file in case of a loss."""
    spool = tempfile.TemporaryFile()
    lengths = [spool.write(buffer) for buffer in _tables.partitions(table)]

    def make() -> Partitions:
        spool.seek(0)
        return [calling(tasks.client.scatter, spool.read(length), False) for length in lengths]

    weakref.finalize(make, spool.close)
    return Dataset(tasks, make)


def read(tasks: Tasks, paths: list[str], flags: Mapping[str, Any]) -> Dataset:
    work = _commands.work_of("shuffle", paths, flags)
    return Dataset(tasks, lambda: calling(tasks.client.read_dataset, work))


def of_job(tasks: Tasks, work: str, sides: list[Dataset | None]) -> Dataset:
    """A side that is `None` is read from the work's files."""

    def make(*partitions: Partitions) -> Partitions:
        rest = iter(partitions)
        return calling(
            tasks.client.make_dataset,
            work,
            [None if side is None else next(rest) for side in sides],
        )

    return Dataset(tasks, make, [side for side in sides if side is not None])

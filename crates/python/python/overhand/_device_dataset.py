"""A table whose partitions stay on the workers' GPUs."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self

from overhand._dataset import Dataset
from overhand._errors import Error, calling
from overhand._futures import Future, fetch
from overhand._partitioned import Partitioned, Partitions
from overhand._pickling import Forms
from overhand._tasks import Call, Tasks

_MAX_PARTITIONS = 1 << 20


def _same(value: Any) -> Any:
    return value


class DeviceDataset(Partitioned):
    """Columns of a fixed width and with no nulls, in GPU memory while that has room.

    Its functions take a dict of columns, which have ``__cuda_array_interface__`` and DLPack. After
    a loss it is computed again.
    """

    def __len__(self) -> int:
        """It waits for all partitions."""
        count = self._calling(Forms("rows of columns", "value"), _same)
        return sum(self._despite_losses(lambda: fetch(self._futures(count))))

    def __repr__(self) -> str:
        return f"<overhand.DeviceDataset: {self.npartitions} partitions>"

    def __reduce__(self) -> tuple[Any, ...]:
        raise TypeError("a DeviceDataset cannot be pickled; use its map_partitions")

    def _futures(self, submit: Callable[[Partitions], Partitions]) -> list[Future]:
        return [Future(self._tasks.client, remote) for remote in submit(self._partitions)]

    def map_partitions(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Self:
        """Calls a function on each partition's columns. It gives columns, by their names."""
        make = self._calling(Forms("columns", "columns"), function, args, kwargs)
        return type(self)(self._tasks, make, [self])

    def submit(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> list[Future]:
        """The same for a function that gives an ordinary value."""
        return self._futures(self._calling(Forms("columns", "value"), function, args, kwargs))

    def to_host(self) -> Dataset:
        """The same partitions in the workers' own memory, to be read, written, merged or sorted."""
        make = self._calling(Forms("columns as a table", "table"), _same)
        return Dataset(self._tasks, make, [self])


def of_calls(tasks: Tasks, function: Callable[..., Any], calls: list[Call]) -> DeviceDataset:
    if not calls:
        raise ValueError("a device dataset needs at least one partition")
    return DeviceDataset(tasks, lambda: tasks.submit(function, calls, forms=Forms(gives="columns")))


def of_dataset(dataset: Dataset) -> DeviceDataset:
    make = dataset._calling(Forms("table", "columns"), _same)
    return DeviceDataset(dataset._tasks, make, [dataset])


def of_job(
    tasks: Tasks, command: str, sources: Sequence[Any], flags: Mapping[str, Any]
) -> DeviceDataset:
    """A job that has a device dataset among its sources."""
    given = {name for name, value in flags.items() if value is not None and value is not False}
    others = [command] if command != "shuffle" else sorted(given - {"on", "partitions"})
    if others:
        what = "a DeviceDataset can only be shuffled, with on= and partitions="
        raise Error("usage", f"{what}; for {others[0]}, give its to_host()")
    [source], on = sources, flags.get("on") or []
    keys = [on] if isinstance(on, str) else list(on)
    count = flags["partitions"] if "partitions" in given else source.npartitions
    if not keys or not 1 <= count <= _MAX_PARTITIONS:
        raise Error("usage", f"a shuffle needs a key, and 1 to {_MAX_PARTITIONS} partitions")
    return DeviceDataset(
        tasks, lambda inputs: calling(tasks.client.shuffle_on_gpus, inputs, keys, count), [source]
    )

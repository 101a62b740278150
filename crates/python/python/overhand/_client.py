"""A connection to a cluster, and the three jobs."""

import atexit
import json
import os
import secrets
import sys
import weakref
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Self

from overhand import _commands, _dataset, _device_dataset, _jobs, _native, _pickling
from overhand._dataset import Dataset
from overhand._device_dataset import DeviceDataset
from overhand._errors import Error, calling
from overhand._futures import Future, as_completed, fetch
from overhand._tasks import Tasks

Keys = str | Sequence[str]
SortKeys = str | Sequence[str | tuple[str, str]]
_NET = {
    "no_fallback",
    "max_shm_comms",
    "comm_timeout",
    "token_file",
    "tls_ca_file",
    "tls_cert",
    "tls_key",
}
_LOCAL = {"nthreads", "memory_limit", "local_directory", "spill_limit", "resources"}
_GPUS = {"devices", "device_memory_limit"}
# These only mean something for a job that writes files.
_FOR_FILES = {"format", "compression", "compression_level", "row_group_size", "overwrite", "append"}
_FOR_FILES |= {"detach", "name", "report", "max_rows", "engine", "keep_shards", "require_lanes"}

_open_clients: "weakref.WeakSet[_native.Client]" = weakref.WeakSet()

_shared_clusters: "weakref.WeakValueDictionary[str, Tasks]" = weakref.WeakValueDictionary()


@atexit.register
def _close_all() -> None:
    for client in list(_open_clients):
        client.close()


def _leaves(value: Any) -> Iterable[Future]:
    if isinstance(value, Future):
        yield value
    elif isinstance(value, dict | list | tuple | set):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _leaves(item)


def _replaced(value: Any, results: Mapping[Future, Any]) -> Any:
    """The same collection with results for futures. Those that have none are left out."""

    def stays(item: Any) -> bool:
        return not isinstance(item, Future) or item in results

    if isinstance(value, Future):
        return results.get(value)
    if isinstance(value, dict):
        return {key: _replaced(item, results) for key, item in value.items() if stays(item)}
    if type(value) in (list, tuple, set):
        return type(value)(_replaced(item, results) for item in value if stays(item))
    return value


class Client:
    """Joins the cluster that an address or a scheduler file names, or else starts a local one.

    Other keywords are flags of the command: those for comms, such as ``token_file``, and for a
    local cluster ``nthreads``, ``memory_limit``, ``local_directory``, ``spill_limit``,
    ``resources``, ``device_memory_limit`` and ``devices``. Only with that last does it use GPUs.
    """

    def __init__(
        self,
        address: str | None = None,
        *,
        scheduler_file: str | os.PathLike[str] | None = None,
        workers: int | None = None,
        protocol: str | None = None,
        timeout: float = 30,
        **flags: Any,
    ) -> None:
        if unknown := sorted(set(flags) - _NET - _LOCAL - _GPUS):
            raise TypeError(f"Client has no keyword {unknown[0]!r}")
        net = {name: value for name, value in flags.items() if name in _NET}
        local = {name: value for name, value in flags.items() if name in _LOCAL | _GPUS}
        wants_local = bool(local) or workers is not None or protocol is not None
        if address is None and scheduler_file is None and not wants_local:
            address = os.environ.get("OVERHAND_SCHEDULER") or None
            scheduler_file = os.environ.get("OVERHAND_SCHEDULER_FILE") or None
        contact = address or scheduler_file
        _native.look_for_ucx_last_in(Path(__file__).parent / "lib" / "overhand")
        self._variables: dict[str, str] = {}
        if contact is None:
            self._client = self._start_local(workers, protocol, local, net)
        elif wants_local:
            raise TypeError("a cluster is named, so the keywords for a local one have no meaning")
        else:
            connect = _native.Client.connect
            self._client = calling(
                connect, os.fspath(contact), address is None, _commands.flags_of(net), timeout
            )
        self.address: str = self._client.address()
        by_file = address is None and scheduler_file is not None
        named = (
            {"scheduler_file": os.path.abspath(contact or "")}
            if by_file
            else {"scheduler": self.address}
        )
        self._tasks = Tasks(self._client, net | named, self._variables)
        _open_clients.add(self._client)

    def _start_local(
        self, workers: int | None, protocol: str | None, local: dict[str, Any], net: dict[str, Any]
    ) -> _native.Client:
        if workers is not None and workers < 1:
            raise ValueError("a cluster needs at least one worker")
        self._variables["OVERHAND_TOKEN"] = secret = secrets.token_hex()
        if isinstance(local.get("resources"), Mapping):
            local["resources"] = [f"{name}={amount}" for name, amount in local["resources"].items()]
        devices = local.get("devices")
        if devices is not None:
            listed = (
                devices if isinstance(devices, list | tuple | range) else str(devices).split(",")
            )
            local["devices"] = ",".join(map(str, listed))
            workers = workers or len(listed) or None
        worker_flags = _commands.flags_of(
            {**local, "python": sys.executable, "leave_device_idle": devices is None}
        )
        # So that workers find the modules beside a script, as the script does.
        python_path = os.pathsep.join(os.path.abspath(folder) for folder in sys.path)
        return calling(
            _native.Client.local,
            (_commands.PROGRAM, secret),
            (workers, protocol),
            (worker_flags, python_path),
            _commands.flags_of(net),
        )

    def close(self) -> None:
        """Cancels the client's tasks, frees its results, and stops any cluster of its own."""
        self._client.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<overhand.Client: {self.address}>"

    def status(self) -> dict[str, Any]:
        """The cluster's ``workers`` and ``jobs``."""
        return self.wait_for_workers(0)

    def wait_for_workers(self, count: int) -> dict[str, Any]:
        """The same, once it has so many workers. It waits for up to 60 s."""
        status: dict[str, Any] = json.loads(calling(self._client.status, count))
        return status

    def submit(
        self,
        function: Callable[..., Any],
        /,
        *args: Any,
        resources: Mapping[str, int] | None = None,
        pure: bool | None = None,
        **kwargs: Any,
    ) -> Future:
        """Calls a function on a worker. Futures in its arguments become their results.

        Each call runs, even if an equal one has, so Dask's ``pure`` changes nothing. All other
        keywords are the function's.
        """
        [remote] = self._tasks.submit(function, [_pickling.dump_arguments(args, kwargs)], resources)
        return Future(self._client, remote)

    def map(
        self,
        function: Callable[..., Any],
        /,
        *iterables: Iterable[Any],
        resources: Mapping[str, int] | None = None,
        pure: bool | None = None,
        **kwargs: Any,
    ) -> list[Future]:
        """Calls a function with the items of the iterables, as the built-in ``map`` does."""
        calls = (_pickling.dump_arguments(args, kwargs) for args in zip(*iterables, strict=False))
        return [Future(self._client, one) for one in self._tasks.submit(function, calls, resources)]

    def gather(self, futures: Any, errors: str = "raise") -> Any:
        """The result of a future, or of those in lists, tuples, sets and dicts.

        With ``errors="skip"``, those that have failed are left out.
        """
        if errors not in ("raise", "skip"):
            raise ValueError('errors is "raise" or "skip"')
        if isinstance(futures, Iterable) and not isinstance(
            futures, dict | list | tuple | set | str
        ):
            futures = list(futures)
        if errors == "raise" and type(futures) is list and set(map(type, futures)) <= {Future}:
            return fetch(futures)
        found = list(_leaves(futures))
        if errors == "skip":
            found = [future for future in as_completed(found) if future.status == "finished"]
        return _replaced(futures, dict(zip(found, fetch(found), strict=True)))

    def scatter(self, data: Any, broadcast: bool = False) -> Any:
        """Puts a value on one worker, or on all. As in Dask, a collection is taken apart."""

        def put(value: Any) -> Future:
            return Future(
                self._client, calling(self._client.scatter, _pickling.dumps(value), broadcast)
            )

        if type(data) is dict:
            return {key: put(value) for key, value in data.items()}
        if type(data) in (list, tuple, set, range):
            return (list if type(data) is range else type(data))(map(put, data))
        return put(data)

    def cancel(self, futures: Any) -> None:
        """Stops the tasks of these futures, and those that need them."""
        calling(self._client.cancel, [future._remote for future in _leaves(futures)])

    def as_completed(self, futures: Iterable[Future] = (), **options: Any) -> as_completed:
        return as_completed(futures, **options)

    def read(self, source: Any, **flags: Any) -> Dataset:
        """Files as a dataset, by the command's flags for reading. A table is uploaded."""
        paths = _jobs.paths_of(source)
        if paths is not None:
            return _dataset.read(self._tasks, paths, flags)
        if flags:
            raise TypeError("the flags for reading are for files")
        return source if isinstance(source, Dataset) else _dataset.upload(self._tasks, source)

    def to_device(self, source: Any, **flags: Any) -> DeviceDataset:
        """Whatever `read` takes, on the workers' GPUs."""
        return _device_dataset.of_dataset(self.read(source, **flags))

    def map_to_device(
        self, function: Callable[..., Any], /, *iterables: Iterable[Any], **kwargs: Any
    ) -> DeviceDataset:
        """As `map`, for a function that gives a partition: columns on its GPU, by their names."""
        calls = [_pickling.dump_arguments(args, kwargs) for args in zip(*iterables, strict=False)]
        return _device_dataset.of_calls(self._tasks, function, calls)

    def shuffle(self, source: Any, on: Keys | None = None, **flags: Any) -> Any:
        """As `overhand.shuffle`, on this cluster."""
        return _run("shuffle", [source], {"on": on, **flags}, self._tasks)

    def merge(self, left: Any, right: Any, on: Keys | None = None, **flags: Any) -> Any:
        """As `overhand.merge`, on this cluster."""
        return _run("merge", [left, right], {"on": on, **flags}, self._tasks)

    def sort(self, source: Any, by: SortKeys | None = None, **flags: Any) -> Any:
        """As `overhand.sort`, on this cluster."""
        return _run("sort", [source], {"by": by, **flags}, self._tasks)


def _run(command: str, sources: list[Any], flags: dict[str, Any], tasks: Tasks | None) -> Any:
    """A job runs on the cluster of its client, or else on that of a dataset among its inputs."""
    if on_gpus := [one for one in sources if isinstance(one, DeviceDataset)]:
        return _device_dataset.of_job(tasks or on_gpus[0]._tasks, command, sources, flags)
    tasks = tasks or next((one._tasks for one in sources if isinstance(one, Dataset)), None)
    if flags.get("output") is not None or flags.get("explain"):
        if tasks is None:
            return _jobs.to_files(command, sources, flags, {})
        return _jobs.to_files(command, sources, tasks.job_flags | flags, tasks.variables)
    if useless := sorted(name for name in _FOR_FILES if flags.get(name)):
        raise Error("usage", f"{useless[0]} is for a job with an output")
    of_cluster = {
        name: flags.pop(name)
        for name in [*_NET, *_LOCAL, "workers", "protocol", "scheduler_file"]
        if name in flags
    }
    address = flags.pop("scheduler", None)
    if tasks is None:
        # Datasets can meet only on one cluster, so jobs that ask for the same share one.
        wish = repr((address, of_cluster))
        tasks = _shared_clusters.get(wish) or Client(address, **of_cluster)._tasks
        _shared_clusters[wish] = tasks
    elif of_cluster or address:
        raise TypeError(
            "the job has a cluster already, so the keywords for another have no meaning"
        )
    # Partitions that are computed again must get the same order.
    if flags.get("random") and flags.get("seed") is None:
        flags["seed"] = secrets.randbits(53)
    paths = [_jobs.paths_of(source) for source in sources]
    work = _commands.work_of(command, [path for own in paths for path in own or ["dataset"]], flags)
    sides: list[Dataset | None] = []
    for source, own in zip(sources, paths, strict=True):
        if own is None and not isinstance(source, Dataset):
            source = _dataset.upload(tasks, source)
        sides.append(source if own is None else None)
    return _dataset.of_job(tasks, work, sides)


def shuffle(source: Any, on: Keys | None = None, **flags: Any) -> Any:
    """Repartitions a table, so that rows with equal keys share a part.

    The source is paths, a `Dataset`, or any table with ``__arrow_c_stream__``. Each flag of the
    command is a keyword. With an ``output`` this gives the job's summary, and without one a
    `Dataset`. A `DeviceDataset` gives another.
    """
    return _run("shuffle", [source], {"on": on, **flags}, None)


def merge(left: Any, right: Any, on: Keys | None = None, **flags: Any) -> Any:
    """Joins two tables on their keys. See `shuffle` for the inputs, keywords and result."""
    return _run("merge", [left, right], {"on": on, **flags}, None)


def sort(source: Any, by: SortKeys | None = None, **flags: Any) -> Any:
    """Sorts a table stably. See `shuffle` for the inputs, the keywords and the result."""
    return _run("sort", [source], {"by": by, **flags}, None)

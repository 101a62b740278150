"""Submits calls of Python's functions."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from overhand import _native, _pickling
from overhand._errors import Error, calling

# So many calls, or bytes of them, go at a time, so that the first run while the rest are pickled.
_CALLS_AT_ONCE, _BYTES_AT_ONCE = 2048, 1 << 20
_FUNCTIONS_KEPT = 64

Call = tuple[bytes, list[_native.Remote]]


class Tasks:
    """A client's way to its cluster, which its datasets share."""

    def __init__(
        self, client: _native.Client, job_flags: dict[str, Any], variables: dict[str, str]
    ) -> None:
        self.client = client
        # What the command needs to find the same cluster.
        self.job_flags, self.variables = job_flags, variables
        self._functions: OrderedDict[bytes, _native.Remote] = OrderedDict()
        self._lock = threading.Lock()

    def _on_workers(self, pickled: bytes) -> _native.Remote:
        """A function is the result of a task of its own, which each worker thus fetches once."""
        digest = pickled[:16]
        with self._lock:
            remote = self._functions.pop(digest, None)
            if remote is None or remote.status() not in ("pending", "finished"):
                remote = calling(self.client.constant, pickled)
            self._functions[digest] = remote
            if len(self._functions) > _FUNCTIONS_KEPT:
                self._functions.popitem(last=False)
        return remote

    def submit(
        self,
        function: Callable[..., Any],
        calls: Iterable[Call],
        resources: Mapping[str, int] | None = None,
        forms: _pickling.Forms = _pickling.PLAIN_CALL,
    ) -> list[_native.Remote]:
        if not callable(function):
            raise TypeError(f"expected a function, not {type(function).__name__}")
        on_workers = self._on_workers(_pickling.dump_function(function, forms))
        remotes: list[_native.Remote] = []
        batch: list[Call] = []
        size = 0
        for call in calls:
            batch.append(call)
            size += len(call[0])
            if len(batch) == _CALLS_AT_ONCE or size >= _BYTES_AT_ONCE:
                remotes += self._send(on_workers, batch, resources)
                batch, size = [], 0
        return remotes + self._send(on_workers, batch, resources) if batch else remotes

    def _send(
        self, function: _native.Remote, calls: list[Call], resources: Mapping[str, int] | None
    ) -> list[_native.Remote]:
        try:
            return calling(self.client.submit, function, calls, dict(resources or {}))
        except Error as error:
            if error.code == "bad_graph" and '"(python)"' in error.message:
                raise Error(
                    "no_python", "no worker runs Python; start them with --python"
                ) from None
            raise

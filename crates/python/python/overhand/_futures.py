"""The results of tasks, before they have been fetched."""

import pickle
import time
from collections import deque
from collections.abc import Iterable, Sequence
from typing import Any, Self

from overhand import _native, _pickling
from overhand._errors import CancelledError, calling


class Future:
    """A task's result, on the workers. Dropping the last reference frees it, or stops the task."""

    __slots__ = ("__weakref__", "_client", "_remote")

    def __init__(self, client: _native.Client, remote: _native.Remote) -> None:
        self._client, self._remote = client, remote

    @property
    def status(self) -> str:
        """``pending``, ``finished``, ``error`` or ``cancelled``."""
        return self._remote.status()

    def done(self) -> bool:
        return self.status != "pending"

    def cancelled(self) -> bool:
        return self.status == "cancelled"

    def cancel(self) -> None:
        """Stops the task, even in its middle, and those that need it."""
        calling(self._client.cancel, [self._remote])

    def result(self, timeout: float | None = None) -> Any:
        """Waits for the result, or raises the function's exception."""
        if timeout is not None:
            calling(self._client.first_ended, [self._remote], timeout)
        return fetch([self])[0]

    def exception(self, timeout: float | None = None) -> BaseException | None:
        calling(self._client.first_ended, [self._remote], timeout)
        if self.status == "finished":
            return None
        try:
            self.result()
        except CancelledError:
            raise
        except Exception as exception:
            return exception
        return None

    def __reduce__(self) -> tuple[Any, ...]:
        return _pickling.reduce_future(self._remote)

    def __repr__(self) -> str:
        return f"<overhand.Future: {self.status}>"


def fetch(futures: Sequence[Future]) -> list[Any]:
    if not futures:
        return []
    pickled = calling(futures[0]._client.gather, [future._remote for future in futures])
    return list(map(pickle.loads, pickled))


class as_completed:
    """Goes through futures of one client as they end. More can be added meanwhile."""

    def __init__(
        self,
        futures: Iterable[Future] = (),
        with_results: bool = False,
        timeout: float | None = None,
    ) -> None:
        self._waiting = list(futures)
        self._ended: deque[Future] = deque()
        self._with_results = with_results
        self._deadline = None if timeout is None else time.monotonic() + timeout

    def add(self, future: Future) -> None:
        self._waiting.append(future)

    def update(self, futures: Iterable[Future]) -> None:
        self._waiting.extend(futures)

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        if not self._ended:
            if not self._waiting:
                raise StopIteration
            left = None if self._deadline is None else self._deadline - time.monotonic()
            remotes = [future._remote for future in self._waiting]
            places = calling(self._waiting[0]._client.first_ended, remotes, left)
            self._ended.extend(self._waiting[place] for place in places)
            ended = set(places)
            self._waiting = [one for place, one in enumerate(self._waiting) if place not in ended]
        future = self._ended.popleft()
        return (future, future.result()) if self._with_results else future

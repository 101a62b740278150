"""What all datasets have: partitions on the workers, and the way to make them again."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from overhand import _native, _pickling
from overhand._errors import Error
from overhand._tasks import Tasks

T = TypeVar("T")
Partitions = list[_native.Remote]
# Rows that came from the client are sent again after a loss, so often for one call.
_MOST_UPLOADS = 5


class Partitioned:
    """`make` is given the partitions of each of its parents."""

    def __init__(
        self, tasks: Tasks, make: Callable[..., Partitions], parents: Sequence["Partitioned"] = ()
    ) -> None:
        self._tasks, self._make, self._parents = tasks, make, parents
        self._partitions: Partitions = []
        self._despite_losses(self._start, starts_itself=True)

    def _start(self) -> None:
        self._partitions = self._make(*(parent._partitions for parent in self._parents))

    def _restart(self) -> None:
        for parent in self._parents:
            parent._restart()
        self._start()

    def _despite_losses(self, work: Callable[[], T], starts_itself: bool = False) -> T:
        """The cluster computes lost partitions again by itself, unless they were uploaded."""
        lost: Sequence[Partitioned] = []
        for uploads_left in reversed(range(_MOST_UPLOADS)):
            try:
                for dataset in lost:
                    dataset._restart()
                return work()
            except Error as error:
                if error.code != "data_lost" or not uploads_left:
                    raise
            lost = self._parents if starts_itself else [self]
        raise AssertionError("the last try has returned or raised")

    @property
    def npartitions(self) -> int:
        return len(self._partitions)

    def _calling(
        self,
        forms: _pickling.Forms,
        function: Callable[..., Any],
        args: tuple[Any, ...] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Callable[[Partitions], Partitions]:
        """What submits a call of the function for each partition."""
        arguments, inputs = _pickling.dump_arguments(args, kwargs or {})
        tasks = self._tasks

        def submit(partitions: Partitions) -> Partitions:
            calls = ((arguments, [*inputs, partition]) for partition in partitions)
            return tasks.submit(function, calls, forms=forms)

        return submit

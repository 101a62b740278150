"""What a failed job or task raises."""

import concurrent.futures
import pickle
from collections.abc import Callable
from typing import Any, TypeVar

from overhand import _native

T = TypeVar("T")


class Error(Exception):
    """A failure. Its ``code`` is a stable name, as in the command's JSON."""

    def __init__(
        self, code: str, message: str, worker: str | None = None, path: str | None = None
    ) -> None:
        super().__init__(code, message, worker, path)
        self.code, self.message, self.worker, self.path = code, message, worker, path

    def __str__(self) -> str:
        return f"on worker {self.worker}: {self.message}" if self.worker else self.message


class CancelledError(Error, concurrent.futures.CancelledError):
    """The task or the job was cancelled, or its client was closed."""


class JobWarning(UserWarning):
    """What the command would print as a warning."""


class RemoteTraceback(Exception):
    """The cause of an exception that a function has raised on a worker."""


def error_of(code: str, message: str, worker: str | None = None, path: str | None = None) -> Error:
    return (CancelledError if code == "cancelled" else Error)(code, message, worker, path)


def _original(pickled: bytes, worker: str | None) -> BaseException | None:
    """A function's own exception, if it can be made here."""
    exception_bytes, traceback = pickle.loads(pickled)
    try:
        exception: BaseException = pickle.loads(exception_bytes)
    except Exception:
        return None
    exception.__cause__ = RemoteTraceback(f"on worker {worker}:\n{traceback}")
    return exception


def calling(native: Callable[..., T], *args: Any) -> T:
    """Calls the native client, and raises its failure as users see it."""
    try:
        return native(*args)
    except _native.Failure as failure:
        code, message, worker, path, pickled = failure.args
    error = error_of(code, message, worker, path)
    if pickled is None:
        raise error
    original = _original(pickled, worker)
    if original is not None:
        raise original
    raise error from RemoteTraceback(pickle.loads(pickled)[1])

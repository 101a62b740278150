"""A worker's child, which runs one function at a time. Its `interpreter.rs` has the protocol."""

import ctypes
import os
import pickle
import signal
import struct
import traceback
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from overhand import _columns, _native, _pickling, _tables
from overhand._errors import Error

_TWO_NUMBERS, _THREE_NUMBERS = struct.Struct("<QQ"), struct.Struct("<QQQ")
_TICKET_BYTES = 72
_PR_SET_PDEATHSIG = 1
_SUMMARY_CHARS = 2000
# A failure passes through the scheduler, once for each task that needs the result.
_EXCEPTION_BYTES, _TRACEBACK_CHARS = 1 << 20, 50_000
# Each takes a partition, and a ticket for its end if that is on the GPU.
_READERS: dict[str, Callable[[bytes, bytes], Any]] = {
    "table": lambda partition, _: _tables.from_buffer(partition),
    "columns": _columns.to_columns,
    "columns as a table": _columns.to_table,
    "rows of columns": _columns.count_rows,
}


class _Worker:
    """The socket to the parent."""

    def __init__(self) -> None:
        socket, self._pid = os.dup(0), os.getpid()
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        self._calls, self._replies = open(socket, "rb"), open(socket, "wb", closefd=False)

    def next_call(self) -> tuple[int, list[bytes]] | None:
        """Its function's slot, and its parts."""
        if not (head := self._calls.read(_TWO_NUMBERS.size)):
            return None
        slot, count = _TWO_NUMBERS.unpack(head)
        lengths = struct.unpack(f"<{count}Q", self._calls.read(8 * count))
        return slot, list(map(self._calls.read, lengths))

    def reply(self, payload: bytes, summary: bytes, third: int) -> None:
        if os.getpid() != self._pid:
            # The function has forked, and only the parent may answer.
            os._exit(0)
        self._replies.write(_THREE_NUMBERS.pack(len(payload), len(summary), third))
        self._replies.write(payload)
        self._replies.write(summary)
        self._replies.flush()

    def ask_for_room(self, nbytes: int) -> bytes | None:
        self.reply(b"", b"", nbytes)
        ticket = self._calls.read(_TICKET_BYTES)
        return ticket if any(ticket) else None


class _Function:
    """It is unpickled at its first call, so that a failure to do so is that call's."""

    def __init__(self, pickled: bytes) -> None:
        self.python, self.takes, self.gives, self.pickled = pickle.loads(pickled)
        self.loaded: Callable[..., Any] | None = None

    def call(self, worker: _Worker, arguments: bytes, ticket: bytes, inputs: list[bytes]) -> Any:
        if self.loaded is None:
            if self.python != _pickling.PYTHON:
                what = f"the client runs {self.python}, and this worker {_pickling.PYTHON}"
                raise Error("python_version", f"{what}; give the worker the same with --python")
            self.loaded = pickle.loads(self.pickled)
        partition = [_READERS[self.takes](inputs.pop(), ticket)] if self.takes else []
        _pickling.inputs.found = inputs
        try:
            args, kwargs = pickle.loads(arguments)
        finally:
            _pickling.inputs.found = None
        result = self.loaded(*partition, *args, **kwargs)
        if self.gives == "table":
            return _tables.to_buffer(_tables.open_stream(result).read_all())
        if self.gives == "columns":
            return _columns.from_columns(result, worker.ask_for_room)
        return _pickling.dumps(result)


def _failure(exception: BaseException) -> tuple[bytes, bytes]:
    """The exception with its traceback, and a summary for logs."""
    summary = "".join(traceback.format_exception_only(exception)).strip()[:_SUMMARY_CHARS]
    pickled = b""
    # A SystemExit would end the client.
    if isinstance(exception, Exception):
        with suppress(Exception):
            pickled = _pickling.dumps(exception)
    if len(pickled) > _EXCEPTION_BYTES:
        pickled = b""
    text = "".join(traceback.format_exception(exception))[:_TRACEBACK_CHARS]
    return pickle.dumps((pickled, text)), summary.encode(errors="replace")


def _is_gpu_broken() -> bool:
    try:
        _native.wait_for_gpu()
    except RuntimeError:
        return True
    return False


def main() -> None:
    # It must not outlive its worker, even in a function that never returns.
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    with suppress(OSError):
        Path("/proc/self/oom_score_adj").write_text("1000")
    worker = _Worker()
    functions: dict[int, _Function] = {}
    while call := worker.next_call():
        slot, (function, arguments, ticket, *inputs) = call
        del call
        if function:
            functions[slot] = _Function(function)
        try:
            payload, summary = functions[slot].call(worker, arguments, ticket, inputs), b""
        except BaseException as exception:
            payload, summary = _failure(exception)
        worker.reply(payload, summary, int(bool(summary) and _is_gpu_broken()))
        del function, arguments, inputs, payload


if __name__ == "__main__":
    main()

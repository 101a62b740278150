"""A worker's child, which runs one function at a time. Its `python.rs` has the protocol."""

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

from overhand import _pickling, _tables
from overhand._errors import Error

_TWO_NUMBERS = struct.Struct("<QQ")
_PR_SET_PDEATHSIG = 1
_SUMMARY_CHARS = 2000
# A failure passes through the scheduler, once for each task that needs the result.
_EXCEPTION_BYTES, _TRACEBACK_CHARS = 1 << 20, 50_000


class _Function:
    """It is unpickled at its first call, so that a failure to do so is that call's."""

    def __init__(self, pickled: bytes) -> None:
        self.python, self.takes_table, self.pickled = pickle.loads(pickled)
        self.loaded: Callable[..., Any] | None = None

    def call(self, arguments: bytes, inputs: list[bytes]) -> Any:
        if self.loaded is None:
            if self.python != _pickling.PYTHON:
                what = f"the client runs {self.python}, and this worker {_pickling.PYTHON}"
                raise Error("python_version", f"{what}; give the worker the same with --python")
            self.loaded = pickle.loads(self.pickled)
        table = inputs.pop() if self.takes_table else None
        _pickling.inputs.found = inputs
        try:
            args, kwargs = pickle.loads(arguments)
        finally:
            _pickling.inputs.found = None
        if table is None:
            return _pickling.dumps(self.loaded(*args, **kwargs))
        result = self.loaded(_tables.from_buffer(table), *args, **kwargs)
        return _tables.to_buffer(_tables.open_stream(result).read_all())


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


def main() -> None:
    # It must not outlive its worker, even in a function that never returns.
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    with suppress(OSError):
        Path("/proc/self/oom_score_adj").write_text("1000")
    socket, pid = os.dup(0), os.getpid()
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    calls, replies = open(socket, "rb"), open(socket, "wb", closefd=False)
    functions: dict[int, _Function] = {}
    while head := calls.read(_TWO_NUMBERS.size):
        slot, count = _TWO_NUMBERS.unpack(head)
        lengths = struct.unpack(f"<{count}Q", calls.read(8 * count))
        function, arguments, *inputs = map(calls.read, lengths)
        if function:
            functions[slot] = _Function(function)
        try:
            payload, summary = functions[slot].call(arguments, inputs), b""
        except BaseException as exception:
            payload, summary = _failure(exception)
        if os.getpid() != pid:
            # The function has forked, and only the parent may answer.
            os._exit(0)
        replies.write(_TWO_NUMBERS.pack(len(payload), len(summary)))
        replies.write(payload)
        replies.write(summary)
        replies.flush()
        del function, arguments, inputs, payload


if __name__ == "__main__":
    main()

"""How functions, arguments and results travel between a client and the workers' interpreters."""

import hashlib
import pickle
import sys
import threading
from typing import Any, Literal, NamedTuple

import cloudpickle

# A pickled function holds bytecode, which only the same minor release can run.
PYTHON = f"{sys.implementation.name} {sys.version_info.major}.{sys.version_info.minor}"
_PLAIN = frozenset([type(None), bool, int, float, str, bytes])


class Forms(NamedTuple):
    """How a function is given a partition, if it is, and what it gives."""

    takes: Literal["table", "columns", "columns as a table", "rows of columns"] | None = None
    gives: Literal["value", "table", "columns"] = "value"


PLAIN_CALL = Forms()


class _Inputs(threading.local):
    """The inputs of the task whose arguments this thread is pickling or unpickling."""

    found: list[Any] | None = None


inputs = _Inputs()


def dumps(value: object) -> bytes:
    if type(value) in _PLAIN:
        return pickle.dumps(value)
    pickled: bytes = cloudpickle.dumps(value)
    return pickled


def dump_function(function: object, forms: Forms) -> bytes:
    """It starts with a digest, by which a worker knows whether its interpreter has it."""
    body = pickle.dumps((PYTHON, *forms, cloudpickle.dumps(function)))
    return hashlib.blake2b(body, digest_size=16).digest() + body


def dump_arguments(args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[bytes, list[Any]]:
    """Gives the pickle, and the results that it needs as inputs."""
    if not kwargs and _PLAIN.issuperset(map(type, args)):
        return pickle.dumps((args, kwargs)), []
    found: list[Any] = []
    inputs.found = found
    try:
        return cloudpickle.dumps((args, kwargs)), found
    finally:
        inputs.found = None


def reduce_future(remote: object) -> tuple[Any, ...]:
    """Has a future, however deep in a task's arguments, unpickled as its result."""
    if inputs.found is None:
        raise TypeError("a Future can only be an argument of a task, and not part of its function")
    inputs.found.append(remote)
    return load_input, (len(inputs.found) - 1,)


def load_input(place: int) -> Any:
    assert inputs.found is not None
    return pickle.loads(inputs.found[place])

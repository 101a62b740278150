"""A job from any inputs to files."""

import os
import secrets
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from overhand import _commands, _native, _tables
from overhand._dataset import Dataset
from overhand._errors import Error, calling

_HIDDEN = ".overhand-input-"


def paths_of(source: Any) -> list[str] | None:
    """`None` if it is a table, and names no files."""
    sources = source if isinstance(source, list | tuple) else [source]
    if all(isinstance(one, str | os.PathLike) for one in sources):
        return [os.fspath(one) for one in sources]
    return None


@contextmanager
def _folder_beside(output: Any) -> Iterator[str]:
    """A hidden folder that every worker can see, and that is removed afterwards."""
    if prefix := _commands.in_s3(output):
        if prefix.count("/") < 3:
            raise Error("output_exists", f"{prefix} is a whole bucket; name a new folder inside it")
        folder = f"{prefix.rpartition('/')[0]}/{_HIDDEN}{secrets.token_hex(8)}"
        try:
            yield folder
        finally:
            calling(_native.remove_objects, folder)
        return
    above = Path(output or Path(tempfile.gettempdir(), "out")).absolute().parents
    beside = next(folder for folder in above if folder.exists())
    with tempfile.TemporaryDirectory(prefix=_HIDDEN, dir=beside) as folder:
        yield folder


def _save(table: Any, folder: str) -> None:
    if isinstance(table, Dataset):
        table.write(folder, format="arrow", progress=False)
        return
    for number, buffer in enumerate(_tables.partitions(table)):
        path = f"{folder}/{number}.arrow"
        if _commands.in_s3(path):
            calling(_native.put_object, path, bytes(buffer))
        else:
            os.makedirs(folder, exist_ok=True)
            Path(path).write_bytes(buffer)


def to_files(
    command: str, sources: Sequence[Any], flags: Mapping[str, Any], variables: Mapping[str, str]
) -> dict[str, Any]:
    """Tables wait for the job in a hidden folder beside its output."""
    inputs = []
    with ExitStack() as hidden:
        for source in sources:
            paths = paths_of(source)
            if paths is None:
                if flags.get("detach"):
                    raise ValueError("a job that is detached can only read files")
                paths = [hidden.enter_context(_folder_beside(flags.get("output"))) + "/table"]
                _save(source, paths[0])
            inputs += paths
        return _commands.run(command, inputs, flags, variables)

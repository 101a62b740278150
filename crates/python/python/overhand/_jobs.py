"""A job from any inputs to files."""

import os
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from overhand import _commands, _tables
from overhand._dataset import Dataset


def paths_of(source: Any) -> list[str] | None:
    """`None` if it is a table, and names no files."""
    sources = source if isinstance(source, list | tuple) else [source]
    if all(isinstance(one, str | os.PathLike) for one in sources):
        return [os.fspath(one) for one in sources]
    return None


def _save(table: Any, folder: Path) -> None:
    if isinstance(table, Dataset):
        table.write(folder, format="arrow", progress=False)
        return
    folder.mkdir()
    for number, buffer in enumerate(_tables.partitions(table)):
        (folder / f"{number}.arrow").write_bytes(buffer)


def to_files(
    command: str, sources: Sequence[Any], flags: Mapping[str, Any], variables: Mapping[str, str]
) -> dict[str, Any]:
    """Tables wait for the job in a hidden folder beside its output, which every worker can see."""
    inputs = []
    with ExitStack() as hidden:
        for source in sources:
            paths = paths_of(source)
            if paths is None:
                if flags.get("detach"):
                    raise ValueError("a job that is detached can only read files")
                above = (
                    Path(flags.get("output") or Path(tempfile.gettempdir(), "out"))
                    .absolute()
                    .parents
                )
                beside = next(folder for folder in above if folder.exists())
                folder = Path(
                    hidden.enter_context(
                        tempfile.TemporaryDirectory(prefix=".overhand-input-", dir=beside)
                    )
                )
                _save(source, folder / "table")
                paths = [str(folder / "table")]
            inputs += paths
        return _commands.run(command, inputs, flags, variables)

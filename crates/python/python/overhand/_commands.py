"""Runs the ``overhand`` command with keywords as its flags, so that both have the same ones."""

import json
import logging
import os
import signal
import subprocess
import tempfile
import warnings
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from overhand._errors import Error, JobWarning, error_of
from overhand._progress import progress_bar

PROGRAM = Path(__file__).parent / "bin" / "overhand"
logger = logging.getLogger("overhand")
# Its values may have commas, so it is given once for each.
_REPEATED = "null"


def _text(value: object) -> str:
    return os.fspath(value) if isinstance(value, os.PathLike) else str(value)


def _item(value: object) -> str:
    """A pair such as ``("day", "desc")`` is ``day:desc``."""
    return ":".join(map(_text, value)) if isinstance(value, tuple) else _text(value)


def in_s3(path: object) -> str | None:
    """The path with no slash at its end, or `None` if it is not in S3."""
    return path.rstrip("/") if isinstance(path, str) and path.startswith("s3://") else None


def flags_of(keywords: Mapping[str, Any]) -> list[str]:
    flags = []
    for keyword, value in keywords.items():
        flag = "--" + keyword.replace("_", "-")
        if isinstance(value, Mapping):
            value = list(value.items())
        if value is None or value is False:
            continue
        if value is True:
            flags.append(flag)
        elif isinstance(value, str | os.PathLike) or not isinstance(value, Iterable):
            flags.append(f"{flag}={_text(value)}")
        elif keyword.endswith(_REPEATED):
            flags += [f"{flag}={_text(item)}" for item in value]
        elif items := [_item(item) for item in value]:
            flags.append(f"{flag}={','.join(items)}")
    return flags


def _parsed(line: str) -> dict[str, Any]:
    try:
        entry = json.loads(line)
    except ValueError:
        entry = None
    return entry if isinstance(entry, dict) else {"level": "text", "message": line}


def run(
    command: str, inputs: list[str], keywords: Mapping[str, Any], variables: Mapping[str, str]
) -> dict[str, Any]:
    """Gives the command's JSON. Whatever interrupts this cancels the job, and waits for its end."""
    keywords = dict(keywords)
    progress = keywords.pop("progress", None)
    words = [str(PROGRAM), command, "--json", *flags_of(keywords), "--", *inputs]
    environment = {
        **os.environ,
        **variables,
        "OVERHAND_FOR_PYTHON": "1",
        "OVERHAND_LOG_FORMAT": "json",
    }
    other_text = []
    with tempfile.TemporaryFile() as printed, progress_bar(progress) as show:
        pipes: dict[str, Any] = {
            "stdin": subprocess.PIPE,
            "stdout": printed,
            "stderr": subprocess.PIPE,
        }
        with subprocess.Popen(
            words, env=environment, encoding="utf-8", errors="replace", process_group=0, **pipes
        ) as running:
            assert running.stderr is not None
            try:
                for entry in map(_parsed, running.stderr):
                    if "progress" in entry:
                        show(entry["progress"], entry["message"])
                    elif entry["level"] == "text":
                        other_text.append(entry["message"])
                    elif entry["level"].startswith("warn"):
                        warnings.warn(entry["message"], JobWarning, stacklevel=4)
                    else:
                        logger.info("%s", entry["message"])
            except BaseException:
                running.send_signal(signal.SIGINT)
                running.stderr.read()
                raise
            finally:
                running.wait()
        printed.seek(0)
        text = printed.read()
    if not text:
        code = "usage" if running.returncode == 2 else "internal"
        raise Error(
            code, "".join(other_text).strip() or f"overhand ended with status {running.returncode}"
        )
    result: dict[str, Any] = json.loads(text)
    if running.returncode != 0:
        raise error_of(**result["error"])
    return result


def work_of(command: str, inputs: list[str], keywords: Mapping[str, Any]) -> str:
    """What these flags ask for, as the native client takes it."""
    return json.dumps(run(command, inputs, {**keywords, "print_work": True, "progress": False}, {}))

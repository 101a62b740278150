"""Runs the `overhand` that the variable OVERHAND names."""

import json
import os
import subprocess
from pathlib import Path
from typing import Any

OVERHAND = Path(os.environ["OVERHAND"])


def overhand(*args: object) -> Any:
    """Runs a command that must succeed, and gives its JSON."""
    command = [OVERHAND, *map(str, args), "--json"]
    ran = subprocess.run(command, capture_output=True, text=True, timeout=600)
    assert ran.returncode == 0, ran.stderr
    return json.loads(ran.stdout)


def parts(folder: Path) -> list[Path]:
    """An output's parts, in order."""
    return sorted(folder.glob("part-*"))

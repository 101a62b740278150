"""Puts this process and its children on the double of the driver. Run this folder on its own."""

import ctypes
import os
import secrets
import struct
import sys
from pathlib import Path

import pytest

TESTS = Path(__file__).parents[1]
BUILT = Path(os.environ.get("OVERHAND", TESTS.parent / "target/debug/overhand")).parent
DRIVER = max(BUILT.glob("build/overhand-tests-*/out/libcuda.so"), key=os.path.getmtime)
STAND_INS = str(TESTS / "double/python")
COUNTED = ["allocations", "mappings", "streams", "syncs", "uploaded", "downloaded", "pageable"]

ctypes.CDLL(str(DRIVER))
sys.path.insert(0, STAND_INS)
os.environ |= {
    "LD_LIBRARY_PATH": str(DRIVER.parent),
    "PYTHONPATH": STAND_INS,
    "DOUBLE_DEVICES": "3",
    "CUDA_VISIBLE_DEVICES": "0,1,2",
    "OVERHAND_TOKEN": secrets.token_hex(),
}


@pytest.fixture(scope="session", autouse=True)
def counts(tmp_path_factory):
    """Gives what a process has asked of the driver so far, or `None` if it has no context."""
    folder = tmp_path_factory.mktemp("counts")
    os.environ["DOUBLE_COUNTS"] = str(folder)

    def of(pid):
        if not (folder / str(pid)).exists():
            return None
        numbers = struct.unpack(f"{len(COUNTED)}Q", (folder / str(pid)).read_bytes())
        return dict(zip(COUNTED, numbers, strict=True))

    return of

"""Runs the Python examples of the README and of `docs/python.md`, outside the checkout."""

import re
import subprocess
import sys
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

ROOT = Path(__file__).parents[2]
TEXT = (ROOT / "README.md").read_text() + (ROOT / "docs/python.md").read_text()
EXAMPLES = re.findall(r"```python\n(.*?)```", TEXT, re.DOTALL)


@pytest.mark.parametrize("number", range(len(EXAMPLES)))
def test_an_example_prints_what_it_says(tmp_path, number):
    (tmp_path / "events").mkdir()
    events = {
        "user_id": [1, 2, 1, 3],
        "day": ["mon", "mon", "tue", "tue"],
        "amount": [5, 20, 30, 40],
    }
    pq.write_table(pa.table(events), tmp_path / "events/0.parquet")
    (tmp_path / "example.py").write_text(EXAMPLES[number])
    ran = subprocess.run(
        [sys.executable, "example.py"], cwd=tmp_path, capture_output=True, text=True
    )
    assert ran.returncode == 0, ran.stderr
    assert ran.stdout.splitlines() == re.findall(r"print\(.*  # (.*)", EXAMPLES[number]) != []

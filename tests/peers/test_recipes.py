"""Runs the commands of `docs/recipes.md`."""

import os
import re
import subprocess
from pathlib import Path

import duckdb
from program import OVERHAND, overhand

RECIPES = Path(__file__).parents[2] / "docs/recipes.md"


def run(section, folder):
    text = RECIPES.read_text().split(f"\n## {section}\n")[1].split("\n## ")[0]
    script = "".join(re.findall(r"```sh\n(.*?)```", text, re.DOTALL))
    path = f"{OVERHAND.parent}:{os.environ['PATH']}"
    ran = subprocess.run(
        ["bash", "-ec", script],
        cwd=folder,
        env={**os.environ, "PATH": path},
        capture_output=True,
        text=True,
    )
    assert ran.returncode == 0 and "WARN" not in ran.stderr.upper(), ran.stderr


def test_a_training_corpus(tmp_path):
    (tmp_path / "crawl").mkdir()
    pages = """select md5((i % 700)::text) sha, 'page ' || i "text", {'domain': 'd' || i % 10} meta
        from range(1000) t(i)"""
    duckdb.sql(f"copy ({pages}) to '{tmp_path}/crawl/0.jsonl.gz' (format json, compression gzip)")
    (tmp_path / "blocked.csv").write_text("domain\nd3\nd4\n")
    duckdb.sql(
        f"copy (select md5(i::text) sha from range(100) t(i)) to '{tmp_path}/benchmark.parquet'"
    )
    run("A training corpus", tmp_path)
    found = [
        int(text.split()[1])
        for (text,) in duckdb.sql(
            f"""select "text" from '{tmp_path}/corpus/*.parquet'"""
        ).fetchall()
    ]
    assert found != sorted(found) == [i for i in range(100, 700) if i % 10 not in (3, 4)]


def test_an_event_lake(tmp_path):
    (tmp_path / "history").mkdir()
    events = """select i event_id, i % 50 user_id, timestamp '2026-03-01' + to_hours(i) ts,
        ts::date as day from range({}, {}) t(i)"""
    for name, span in {
        "history/0.csv": (0, 48),
        "history/1.csv": (40, 72),
        "today.csv": (72, 90),
        "today-again.csv": (72, 96),
    }.items():
        duckdb.sql(f"copy ({events.format(*span)}) to '{tmp_path / name}'")
    run("An event lake", tmp_path)
    for lake in ["lake", "compacted", "by-user"]:
        found = duckdb.sql(
            f"select event_id, user_id, ts, day from '{tmp_path / lake}/**/*.parquet' order by 1"
        )
        assert found.fetchall() == duckdb.sql(events.format(0, 96)).fetchall()


def test_pandas_and_dask_read_a_null_folder_when_they_are_told_its_type(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("in.csv").write_text("event_id,day\n1,2026-03-01\n2,\n")
    overhand("shuffle", "in.csv", "--partition-by", "day", "--output", "lake")
    names = {}
    exec(re.search(r"```python\n(.*?)```", RECIPES.read_text(), re.DOTALL)[1], names)
    for frame in [names["by_pandas"], names["by_dask"].compute()]:
        frame = frame.sort_values("event_id")
        assert (
            list(frame["day"].isna()) == [False, True] and str(frame["day"].iloc[0]) == "2026-03-01"
        )

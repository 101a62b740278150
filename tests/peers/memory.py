"""Runs the three jobs on TPC-H in far too little memory, and gives the workers' peaks."""

import argparse
import shutil
import statistics
from pathlib import Path

import duckdb
from program import cluster, overhand, peak_mib, tpch

LIMIT_MIB = 256
JOBS = {
    "shuffle": ["shuffle", "lineitem", "--on", "l_orderkey"],
    "merge": ["merge", "lineitem", "orders", "--left-on", "l_orderkey", "--right-on", "o_orderkey"],
    "sort": ["sort", "lineitem", "--by", "l_shipdate,l_orderkey"],
}


def run(data: Path, job: list[str]) -> tuple[float, int, int]:
    """The seconds, the MiB spilled, and the highest resident MiB of a worker."""
    words = [data / word if word in ("lineitem", "orders") else word for word in job]
    shutil.rmtree(data / "out", ignore_errors=True)
    with cluster(data, "ucx", "--memory-limit", f"{LIMIT_MIB}MiB") as (flags, pids):
        summary = overhand(*words, "--output", data / "out", *flags)
        peak = peak_mib(pids)
    assert summary["workers_lost"] == 0 and summary["rows"] > 0, summary
    return summary["seconds"], summary["bytes_spilled"] >> 20, peak


def fingerprint(folder: Path) -> object:
    """The count and two sums of the rows' hashes, which do not depend on their order."""
    rows = f"'{folder}/*.parquet' as row"
    return duckdb.sql(
        f"select count(*), sum(hash(row)), bit_xor(hash(row, 1)) from {rows}"
    ).fetchall()


def check_largest(data: Path, scale: int) -> int:
    """Shuffles once, and checks the rows and that no key is in two parts. Gives the peak."""
    folder = tpch(data, scale)
    seconds, spilled, peak = run(folder, JOBS["shuffle"])
    assert fingerprint(folder / "out") == fingerprint(folder / "lineitem")
    keys = (
        f"select l_orderkey, filename from read_parquet('{folder}/out/*.parquet', filename = true)"
    )
    divided = f"select 1 from ({keys}) group by l_orderkey having min(filename) < max(filename)"
    assert duckdb.sql(f"{divided} limit 1").fetchall() == []
    print(f"Scale {scale} is right: {seconds:.1f} s, {spilled} MiB spilled, a peak of {peak} MiB.")
    return peak


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--largest", type=int, default=25, help="the scale that is checked once")
    args = parser.parse_args()
    cases = [(name, 1) for name in JOBS] + [("shuffle", 10)]
    folders = {scale: tpch(args.data, scale) for scale in (1, 10)}
    turns = [[run(folders[scale], JOBS[name]) for name, scale in cases] for _ in range(args.runs)]
    print("| Job | Scale | Median | Spilled | Highest peak |\n| --- | --- | --- | --- | --- |")
    medians, highest = [], 0
    for (name, scale), runs in zip(cases, zip(*turns, strict=True), strict=True):
        seconds, spilled, peaks = zip(*runs, strict=True)
        medians.append(statistics.median(seconds))
        highest = max(highest, *peaks)
        print(f"| {name} | {scale} | {medians[-1]:.1f} s | {max(spilled)} MiB | {max(peaks)} MiB |")
    print(f"\nTen times the rows take {medians[-1] / medians[0]:.1f} times the time.")
    highest = max(highest, check_largest(args.data, args.largest))
    for output in args.data.glob("*/out"):
        shutil.rmtree(output)
    if highest > LIMIT_MIB:
        raise SystemExit(f"A worker passed its limit of {LIMIT_MIB} MiB.")


if __name__ == "__main__":
    main()

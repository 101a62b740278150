"""Measures what very many parts cost an exchange, and what lost workers do."""

import argparse
import hashlib
import json
import os
import shutil
import statistics
import subprocess
import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from program import OVERHAND, parts, tpch

QUIET = {**os.environ, "OVERHAND_LOG": "error"}
Summary = dict[str, Any]


class Cluster:
    """A scheduler with workers of one thread, the oldest first."""

    def __init__(self, data: Path, workers: int) -> None:
        self.data = data
        self.file = ["--scheduler-file", str(data / "scheduler.json")]
        self.scheduler = self.start("scheduler", "--port", "0", "--no-dashboard")
        self.workers = deque(self.start_worker() for _ in range(workers))

    def start(self, *words: str) -> subprocess.Popen[bytes]:
        command = [str(OVERHAND), *words, *self.file]
        return subprocess.Popen(command, stdout=subprocess.PIPE, env=QUIET)

    def start_worker(self) -> subprocess.Popen[bytes]:
        return self.start("worker", "--nthreads", "1", "--no-nanny", "--memory-limit", "2GiB")

    def kill_oldest(self) -> None:
        oldest = self.workers.popleft()
        oldest.kill()
        oldest.wait()

    def shuffle(self, *flags: str) -> subprocess.Popen[bytes]:
        job = ["shuffle", str(self.data / "lineitem"), "--on", "l_orderkey", "--json"]
        job += ["--output", str(self.data / "out"), "--wait-for-workers", str(len(self.workers))]
        return self.start(*job, *flags)

    def finish(self, client: subprocess.Popen[bytes]) -> tuple[Summary, list[bytes]]:
        """The job's summary, and a digest of each part."""
        summary = json.loads(client.communicate()[0])
        assert client.returncode == 0, summary
        digests = [hashlib.sha1(part.read_bytes()).digest() for part in parts(self.data / "out")]
        shutil.rmtree(self.data / "out")
        return summary, digests


@contextmanager
def running(data: Path, workers: int) -> Iterator[Cluster]:
    cluster = Cluster(data, workers)
    try:
        yield cluster
    finally:
        for process in [*cluster.workers, cluster.scheduler]:
            process.terminate()
            process.wait(60)


def many_parts(data: Path, runs: int) -> None:
    found: dict[int, list[Summary]] = {16: [], 16_384: []}
    for _ in range(runs):
        for count, summaries in found.items():
            with running(data, 2) as cluster:
                summaries.append(cluster.finish(cluster.shuffle("--partitions", str(count)))[0])
    print("| Parts | Sent | Split | Whole job |\n| --- | --- | --- | --- |")
    for count, summaries in found.items():
        sent = statistics.median(summary["bytes_sent"] for summary in summaries) / 2**20
        split = statistics.median(summary["phases"]["split"] for summary in summaries)
        whole = statistics.median(summary["seconds"] for summary in summaries)
        print(f"| {count:,} | {sent:.0f} MiB | {split:.2f} s | {whole:.1f} s |")


def one_loss(data: Path, when: str) -> None:
    """Kills one of four workers once every piece is split."""
    flags = ["--partitions", "32", "--keep-shards", when]
    with running(data, 4) as cluster:
        calm, right = cluster.finish(cluster.shuffle(*flags))
        client = cluster.shuffle(*flags)
        while not any(data.glob(".out*/attempts/part-*")):
            assert client.poll() is None, "the job has ended before the kill"
            time.sleep(0.005)
        cluster.kill_oldest()
        summary, digests = cluster.finish(client)
    assert digests == right and summary["workers_lost"] == 1, summary
    passes, seconds = summary["input_passes"], summary["seconds"]
    print(f"| {when} | {calm['seconds']:.1f} s | {seconds:.1f} s | {passes:.2f} |")


def steady_losses(data: Path, jobs: int) -> None:
    """Replaces the oldest of eight workers five times in the time of a job without faults."""
    flags = ["--partitions", "32"]
    summaries = []
    with running(data, 8) as cluster:
        calm = [cluster.finish(cluster.shuffle(*flags)) for _ in range(3)]
        calm_seconds = statistics.median(summary["seconds"] for summary, _ in calm)
        for _ in range(jobs):
            client = cluster.shuffle(*flags)
            while client.poll() is None:
                with suppress(subprocess.TimeoutExpired):
                    client.wait(calm_seconds / 5)
                cluster.kill_oldest()
                cluster.workers.append(cluster.start_worker())
            summary, digests = cluster.finish(client)
            assert digests == calm[0][1], summary
            summaries.append(summary)
    print(f"{jobs} jobs gave the right files. Without faults one takes {calm_seconds:.1f} s.\n")
    print("| | Least | Median | Most |\n| --- | --- | --- | --- |")
    for field in ("workers_lost", "input_passes", "seconds"):
        values = [summary[field] for summary in summaries]
        figures = min(values), statistics.median(values), max(values)
        print(f"| {field} | " + " | ".join(f"{figure:.3g}" for figure in figures) + " |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--runs", type=int, default=5, help="for each number of parts")
    parser.add_argument("--jobs", type=int, default=20, help="under steady losses")
    args = parser.parse_args()
    data = tpch(args.data, 1)
    many_parts(data, args.runs)
    print("\n| --keep-shards | No loss | One loss | Passes |\n| --- | --- | --- | --- |")
    for when in ("never", "always"):
        one_loss(data, when)
    print()
    steady_losses(data, args.jobs)


if __name__ == "__main__":
    main()

"""Runs Overhand and its peers in turn, then prints medians and ratios, and draws a chart."""

import argparse
import json
import os
import shutil
import socket
import statistics
import subprocess
import sys
import time
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from pathlib import Path
from unittest import mock

import duckdb
import lineitem
import polars as pl
import program
import s3_peers
import workloads
from chart import Row, draw
from program import OVERHAND, overhand, tpch
from pyspark.sql import SparkSession

HERE = Path(__file__).parent
UCX = max(OVERHAND.parent.glob("build/ucx1-sys-*/out/lib"), key=os.path.getmtime)
# The system's UCX, which comes with ucx_perftest, would be found first. The bare loop has this one.
os.environ["OVERHAND_UCX_LIB"] = str(UCX / "libucp.so.0")
DASK = ["tcp", "ucx", "overhand"]
CLUSTER = ["--workers", 2, "--nthreads", 1]
Figures = dict[str, float]
Contenders = dict[str, Callable[[], Figures]]
seen: dict[tuple[str, str], list[float]] = defaultdict(list)
# The unpacked wheel of another release, and what marks the figures that it gives.
earlier: Path | None = None
EARLIER = " (earlier)"


def output_of(*command: object, **variables: str) -> str:
    # UCX would open ports on every interface.
    environment = {"UCX_NET_DEVICES": "lo", **os.environ, **variables}
    ran = subprocess.run(
        list(map(str, command)), capture_output=True, text=True, env=environment, timeout=900
    )
    assert ran.returncode == 0, (command, ran.stderr[-3000:])
    return ran.stdout


def with_earlier_release(run: Callable[[], Figures]) -> Figures:
    with (
        mock.patch.object(program, "OVERHAND", earlier / "overhand/bin/overhand"),
        mock.patch.dict(os.environ, PYTHONPATH=str(earlier)),
    ):
        return run()


def is_ours(name: str) -> bool:
    peers = ("Dask", "Polars", "DuckDB", "Spark", "bare", "iperf3", "ucx_perftest")
    return "overhand" in name or not name.startswith(peers)


def take_turns(runs: int, contenders: Contenders) -> None:
    """The order is reversed each round, since a run may pay for memory that the last one freed."""
    turns = []
    for name, run in contenders.items():
        turns.append((name, run))
        if earlier and is_ours(name):
            turns.append((name + EARLIER, partial(with_earlier_release, run)))
    for turn in range(runs):
        for name, run in turns[:: -1 if turn % 2 else 1]:
            figures = run()
            print(name, {key: round(value, 3) for key, value in figures.items()}, file=sys.stderr)
            for key, value in figures.items():
                seen[name, key].append(value)


def bench(*flags: object) -> Figures:
    found = overhand("bench", *flags, *([] if "--workers" in flags else CLUSTER))
    assert found["verified"] and found["transport"] == ("tcp" if "tcp" in flags else "ucx")
    figures = {
        key: found[key] for key in ["round_trip_us", "gb_per_s", "tasks_per_s"] if key in found
    }
    return {**figures, "seconds": statistics.median(found["seconds"])}


def dask(*args: object) -> Figures:
    return json.loads(output_of(sys.executable, HERE / "dask_peer.py", *args).splitlines()[-1])


def timed(out: Path, work: Callable[[], object]) -> Figures:
    shutil.rmtree(out, ignore_errors=True)
    out.mkdir()
    started = time.perf_counter()
    work()
    seconds = time.perf_counter() - started
    size = sum(path.stat().st_size for path in out.rglob("*.parquet"))
    shutil.rmtree(out)
    return {"seconds": seconds, "mb": size / 1e6}


def served(server: list[object], client: list[object], **variables: str) -> str:
    """A tool's output against its own server, which the client retries until it listens."""
    environment = {**os.environ, "UCX_NET_DEVICES": "lo", **variables}
    with subprocess.Popen(
        list(map(str, server)), stdout=subprocess.DEVNULL, env=environment
    ) as running:
        try:
            while True:
                try:
                    return output_of(*client, **variables)
                except AssertionError:
                    if running.poll() is not None:
                        raise
        finally:
            running.kill()


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


def iperf3() -> Figures:
    port = ["-p", free_port()]
    report = served(
        ["iperf3", "-s", "-1", "-B", "127.0.0.1", *port],
        ["iperf3", "-c", "127.0.0.1", "-n", "1G", "-l", "1M", "-f", "k", *port],
    )
    return {"gb_per_s": float(report.split("Kbits/sec")[-2].split()[-1]) / 8e6}


def perftest() -> Figures:
    # Its own server listens on every interface, so it gets a network of its own.
    flags = "-t tag_bw -s 4194304 -n 256 -w 32 -f"
    script = "ip link set lo up; ucx_perftest >/dev/null & "
    script += f"until ucx_perftest 127.0.0.1 {flags}; do kill -0 $! || exit; done"
    report = output_of("unshare", "--map-root-user", "--net", "sh", "-c", script)
    return {"gb_per_s": float(report.split()[-3]) * 2**20 / 1e9}


def comm(data: Path, runs: int) -> list[Row]:
    flags = [f"-I{UCX}/../include", f"-L{UCX}", f"-Wl,-rpath,{UCX}", "-lucp", "-lucs"]
    output_of("cc", "-O2", HERE / "bare.c", "-o", data / "bare", *flags)
    contenders: Contenders = {"iperf3": iperf3, "ucx_perftest": perftest}
    for name in ["ucx", "tcp"]:
        contenders[f"comm {name}"] = partial(bench, "comm", "--protocol", name, "--runs", 1)
        contenders[f"bare {name}"] = lambda name=name: {
            "gb_per_s": float(output_of(data / "bare", name, UCX_NET_DEVICES=","))
        }
    contenders["broadcast"] = partial(
        bench, "broadcast", "--workers", 4, "--nthreads", 1, "--warmup-runs", 3
    )
    contenders |= {f"Dask comm {name}": partial(dask, "comm", name) for name in DASK}
    take_turns(runs, contenders)
    seen["four sends", "seconds"] = [
        4 * (32 << 20) / 1e9 / speed for speed in seen["comm ucx", "gb_per_s"]
    ]
    others = [f"Dask comm {name}" for name in DASK if name != "overhand"]
    over = ["Dask comm overhand", ["Dask comm tcp"]]
    return [
        row("Round trip of 8 bytes, UCX", "round_trip_us", "comm ucx", others, 25),
        row("Round trip of 8 bytes, TCP", "round_trip_us", "comm tcp", others, 8),
        row("4 MiB frames, UCX", "gb_per_s", "comm ucx", ["bare ucx"], 0.85),
        row("4 MiB frames, TCP", "gb_per_s", "comm tcp", ["bare tcp"], 0.85),
        row("32 MiB broadcast to 4 workers", "seconds", "broadcast", ["four sends"], 0.8),
        row("Dask over Overhand, round trip", "round_trip_us", *over, 1),
        row("Dask over Overhand, 4 MiB frames", "gb_per_s", *over, 1.5),
    ]


def memory(data: Path, runs: int) -> list[Row]:
    methods = {}
    for name in DASK:
        methods[name] = min(
            ["tasks", "p2p"], key=lambda method, name=name: dask("shuffle", name, method)["seconds"]
        )
    peers = {name: f"Dask shuffle {name} by {method}" for name, method in methods.items()}
    contenders: Contenders = {
        peers[name]: partial(dask, "shuffle", name, method) for name, method in methods.items()
    }
    contenders |= {
        f"shuffle {name}": partial(bench, "shuffle", "--protocol", name) for name in ["ucx", "tcp"]
    }
    contenders["shuffle into 1,024"] = partial(bench, "shuffle", "--partitions", 1024)
    contenders["a tenth"] = partial(bench, "shuffle", "--partition-size", (32 << 20) // 10)
    contenders["tasks"] = partial(bench, "tasks")
    contenders["Dask tasks"] = partial(dask, "tasks", "tcp")
    take_turns(runs, contenders)
    others = [peer for name, peer in peers.items() if name != "overhand"]
    return [
        row("Shuffle in memory, 16 × 32 MiB", "seconds", "shuffle ucx", others, 18),
        row("The same, UCX beside TCP", "seconds", "shuffle ucx", ["shuffle tcp"], 1.25),
        row("The same, beside a tenth of the rows", "seconds", "shuffle ucx", ["a tenth"], 1 / 11),
        row(
            "The same into 1,024 partitions, beside 16",
            "seconds",
            "shuffle into 1,024",
            ["shuffle ucx"],
            0.5,
        ),
        row("Empty tasks", "tasks_per_s", "tasks", ["Dask tasks"], 200),
        row("Dask over Overhand, shuffle", "seconds", peers["overhand"], others, 1),
    ]


def python(data: Path, runs: int) -> list[Row]:
    names = {"plugin": "overhand plugin", "p2p": "Dask P2P", "tasks": "Dask by tasks"}
    contenders: Contenders = {
        name: partial(dask, "shuffle", "tcp", method) for method, name in names.items()
    }
    contenders["Python tasks"] = partial(dask, "overhand_tasks")
    contenders["Dask tasks"] = partial(dask, "tasks", "tcp")
    take_turns(runs, contenders)
    return [
        row("Dask's shuffle with the plugin", "seconds", names["plugin"], [names["p2p"]], 4),
        row("The same, beside its other method", "seconds", names["plugin"], [names["tasks"]], 1.5),
        row("Empty Python tasks", "tasks_per_s", "Python tasks", ["Dask tasks"], 30),
    ]


def spark() -> SparkSession:
    os.environ["SPARK_LOCAL_IP"] = "127.0.0.1"
    settings = {
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
        "spark.driver.memory": "4g",
    }
    return SparkSession.builder.master("local[2]").config(map=settings).getOrCreate()


def spark_shuffle(path: Path, key: str, out: Path) -> None:
    spark().read.parquet(str(path)).repartition(16, key).write.parquet(str(out), mode="overwrite")


def files(data: Path, runs: int) -> list[Row]:
    out, left, right = data / "out", data / "lineitem", data / "orders"
    pl.DataFrame({"key": range(100)}).write_parquet(data / "tiny.parquet")
    scan, snappy = pl.scan_parquet, {"compression": "snappy"}
    keys = {"left_on": "l_orderkey", "right_on": "o_orderkey", "coalesce": False}

    def ours(*job: object) -> Callable[[], object]:
        return partial(overhand, *job, "--output", out, *CLUSTER)

    def copy(query: str) -> Callable[[], object]:
        return partial(duckdb.sql, f"copy ({query}) to '{out}' (format parquet, per_thread_output)")

    rows = f"'{left}/*.parquet'"
    shuffle = shuffles(left, "l_orderkey", out)
    works = {
        "file shuffle": shuffle["shuffle"],
        "Polars shuffle": shuffle["Polars"],
        "DuckDB shuffle": shuffle["DuckDB"],
        "Spark shuffle": partial(spark_shuffle, left, "l_orderkey", out),
        "merge": ours("merge", left, right, "--left-on", "l_orderkey", "--right-on", "o_orderkey"),
        "Polars merge": lambda: (
            scan(left).join(scan(right), **keys).sink_parquet(out / "0.parquet", **snappy)
        ),
        "DuckDB merge": copy(f"from {rows} join '{right}/*.parquet' on l_orderkey = o_orderkey"),
        "sort": ours("sort", left, "--by", "l_shipdate,l_orderkey"),
        "Polars sort": lambda: (
            scan(left).sort("l_shipdate", "l_orderkey").sink_parquet(out / "0.parquet", **snappy)
        ),
        "DuckDB sort": partial(
            duckdb.sql, f"copy (from {rows} order by l_shipdate, l_orderkey) to '{out}/0.parquet'"
        ),
        "tiny": ours("shuffle", data / "tiny.parquet", "--on", "key"),
        "Dask tiny": partial(dask, "tiny", "tcp", data / "tiny.parquet", out),
    }
    # Its first job loads and compiles much of Spark.
    timed(out, works["Spark shuffle"])
    take_turns(runs, {name: partial(timed, out, work) for name, work in works.items()})
    spark().stop()
    return [
        row(
            "Lineitem shuffled, files to files",
            "seconds",
            "file shuffle",
            ["Polars shuffle", "DuckDB shuffle"],
            1 / 0.7,
        ),
        row("The same, beside Spark", "seconds", "file shuffle", ["Spark shuffle"], 1),
        row("The size of those files", "mb", "file shuffle", ["Polars shuffle"], 1 / 1.15),
        row(
            "Lineitem merged with orders",
            "seconds",
            "merge",
            ["Polars merge", "DuckDB merge"],
            1 / 0.9,
        ),
        row("Lineitem sorted", "seconds", "sort", ["Polars sort", "DuckDB sort"], 1 / 0.8),
        row("A local cluster, start to exit", "seconds", "tiny", ["Dask tiny"], 10),
    ]


def arranged(data: Path, runs: int) -> list[Row]:
    out, lineitem = data / "out", data / "lineitem"
    scan, snappy = partial(pl.scan_parquet, lineitem), {"compression": "snappy"}
    rows = f"'{lineitem}/*.parquet'"

    def ours(*flags: object) -> Callable[[], object]:
        return partial(overhand, "shuffle", lineitem, *flags, "--output", out, *CLUSTER)

    by_day = pl.PartitionBy(out, key="l_shipdate", include_key=False)
    works = {
        "lake": ours("--partition-by", "l_shipdate"),
        "Polars lake": lambda: scan().sink_parquet(by_day, mkdir=True, **snappy),
        "random": ours("--random", "--seed", 1),
        "DuckDB random": partial(
            duckdb.sql, f"copy (from {rows} order by random()) to '{out}/0.parquet'"
        ),
        "distinct": ours("--on", "l_orderkey", "--distinct"),
        "Polars distinct": lambda: (
            scan().unique("l_orderkey", keep="first").sink_parquet(out / "0.parquet", **snappy)
        ),
        "DuckDB distinct": partial(
            duckdb.sql, f"copy (select distinct on (l_orderkey) * from {rows}) to '{out}/0.parquet'"
        ),
    }
    take_turns(runs, {name: partial(timed, out, work) for name, work in works.items()})
    return [
        row("Lineitem into a folder for each day", "seconds", "lake", ["Polars lake"], 2),
        row("Lineitem in a random order", "seconds", "random", ["DuckDB random"], 1 / 0.7),
        row(
            "Lineitem's first row of each order",
            "seconds",
            "distinct",
            ["Polars distinct", "DuckDB distinct"],
            1,
        ),
    ]


def shapes(data: Path, runs: int) -> list[Row]:
    out, text = data / "out", data / "lineitem.csv"
    if not text.exists():
        duckdb.sql(f"copy (from '{data}/lineitem/*.parquet') to '{text}'")
    inputs = {name: (workloads.files(data, name), "key") for name in workloads.WORKLOADS}
    inputs["lineitem as CSV"] = (text, "l_orderkey")
    rows = []
    for name, (path, key) in inputs.items():
        works = shuffles(path, key, out)
        take_turns(
            runs, {f"{who} {name}": partial(timed, out, work) for who, work in works.items()}
        )
        ours, peers = f"shuffle {name}", [f"Polars {name}", f"DuckDB {name}"]
        quicker = min(peers, key=lambda peer: statistics.median(seen[peer, "seconds"]))
        rows.append(row(f"Shuffled: {name}", "seconds", ours, peers, 1))
        rows.append(row(f"The size of those files: {name}", "mb", ours, [quicker], 1 / 1.15))
    return rows


def s3(data: Path, runs: int) -> list[Row]:
    with s3_peers.contenders(data / "lineitem") as contenders:
        take_turns(runs, contenders)
    peak = max(seen["S3 shuffle, started by hand", "mib"])
    assert peak <= 256, f"a worker with a limit of 256 MiB has taken {peak}"
    ours, peers = "S3 shuffle, 30 ms", ["Polars on S3, 30 ms", "DuckDB on S3, 30 ms"]
    return [
        row("Lineitem from S3 to S3, 30 ms away", "seconds", ours, peers, 1),
        row("The same, beside no delay", "seconds", ours, ["S3 shuffle, 0 ms"], 1 / 1.3),
    ]


def shuffles(path: Path, key: str, out: Path) -> dict[str, Callable[[], object]]:
    """Each engine's shuffle of a CSV file, or a folder of Parquet files, into 16 Snappy files."""
    if path.is_file():
        scan, files = partial(pl.scan_csv, try_parse_dates=True), path
    else:
        scan, files = pl.scan_parquet, path / "*.parquet"
    by_key = pl.PartitionBy(out, key={"part": pl.col(key).hash() % 16}, include_key=False)
    query = f"select *, hash({key}) % 16 part from '{files}'"
    job = ["shuffle", path, "--on", key, "--partitions", 16, "--output", out]
    return {
        "shuffle": partial(overhand, *job, *CLUSTER),
        "Polars": lambda: scan(files).sink_parquet(by_key, mkdir=True, compression="snappy"),
        "DuckDB": partial(
            duckdb.sql, f"copy ({query}) to '{out}' (format parquet, partition_by part)"
        ),
    }


def row(work: str, figure: str, ours: str, peers: list[str], target: float) -> Row:
    """Beside the best of the peers. A ratio above 1 is in Overhand's favour."""
    sign = 1 if figure.endswith("per_s") else -1
    medians = {name: statistics.median(seen[name, figure]) for name in [ours, *peers]}
    peer = max(peers, key=lambda name: sign * medians[name])
    unit = {"seconds": "s", "round_trip_us": "µs", "gb_per_s": "GB/s", "mb": "MB"}.get(
        figure, "a second"
    )
    own, other = (f"{float(f'{medians[name]:.3g}'):,g} {unit}" for name in [ours, peer])
    return Row(work, own, f"{other} ({peer})", (medians[ours] / medians[peer]) ** sign, target)


def print_beside_earlier() -> None:
    print("\n| Figure | Now | Earlier | Slower by |\n| --- | --- | --- | --- |")
    for (name, figure), values in seen.items():
        if (name + EARLIER, figure) in seen:
            now, then = statistics.median(values), statistics.median(seen[name + EARLIER, figure])
            ratio = then / now if figure.endswith("per_s") else now / then
            print(f"| {name}: {figure} | {now:.4g} | {then:.4g} | {ratio - 1:+.1%} |")


def main() -> None:
    global earlier
    groups = {
        "comm": comm,
        "memory": memory,
        "files": files,
        "arranged": arranged,
        "python": python,
        "s3": s3,
        "shapes": shapes,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--runs", type=int, default=4, help="the comm rows have 9")
    parser.add_argument("--only", choices=groups, nargs="+", default=list(groups))
    parser.add_argument(
        "--no-check", action="store_true", help="leave out the checks against DuckDB"
    )
    parser.add_argument("--chart", type=Path, default=OVERHAND.parents[1] / "compare.svg")
    parser.add_argument(
        "--beside",
        type=Path,
        metavar="DIR",
        help="also run the release whose wheel is unzipped here",
    )
    args = parser.parse_args()
    earlier = args.beside and args.beside.resolve()
    data = tpch(args.data, 1)
    if not args.no_check:
        lineitem.check(data)
        lineitem.check_merge_and_sort(data)
    rows = [
        row for name in args.only for row in groups[name](data, 9 if name == "comm" else args.runs)
    ]
    print("\n| Work | Overhand | Beside | Ratio | Target |\n| --- | --- | --- | --- | --- |")
    for work, own, other, ratio, target in rows:
        missed = "" if ratio >= target else ", missed"
        print(f"| {work} | {own} | {other} | {ratio:.3g} | {target:.3g}{missed} |")
    print("\n| Every figure | Median | Range |\n| --- | --- | --- |")
    for (name, figure), values in seen.items():
        spread = f"{min(values):.4g} to {max(values):.4g}"
        print(f"| {name}: {figure} | {statistics.median(values):.4g} | {spread} |")
    if earlier:
        print_beside_earlier()
    args.chart.write_text(draw(rows))
    print(f"\nThe chart is {args.chart}")


if __name__ == "__main__":
    main()

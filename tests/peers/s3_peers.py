"""Each engine's shuffle of lineitem from S3 to S3, on one server behind one proxy."""

import os
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from unittest import mock

import polars as pl
import s3_server
from program import OVERHAND, cluster, overhand, peak_mib

DUCKDB = OVERHAND.parents[1] / "duckdb-s3/bin/duckdb"
DELAY_MS = 30
Figures = dict[str, float]


def with_polars(source: str, out: str) -> None:
    by_key = pl.PartitionBy(out, key={"part": pl.col("l_orderkey").hash() % 16}, include_key=False)
    pl.scan_parquet(f"{source}/*.parquet").sink_parquet(by_key, compression="snappy")


def with_duckdb(source: str, out: str) -> None:
    host = os.environ["AWS_ENDPOINT_URL"].removeprefix("http://")
    settings = f"set s3_endpoint = '{host}'; set s3_use_ssl = false; set s3_url_style = 'path'"
    query = f"select *, hash(l_orderkey) % 16 part from '{source}/*.parquet'"
    copy = f"copy ({query}) to '{out}' (format parquet, partition_by part)"
    alone = "set autoinstall_known_extensions = false; load httpfs"
    # conda-forge builds the extension itself, so it lacks DuckDB's signature.
    subprocess.run([DUCKDB, "-unsigned", "-bail", "-c", f"{alone}; {settings}; {copy}"], check=True)


def with_overhand(source: str, out: str, *flags: object) -> None:
    job = ["shuffle", source, "--on", "l_orderkey", "--partitions", 16, "--output", out]
    assert overhand(*job, *flags)["rows"] == 6_001_215


@contextmanager
def contenders(lineitem: Path) -> Iterator[dict[str, Callable[[], Figures]]]:
    with (
        tempfile.TemporaryDirectory(dir=lineitem.parent) as folder,
        s3_server.minio(Path(folder)) as server,
        s3_server.proxy(server) as proxy,
        mock.patch.dict(os.environ, server.variables(proxy.port), AWS_ALLOW_HTTP="true"),
    ):
        bucket = s3_server.Bucket(server)
        bucket.upload(lineitem, "lineitem")

        def timed(work: Callable[[str, str], None], delay_ms: int) -> Figures:
            proxy.delay, proxy.requests = delay_ms / 1000, []
            started = time.perf_counter()
            work(bucket / "lineitem", bucket / "out")
            seconds = time.perf_counter() - started
            assert len(bucket.keys("out/")) >= 16
            bucket.remove("out/")
            return {"seconds": seconds, "requests": len(proxy.requests)}

        def peak() -> Figures:
            with cluster(Path(folder), "ucx", "--memory-limit", "256MiB") as (flags, workers):
                figures = timed(lambda source, out: with_overhand(source, out, *flags), DELAY_MS)
                return figures | {"mib": peak_mib(workers)}

        def ours(source: str, out: str) -> None:
            with_overhand(source, out, "--workers", 2, "--nthreads", 1, "--memory-limit", "256MiB")

        works = {"S3 shuffle": ours, "Polars on S3": with_polars, "DuckDB on S3": with_duckdb}
        yield {"S3 shuffle, started by hand": peak} | {
            f"{name}, {delay} ms": partial(timed, work, delay)
            for name, work in works.items()
            for delay in [0, DELAY_MS]
        }

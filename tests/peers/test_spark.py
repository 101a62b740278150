"""Spark reads from a result the dates, times and types that it wrote into the input."""

import os
import sys

import pytest
from program import overhand

sql = pytest.importorskip("pyspark.sql", reason="PySpark is not installed; run scripts/test-spark")

MOMENTS = [
    "0001-01-01 00:00:00",
    "0987-06-05 04:03:02.000001",
    "1500-02-28 23:59:59",
    "1582-10-04 12:00:00",
    "1582-10-15 00:30:00",
    "1800-07-01 12:00:00",
    "1899-12-31 12:00:00",
    "1900-01-02 00:00:00",
    "1969-12-31 23:59:59.5",
    "2024-03-10 01:59:59",
    "2024-07-01 12:00:00.123456",
    "9999-12-31 12:00:00",
]


@pytest.fixture(scope="module")
def spark(tmp_path_factory):
    os.environ.update(SPARK_LOCAL_IP="127.0.0.1", PYSPARK_PYTHON=sys.executable)
    builder = sql.SparkSession.builder.master("local[1]")
    builder.config("spark.ui.enabled", "false").config("spark.driver.host", "127.0.0.1")
    builder.config("spark.sql.warehouse.dir", str(tmp_path_factory.mktemp("warehouse")))
    session = builder.getOrCreate()
    yield session
    session.stop()


def write(spark, path, calendar, stored_as, first_key):
    for kind in ["datetime", "int96"]:
        spark.conf.set(f"spark.sql.parquet.{kind}RebaseModeInWrite", calendar)
    spark.conf.set("spark.sql.parquet.outputTimestampType", stored_as)
    values = ", ".join(f"({key}L, '{text}')" for key, text in enumerate(MOMENTS, first_key))
    frame = spark.sql(
        f"""select k, timestamp(s) t, date(s) d,
            array(named_struct('t', timestamp(s), 'd', date(s))) a,
            make_dt_interval(k, 1) span from values {values} as rows(k, s)"""
    )
    frame.coalesce(1).write.mode("append").parquet(str(path))


def shown(frame):
    texts = frame.select([frame[name].cast("string") for name in frame.columns])
    return frame.dtypes, sorted(map(tuple, texts.collect()))


@pytest.mark.parametrize("zone", ["America/New_York", "Asia/Kolkata", "Europe/Amsterdam"])
def test_spark_reads_the_same_after_each_job(spark, tmp_path, zone):
    spark.conf.set("spark.sql.session.timeZone", zone)
    source, names = tmp_path / "in", tmp_path / "names.csv"
    ways = [(c, s) for c in ["LEGACY", "CORRECTED"] for s in ["INT96", "TIMESTAMP_MICROS"]]
    for number, (calendar, stored_as) in enumerate(ways):
        write(spark, source, calendar, stored_as, 100 * number)
    names.write_text("k,name\n0,first\n")
    due = shown(spark.read.parquet(str(source)))
    assert len(due[1]) == len(ways) * len(MOMENTS)

    jobs = {
        "shuffle": [source, "--on", "t"],
        "sort": [source, "--by", "d"],
        "merge": [names, source, "--on", "k", "--how", "right"],
    }
    for job, args in jobs.items():
        overhand(job, *args, "--partitions", 2, "-o", tmp_path / job)
        assert shown(spark.read.parquet(str(tmp_path / job)).drop("name")) == due, job
    # Spark skips pages by the index of a sorted file.
    late = spark.read.parquet(str(tmp_path / "sort")).where("d >= date '2024-01-01'")
    assert late.count() == 3 * len(ways)

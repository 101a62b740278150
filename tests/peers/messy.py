"""Seeded tables with nulls, NaN, both zeros and skew, and ways to save and compare them."""

import datetime
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from program import parts

FEW = ["a.org", "b.net", "", "é/ü", None]


def messy_table(seed: int, rows: int) -> pa.Table:
    random = np.random.default_rng(seed)

    def pick(values: list[object], of_type: pa.DataType) -> pa.Array:
        places = np.minimum(random.zipf(1.5, rows), random.integers(1, len(values) + 1, rows))
        return pa.array(values, of_type).take(places - 1)

    ratios = [float("nan"), 0.0, -0.0, None, -float("nan"), 1.5, float("inf")]
    inner = pa.struct([("level", pa.int16())])
    metas = [{"domain": domain, "inner": {"level": len(domain or "")}} for domain in FEW]
    days = [None, *(datetime.date(2026, 1, day) for day in range(1, 6))]
    return pa.table(
        {
            "row": pa.array(range(rows), pa.int64()),
            "number": pick([7, None, *range(2000)], pa.int32()),
            "ratio": pick(ratios, pa.float64()),
            "word": pick([*FEW, "x" * 70], pa.string()),
            "day": pick(days, pa.date32()),
            "flag": pick([True, None, False], pa.bool_()),
            "meta": pick(
                [None, {"domain": "a.org", "inner": None}, *metas],
                pa.struct([("domain", pa.string()), ("inner", inner)]),
            ),
            "scores": pick([None, [], *([ratio] for ratio in ratios)], pa.list_(pa.float64())),
            "tags": pick([[("k", 1)], [], None], pa.map_(pa.string(), pa.int8())),
        }
    )


def save(table: pa.Table, folder: Path, files: int = 3) -> Path:
    folder.mkdir()
    for number, rows in enumerate(np.array_split(np.arange(len(table)), files)):
        pq.write_table(table.take(rows), folder / f"{number}.parquet", row_group_size=50_000)
    return folder


def read_parts(folder: Path) -> pa.Table:
    return pa.concat_tables(
        pa.ipc.open_file(part).read_all()
        if part.suffix == ".arrow"
        else pq.ParquetFile(part).read()
        for part in parts(folder)
    )


def rows_of(table: pa.Table) -> list[str]:
    """As text, in which NaN equals NaN."""
    return [repr(row) for row in table.to_pylist()]

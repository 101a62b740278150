"""Checks that a reader finds the same in two Parquet files: read_back.py READER BEFORE AFTER.

It also runs in a Python that has old releases of the readers.
"""

import sys
from typing import Any


def read(reader: str, path: str) -> Any:
    """The file's values, as the reader gives them."""
    if reader == "polars":
        import polars

        return polars.read_parquet(path).to_dict(as_series=False)
    if reader == "pyarrow":
        import pyarrow.parquet

        return pyarrow.parquet.read_table(path).to_pydict()
    if reader == "duckdb":
        import duckdb

        return duckdb.read_parquet(path).select("columns(*)::text").fetchall()
    import fastparquet

    frame = fastparquet.ParquetFile(path).to_pandas().astype(object)
    return frame.where(frame.notna(), None).to_dict("list")


if __name__ == "__main__":
    before, after = (repr(read(sys.argv[1], path)) for path in sys.argv[2:])
    assert after == before, f"\n{before}\n{after}"

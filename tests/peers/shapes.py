"""Tables whose footers hide what it takes to read them, and seeded random ones."""

import json
import random
from collections.abc import Callable
from pathlib import Path

import duckdb
import fastparquet
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.feather
import pyarrow.parquet as pq

MB = 10**6
Rng = np.random.Generator


def strings(rng: Rng, lengths: np.ndarray) -> pa.Array:
    """Text of these lengths, which hardly compresses."""
    offsets = np.concatenate([[0], np.cumsum(lengths)]).astype(np.int64)
    text = rng.integers(48, 123, offsets[-1], np.uint8)
    return pa.LargeStringArray.from_buffers(len(lengths), pa.py_buffer(offsets), pa.py_buffer(text))


def keyed(columns: list[pa.Array]) -> pa.Table:
    """The columns after a key, of which each row has its own."""
    key = np.random.default_rng(0).permutation(len(columns[0]))
    return pa.table({"key": key, **{f"c{place}": column for place, column in enumerate(columns)}})


def by_duckdb(table: pa.Table, path: Path, options: str = "") -> None:
    with duckdb.connect() as connection:
        connection.register("given", table)
        connection.sql(f"copy given to '{path}' (format parquet {options})")


def repeated_long_strings(rng: Rng, path: Path) -> pa.Table:
    table = keyed([strings(rng, np.full(4, 100_000)).take(rng.integers(0, 4, 8000))])
    by_duckdb(table, path)
    return table


def long_rows_among_short(rng: Rng, path: Path) -> pa.Table:
    lengths = np.full(1_000_000, 8)
    lengths[500_000:500_300] = MB
    table = keyed([strings(rng, lengths)])
    pq.write_table(table, path)
    return table


def one_large_page(rng: Rng, path: Path) -> pa.Table:
    table = keyed([strings(rng, np.full(100_000, 1200))])
    by_duckdb(table, path)
    return table


def floats(rng: Rng, path: Path, columns: int, rows: int, group: int | None = None) -> pa.Table:
    table = keyed([pa.array(rng.random(rows)) for _ in range(columns)])
    pq.write_table(table, path, row_group_size=group)
    return table


def one_arrow_batch(rng: Rng, path: Path, codec: str) -> pa.Table:
    table = keyed([strings(rng, np.full(80_000, 4000))])
    pyarrow.feather.write_feather(table, path, compression=codec, chunksize=len(table))
    return table


def permuted_list_views(rng: Rng, path: Path) -> pa.Table:
    """Any few of its rows have items from all over the batch."""
    items = pa.array(rng.random(20_000_000))
    offsets = pa.array(rng.permutation(20_000) * 1000, pa.int32())
    views = pa.ListViewArray.from_arrays(offsets, pa.array(np.full(20_000, 1000, np.int32)), items)
    pyarrow.feather.write_feather(keyed([views]), path, "uncompressed", chunksize=len(views))
    starts = pa.array(np.arange(20_001) * 1000, pa.int32())
    return keyed([pa.ListArray.from_arrays(starts, views.flatten())])


def sparse_objects(rng: Rng, path: Path) -> None:
    rows = ({"key": row, "c0": {f"k{row % 5000}": row}} for row in range(35_000))
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))


def mostly_empty_lists(rng: Rng, path: Path) -> pa.Table:
    """Many rows, each of which has a place in 100 nested arrays, and hardly ever a value there."""
    lengths = rng.random(400_000) < 0.001
    members = [strings(rng, np.full(lengths.sum(), 5)) for _ in range(100)]
    items = pa.StructArray.from_arrays(members, [f"m{place}" for place in range(100)])
    table = keyed([pa.ListArray.from_arrays(np.append(0, lengths.cumsum()).astype("i4"), items)])
    pyarrow.feather.write_feather(table, path, "uncompressed", chunksize=len(table))
    return table


HARD: dict[str, Callable[[Rng, Path], pa.Table | None]] = {
    "repeated_long_strings.parquet": repeated_long_strings,
    "long_rows_among_short.parquet": long_rows_among_short,
    "one_large_page.parquet": one_large_page,
    "300_columns.parquet": lambda rng, path: floats(rng, path, 300, 140_000),
    "5000_columns.parquet": lambda rng, path: floats(rng, path, 5000, 4000),
    "many_row_groups.parquet": lambda rng, path: floats(rng, path, 200, 20_000, 10),
    "one_batch.arrow": lambda rng, path: one_arrow_batch(rng, path, "uncompressed"),
    "one_lz4_batch.arrow": lambda rng, path: one_arrow_batch(rng, path, "lz4"),
    "permuted_list_views.arrow": permuted_list_views,
    "mostly_empty_lists.arrow": mostly_empty_lists,
    "sparse_objects.jsonl": sparse_objects,
}


def uneven(rng: Rng, count: int, total: int, most: int) -> np.ndarray:
    """Sizes of about `total` in all: even, heavy-tailed, or with a few that take nearly all."""
    kind = rng.integers(3)
    weights = [np.ones(count), rng.pareto(1.2, count), np.full(count, 1e-4)][kind]
    if kind == 2:
        weights[rng.integers(0, max(count, 1), min(count, 300))] = 1 + count / 100
    if rng.random() < 0.5:
        weights = np.roll(np.sort(weights), count // 3)
    return np.minimum(weights * total / max(weights.sum(), 1e-9), most).astype(np.int64)


def random_column(rng: Rng, rows: int, size: int, depth: int) -> pa.Array:
    """A column of about `size` bytes, or less."""
    kinds = ["number", "flag", "text", "repeated"] + ["list", "struct"] * (depth > 0)
    if size > 64 * rows:
        kinds = kinds[2:]
    nulls = rng.random(rows) < rng.choice([0, 0, 0.1, 0.9]) * (size < MB)
    most = max(size // 40, 16) if rows < 100_000 else min(max(size // 40, 16), MB)
    kind = rng.choice(kinds)
    if kind == "number":
        numbers = [rng.random(rows), rng.integers(0, 10 ** rng.integers(1, 18), rows)]
        return pa.array(numbers[rng.integers(2)], mask=nulls)
    if kind == "flag":
        return pa.array(rng.random(rows) < 0.3, mask=nulls)
    if kind == "text":
        text = strings(rng, uneven(rng, rows, size, most))
        return text.take(pa.array(np.arange(rows), mask=nulls)) if nulls.any() else text
    if kind == "repeated":
        values = strings(rng, rng.integers(0, 2 * size // max(rows, 1) + 1, rng.integers(1, 50)))
        return values.take(pa.array(rng.integers(0, len(values), rows), mask=nulls))
    if kind == "struct":
        members = [random_column(rng, rows, size // 3, depth - 1) for _ in range(3)]
        return pa.StructArray.from_arrays(members, ["a", "b", "c"], mask=pa.array(nulls))
    item_bytes = int(rng.choice([16, 48, 1000]))
    lengths = uneven(rng, rows, size // item_bytes, max(most // item_bytes, 1)) * ~nulls
    offsets = np.concatenate([[0], np.cumsum(lengths)]).astype(np.int32)
    items = random_column(rng, int(offsets[-1]), int(offsets[-1]) * item_bytes, 0)
    if pa.types.is_large_string(items.type):
        # Where long items meet in a long list, the row would be more than a worker can hold.
        ends = np.cumsum(pc.binary_length(items).fill_null(0).to_numpy())
        nulls |= np.diff(np.concatenate([[0], ends])[offsets]) > 1.5 * most + item_bytes
        items = items.filter(np.repeat(~nulls, lengths))
        offsets = np.concatenate([[0], np.cumsum(lengths * ~nulls)]).astype(np.int32)
    return pa.ListArray.from_arrays(offsets, items, mask=pa.array(nulls))


def random_table(seed: int, size: int, folder: Path) -> tuple[pa.Table, Path, str]:
    """Writes a table of up to about `size` bytes. Gives it, its path, and how it was written."""
    rng, choose = np.random.default_rng(seed), random.Random(seed).choice
    writer = choose(["pyarrow", "pyarrow", "duckdb", "polars", "fastparquet", "arrow", "views"])
    width = choose([1, 1, 2, 5, 20, 100, 400, 2000])
    rows = min(max(size // width // choose([16, 100, 2000, 50_000]), 50), 1_500_000)
    depth = 0 if writer == "fastparquet" else choose([0, 2])
    table = keyed([random_column(rng, rows, size // width, depth) for _ in range(width)])
    # Writers themselves are slow with more than some tens of thousands of chunks.
    group = max(choose([rows, rows, rows // 3, rows // 40, 1000]), rows * width // 30_000, 1)
    codec = choose(["snappy", "snappy", "zstd", "lz4", "uncompressed"])
    path = folder / ("in.arrow" if writer in ("arrow", "views") else "in.parquet")
    if writer == "pyarrow":
        pq.write_table(
            table,
            path,
            row_group_size=group,
            compression=codec.replace("uncompressed", "none"),
            use_dictionary=choose([True, True, False]),
            data_page_version=choose(["1.0", "2.0"]),
            data_page_size=choose([None, None, 1 << 30]),
        )
    elif writer == "duckdb":
        version = choose(["v1", "v2"])
        options = f", row_group_size {group}, compression {codec}, parquet_version {version}"
        by_duckdb(table, path, options)
    elif writer == "polars":
        pl.from_arrow(table).write_parquet(path, row_group_size=group, compression=codec)
    elif writer == "fastparquet":
        types = {pa.int64(): "Int64", pa.bool_(): "boolean"}
        frame = table.to_pandas(types_mapper=lambda t: pandas_type(types.get(t)))
        fastparquet.write(str(path), frame, row_group_offsets=group, compression=codec)
    elif writer == "arrow":
        pyarrow.feather.write_feather(table, path, codec.replace("snappy", "lz4"), chunksize=group)
    else:
        pl.from_arrow(table).write_ipc(path, compression=codec.replace("snappy", "uncompressed"))
    return table, path, f"{width} columns, {rows} rows in groups of {group}, by {writer}, {codec}"


def pandas_type(name: str | None) -> object:
    return name and pd.api.types.pandas_dtype(name)

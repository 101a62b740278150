"""Tables of the shapes that users bring, each with a random int64 `key`, for timing a shuffle."""

import shutil
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

FILES = 8
Rng = np.random.Generator
Columns = dict[str, pa.Array]


def words(rng: Rng, count: int) -> pa.Array:
    letters = [rng.integers(97, 123, length, np.uint8) for length in rng.integers(2, 11, count)]
    return pa.array([word.tobytes().decode() for word in letters])


def common_first(rng: Rng, values: pa.Array, rows: int) -> pa.Array:
    """Picks values by Zipf's law, as words and names are used."""
    weights = 1 / np.arange(1, len(values) + 1)
    return values.take(rng.choice(len(values), rows, p=weights / weights.sum()))


def offsets(lengths: np.ndarray) -> pa.Array:
    return pa.array(np.concatenate([[0], np.cumsum(lengths)]), pa.int32())


def embeddings(rng: Rng, rows: int) -> Columns:
    floats = rng.standard_normal(rows * 512, np.float32)
    return {"vector": pa.FixedSizeListArray.from_arrays(floats, 512)}


def nested(rng: Rng, rows: int) -> Columns:
    lengths = rng.integers(0, 8, rows)
    count = int(lengths.sum())
    names = words(np.random.default_rng(0), 2000)
    item = {
        "product": rng.integers(0, 10**6, count),
        "price": rng.random(count).round(2) * 100,
        "label": common_first(rng, names, count),
    }
    place = {"city": common_first(rng, names, rows), "x": rng.random(rows), "y": rng.random(rows)}
    return {
        "items": pa.ListArray.from_arrays(
            offsets(lengths), pa.table(item).to_struct_array().chunk(0)
        ),
        "place": pa.table(place).to_struct_array().chunk(0),
    }


def long_text(rng: Rng, rows: int) -> Columns:
    lengths = rng.integers(300, 850, rows)
    text = common_first(rng, words(np.random.default_rng(0), 20_000), int(lengths.sum()))
    return {"text": pc.binary_join(pa.ListArray.from_arrays(offsets(lengths), text), " ")}


def features(rng: Rng, rows: int) -> Columns:
    """A wide table for machine learning, in which a tenth of the values are missing."""
    makers = [
        lambda: rng.standard_normal(rows, np.float32),
        lambda: rng.integers(0, 100, rows, np.int32),
        lambda: rng.random(rows),
        lambda: rng.random(rows) < 0.3,
    ]
    return {f"f{n}": pa.array(makers[n % 4](), mask=rng.random(rows) < 0.1) for n in range(200)}


def events(rng: Rng, rows: int) -> Columns:
    """A log: times, names that repeat, an id that does not, and a map that is often missing."""
    names = words(np.random.default_rng(0), 5000)
    lengths = rng.integers(0, 4, rows) * (rng.random(rows) < 0.7)
    starts = offsets(lengths)
    places = np.arange(lengths.sum()) - np.repeat(starts.to_numpy()[:-1], lengths)
    values = common_first(rng, names, len(places))
    ids = pa.py_buffer(rng.bytes(8 * rows).hex().encode())
    return {
        "time": pa.array(np.cumsum(rng.integers(0, 10**4, rows)) + 17 * 10**14, pa.timestamp("us")),
        "kind": common_first(rng, names[:12], rows),
        "page": common_first(rng, pc.binary_join_element_wise("/shop", names, "/"), rows),
        "id": pa.StringArray.from_buffers(rows, offsets(np.full(rows, 16)).buffers()[1], ids),
        "tags": pa.MapArray.from_arrays(
            starts, names.take(places), values, mask=pa.array(lengths == 0)
        ),
    }


WORKLOADS: dict[str, tuple[Callable[[Rng, int], Columns], int]] = {
    "embeddings": (embeddings, 200_000),
    "nested": (nested, 3_200_000),
    "long text": (long_text, 120_000),
    "features": (features, 400_000),
    "events": (events, 5_000_000),
}


def files(data: Path, name: str) -> Path:
    """The folder of a workload's files, as pyarrow writes them. They are made only once."""
    folder = data / "workloads" / name.replace(" ", "-")
    if not folder.exists():
        unfinished = folder.with_suffix(".part")
        shutil.rmtree(unfinished, ignore_errors=True)
        unfinished.mkdir(parents=True)
        make, rows = WORKLOADS[name]
        rng = np.random.default_rng(1)
        for number in range(FILES):
            columns = {"key": rng.integers(0, 2**63, rows // FILES), **make(rng, rows // FILES)}
            pq.write_table(pa.table(columns), unfinished / f"{number}.parquet")
        unfinished.rename(folder)
    return folder

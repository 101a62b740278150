"""The share of `scripts/gpu-check` that needs Python and CuPy. `--small` suits the double."""

import asyncio
import hashlib
import importlib.util
import multiprocessing
import os
import secrets
import sys
import time
from types import SimpleNamespace

# This process and its children share one card, so each must leave room for the others.
DEVICE_SHARE = 0.3
PARTS, COLUMNS, RUNS = 8, 4, 3


def make_part(number: int, rows: int) -> dict:
    import cupy

    row = cupy.arange(number * rows, (number + 1) * rows, dtype="int64")
    return {"key": row * 7919 % 1_000_003} | {f"v{n}": row + n for n in range(1, COLUMNS)}


def digest(columns: dict) -> str:
    import cupy

    found = hashlib.sha256()
    for column in columns.values():
        found.update(cupy.asnumpy(cupy.asarray(column)).tobytes())
    return found.hexdigest()


def partition_of(keys):
    """Overhand's partition function for one int64 key: MurmurHash3 of its 8 bytes."""
    from numpy import uint32

    def rotated(words, by):
        return words << uint32(by) | words >> uint32(32 - by)

    words, state = keys.view("uint32"), uint32(0)
    for word in (words[0::2], words[1::2]):
        state = rotated(word * uint32(0xCC9E2D51), 15) * uint32(0x1B873593) ^ state
        state = rotated(state, 13) * uint32(5) + uint32(0xE6546B64)
    state = state ^ uint32(8)
    state = (state ^ state >> uint32(16)) * uint32(0x85EBCA6B)
    state = (state ^ state >> uint32(13)) * uint32(0xC2B2AE35)
    return ((state ^ state >> uint32(16)) & uint32(0x7FFFFFFF)) % uint32(PARTS)


def shuffle_with_cupy(parts: list[dict]) -> list[dict]:
    """It stays in one process, and so has no exchange to pay for."""
    import cupy

    shards: list[list[dict]] = [[] for _ in range(PARTS)]
    for part in parts:
        partitions = partition_of(part["key"])
        # CuPy's sort is stable.
        order = cupy.argsort(partitions)
        ends = cupy.searchsorted(partitions[order], cupy.arange(PARTS + 1, dtype="uint32"))
        ends, ordered = ends.tolist(), {name: column[order] for name, column in part.items()}
        for own, start, end in zip(shards, ends, ends[1:], strict=False):
            own.append({name: column[start:end] for name, column in ordered.items()})
    joined = [
        {name: cupy.concatenate([shard[name] for shard in own]) for name in parts[0]}
        for own in shards
    ]
    cupy.cuda.Stream.null.synchronize()
    return joined


def best_of(work):
    """The least time, and the last result."""
    best, result = float("inf"), None
    for _ in range(RUNS):
        del result
        began = time.perf_counter()
        result = work()
        best = min(best, time.perf_counter() - began)
    return best, result


def check_shuffle(part_bytes: int) -> None:
    import cupy
    import overhand

    rows, device = part_bytes // (8 * COLUMNS), os.environ.get("CUDA_VISIBLE_DEVICES", "0")
    parts = [make_part(number, rows) for number in range(PARTS)]
    with_cupy, due = best_of(lambda: shuffle_with_cupy(parts))
    due = list(map(digest, due))
    parts.clear()
    cupy.get_default_memory_pool().free_all_blocks()
    flags = {"devices": device.split(",")[:1], "device_memory_limit": DEVICE_SHARE}
    with overhand.Client(workers=2, nthreads=2, **flags) as client:
        table = client.map_to_device(make_part, range(PARTS), rows=rows)
        assert len(table) == PARTS * rows

        def shuffle():
            shuffled = client.shuffle(table, on="key")
            assert len(shuffled) == PARTS * rows
            return shuffled

        with_overhand, shuffled = best_of(shuffle)
        assert client.gather(shuffled.submit(digest)) == due, "the shuffle differs from CuPy's"
    speeds = [PARTS * part_bytes / seconds / 1e9 for seconds in (with_overhand, with_cupy)]
    print(
        f"python    {PARTS} parts of {part_bytes} bytes in two processes: {speeds[0]:.2f} GB/s;"
        f" CuPy in one process {speeds[1]:.2f} GB/s, with the same rows"
    )


def set_dask_up():
    """Gives what makes an array ready to send, and what gives it back."""
    import cupy
    import dask.config
    from distributed.protocol.cuda import cuda_deserialize, cuda_serialize

    dask.config.set({"distributed.comm.overhand.create-cuda-context": True})
    if importlib.util.find_spec("rmm") or importlib.util.find_spec("numba"):
        return (lambda array: array), (lambda array: array)

    # Dask's own serializer for CuPy needs one of those, so the array travels in a box.
    def unboxed(header, frames):
        return SimpleNamespace(array=cupy.asarray(frames[0]).view("int64"))

    cuda_serialize.register(SimpleNamespace, lambda box: ({}, [box.array]))
    cuda_deserialize.register(SimpleNamespace, unboxed)
    return (lambda array: SimpleNamespace(array=array)), (lambda box: box.array)


def add_one_to_arrays(address: str) -> None:
    from distributed.comm import connect
    from distributed.protocol import to_serialize

    async def serve() -> None:
        pack, unpack = set_dask_up()
        comm = await connect(address)
        while (message := await comm.read()) is not None:
            await comm.write({"data": to_serialize(pack(unpack(message["data"]) + 1))})
        await comm.close()

    asyncio.run(serve())


async def check_dask(nbytes: int, rounds: int) -> None:
    import cupy
    from distributed.comm import listen
    from distributed.protocol import to_serialize

    pack, unpack = set_dask_up()
    accepted: asyncio.Queue = asyncio.Queue()
    async with listen("overhand://127.0.0.1:0", accepted.put) as listener:
        peer = multiprocessing.get_context("spawn").Process(
            target=add_one_to_arrays, args=[listener.contact_address], daemon=True
        )
        peer.start()
        comm = await asyncio.wait_for(accepted.get(), 120)
    array, times = cupy.arange(nbytes // 8, dtype="int64"), []
    for _ in range(rounds):
        began = time.perf_counter()
        await comm.write({"data": to_serialize(pack(array))})
        array = unpack((await comm.read())["data"])
        times.append(time.perf_counter() - began)
    due = cupy.arange(rounds, rounds + nbytes // 8, dtype="int64")
    assert isinstance(array, cupy.ndarray) and digest({"": array}) == digest({"": due})
    await comm.write(None)
    await comm.close()
    peer.join()
    assert peer.exitcode == 0
    print(
        f"dask      CuPy arrays of {nbytes} bytes, exact on {comm.extra_info['device_transport']}:"
        f" {2 * nbytes / min(times) / 1e9:.2f} GB/s"
    )


def main() -> None:
    if sys.version_info[:2] < (3, 11) or not importlib.util.find_spec("cupy"):
        print(f"SKIPPED the checks with Python: {sys.executable} is not 3.11 or later with CuPy.")
        return
    os.environ["OVERHAND_TOKEN"] = secrets.token_hex()
    is_small = "--small" in sys.argv
    check_shuffle(20_000 if is_small else 256 << 20)
    asyncio.run(check_dask(*((3 << 20, 2) if is_small else (64 << 20, 20))))
    print("The checks with Python have passed.")


if __name__ == "__main__":
    main()

"""Device datasets on the double: their shuffle equals the CPU's, and stays on the GPUs."""

import ctypes
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import cupy
import numpy as np
import overhand
import pyarrow as pa
import pytest

TYPES = ["?", "i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8", "f2", "f4", "f8"]
TYPES += ["M8[s]", "M8[ns]", "m8[ms]", "m8[us]"]
ROWS = [301, 0, 1, 2100]


def cluster(**flags):
    return overhand.Client(devices=[0, 1, 2], nthreads=1, **flags)


@pytest.fixture(scope="module")
def client():
    with cluster() as client:
        yield client


def on_host(number):
    random = np.random.default_rng(number)
    return {kind: random.integers(-99, 99, ROWS[number]).astype(kind) for kind in TYPES}


def on_gpu(number):
    return {name: cupy.array(column) for name, column in on_host(number).items()}


def partitions(dataset):
    tables = dataset.map_partitions(lambda table: pa.table({"rows": [table.num_rows]}))
    return pa.table(tables)["rows"].to_pylist(), pa.table(dataset)


def assert_as_on_cpu(client, table, keys, count):
    whole = pa.concat_tables(pa.table(on_host(number)) for number in range(len(ROWS)))
    due = partitions(client.shuffle(whole, on=keys, partitions=count))
    assert partitions(client.shuffle(table, on=keys, partitions=count).to_host()) == due


def test_every_type_is_shuffled_as_on_the_cpu(client):
    table = client.map_to_device(on_gpu, range(len(ROWS)))
    assert (len(table), table.npartitions) == (sum(ROWS), len(ROWS))
    assert_as_on_cpu(client, table, TYPES, 7)
    assert_as_on_cpu(client, table, "?", 5)


def test_it_is_the_same_when_device_memory_runs_out():
    for limit in ["300kB", "1kB"]:
        with cluster(device_memory_limit=limit) as client:
            table = client.map_to_device(on_gpu, range(len(ROWS))).map_partitions(dict)
            assert_as_on_cpu(client, table, ["f4", "i8"], 5)


def test_it_is_the_same_when_a_worker_is_killed():
    with cluster() as client:
        table = client.to_device(pa.concat_tables(pa.table(on_host(n)) for n in range(len(ROWS))))
        table = client.shuffle(table, on="i1", partitions=1)
        [holder] = client.gather(table.submit(lambda columns: os.getppid()))
        os.kill(holder, signal.SIGKILL)
        assert_as_on_cpu(client, table, "i4", 5)


@pytest.mark.parametrize("limit", ["0.5", "1kB"])
@pytest.mark.parametrize("change", ["order", "values", "pairs"])
def test_a_lost_partition_may_be_made_again_in_another_order_but_not_with_other_rows(change, limit):
    def make(_):
        random = np.random.default_rng()
        keys, others = random.permutation(500), random.permutation(500)
        return {
            "key": keys + random.integers(1 << 40) * (change == "values"),
            "x": others if change == "pairs" else keys,
        }

    with overhand.Client(devices=[0, 1], nthreads=1, device_memory_limit=limit) as client:
        table = client.map_to_device(make, [0])
        shuffled = client.shuffle(table, on="key", partitions=6)
        assert len(shuffled) == 500
        for worker in client.status()["workers"]:
            os.kill(worker["pid"], signal.SIGKILL)
        if change == "order":
            assert sorted(pa.table(shuffled.to_host())["x"].to_pylist()) == list(range(500))
        else:
            with pytest.raises(overhand.Error, match="made again with other rows") as raised:
                len(shuffled)
            assert raised.value.code == "input_changed"


def test_not_a_time_is_null_on_the_host(client):
    table = client.map_to_device(lambda _: {"a": cupy.array(np.array(["NaT", 5], "m8[s]"))}, [0])
    assert pa.table(table.to_host())["a"].cast("int64").to_pylist() == [None, 5]


def test_no_column_passes_through_the_host_but_on_a_link(counts):
    rows = 20_000

    def make(number):
        return {"key": cupy.arange(rows, dtype="i8") + number, "x": cupy.arange(rows, dtype="f4")}

    with overhand.Client(devices=[0], nthreads=1) as client:
        [worker] = client.status()["workers"]
        table = client.map_to_device(make, range(3))
        assert len(table) == 3 * rows
        child = client.submit(os.getpid).result()
        before = [counts(pid) for pid in (worker["pid"], child)]
        shuffled = client.shuffle(table.map_partitions(dict), on="key", partitions=4)
        lengths = shuffled.map_partitions(dict).submit(lambda columns: len(columns["x"]))
        assert sum(client.gather(lengths)) == 3 * rows
        after = [counts(pid) for pid in (worker["pid"], child)]
    for early, late in zip(before, after, strict=True):
        # Of 720,000 bytes: each shard's count, each tile's sum, and the lists for the kernels.
        assert late["downloaded"] - early["downloaded"] <= 3 * (4 + 10) * 4
        assert late["uploaded"] - early["uploaded"] <= 3 * 4 * 256
        assert late["pageable"] == early["pageable"]
    assert (after[0]["allocations"], after[1]["mappings"]) == (2, 1)


def test_workers_fetch_device_frames(client, counts):
    table = client.map_to_device(lambda _: {"key": cupy.arange(3000)}, range(6))
    assert len(table) == 18_000
    shuffled = client.shuffle(table, on="key")
    assert len(shuffled) == 18_000
    pids = [worker["pid"] for worker in client.status()["workers"]]
    # Had a partition come to rest in host memory, its interpreter would have to upload it.
    children = set(client.gather(shuffled.submit(lambda columns: os.getpid())))
    before = [counts(pid)["uploaded"] for pid in children]
    client.gather(shuffled.submit(len))
    assert [counts(pid)["uploaded"] for pid in children] == before
    assert all(counts(pid)["allocations"] <= 16 and not counts(pid)["pageable"] for pid in pids)


class OnlyDLPack:
    def __init__(self, column):
        self.__dlpack__, self.__dlpack_device__ = column.__dlpack__, column.__dlpack_device__


def test_columns_come_and_go_by_dlpack(client):
    table = client.map_to_device(on_gpu, [0])
    plain = TYPES[:12]
    table = table.map_partitions(
        lambda columns: {name: OnlyDLPack(columns[name]) for name in plain}
    )
    assert pa.table(table.to_host()) == pa.table(on_host(0)).select(plain)


def test_numpy_agrees_on_what_a_capsule_holds():
    from overhand import _native

    values = np.arange(10, dtype="i2")[2::3]
    assert _native.read_dlpack(values.__dlpack__()) == (values.ctypes.data, 3, 3, 0, 16)

    class Disguised:
        """Has NumPy take host memory that has passed for the GPU's."""

        def __dlpack__(self, **_):
            buffer = _native.DeviceBuffer.borrow(held.ctypes.data, held.nbytes, held)
            capsule = overhand.DeviceColumn(buffer, "<f4").__dlpack__()
            pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
            tensor = pointer(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, b"dltensor")
            ctypes.c_int32.from_address(tensor + 8).value = 1
            return capsule

    held = np.array([1.5, -2, 3], "f4")
    references = sys.getrefcount(held)
    taken = np.from_dlpack(Disguised())
    assert (taken.dtype, taken.tolist()) == (held.dtype, [1.5, -2, 3])
    assert sys.getrefcount(held) == references + 1
    del taken
    Disguised().__dlpack__()
    # The native module lets go of Python's objects at its next call.
    _native.copy_on_gpu([])
    assert sys.getrefcount(held) == references


def test_a_function_that_writes_to_its_columns_changes_no_partition(client):
    def spoil(columns):
        import double_driver

        address = columns["x"].__cuda_array_interface__["data"][0]
        double_driver.upload(bytes(8), address, None)
        return cupy.asarray(columns["x"]).tolist()

    table = client.to_device(pa.table({"x": [1, 2]}))
    assert client.gather(table.submit(spoil)) == [[0, 2]]
    assert pa.table(table.to_host()).to_pydict() == {"x": [1, 2]}


def test_a_column_is_taken_only_once_a_side_stream_has_written_it(client):
    def make(_):
        import double_driver

        column, stream = cupy.arange(1), ctypes.c_void_p()
        double_driver.synchronize()
        double_driver.call("cuStreamCreate", ctypes.byref(stream), 1)
        double_driver.upload(np.int64(7).tobytes(), column.data.ptr, column, stream)
        return {"x": column}

    assert pa.table(client.map_to_device(make, [0]).to_host()).to_pydict() == {"x": [7]}


def test_an_interpreter_is_replaced_only_if_its_context_is_broken():
    def fail(columns, breaks):
        import double_driver

        if breaks:
            double_driver.call("breakContext")
        raise OSError(os.getpid())

    with overhand.Client(devices=[0], nthreads=1) as client:
        table = client.to_device(pa.table({"x": [1]}))
        pids = [table.submit(fail, breaks)[0].exception().args for breaks in [False, True, False]]
    assert pids[0] == pids[1] != pids[2]


def test_columns_are_aligned_as_dlpack_asks(client):
    def remainders(columns):
        return {column.__cuda_array_interface__["data"][0] % 256 for column in columns.values()}

    assert client.gather(client.map_to_device(on_gpu, [0]).submit(remainders)) == [{0}]


def with_interface(**changes):
    class Odd:
        array = cupy.arange(4)
        __cuda_array_interface__ = array.__cuda_array_interface__ | changes

    return Odd()


@pytest.mark.parametrize(
    "make, words",
    [
        (lambda: [1], "expected columns by their names, not list"),
        (lambda: {}, "at least one column"),
        (lambda: {"a": [1]}, "'a' cannot be in a device dataset: it is a list"),
        (lambda: {0: cupy.arange(1)}, "its name is no string"),
        (lambda: {"a": cupy.arange(1), "b": cupy.arange(2)}, "differ in length"),
        (lambda: {"a": cupy.array([[1], [2]])}, "does not have one dimension"),
        (lambda: {"a": cupy.array([1j])}, "it is <c16"),
        (lambda: {"a": with_interface(strides=(16,), shape=(2,))}, "not contiguous"),
        (lambda: {"a": with_interface(strides=(-8,))}, "not contiguous"),
        (lambda: {"a": with_interface(mask=object())}, "has nulls"),
        (lambda: {"a": with_interface(typestr=">i8")}, "it is >i8"),
        (lambda: {"a": cupy.array([1], device=1)}, "it is on GPU 1 of its process"),
        (lambda: pa.table({"a": [1, None]}), "has nulls"),
        (lambda: pa.table({"a": ["text"]}), "it is string"),
        (lambda: {"a": np.ma.array([1], mask=[True])}, "it is a MaskedArray"),
    ],
)
def test_what_a_gpu_cannot_hold_is_named(client, make, words):
    with pytest.raises((TypeError, ValueError), match=words):
        len(client.map_to_device(lambda _: make(), [0]))


def test_wrong_jobs_are_named(client):
    table = client.map_to_device(lambda kind: {"k": cupy.arange(3, dtype=kind)}, ["i8", "f8"])
    for job, code, words in [
        (lambda: client.shuffle(table, on="k"), "schema_conflict", '"k" \\(<f8\\)'),
        (lambda: client.shuffle(table, on="K"), "bad_key", 'no column "K"'),
        (lambda: client.shuffle(table, on="k", partitions=0), "usage", "1 to"),
        (lambda: client.shuffle(table, on="k", output="out"), "usage", "to_host"),
        (lambda: overhand.sort(table, by="k"), "usage", "to_host"),
    ]:
        with pytest.raises(overhand.Error, match=words) as raised:
            len(job())
        assert raised.value.code == code


def test_a_cluster_without_gpus_says_so():
    with overhand.Client(workers=1) as client, pytest.raises(overhand.Error) as raised:
        len(client.to_device(pa.table({"x": [1]})))
    assert raised.value.code == "no_gpu" and "devices=" in raised.value.message


def test_the_example_in_the_docs_prints_what_it_says(tmp_path):
    text = (Path(__file__).parents[2] / "docs/gpu.md").read_text()
    [example] = re.findall(r"```python\n(.*?)```", text, re.DOTALL)
    ran = subprocess.run([sys.executable, "-c", example], cwd=tmp_path, stdout=subprocess.PIPE)
    due = re.findall(r"print\(.*  # (.*)", example)
    assert (ran.returncode, ran.stdout.decode().splitlines()) == (0, due) and due


def test_the_check_for_real_gpus_passes_with_rmm_and_without(tmp_path):
    stand_ins = Path(cupy.__file__).parent
    for name in ["cupy.py", "double_driver.py"]:
        (tmp_path / name).symlink_to(stand_ins / name)
    for path in [stand_ins, tmp_path]:
        check = [sys.executable, Path(__file__).with_name("check.py"), "--small"]
        variables = os.environ | {"PYTHONPATH": str(path)}
        ran = subprocess.run(check, env=variables, stdout=subprocess.PIPE, text=True)
        assert ran.returncode == 0 and "with Python have passed" in ran.stdout

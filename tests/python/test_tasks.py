"""Python's functions on the workers of the installed wheel."""

import ctypes
import json
import os
import secrets
import signal
import subprocess
import sys
import threading
import time
import traceback
from pathlib import Path

import numpy as np
import overhand
import pytest
from processes import is_running, marked, until

COMMAND = Path(sys.executable).parent / "overhand"


def spin(path):
    path.with_suffix(".new").write_text(str(os.getpid()))
    path.with_suffix(".new").rename(path)
    while True:
        pass


def spinning(client, path):
    future = client.submit(spin, path)
    until(path.exists)
    return future, int(path.read_text())


def test_futures_become_their_results_at_any_depth(client):
    offset = 10
    squares = client.map(lambda x, y, power: x**power + y + offset, range(50), [0] * 99, power=2)
    assert client.submit(sum, squares).result() == sum(x * x + 10 for x in range(50))
    array = client.scatter(np.arange(100_000))
    nested = client.submit(lambda d, k: d["a"][0][0] + k.sum(), {"a": [(squares[3],)]}, k=array)
    assert client.gather({"n": [nested, 1], "s": (squares[0],)}) == {
        "n": [19 + 4999950000, 1],
        "s": (10,),
    }
    assert client.gather(client.scatter({"x": 1, "y": [2]}, broadcast=True)) == {"x": 1, "y": [2]}
    assert client.submit(np.ones, 1 << 21).result().sum() == 1 << 21
    with pytest.raises(TypeError, match="only be an argument"):
        client.submit(lambda: array)


def test_a_function_is_unpickled_once_by_each_interpreter(client, tmp_path):
    def noting(path):
        with open(path, "a") as log:
            log.write("x")

    class Noted:
        def __reduce__(self):
            return noting, (tmp_path / "log",)

    noted = Noted()
    for _ in range(3):
        assert client.gather(client.map(lambda _: noted, range(200))) == [None] * 200
    assert (tmp_path / "log").read_text() in ("x", "xx")
    functions = [lambda x, n=n: x + n for n in range(150)]
    assert client.gather([client.submit(f, 1) for f in functions * 2]) == [*range(1, 151)] * 2


def test_an_exception_arrives_with_its_traceback_and_fails_what_needs_it(client):
    def deep_inside(x):
        raise KeyError(x)

    failed, fine = client.submit(deep_inside, "k"), client.submit(abs, -1)
    with pytest.raises(KeyError, match="k") as raised:
        client.submit(str, failed).result()
    assert "in deep_inside" in "".join(traceback.format_exception(raised.value))
    assert isinstance(failed.exception(), KeyError) and failed.status == "error"
    assert client.gather([failed, fine], errors="skip") == [1]

    def unpicklable():
        raise ValueError(threading.Lock())

    for function, words in [(unpicklable, "ValueError"), (sys.exit, "SystemExit")]:
        with pytest.raises(overhand.Error, match=words) as raised:
            client.submit(function).result()
        assert raised.value.code == "task_failed"
    with pytest.raises(TypeError, match="lock"):
        client.submit(threading.Lock).result()


def test_a_crash_costs_only_its_task(client):
    workers = [worker["pid"] for worker in client.status()["workers"]]
    kept = client.map(abs, range(20))

    def fork_and_exit(status):
        if os.fork() == 0:
            time.sleep(1000)
        os._exit(status)

    for function, argument, words in [
        (ctypes.string_at, 0, "SIGSEGV"),
        (fork_and_exit, 3, "status: 3"),
    ]:
        with pytest.raises(overhand.Error, match=words) as raised:
            client.submit(function, argument).result()
        assert raised.value.code == "interpreter_died"
    assert client.gather(client.map(str, kept)) == list(map(str, range(20)))
    assert [worker["pid"] for worker in client.status()["workers"]] == workers


def test_a_function_that_never_returns_can_be_cancelled_or_dropped(client, tmp_path):
    future, pid = spinning(client, tmp_path / "first")
    with pytest.raises(TimeoutError):
        future.result(timeout=0.05)
    dependant, quick = client.submit(str, future), client.submit(abs, -2)
    assert next(overhand.as_completed([future, quick], with_results=True)) == (quick, 2)
    future.cancel()
    assert future.cancelled()
    with pytest.raises(overhand.CancelledError):
        dependant.result()
    until(lambda: not is_running(pid))
    pid = spinning(client, tmp_path / "second")[1]
    until(lambda: not is_running(pid))


def test_a_leak_ends_its_interpreter_and_a_killed_worker_takes_its_own_along(tmp_path):
    def hoard():
        held = b"x" * (1200 << 20)
        time.sleep(1000)
        return len(held)

    with overhand.Client(workers=1, nthreads=1, memory_limit="256MiB") as client:
        assert client.submit(hoard).exception().code == "too_large"
        _future, pid = spinning(client, tmp_path / "pid")
        os.kill(client.status()["workers"][0]["pid"], signal.SIGKILL)
        until(lambda: not is_running(pid))


def test_python_runs_only_where_it_is_allowed_and_of_the_same_release(tmp_path, monkeypatch):
    monkeypatch.setenv("OVERHAND_TOKEN", secrets.token_hex())
    file = ["--scheduler-file", tmp_path / "cluster.json"]
    worker = [COMMAND, "worker", "--nthreads=1", *file]
    running = [subprocess.Popen([COMMAND, "scheduler", "--port=0", "--no-dashboard", *file])]
    try:
        running.append(subprocess.Popen(worker))
        with overhand.Client(scheduler_file=file[1]) as client:
            client.wait_for_workers(1)
            with pytest.raises(overhand.Error, match="--python"):
                client.submit(abs, 1)
            wrong = subprocess.run([*worker, "--python=/bin/false"], capture_output=True, text=True)
            assert wrong.returncode == 1 and "with overhand installed" in wrong.stderr
            running.append(subprocess.Popen([*worker, "--python", sys.executable]))
            client.wait_for_workers(2)
            assert client.gather(client.map(abs, range(-9, 0))) == list(range(9, 0, -1))
        with overhand.Client(json.loads(file[1].read_text())["address"]) as client:
            monkeypatch.setattr("overhand._pickling.PYTHON", "cpython 3.99")
            with pytest.raises(
                overhand.Error, match=r"3\.99, and this worker cpython 3\."
            ) as raised:
                client.submit(abs, 1).result()
            assert raised.value.code == "python_version"
    finally:
        for process in reversed(running):
            process.terminate()
            process.wait()


ENDINGS = [
    "",
    "client.close()",
    "raise SystemExit(0)",
    "del client, busy",
    "os.kill(os.getpid(), 9)",
]


def test_scripts_need_no_guard_and_leave_no_process(tmp_path):
    (tmp_path / "beside.py").write_text("def double(x):\n    return 2 * x\n")
    mark = secrets.token_hex()
    for run in range(20):
        ending = ENDINGS[run % len(ENDINGS)]
        (tmp_path / "script.py").write_text(
            "import os, time, beside, overhand\n"
            "client = overhand.Client(workers=2, nthreads=1)\n"
            "print(client.submit(beside.double, 21).result(), flush=True)\n"
            f"busy = client.submit(time.sleep, 1000)\n{ending}\n"
        )
        environment = {**os.environ, "MARK": mark}
        ran = subprocess.run(
            [sys.executable, tmp_path / "script.py"],
            env=environment,
            capture_output=True,
            text=True,
        )
        assert ran.stdout == "42\n", ran.stderr
        assert (ran.returncode, ran.stderr) == (0, "") or "kill" in ending, ending
        until(lambda: not marked(mark))

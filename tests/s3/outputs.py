"""What the same job gives on a disk, and a cluster whose processes a test may kill."""

import json
import os
import subprocess
import time

from program import OVERHAND, attempt, overhand

LOCAL = ["--workers", 2, "--nthreads", 1]


def on_disk(folder):
    files = [path for path in folder.rglob("*") if path.is_file()]
    return {str(path.relative_to(folder)): path.read_bytes() for path in files}


def result_of(tmp_path, *job):
    overhand(*job, "--output", tmp_path / "expected", "--overwrite", *LOCAL)
    return on_disk(tmp_path / "expected")


def failure(*job):
    """The code and the message of a job that must fail."""
    ran = attempt(*job, "--json")
    assert ran.returncode != 0, ran.stdout
    error = json.loads(ran.stdout)["error"]
    return error["code"], error["message"]


def start(*job):
    words = [OVERHAND, *map(str, job), "--json"]
    return subprocess.Popen(words, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)


def until(condition):
    deadline = time.monotonic() + 120
    while not (found := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.02)
    return found


class Cluster:
    """Each process has a folder of its own. With `keeps_state`, the scheduler's is its state."""

    def __init__(self, folder, *worker_flags, keeps_state=False, level="warn"):
        self.folder, self.level, self.running = folder, level, {}
        file = ["--scheduler-file", folder / "scheduler.json"]
        state = ["--state-directory", "."] if keeps_state else []
        self.commands = {"scheduler": ["scheduler", "--port", 0, "--no-dashboard", *state, *file]}
        for name in ["first", "second"]:
            own = ["--nthreads", 1, "--no-nanny", "--local-directory", ".", *worker_flags]
            self.commands[name] = ["worker", *own, *file]
        self.flags = [*file, "--wait-for-workers", 2]

    def revive(self):
        for name, words in self.commands.items():
            if name not in self.running or self.running[name].poll() is not None:
                (self.folder / name).mkdir(parents=True, exist_ok=True)
                with (self.folder / f"{name}.log").open("a") as log:
                    self.running[name] = subprocess.Popen(
                        [OVERHAND, *map(str, words)],
                        cwd=self.folder / name,
                        stdout=log,
                        stderr=log,
                        env=os.environ | {"OVERHAND_LOG": self.level},
                    )

    def kill(self, name):
        self.running[name].kill()
        self.running[name].wait()

    def __enter__(self):
        self.revive()
        return self

    def __exit__(self, *_):
        for name in self.running:
            self.kill(name)

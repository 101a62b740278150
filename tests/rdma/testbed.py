"""One test's processes on the two guests, all with one release of UCX."""

import json
import os
from pathlib import Path

from guest import Process, wait_for

OVERHAND = Path(os.environ["OVERHAND"])
TARGET = OVERHAND.parents[1]
# Emulated machines are slow, and no test here is about a deadline unless it sets one.
PATIENT = "--connect-timeout 300s"


def variables_of(release):
    if release != "1.13":
        return {"OVERHAND_UCX_LIB": TARGET / f"ucx/{release}/lib/libucp.so.0"}
    # Debian's UCX uses Debian's verbs, and does not pick a GID that works by itself.
    verbs = TARGET / "rdma/usr/lib/x86_64-linux-gnu"
    return {
        "OVERHAND_UCX_LIB": TARGET / "ucx/1.13/usr/lib/x86_64-linux-gnu/libucp.so.0",
        "LD_LIBRARY_PATH": f"{verbs}:{verbs}/libibverbs:{TARGET}/rdma/lib/x86_64-linux-gnu",
        "UCX_IB_GID_INDEX": 0,
    }


class Testbed:
    def __init__(self, guests, release, folder):
        self.guests, self.release, self.folder = guests, release, folder
        self.variables = variables_of(release) | {"OVERHAND_TOKEN": "a secret for tests"}
        # What runs each program, such as a change of user.
        self.wrapper = []
        self.processes, self.daemons, self.workers = [], [], []

    def spawn(self, guest, name, words):
        variables = [f"{key}={value}" for key, value in self.variables.items()]
        name = f"{len(self.processes)}-{name}"
        words = [*self.wrapper, "env", *variables, *words]
        self.processes.append(Process(self.guests[guest], self.folder, name, words))
        return self.processes[-1]

    def overhand(self, guest, arguments):
        return self.spawn(guest, arguments.split()[0], [OVERHAND, *arguments.split()])

    def result(self, process):
        assert process.finish() == 0, process.output() + process.log()
        return json.loads(process.output())

    def start_scheduler(self, flags="--worker-ttl 300s"):
        flags += " --interface eth0 --port 0 --no-dashboard"
        self.scheduler = self.overhand(0, f"scheduler {flags}")
        self.daemons.append(self.scheduler)
        self.address = wait_for("the scheduler's address", self.scheduler.output).strip()

    def start_workers(self, guests=(0, 1), flags=""):
        """Starts a worker on each of these guests, and waits until they have joined."""
        flags += " --no-nanny --nthreads 1 --death-timeout 300s --local-directory /tmp/spill"
        started = [self.overhand(guest, f"worker {self.address} {flags}") for guest in guests]
        self.workers += started
        self.daemons += started
        for worker in started:
            worker.wait_for_log(" joined ")

    def begin(self, job, output):
        """The client is on the scheduler's guest."""
        flags = f"--partitions 8 --output {output} --json --scheduler {self.address} {PATIENT}"
        return self.overhand(0, f"{job} {flags}")

    def doctor(self, address=""):
        """It runs on the second guest."""
        return self.result(self.overhand(1, f"doctor {address} --json {PATIENT}"))

    def begin_until_shards_move(self, job, output):
        def received_bytes():
            return int(self.guests[0].shell("cat /sys/class/net/eth0/statistics/rx_bytes"))

        # More than the probes of all handshakes.
        enough = received_bytes() + (1 << 20)
        client = self.begin(job, output)
        wait_for("shards", lambda: received_bytes() > enough or client.status() is not None)
        assert client.status() is None, client.log()
        return client

    def kill(self, process):
        self.daemons.remove(process)
        process.signal("KILL")
        process.finish()

    def assert_all_alive(self):
        for process in self.daemons:
            assert process.status() is None, process.log()

    def end(self):
        for process in self.processes:
            if process.status() is None:
                process.signal("KILL")
                process.finish()
            print(f"--- {process.files.name} logged:\n{process.log()}")
        for guest in self.guests:
            guest.pass_roce()
            guest.shell("rm -rf /tmp/spill")

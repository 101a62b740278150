"""Overhand on UCX's rc_verbs. Run it with scripts/test-rdma."""

import os
import subprocess

import pytest
from guest import wait_for
from testbed import OVERHAND, PATIENT

JOBS = {
    "shuffle": "shuffle ../small --on customer",
    "merge": "merge ../small ../small --on row --how outer",
    "sort": "sort ../small --by city,day:desc",
}
LONG_JOB = "shuffle ../large --on customer"
# Those that use RDMA by default.
SAFE = ["1.19", "1.22"]
ALL = ["1.13", *SAFE]
MIB = 1 << 20


def on(releases, quick=()):
    """Runs a test on each release. CI runs those that are `quick`."""
    marked = [pytest.param(r, marks=[pytest.mark.quick] if r in quick else []) for r in releases]
    return pytest.mark.parametrize("release", marked)


def assert_as_over_tcp(testbed, job, output):
    """Compares an output with that of the same job on the host, byte for byte."""
    flags = ["--protocol", "tcp", "--partitions", "8", "--output", f"{output}-tcp"]
    subprocess.run([OVERHAND, *job.split(), *flags], cwd=testbed.folder, check=True)
    ours, tcps = (
        {path.name: path.read_bytes() for path in (testbed.folder / name).iterdir()}
        for name in [output, f"{output}-tcp"]
    )
    assert len(ours) == 9 and ours == tcps


def run(testbed, job, output="out"):
    return finish(testbed, testbed.begin(job, output), job, output)


def finish(testbed, client, job, output="out"):
    summary = testbed.result(client)
    assert_as_over_tcp(testbed, job, output)
    return summary


def assert_on_verbs(summary):
    assert summary["transport"] == "ucx" and list(summary["bytes_by_lane"]) == ["rc_verbs"]


def assert_fell_back(summary, *words):
    assert summary["transport"] == "tcp" and summary["workers_lost"] == 0
    reasons = [fallback["reason"] for fallback in summary["fallbacks"]]
    assert reasons and all(word in reason for word in words for reason in reasons)


def lock_at_most(testbed, soft, hard):
    """Root may lock any amount, so the programs run as nobody."""
    nobody = "setpriv --reuid 65534 --regid 65534 --clear-groups"
    testbed.wrapper = f"prlimit --memlock={soft}:{hard} {nobody}".split()


@on(ALL)
def test_conformance(testbed):
    testbed.variables |= {
        "UCX_TLS": "rc_v,self",
        "UCX_NET_DEVICES": "rxe0:1",
        "OVERHAND_TEST_LANE": "rc_verbs",
        "OVERHAND_UNSAFE_RDMA": int(testbed.release not in SAFE),
    }
    # Each guest runs half of the cases, between two UCX workers of its own.
    program = [os.environ["OVERHAND_TEST_CONFORMANCE"], "--test-threads=1"]
    halves = [
        testbed.spawn(0, "conformance", [*program, "ucx_network::a"]),
        testbed.spawn(1, "conformance", [*program, "ucx_network", "--skip", "ucx_network::a"]),
    ]
    for half in halves:
        assert half.finish() == 0 and " 0 passed" not in half.output(), half.output()


@on(ALL, quick=["1.22"])
def test_jobs_equal_those_of_tcp(testbed):
    testbed.variables["OVERHAND_UNSAFE_RDMA"] = int(testbed.release not in SAFE)
    testbed.start_scheduler()
    testbed.start_workers(flags="--no-fallback")
    for name, job in JOBS.items():
        assert_on_verbs(run(testbed, job, name))


@on(["1.13"], quick=["1.13"])
def test_an_unsafe_release_refuses_rdma_and_says_why(testbed):
    for guest in testbed.guests:
        guest.drop_roce()
    testbed.start_scheduler()
    report = testbed.doctor(testbed.address)
    assert "rc_verbs" in report["ucx"]["transports"] and report["peer"]["transport"] == "tcp"
    assert "RDMA is not used on UCX 1.13" in report["advice"][0]
    assert "OVERHAND_UNSAFE_RDMA" in report["peer"]["fallback"]


@on(["1.13"])
def test_an_unsafe_release_outlives_a_kill_over_tcp(testbed):
    testbed.start_scheduler()
    testbed.start_workers()
    assert_fell_back(run(testbed, JOBS["shuffle"], "calm"), "UCX 1.13")
    client = testbed.begin_until_shards_move(LONG_JOB, "out")
    testbed.kill(testbed.workers[1])
    assert finish(testbed, client, LONG_JOB)["workers_lost"] == 1


@on(SAFE, quick=["1.19"])
def test_a_killed_worker(testbed):
    testbed.start_scheduler()
    testbed.start_workers(flags="--no-fallback")
    client = testbed.begin_until_shards_move(LONG_JOB, "out")
    testbed.kill(testbed.workers[1])
    summary = finish(testbed, client, LONG_JOB)
    assert (summary["workers_lost"], summary["transport"]) == (1, "ucx")


@on(SAFE)
def test_a_killed_worker_where_the_site_has_turned_the_memory_hooks_off(testbed):
    testbed.variables |= {"UCX_MEM_EVENTS": "n", "UCX_RNDV_THRESH": "8k"}
    test_a_killed_worker(testbed)
    del testbed.variables["UCX_MEM_EVENTS"]
    peer = testbed.doctor(testbed.address)["peer"]
    # Only the older release needs the cache, and so cannot take the other side's rendezvous.
    assert ("registration cache" in (peer["fallback"] or "")) == (testbed.release == "1.19")


@on(SAFE)
def test_a_stopped_worker(testbed):
    testbed.start_scheduler("--worker-ttl 30s")
    testbed.start_workers(flags="--no-fallback")
    client = testbed.begin_until_shards_move(LONG_JOB, "out")
    testbed.workers[1].signal("STOP")
    assert finish(testbed, client, LONG_JOB)["workers_lost"] == 1
    testbed.workers[1].signal("CONT")
    testbed.workers[1].wait_for_log(" joined ", times=2)
    assert_on_verbs(run(testbed, JOBS["shuffle"], "again"))


@on(SAFE)
def test_a_peer_killed_in_its_handshake(testbed):
    def endpoints(guest):
        return testbed.guests[guest].shell("rdma resource show qp").count("type RC")

    testbed.start_scheduler()
    # With RoCE cut, the handshake stays where its endpoints are connecting.
    testbed.guests[1].drop_roce()
    victim = testbed.overhand(1, f"doctor {testbed.address} {PATIENT}")
    wait_for("the scheduler's endpoint", lambda: endpoints(0) > 0)
    victim.signal("KILL")
    assert victim.finish() == 128 + 9
    wait_for("the scheduler to close it", lambda: endpoints(0) == 0)
    testbed.guests[1].pass_roce()
    assert testbed.doctor(testbed.address)["peer"]["lanes"] == ["rc_verbs"]


@on(SAFE, quick=["1.19"])
def test_roce_packets_that_are_dropped_from_the_start(testbed):
    testbed.guests[0].drop_roce()
    testbed.start_scheduler()
    assert "RDMA port (rxe0:1)" in testbed.doctor(testbed.address)["advice"][0]
    testbed.start_workers()
    assert_fell_back(run(testbed, JOBS["shuffle"]), "probe", "rxe0:1")


@on(SAFE)
def test_an_endpoint_that_never_connects_times_out_harmlessly(testbed):
    """The scheduler's UCX worker lives on for another comm, and keeps the endpoint."""
    testbed.variables["UCX_UD_TIMEOUT"] = "20s"
    testbed.start_scheduler()
    testbed.start_workers([1])
    guest = testbed.guests[0]
    guest.drop_roce()
    assert testbed.doctor(testbed.address)["peer"]["transport"] == "tcp"
    wait_for("UCX to give up", lambda: "type RC" not in guest.shell("rdma resource show qp"))
    testbed.workers[0].wait_for_log(" over tcp")


@on(SAFE)
def test_roce_packets_that_are_dropped_in_mid_job(testbed):
    testbed.start_scheduler()
    testbed.start_workers(flags="--comm-timeout 20s")
    client = testbed.begin_until_shards_move(LONG_JOB, "out")
    for guest in testbed.guests:
        guest.drop_roce()
    finish(testbed, client, LONG_JOB)


@pytest.mark.parametrize("limit", [64 << 10, 8 * MIB])
@on(SAFE)
def test_too_little_locked_memory(testbed, limit):
    lock_at_most(testbed, limit, limit)
    testbed.start_scheduler()
    testbed.start_workers()
    assert_fell_back(run(testbed, JOBS["shuffle"]), "ulimit -l")
    assert "ulimit -l" in testbed.doctor()["advice"][0]
    assert all(len(process.log().splitlines()) < 10 for process in testbed.daemons)


@on(ALL, quick=["1.22"])
def test_the_soft_limit_of_locked_memory_is_raised(testbed):
    testbed.variables["OVERHAND_UNSAFE_RDMA"] = int(testbed.release not in SAFE)
    lock_at_most(testbed, 64 << 10, "unlimited")
    testbed.start_scheduler()
    assert testbed.doctor(testbed.address)["peer"]["lanes"] == ["rc_verbs"]
    lock_at_most(testbed, 8 * MIB, 8 * MIB)
    assert "ulimit -l" in testbed.doctor(testbed.address)["peer"]["fallback"]


@on(SAFE)
def test_frames_larger_than_the_locked_memory(testbed):
    lock_at_most(testbed, 128 * MIB, 128 * MIB)
    testbed.start_scheduler()
    testbed.start_workers(flags="--no-fallback")
    assert_on_verbs(run(testbed, LONG_JOB))
    # This client may lock any amount, so it sends by rendezvous. The first worker passes that on.
    # It is the workers' user, because two users of one machine cannot share memory.
    lock_at_most(testbed, "unlimited", "unlimited")
    bench = "bench broadcast --size 160MiB --runs 1 --warmup-runs 0 --json"
    bench += f" --scheduler {testbed.address} {PATIENT}"
    assert testbed.result(testbed.overhand(1, bench))["verified"]
    assert not any("warning" in process.log() for process in testbed.daemons)


@on(SAFE)
def test_pinned_memory_counts_in_the_budget(testbed):
    """A worker keeps 100 MiB of shards at this limit, which would hold its half of the table."""
    testbed.start_scheduler()
    testbed.start_workers(flags="--no-fallback --memory-limit 365MiB")
    summary = run(testbed, "shuffle ../huge --on customer")
    assert_on_verbs(summary)
    assert summary["bytes_spilled"] > 0 and summary["bytes_sent"] < 100 * MIB
    for worker in testbed.workers:
        assert 0 < worker.bytes_of("VmPin") < 100 * MIB and worker.bytes_of("VmHWM") < 365 * MIB
    testbed.start_workers([1], "--memory-limit 200MiB")
    assert "--memory-limit" in testbed.workers[2].log()


@on(ALL)
def test_a_site_wide_list_of_ports_opens_none_within_a_machine(testbed):
    testbed.variables["UCX_NET_DEVICES"] = "rxe0:1"
    testbed.start_scheduler()
    testbed.start_workers([0, 0], "--no-fallback")
    assert set(run(testbed, JOBS["shuffle"])["bytes_by_lane"]) <= {"sysv", "posix"}
    for process in testbed.daemons:
        assert "uverbs" not in testbed.guests[0].shell(f"ls -l /proc/{process.pid}/fd")


@on(["1.22"])
def test_doctor_names_what_is_wrong_with_a_port(testbed):
    guest = testbed.guests[1]
    assert testbed.doctor()["advice"] == []
    guest.shell("ip address flush dev eth0 scope global")
    try:
        assert "rxe0:1 is active but has no address" in testbed.doctor()["advice"][0]
    finally:
        guest.shell(f"ip address add {guest.address}/24 dev eth0")
    bundled = next(OVERHAND.parent.glob("build/ucx1-sys-*/out/lib/libucp.so.0"))
    testbed.variables["OVERHAND_UCX_LIB"] = bundled
    assert "built without verbs" in testbed.doctor()["advice"][0]

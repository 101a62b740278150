"""One request in twenty fails, and a worker or the scheduler is killed at a seeded moment."""

import itertools
import os
import random
import threading

import pytest
from outputs import LOCAL, Cluster, result_of, start
from program import overhand
from s3_server import FAULTS

MOMENTS = 50 if os.environ.get("OVERHAND_TEST_LONG") else 10
JOBS = [
    ["shuffle", "IN", "--on", "user", "--partitions", 6],
    ["merge", "IN", "IN", "--on", "id", "--partitions", 4],
    ["sort", "IN", "--by", "amount", "--partitions", 4],
    ["shuffle", "IN", "--partition-by", "shop"],
    [
        "shuffle",
        "IN",
        "--on",
        "user",
        "--distinct",
        "--random",
        "--seed",
        1,
        "--file-size",
        "32KiB",
    ],
]


def reading(source, job):
    return [source if word == "IN" else word for word in job]


def one_in_twenty(seed):
    chance = random.Random(seed)
    return lambda request: chance.choice(FAULTS) if chance.random() < 0.05 else None


@pytest.mark.parametrize("fault", FAULTS)
def test_each_request_may_fail_once_in_any_way(bucket, tmp_path, events, proxy, fault):
    bucket.upload(events, "in")
    failed = set()

    def every_other_try(request):
        name = (request.method, request.key, request.query, request.headers["Range"], request.body)
        failed.symmetric_difference_update([name])
        return fault if name in failed else None

    overhand(*reading(events, JOBS[2]), "--output", bucket / "out", *LOCAL)
    proxy.choose_fault = every_other_try
    overhand(*reading(bucket / "in", JOBS[0]), "--output", bucket / "out", "--overwrite", *LOCAL)
    assert bucket.contents("out") == result_of(tmp_path, *reading(events, JOBS[0]))


@pytest.mark.parametrize("number", range(len(JOBS)))
def test_kills_among_faults(bucket, tmp_path, events, proxy, number):
    bucket.upload(events, "in")
    expected = result_of(tmp_path, *reading(events, JOBS[number]))
    job = [*reading(bucket / "in", JOBS[number]), "--output", bucket / "out"]
    overhand(*job, *LOCAL)
    requests = len(proxy.requests)

    for seed in range(number, MOMENTS, len(JOBS)):
        chance, faults, counter = random.Random(seed), one_in_twenty(seed), itertools.count()
        victim = chance.choice(["first", "second", "scheduler", "scheduler"])
        moment, is_due = chance.randrange(requests * 9 // 10), threading.Event()
        flags = ["--overwrite"] if chance.random() < 0.5 else []
        if not flags:
            bucket.remove("out/")
        with Cluster(tmp_path / str(seed), keeps_state=chance.random() < 0.5) as cluster:

            def kill_once(request, own=(counter, moment, cluster, victim, is_due, faults)):
                counter, moment, cluster, victim, is_due, faults = own
                if next(counter) == moment:
                    cluster.kill(victim)
                    is_due.set()
                return faults(request)

            proxy.choose_fault = kill_once
            with start(*job, *flags, *cluster.flags) as client:
                assert is_due.wait(120), seed
                cluster.revive()
                said = client.communicate(timeout=300)
            if client.returncode != 0:
                assert victim == "scheduler", (seed, said)
                overhand(*job, *flags, *cluster.flags)
            print(f"seed {seed}: {victim} at {moment} of {requests}, status {client.returncode}")
            assert bucket.contents("out") == expected, (seed, said)
            assert bucket.leftovers() == [], (seed, said)
        assert set(bucket.keys()) == {*bucket.keys("in/"), *bucket.keys("out/")}

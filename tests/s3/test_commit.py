"""What a commit replaces, what a reader sees meanwhile, and what follows if it is interrupted."""

import json
import signal
import subprocess
import threading

import pytest
from outputs import LOCAL, Cluster, failure, on_disk, result_of, start, until
from program import OVERHAND, attempt, overhand


def shuffle(events, partitions):
    return ["shuffle", events, "--on", "user", "--partitions", partitions]


def test_nothing_is_seen_before_the_commit_and_success_comes_last(bucket, tmp_path, events, proxy):
    out = ["--output", bucket / "out", *LOCAL]
    overhand(*shuffle(events, 5), *out)
    earlier, seen = bucket.contents("out"), {}
    assert "add --overwrite" in failure(*shuffle(events, 3), *out)[1]

    def look(request):
        if request.key == "out/_UNFINISHED" and request.method == "PUT":
            seen.setdefault("before", bucket.contents("out"))
        elif request.completes:
            seen["during"] = bucket.keys("out/_")
        elif request.key == "out/_SUCCESS" and request.method == "PUT":
            seen["last"] = bucket.contents("out")

    proxy.choose_fault = look
    overhand(*shuffle(events, 3), *out, "--overwrite")
    expected = result_of(tmp_path, *shuffle(events, 3))
    assert seen["before"] == earlier and seen["during"] == ["out/_UNFINISHED"]
    del seen["last"]["_UNFINISHED"]
    assert seen["last"] | {"_SUCCESS": b""} == expected == bucket.contents("out")


def test_only_an_earlier_result_is_replaced(bucket, events):
    bucket.upload(events, "data")
    overhand(*shuffle(events, 2), "--output", bucket / "out", *LOCAL)
    bucket.put("file", b"text")
    before = bucket.keys()
    for source, output, words in [
        (events, "data", "not just an earlier Overhand result"),
        (events, "file", "is a file"),
        (events, "", "is a whole bucket"),
        (bucket / "out", "out", "holds the input"),
    ]:
        job = [*shuffle(source, 2), "--output", bucket / output, "--overwrite", *LOCAL]
        assert words in failure(*job)[1]
    assert bucket.keys() == before


def test_appends_and_their_bad_rows(bucket, tmp_path):
    def append(rows, *flags):
        (tmp_path / "in.csv").write_text("day,n\n" + rows)
        job = ["shuffle", tmp_path / "in.csv", "--partition-by", "day", "--append", *flags, *LOCAL]
        outputs = [bucket / "lake", tmp_path / "lake"]
        codes = {attempt(*job, "--bad-rows", "skip", "-o", out).returncode for out in outputs}
        assert bucket.contents("lake") == on_disk(tmp_path / "lake")
        return codes

    assert append("1,1\n2,2\n2,3\nbad,1,1\n1,4\n") == append("3,3\n3,4\nworse,1,1\n3,5\n") == {0}
    assert append("3,6\n4,7\n") == {1}
    assert append("3,6\n4,7\n", "--overwrite") == {0}
    bad_rows = bucket.get("lake.bad-rows.jsonl")
    assert bad_rows == (tmp_path / "lake.bad-rows.jsonl").read_bytes() and b"worse" in bad_rows


@pytest.mark.parametrize("flags", [[], ["--file-size", "100KiB"]], ids=["uploads", "copies"])
def test_an_interrupted_commit_is_refused_and_a_rerun_finishes_it(
    bucket, tmp_path, events, proxy, flags
):
    job = [*shuffle(events, 6), *flags]
    out = ["--output", bucket / "out", "--overwrite"]
    overhand(*shuffle(events, 9), *out, *LOCAL)
    is_cut = threading.Event()

    def cut(request):
        if request.completes and request.key.startswith("out/part-00003"):
            is_cut.set()
        return "reset" if is_cut.is_set() else None

    proxy.choose_fault = cut
    with Cluster(tmp_path / "cluster") as cluster, start(*job, *out, *cluster.flags) as client:
        assert is_cut.wait(120)
        client.kill()
    proxy.choose_fault = lambda request: None
    assert bucket.keys("out/_") == ["out/_UNFINISHED"]
    for name in ["out", "out/part-00008.parquet", "out/*.parquet", ""]:
        assert "run that job again" in failure("head", bucket / name, "--raw-files")[1]

    proxy.requests.clear()
    summary = overhand(*job, *out, *LOCAL)
    assert bucket.contents("out") == result_of(tmp_path, *job)
    assert summary["rows"] == 60_000 and not any(
        "partNumber" in query for *_, query in proxy.requests
    )


def test_a_rerun_keeps_the_finished_uploads_and_makes_again_one_that_has_gone(
    bucket, tmp_path, events, proxy
):
    job = [*shuffle(events, 6), "--output", bucket / "out"]
    is_cut = threading.Event()

    def cut(request):
        if request.key == "out/_UNFINISHED" and request.method == "PUT":
            is_cut.set()
        return "reset" if is_cut.is_set() else None

    proxy.choose_fault = cut
    with Cluster(tmp_path / "cluster") as cluster, start(*job, *cluster.flags) as client:
        assert is_cut.wait(120)
        client.kill()
    proxy.choose_fault = lambda request: None
    assert bucket.keys("out") == []
    key = {"Bucket": bucket.name, "Key": "out/part-00002.parquet"}
    [upload] = bucket.client.list_multipart_uploads(Bucket=bucket.name, Prefix=key["Key"])[
        "Uploads"
    ]
    bucket.client.abort_multipart_upload(**key, UploadId=upload["UploadId"])

    assert overhand(*job, *LOCAL)["partitions_resumed"] == 5
    assert bucket.contents("out") == result_of(tmp_path, *shuffle(events, 6))


@pytest.mark.parametrize("end", ["interrupt", "kill, and run another job"])
def test_a_job_that_is_stopped_leaves_nothing(bucket, events, proxy, end):
    is_uploading, may_go_on = threading.Event(), threading.Event()

    def hold(request):
        if "partNumber" in request.query and request.key.endswith("5.parquet"):
            is_uploading.set()
            may_go_on.wait(120)

    proxy.choose_fault = hold
    with start(*shuffle(events, 8), "--output", bucket / "out", *LOCAL) as client:
        assert is_uploading.wait(120) and bucket.leftovers()
        client.send_signal(signal.SIGINT if end == "interrupt" else signal.SIGKILL)
        # The workers have its output too, so this waits for them.
        client.communicate()
    may_go_on.set()
    assert bucket.keys("out") == []
    if end != "interrupt":
        overhand(*shuffle(events, 2), "--output", bucket / "out", *LOCAL)
    until(lambda: not bucket.leftovers())


@pytest.mark.parametrize("flags", [[], ["--overwrite"]], ids=["refusing", "overwriting"])
def test_two_jobs_that_commit_at_once_are_never_mixed(bucket, tmp_path, events, proxy, flags):
    together, firsts = threading.Barrier(2), iter([True, True])

    def hold(request):
        if request.key == "out/_UNFINISHED" and request.method == "PUT" and next(firsts, False):
            together.wait(120)

    proxy.choose_fault = hold
    jobs = [shuffle(events, 4), shuffle(events, 7)]
    clients = [start(*job, "--output", bucket / "out", *flags, *LOCAL) for job in jobs]
    ends = [json.loads(client.communicate()[0]) for client in clients]
    winners = [job for job, end in zip(jobs, ends, strict=True) if "error" not in end]
    assert len(winners) in ([1, 2] if flags else [1]), ends
    assert bucket.contents("out") in [result_of(tmp_path, *job) for job in winners]
    for job, end in zip(jobs, ends, strict=True):
        if "error" in end:
            assert ("just replaced" if flags else "holds an earlier result") in end["error"][
                "message"
            ]
            # Its parts have been kept for this.
            overhand(*job, "--output", bucket / "out", "--overwrite", *LOCAL)
            assert bucket.contents("out") == result_of(tmp_path, *job)


def test_a_commit_whose_marker_is_removed_under_it_still_ends_whole(
    bucket, tmp_path, events, proxy
):
    overhand(*shuffle(events, 5), "--output", bucket / "out", *LOCAL)
    firsts = iter([True])

    def remove(request):
        if request.key == "out/_UNFINISHED" and request.method == "HEAD" and next(firsts, False):
            bucket.remove("out/_UNFINISHED")

    proxy.choose_fault = remove
    overhand(*shuffle(events, 3), "--output", bucket / "out", "--overwrite", *LOCAL)
    assert next(firsts, None) is None
    assert bucket.contents("out") == result_of(tmp_path, *shuffle(events, 3))


def test_a_rerun_from_another_machine_finishes_the_commit(bucket, tmp_path, events, proxy):
    job = [*shuffle(events, 4), "--output", bucket / "out"]
    is_cut = threading.Event()

    def cut(request):
        if request.completes:
            is_cut.set()
        return "reset" if is_cut.is_set() else None

    proxy.choose_fault = cut
    with Cluster(tmp_path / "cluster") as cluster, start(*job, *cluster.flags) as client:
        assert is_cut.wait(120)
        client.kill()
    proxy.choose_fault = lambda request: None
    # From there, the processes of the first run cannot be seen to have ended.
    apart = ["unshare", "--map-root-user", "--pid", "--fork", "--mount-proc"]
    subprocess.run([*apart, OVERHAND, *map(str, [*job, *LOCAL])], check=True)
    assert bucket.contents("out") == result_of(tmp_path, *shuffle(events, 4))

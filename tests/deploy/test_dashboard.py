"""The dashboard and reports in Chromium, and the routes beside them."""

import json
import os
import shutil
import signal
import socket
import subprocess
import urllib.error
import urllib.request
from contextlib import contextmanager
from functools import partial

import pytest
import sample
from playwright.sync_api import expect, sync_playwright
from program import OVERHAND, attempt, overhand
from prometheus_client.openmetrics.parser import text_string_to_metric_families

MARKUP = '<img src=x onerror="window.ran=1"><\\b>&amp;'
expect.set_options(timeout=60_000)


@pytest.fixture
def page():
    with sync_playwright() as playwright:
        flags = ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=flags)
        page, errors = browser.new_page(), []
        page.on("pageerror", lambda error: errors.append(error))
        page.on("console", lambda message: errors.append(message.text))
        yield page
        assert not errors and page.evaluate("window.ran") is None
        assert page.locator("img").count() == 0


@contextmanager
def started():
    """Gives a function that starts commands, which are killed at the end."""
    running = []

    def start(*args, **variables):
        words, env = [OVERHAND, *map(str, args)], os.environ | variables
        running.append(subprocess.Popen(words, stdout=subprocess.PIPE, env=env))
        return running[-1]

    try:
        yield start
    finally:
        for process in running:
            process.kill()
            process.communicate()


@pytest.fixture
def cluster(tmp_path):
    """The second worker has no UCX, so both links fall back."""
    file = tmp_path / "cluster.json"
    flags = ["--scheduler-file", file]
    with started() as start:
        start("scheduler", "--port", 0, "--dashboard-address", "127.0.0.1:0", *flags)
        worker = partial(start, "worker", "--no-nanny", "--nthreads", 1, *flags, "--name")
        workers = [worker(MARKUP), worker("plain", OVERHAND_UCX_LIB="/absent")]
        sample.until(lambda: file.exists() and len(overhand("status", *flags)["workers"]) == 2)
        yield json.loads(file.read_text())["dashboard"].rstrip("/"), flags, workers, start


def get(url, **request):
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    try:
        with opener.open(urllib.request.Request(url, **request), timeout=30) as answer:
            return answer.status, answer.read().decode()
    except urllib.error.HTTPError as refusal:
        return refusal.code, refusal.read().decode()


def hold_in_mid_job(url, worker):
    """The worker runs only between looks, so the job cannot end unseen."""

    def look():
        worker.send_signal(signal.SIGSTOP)
        jobs = json.loads(get(f"{url}/api/overview")[1])["jobs"]
        return any(job["state"] == "running" for job in jobs) or worker.send_signal(signal.SIGCONT)

    sample.until(look)


def shows_the_job(page, job, sent):
    cells = page.locator("#jobs tbody td")
    expect(cells.nth(1)).to_have_text("done")
    expect(cells.nth(2)).to_have_text(job["user"])
    expect(cells.nth(6)).to_have_text(f"{job['rows_written']:,}")
    expect(page.locator("#jobs .details")).to_contain_text(job["inputs"][0])
    bars = [f"{phase['name']} {phase['total']}/{phase['total']}" for phase in job["phases"]]
    expect(page.locator("#jobs .bar")).to_have_text(bars)
    expect(cells.nth(8)).to_have_text(f"{sent / 2**20:.1f} MiB")
    expect(page.locator("#links")).to_contain_text("tcp, fell back: 2 links")
    for phase in job["phases"]:
        expect(page.locator("#functions")).to_contain_text(f"{phase['name']}: {phase['total']}")
    assert MARKUP in page.locator("#workers tbody td").all_text_contents()


def test_the_page_the_report_and_the_metrics_agree_with_a_shuffle(cluster, page, tmp_path):
    url, flags, workers, start = cluster
    source, report = sample.write(tmp_path / f"<!--<script>{MARKUP}"), tmp_path / "report.html"
    asked = []
    page.on("request", lambda request: asked.append(request.url))
    page.goto(url)
    expect(page.locator("#totals")).to_have_text("2 workers, 2 threads, 0 running jobs")
    output = ["--output", tmp_path / "out", "--partitions", 7, "--report", report, "--json"]
    shuffle = start("shuffle", source, "--on", "key", *output, *flags)
    hold_in_mid_job(url, workers[1])
    expect(page.locator("#totals")).to_contain_text("1 running job")
    expect(page.locator("#jobs .details")).to_contain_text("no heartbeat, on worker plain")
    workers[1].send_signal(signal.SIGCONT)
    sent = json.load(shuffle.stdout)["bytes_sent"]
    assert shuffle.wait(60) == 0
    sample.check(tmp_path / "out")

    overview = json.loads(get(f"{url}/api/overview")[1])
    [job] = overview["jobs"]
    assert job["phases"][-1]["total"] == 7
    shows_the_job(page, job, sent)
    assert all(address.startswith(url) for address in asked)
    families = text_string_to_metric_families(get(f"{url}/metrics")[1])
    metrics = {family.name: family.samples for family in families}
    assert metrics["overhand_job_sent_bytes"][0].value == sent
    assert {s.labels["worker"] for s in metrics["overhand_worker_threads"]} == {MARKUP, "plain"}

    page.goto(report.as_uri())
    shows_the_job(page, job, sent)
    expect(page.locator("#outcome")).to_contain_text(str(source))


def test_a_failed_or_terminated_job_leaves_a_report(cluster, page, tmp_path):
    url, flags, workers, start = cluster
    report = tmp_path / "report.html"
    job = ["shuffle", sample.write(tmp_path / "in"), "-o", tmp_path / "out", "--report", report]
    failed = attempt(*job, "--on", "</script>" + MARKUP, *flags, "--log-format", "json")
    assert [json.loads(line)["level"] for line in failed.stderr.splitlines()][-1] == "error"
    page.goto(report.as_uri())
    expect(page.locator("#outcome.bad")).to_contain_text("</script>" + MARKUP)

    shuffle = start(*job, "--on", "key", "--partitions", 7, *flags)
    hold_in_mid_job(url, workers[1])
    shuffle.terminate()
    assert shuffle.wait(60) != 0
    page.reload()
    expect(page.locator("#outcome.bad")).to_contain_text("stopped by a signal")

    report.unlink()
    os.mkfifo(report)
    assert "not a regular file" in attempt(*job, "--on", "key", *flags).stderr and report.is_fifo()


def test_it_is_read_only_and_answers_to_this_machines_names(cluster):
    url = cluster[0]
    assert get(f"{url}/health") == (200, "ok\n")
    assert get(f"{url}/api/overview", data=b"")[0] == 405
    assert get(f"{url}/api/overview", headers={"Host": "other.example"})[0] == 403
    assert get(f"{url}/absent")[0] == 404


def test_a_taken_port_does_not_stop_the_scheduler(tmp_path):
    file = tmp_path / "cluster.json"
    with socket.create_server(("127.0.0.1", 0)) as taken, started() as start:
        address = f"127.0.0.1:{taken.getsockname()[1]}"
        start("scheduler", "--port", 0, "--dashboard-address", address, "--scheduler-file", file)
        assert overhand("status", "--scheduler-file", file)["workers"] == []
        assert address not in file.read_text()

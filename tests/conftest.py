"""Fails a skipped test, if OVERHAND_TEST_ALLOWED_SKIPS names a list that does not have it."""

import os
from pathlib import Path

import pytest


def fail_unless_listed(report):
    path = os.environ.get("OVERHAND_TEST_ALLOWED_SKIPS")
    if path and report.skipped:
        why = report.longrepr[2].removeprefix("Skipped: ")
        allowed = [line.split(" ", 1) for line in Path(path).read_text().splitlines()]
        if not any(report.nodeid.startswith(name) and reason == why for name, reason in allowed):
            report.outcome = "failed"
            report.longrepr = f"this test may not be skipped here: {why}"
    return report


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return fail_unless_listed((yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return fail_unless_listed((yield))

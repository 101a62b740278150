import subprocess
import tempfile
from pathlib import Path

import guest
import pytest
from testbed import OVERHAND, TARGET, Testbed


@pytest.fixture(scope="session")
def work():
    """The folder that both guests share, with a small and a large sample."""
    with tempfile.TemporaryDirectory() as name:
        for sample, rows in [("small", 40_000), ("large", 240_000), ("huge", 1_600_000)]:
            subprocess.run(
                [OVERHAND.with_name("sample"), f"{name}/{sample}", str(rows)], check=True
            )
        Path(name).chmod(0o755)
        yield Path(name)


@pytest.fixture(scope="session")
def guests(work):
    pair = guest.boot_pair(TARGET, work)
    yield pair
    for one in pair:
        one.power_off()


@pytest.fixture
def testbed(guests, work, release):
    """No process may die that the test did not kill."""
    folder = Path(tempfile.mkdtemp(dir=work))
    folder.chmod(0o777)
    made = Testbed(guests, release, folder)
    try:
        yield made
        made.assert_all_alive()
    finally:
        made.end()

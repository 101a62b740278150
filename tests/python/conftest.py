import overhand
import pytest


@pytest.fixture(scope="module")
def client():
    with overhand.Client(workers=2, nthreads=1) as client:
        yield client

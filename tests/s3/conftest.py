import os

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import s3_server


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    with s3_server.minio(tmp_path_factory.mktemp("minio")) as server:
        yield server


@pytest.fixture(autouse=True)
def proxy(server, monkeypatch, tmp_path):
    """Every program of a test reaches the server through it, and has no other AWS settings."""
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    with s3_server.proxy(server) as proxy:
        own = {
            "AWS_CONFIG_FILE": str(tmp_path / "aws-config"),
            "AWS_SHARED_CREDENTIALS_FILE": str(tmp_path / "aws-credentials"),
            "NO_PROXY": "127.0.0.1",
        }
        for name, value in (server.variables(proxy.port) | own).items():
            monkeypatch.setenv(name, value)
        yield proxy


@pytest.fixture
def bucket(server):
    """A test fails if it leaves an upload or a hidden object."""
    bucket, before = s3_server.Bucket(server), server.uploads()

    def leftovers():
        hidden = [key for key in bucket.keys() if ".overhand-" in key or "_UNFINISHED" in key]
        return hidden + sorted(server.uploads() - before)

    bucket.leftovers = leftovers
    yield bucket
    assert leftovers() == []


@pytest.fixture(scope="session")
def events(tmp_path_factory):
    """A folder of six files, with 60,000 rows in all."""
    folder, random = tmp_path_factory.mktemp("events"), np.random.default_rng(1)
    for number, ids in enumerate(np.split(np.arange(60_000), 6)):
        columns = {
            "id": ids,
            "user": random.integers(5000, size=len(ids)),
            "shop": random.choice(["a b", "c+d", "50%", "Ünï", "東京"], len(ids)),
            "amount": random.random(len(ids)),
        }
        pq.write_table(pa.table(columns), folder / f"{number}.parquet", row_group_size=4000)
    return folder

"""The release archive in its image, alone and under Compose. The base is made by debootstrap."""

import json
import os
import secrets
import shutil
import subprocess
import tempfile
from pathlib import Path

import boto3
import pytest
import s3_server
import sample
from program import OVERHAND

ROOT, TARGET = Path(__file__).parents[2], OVERHAND.parents[1]
JOB = ["shuffle", "in", "--on", "key", "--output", "out", "--partitions", "24", "--json"]


def run(*words, **how):
    return subprocess.check_output(list(map(str, words)), text=True, timeout=600, **how).strip()


def succeeds(*words):
    return shutil.which(words[0]) and subprocess.run(words, capture_output=True).returncode == 0


@pytest.fixture(scope="module")
def image():
    if not succeeds("docker", "info") or os.geteuid() != 0:
        pytest.skip("needs a Docker engine, and root for debootstrap")
    name, base = f"overhand-test-{secrets.token_hex(4)}", TARGET / "docker-base.tar"
    with tempfile.TemporaryDirectory() as folder:
        if not base.exists():
            release = run("sh", "-c", ". /etc/os-release; echo $VERSION_CODENAME")
            run("debootstrap", "--variant=minbase", release, f"{folder}/base")
            run("tar", "-C", f"{folder}/base", "--exclude=*.deb", "-cf", f"{base}.new", ".")
            Path(f"{base}.new").rename(base)
        run("docker", "import", base, f"{name}:base")
        context = Path(folder, "context")
        shutil.copytree(ROOT / "docker", context / "docker")
        (context / "target").mkdir()
        shutil.copy(TARGET / "overhand.tar.gz", context / "target")
        flags = ["-f", "docker/Dockerfile", "--build-arg", f"BASE={name}:base", "-t", name]
        run("docker", "build", *flags, ".", cwd=context)
    yield name
    run("docker", "rmi", name, f"{name}:base")


def test_the_archive_shuffles_over_ucx_where_there_is_no_other(image, tmp_path):
    sample.write(tmp_path / "in")
    tmp_path.chmod(0o777)
    inside = ["docker", "run", "--rm", "--network", "none", "-v", f"{tmp_path}:/data"]
    shell = [*inside, "--entrypoint", "sh", image, "-c"]
    assert run(*shell, "id -u; find / -xdev -name 'libucp*' 2>/dev/null; true").split() == [
        "10001",
        "/opt/overhand/lib/overhand/libucp.so.0",
    ]
    summary = json.loads(run(*inside, image, *JOB, "--workers", 2, "--no-fallback"))
    assert summary["transport"] == "ucx"
    sample.check(tmp_path / "out")


class Compose:
    def __init__(self, image, folder):
        self.name, self.folder = f"{image}-{secrets.token_hex(2)}", folder
        (folder / "token").write_text(secrets.token_hex())
        plugin = succeeds("docker", "compose", "version")
        self.words = ["docker", "compose"] if plugin else ["docker-compose"]
        self.words += ["-p", self.name, "-f", str(ROOT / "docker/compose.yaml")]
        self.env = os.environ | {"OVERHAND_IMAGE": image, "OVERHAND_DASHBOARD_PORT": ""}
        self.env["OVERHAND_TOKEN_FILE"] = str(folder / "token")

    def __call__(self, *words):
        return run(*self.words, *words, env=self.env)

    def up(self):
        self("up", "-d", "--scale", "worker=3")
        self.scheduler, self.workers = self("ps", "-q", "scheduler"), self("ps", "-q", "worker")
        self.workers = self.workers.split()
        run("docker", "cp", sample.write(self.folder / "in"), f"{self.scheduler}:/data")

    def shuffle(self):
        job = ["run", "--rm", "-T", "client", *JOB, "--wait-for-workers", "3"]
        return subprocess.Popen([*self.words, *job], env=self.env, stdout=subprocess.PIPE)

    def result(self, shuffle):
        summary = json.loads(shuffle.communicate(timeout=300)[0])
        assert shuffle.returncode == 0, summary
        run("docker", "cp", f"{self.scheduler}:/data/out", self.folder)
        sample.check(self.folder / "out")
        return summary

    def overhand(self, *words):
        return run("docker", "exec", self.scheduler, "overhand", *words)


@pytest.fixture
def compose(image, tmp_path):
    compose = Compose(image, tmp_path)
    try:
        yield compose
    finally:
        compose("down", "--volumes", "--timeout", 0)


def test_three_workers_with_default_settings(compose):
    compose.up()
    summary = compose.result(compose.shuffle())
    assert (summary["workers"], summary["workers_lost"]) == (3, 0)
    print(summary["bytes_by_lane"])
    health = ["docker", "inspect", "-f", "{{.State.Health.Status}}", compose.scheduler]
    sample.until(lambda: run(*health, *compose.workers).split() == ["healthy"] * 4)

    url = f"http://{compose('port', 'scheduler', 8787)}"
    ask = ["curl", "-s", "--noproxy", "*", "-o", "/dev/null", "-w", "%{http_code}"]
    password = compose.overhand("dashboard-password")
    logins = [[], ["-u", "any:wrong"], ["-u", f"any:{password}"], ["--oauth2-bearer", password]]
    assert [run(*ask, *login, f"{url}/metrics") for login in logins] == ["401", "401", "200", "200"]
    assert run(*ask, f"{url}/health") == "200"


def test_shared_namespaces_give_shared_memory(compose):
    compose.words += ["-f", str(ROOT / "docker/compose.shm.yaml")]
    compose.up()
    lanes = compose.result(compose.shuffle())["bytes_by_lane"]
    assert lanes and not any("tcp" in lane for lane in lanes), lanes


def test_with_an_s3_server_no_volume_is_shared(image, compose, tmp_path):
    (context := tmp_path / "server").mkdir()
    shutil.copy(s3_server.MINIO, context)
    (context / "Dockerfile").write_text(f"FROM {image}:base\nCOPY minio /usr/local/bin/\n")
    run("docker", "build", "-t", f"{image}:s3", context)
    compose.words += ["-f", str(ROOT / "docker/compose.s3.yaml")]
    password = secrets.token_hex(16)
    compose.env |= {"OVERHAND_S3_IMAGE": f"{image}:s3", "OVERHAND_S3_PASSWORD": password}
    compose.env["OVERHAND_S3_PORT"] = ""
    try:
        compose("up", "-d", "--scale", "worker=3")
        address = f"http://{compose('port', 's3', 9000)}"
        ready = ["curl", "-sf", "--noproxy", "*", f"{address}/minio/health/cluster"]
        sample.until(lambda: succeeds(*ready))
        keys = {"aws_access_key_id": "overhand", "aws_secret_access_key": password}
        client = boto3.client("s3", endpoint_url=address, region_name="us-east-1", **keys)
        for file in sample.write(tmp_path / "in").iterdir():
            client.put_object(Bucket="tables", Key=f"in/{file.name}", Body=file.read_bytes())
        job = [f"s3://tables/{word}" if word in ("in", "out") else word for word in JOB]
        summary = json.loads(compose("run", "--rm", "-T", "client", *job, "--wait-for-workers", 3))
        assert summary["workers"] == 3
        (tmp_path / "out").mkdir()
        for found in client.list_objects_v2(Bucket="tables", Prefix="out/")["Contents"]:
            client.download_file("tables", found["Key"], tmp_path / found["Key"])
        sample.check(tmp_path / "out")
        names = "{{range .Mounts}}{{.Name}} {{end}}"
        volumes = run("docker", "inspect", "-f", names, *compose("ps", "-q").split()).split()
        assert len(volumes) == len(set(volumes)) == 5
    finally:
        compose("down", "--volumes", "--timeout", 0)
        run("docker", "rmi", f"{image}:s3")


@pytest.mark.parametrize("fault", ["kill", "disconnect"])
def test_a_worker_is_lost_in_mid_job(compose, fault):
    compose.up()
    victim = compose.workers[0]

    def workers():
        return json.loads(compose.overhand("status", "--json"))["workers"]

    sample.until(lambda: len(workers()) == 3)
    # So slow that the job cannot end before the fault.
    run("docker", "update", "--cpu-period", 1_000_000, "--cpu-quota", 5000, victim)
    shuffle = compose.shuffle()
    sample.until(lambda: any(w["bytes_held"] for w in workers() if victim[:12] in w["name"]))
    cut = ["network", "disconnect", f"{compose.name}_default"]
    run("docker", *(["kill"] if fault == "kill" else cut), victim)
    run("docker", "update", "--cpu-quota", -1, victim)
    assert compose.result(shuffle)["workers_lost"] == 1, compose("logs", "--no-color", "-t")

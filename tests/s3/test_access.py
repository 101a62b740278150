"""Where credentials come from, where they never go, and the errors of a wrong setup."""

import json
import os
import re
import subprocess
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer

import boto3
import pytest
from outputs import LOCAL, Cluster, failure, on_disk
from program import OVERHAND, overhand
from s3_server import REGION


@pytest.fixture
def table(bucket, events):
    bucket.put("in/0.parquet", (events / "0.parquet").read_bytes())
    return bucket / "in"


@pytest.fixture
def no_keys(monkeypatch):
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")


def shuffle(table, output, *flags):
    return ["shuffle", table, "--on", "id", "--output", output, *flags]


@contextmanager
def serving(answer):
    """A server on loopback that gives `answer(path)`. Gives its address and the paths asked for."""
    asked = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            sent = self.rfile.read(int(self.headers.get("Content-Length", 0))).decode()
            asked.append(self.path + sent)
            body = answer(asked[-1]).encode()
            self.send_response_only(200)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        do_PUT = do_POST = do_GET

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}", asked
        server.shutdown()


def role_given(action, keys):
    """What STS answers."""
    result = "".join(f"<{name}>{value}</{name}>" for name, value in keys.items())
    result = f"<{action}Result><Credentials>{result}</Credentials></{action}Result>"
    return f"<{action}Response>{result}</{action}Response>"


@pytest.fixture(scope="module")
def temporary_keys(server):
    """The server's own, with a session token."""
    sts = boto3.client(
        "sts",
        endpoint_url=f"http://127.0.0.1:{server.port}",
        aws_access_key_id=server.key,
        aws_secret_access_key=server.secret,
        region_name=REGION,
    )
    given = sts.assume_role(RoleArn="arn:aws:iam::0:role/any", RoleSessionName="any")["Credentials"]
    return given | {"Expiration": given["Expiration"].strftime("%Y-%m-%dT%H:%M:%SZ")}


@pytest.mark.parametrize(
    "variables, words",
    [
        ({"AWS_SECRET_ACCESS_KEY": "wrong"}, "the credentials are wrong"),
        ({"AWS_ACCESS_KEY_ID": "unknown"}, "the credentials are wrong"),
        ({"AWS_SECRET_ACCESS_KEY": ""}, "only one of"),
        ({"AWS_REGION": "us-west-2"}, f"another region; set AWS_REGION={REGION}"),
        ({"AWS_ENDPOINT_URL": "minio:9000"}, "AWS_ENDPOINT_URL is not an address"),
        ({"AWS_PROFILE": "absent"}, "no such profile"),
        ({"OVERHAND_ANONYMOUS": "1"}, "access is denied"),
    ],
)
def test_a_wrong_setup_is_named_at_once(
    bucket, table, events, proxy, monkeypatch, variables, words
):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    assert words in failure("head", table)[1]
    assert words in failure("head", table + "/0.parquet")[1]
    assert words in failure(*shuffle(events, bucket / "out", *LOCAL))[1]
    assert len(proxy.requests) < 25, "nothing is tried again"


def test_a_missing_bucket_and_a_wrong_clock_are_named(table, events):
    for job in [["head", "s3://absent/key"], shuffle(events, "s3://absent/out", *LOCAL)]:
        assert "its bucket does not exist" in failure(*job)[1]
    ran = subprocess.run(["faketime", "-2 hours", OVERHAND, "head", table], capture_output=True)
    assert b"this machine's clock is wrong" in ran.stderr


def dialled(tmp_path, *job):
    """The addresses that a job dials, in a network of its own where none answers.

    A local cluster starts while the job is planned, so its own sockets are left out.
    """
    trace = ["strace", "-f", "-e", "trace=connect,sendto,getsockname", "-o", tmp_path / "trace"]
    words = ["unshare", "--map-root-user", "--net", *trace, OVERHAND, *job]
    ran = subprocess.run(list(map(str, words)), capture_output=True, text=True)
    own, others = set(), set()
    for line in (tmp_path / "trace").read_text().splitlines():
        for port, host in re.findall(r"port=htons\((\d+)\).*?\"([\d.:a-f]+)\"", line):
            (own if "getsockname" in line else others).add(f"{host}:{port}")
    return others - own, ran.stderr


def test_with_no_credentials_and_no_flag_nothing_is_dialled(no_keys, tmp_path, events, monkeypatch):
    endpoint = os.environ["AWS_ENDPOINT_URL"].removeprefix("http://")
    addresses, said = dialled(tmp_path, "head", "s3://bucket/key", "--anonymous")
    assert addresses == {endpoint} and f"{endpoint} does not answer" in said

    monkeypatch.setenv("AWS_CONTAINER_CREDENTIALS_RELATIVE_URI", "/credentials")
    by_role = "[default]\nrole_arn = arn:aws:iam::0:role/any\ncredential_source = "
    for profile in ["", by_role + "Ec2InstanceMetadata", by_role + "EcsContainer"]:
        (tmp_path / "aws-config").write_text(profile)
        for job in [["head", "s3://bucket/key"], shuffle(events, "s3://bucket/out")]:
            addresses, said = dialled(tmp_path, *job)
            assert addresses == set() and "--instance-credentials" in said, said


def test_a_public_bucket_needs_only_a_flag(bucket, table, no_keys, tmp_path):
    everyone = {"Effect": "Allow", "Principal": {"AWS": ["*"]}, "Action": ["s3:GetObject"]}
    policy = {"Version": "2012-10-17", "Statement": [everyone]}
    everyone["Resource"] = [f"arn:aws:s3:::{bucket.name}/*"]
    bucket.client.put_bucket_policy(Bucket=bucket.name, Policy=json.dumps(policy))
    job = shuffle(table + "/0.parquet", tmp_path / "out", *LOCAL, "--anonymous")
    assert overhand(*job)["rows"] == 10_000
    assert "access is denied" in failure("head", table, "--anonymous")[1]


def test_profiles(bucket, table, server, no_keys, tmp_path, monkeypatch, temporary_keys):
    (tmp_path / "keys").write_text(json.dumps(temporary_keys | {"Version": 1}))
    (tmp_path / "aws-credentials").write_text(
        f"[plain]\naws_access_key_id = {server.key}\naws_secret_access_key = {server.secret}\n"
    )
    own = {
        "plain": "",
        "program": f"credential_process = cat {tmp_path / 'keys'}",
        "role": "role_arn = arn:aws:iam::0:role/any\nsource_profile = plain",
    }
    common = f"region = {REGION}\nendpoint_url = {os.environ['AWS_ENDPOINT_URL']}"
    profiles = [f"[profile {name}]\n{common}\n{lines}\n" for name, lines in own.items()]
    (tmp_path / "aws-config").write_text("".join(profiles))
    monkeypatch.delenv("AWS_REGION")
    monkeypatch.delenv("AWS_ENDPOINT_URL")
    with serving(lambda path: role_given("AssumeRole", temporary_keys)) as (address, asked):
        monkeypatch.setenv("AWS_ENDPOINT_URL_STS", address)
        for name in own:
            monkeypatch.setenv("AWS_PROFILE", name)
            assert overhand(*shuffle(table, bucket / name, *LOCAL))["rows"] == 10_000
            assert bool(asked) == (name == "role")


def test_web_identity(bucket, table, no_keys, tmp_path, monkeypatch, temporary_keys):
    answer = role_given("AssumeRoleWithWebIdentity", temporary_keys)
    (tmp_path / "token").write_text("who-i-am")
    with serving(lambda path: answer) as (address, asked):
        monkeypatch.setenv("AWS_ENDPOINT_URL_STS", address)
        monkeypatch.setenv("AWS_WEB_IDENTITY_TOKEN_FILE", str(tmp_path / "token"))
        monkeypatch.setenv("AWS_ROLE_ARN", "arn:aws:iam::0:role/any")
        assert overhand(*shuffle(table, bucket / "out", *LOCAL))["rows"] == 10_000
    assert len(asked) == 3 and all("who-i-am" in path for path in asked), "one for each process"


def test_the_metadata_service_is_asked_only_with_its_flag(
    bucket, table, no_keys, monkeypatch, temporary_keys
):
    keys = json.dumps(temporary_keys | {"Token": temporary_keys["SessionToken"]})
    with serving(lambda path: keys if path.endswith("/role") else "role") as (address, asked):
        monkeypatch.setenv("AWS_METADATA_ENDPOINT", address)
        job = shuffle(table, bucket / "out", *LOCAL)
        assert "--instance-credentials" in failure(*job)[1] and asked == []
        assert overhand(*job, "--instance-credentials")["rows"] == 10_000


def test_each_process_has_its_own_and_none_is_kept_or_logged(
    bucket, table, tmp_path, monkeypatch, no_keys, temporary_keys
):
    hidden = [temporary_keys[name] for name in ["AccessKeyId", "SecretAccessKey", "SessionToken"]]
    names = ["aws_access_key_id", "aws_secret_access_key", "aws_session_token"]
    lines = [f"{name} = {value}\n" for name, value in zip(names, hidden, strict=True)]
    (tmp_path / "aws-credentials").write_text("[default]\n" + "".join(lines))
    folder = tmp_path / "cluster"
    with Cluster(folder, keeps_state=True, level="trace") as cluster:
        job = shuffle(table, bucket / "out", *cluster.flags, "--report", folder / "report.html")
        words, level = [OVERHAND, *map(str, job)], {"OVERHAND_LOG": "trace"}
        ran = subprocess.run(words, env=os.environ | level, capture_output=True, check=True)
    written = b"".join([ran.stdout, ran.stderr, *on_disk(folder).values()]).decode(errors="replace")
    assert table in written and not any(secret in written for secret in hidden)

    # The client's do not help a worker that has none.
    with monkeypatch.context() as workers:
        workers.setenv("AWS_SHARED_CREDENTIALS_FILE", os.devnull)
        cluster = Cluster(tmp_path / "without").__enter__()
    try:
        assert "no credentials" in failure(*shuffle(table, bucket / "other", *cluster.flags))[1]
    finally:
        cluster.__exit__()

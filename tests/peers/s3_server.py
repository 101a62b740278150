"""A real S3 server on loopback, and a proxy in front of it that adds delay and faults."""

import http.client
import os
import re
import secrets
import socket
import struct
import subprocess
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import boto3
import botocore.config
from program import OVERHAND

MINIO = OVERHAND.parents[1] / "minio/bin/minio"
REGION = "eu-north-1"
# What the proxy can do to a request. The last three reach the server, and spoil its answer.
FAULTS = ["error", "throttle", "reset", "lose the answer", "cut the answer", "late error"]


class Minio:
    def __init__(self, folder: Path, port: int, key: str, secret: str) -> None:
        self.folder, self.port, self.key, self.secret = folder, port, key, secret
        self.client: Any = boto3.client(
            "s3",
            endpoint_url=f"http://127.0.0.1:{port}",
            aws_access_key_id=key,
            aws_secret_access_key=secret,
            region_name=REGION,
            config=botocore.config.Config(proxies={}, defaults_mode="legacy"),
        )

    def variables(self, port: int | None = None) -> dict[str, str]:
        return {
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{port or self.port}",
            "AWS_ACCESS_KEY_ID": self.key,
            "AWS_SECRET_ACCESS_KEY": self.secret,
            "AWS_REGION": REGION,
        }

    def uploads(self) -> set[Path]:
        """The unfinished uploads, as the server's own disk has them."""
        return {path.parent for path in self.folder.glob(".minio.sys/multipart/*/*/xl.meta")}


class Bucket:
    def __init__(self, server: Minio) -> None:
        self.name, self.client = f"test-{secrets.token_hex(4)}", server.client
        self.client.create_bucket(Bucket=self.name)

    def __truediv__(self, key: str) -> str:
        return f"s3://{self.name}/{key}"

    def put(self, key: str, content: bytes) -> None:
        self.client.put_object(Bucket=self.name, Key=key, Body=content)

    def upload(self, folder: Path, prefix: str) -> None:
        files = [path for path in folder.rglob("*") if path.is_file()]
        keys = [f"{prefix}/{path.relative_to(folder)}" for path in files]
        with ThreadPoolExecutor(4) as threads:
            list(threads.map(self.put, keys, map(Path.read_bytes, files)))

    def keys(self, prefix: str = "") -> list[str]:
        pages = self.client.get_paginator("list_objects_v2").paginate(
            Bucket=self.name, Prefix=prefix
        )
        return [found["Key"] for page in pages for found in page.get("Contents", [])]

    def get(self, key: str) -> bytes:
        return bytes(self.client.get_object(Bucket=self.name, Key=key)["Body"].read())

    def contents(self, folder: str) -> dict[str, bytes]:
        return {key[len(folder) + 1 :]: self.get(key) for key in self.keys(folder + "/")}

    def remove(self, prefix: str = "") -> None:
        keys = [{"Key": key} for key in self.keys(prefix)]
        for first in range(0, len(keys), 1000):
            self.client.delete_objects(Bucket=self.name, Delete={"Objects": keys[first:][:1000]})


@contextmanager
def minio(folder: Path) -> Iterator[Minio]:
    key, secret = f"key-{secrets.token_hex(8)}", secrets.token_hex(16)
    settings = {"UPDATE": "off", "BROWSER": "off", "SITE_REGION": REGION, "CI_CD": "on"}
    settings |= {"ROOT_USER": key, "ROOT_PASSWORD": secret}
    variables = {f"MINIO_{name}": value for name, value in settings.items()}
    log = folder / "log"
    with log.open("w") as out:
        server = subprocess.Popen(
            [MINIO, "server", "--address", "127.0.0.1:0", folder / "data"],
            env={"HOME": str(folder), "PATH": os.environ["PATH"], **variables},
            stdout=out,
            stderr=out,
        )
    try:
        deadline = time.monotonic() + 120
        while not (ready := re.search(r"API: http://127.0.0.1:(\d+)\s", log.read_text())):
            assert server.poll() is None and time.monotonic() < deadline, log.read_text()
            time.sleep(0.02)
        yield Minio(folder / "data", int(ready[1]), key, secret)
    finally:
        server.kill()
        server.wait()


@dataclass
class Request:
    method: str
    # Within the bucket. It is empty for a request about the bucket.
    key: str
    query: str
    headers: Any
    body: bytes

    @property
    def completes(self) -> bool:
        return self.method == "POST" and "uploadId=" in self.query


def error_body(code: str) -> bytes:
    return f'<?xml version="1.0"?>\n<Error><Code>{code}</Code><Message/></Error>'.encode()


class Forwarder(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: "Proxy"

    def handle(self) -> None:
        self.upstream = http.client.HTTPConnection("127.0.0.1", self.server.upstream_port)
        with suppress(ConnectionError):
            super().handle()
        self.upstream.close()

    def forward(self) -> None:
        length = int(self.headers.get("Content-Length", 0))
        body = self.rfile.read(length)
        if len(body) < length:
            return self.reset()
        path, _, query = self.path.partition("?")
        key = unquote(path[1:].partition("/")[2])
        request = Request(self.command, key, query, self.headers, body)
        self.server.requests.append((self.command, key, query))
        fault = self.server.choose_fault(request)
        time.sleep(self.server.delay)
        if fault == "reset":
            return self.reset()
        if fault == "throttle":
            return self.answer(503, [], error_body("SlowDown"))
        if fault == "late error" and request.completes:
            return self.answer(200, [], error_body("InternalError"))
        if fault == "error":
            return self.answer(500, [], error_body("InternalError"))
        headers = {name: value for name, value in self.headers.items() if name != "Expect"}
        self.upstream.request(self.command, self.path, body or None, headers)
        answer = self.upstream.getresponse()
        content = answer.read()
        if fault == "late error":
            return self.answer(500, [], error_body("InternalError"))
        if fault == "lose the answer" or fault == "cut the answer" and not content:
            return self.reset()
        self.answer(answer.status, answer.getheaders(), content, is_cut=bool(fault))

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = forward

    def answer(
        self, status: int, headers: list[tuple[str, str]], body: bytes, is_cut: bool = False
    ) -> None:
        self.send_response_only(status)
        own = {name.lower(): value for name, value in headers}
        own.pop("transfer-encoding", None)
        for name, value in ({"content-length": str(len(body))} | own).items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body[: len(body) // 2] if is_cut else body)
        self.close_connection |= is_cut

    def reset(self) -> None:
        self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        self.close_connection = True


class Proxy(ThreadingHTTPServer):
    request_queue_size = 1024
    block_on_close = False

    def __init__(self, upstream_port: int) -> None:
        super().__init__(("127.0.0.1", 0), Forwarder)
        self.upstream_port, self.port = upstream_port, self.server_address[1]
        self.requests: list[tuple[str, str, str]] = []
        # In seconds, for each request.
        self.delay = 0.0
        # Gives one of FAULTS, or None. It may also hold the request.
        self.choose_fault: Callable[[Request], str | None] = lambda request: None


@contextmanager
def proxy(server: Minio) -> Iterator[Proxy]:
    with Proxy(server.port) as running:
        threading.Thread(target=running.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield running
        finally:
            running.shutdown()

"""An S3 server on loopback, MinIO or else moto, and the few requests that are made of it."""

import contextlib
import hashlib
import hmac
import http.client
import os
import secrets
import shutil
import socket
import subprocess
import time
import urllib.parse
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from xml.etree import ElementTree

from tools import TARGET, Failure, running

BUCKET = "keelmq"
KEY_ID = "keelmq"
REGION = "us-east-1"
PATIENCE_S = 60


@dataclass
class Server:
    port: int
    secret: str
    is_minio: bool

    def env(self) -> dict[str, str]:
        """The environment of a broker that uses it, and that knows of no other endpoint."""
        unwanted = ("AWS_", "HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY")
        return {k: v for k, v in os.environ.items() if not k.upper().startswith(unwanted)} | {
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{self.port}",
            "AWS_ACCESS_KEY_ID": KEY_ID,
            "AWS_SECRET_ACCESS_KEY": self.secret,
        }

    @contextlib.contextmanager
    def request(self, method: str, key: str, **query: str) -> Iterator[http.client.HTTPResponse]:
        path = urllib.parse.quote(f"/{BUCKET}/{key}".rstrip("/"))
        pairs = sorted((name.replace("_", "-"), value) for name, value in query.items())
        text = urllib.parse.urlencode(pairs, quote_via=urllib.parse.quote)
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=PATIENCE_S)
        with contextlib.closing(connection):
            connection.request(method, f"{path}?{text}", headers=self.sign(method, path, text))
            response = connection.getresponse()
            if response.status >= 300:
                raise Failure(f"{method} {path} got {response.status}: {response.read()!r}")
            yield response

    def sign(self, method: str, path: str, query: str) -> dict[str, str]:
        """The headers of AWS's signature version 4, for a request without a body."""
        now, body = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime()), hashlib.sha256().hexdigest()
        host = f"127.0.0.1:{self.port}"
        headers = {"host": host, "x-amz-content-sha256": body, "x-amz-date": now}
        names, scope = ";".join(headers), [now[:8], REGION, "s3", "aws4_request"]
        lines = [method, path, query, *(f"{k}:{v}" for k, v in headers.items()), "", names, body]
        digest = hashlib.sha256("\n".join(lines).encode()).hexdigest()
        key = f"AWS4{self.secret}".encode()
        for part in [*scope, "\n".join(["AWS4-HMAC-SHA256", now, "/".join(scope), digest])]:
            key = hmac.digest(key, part.encode(), "sha256")
        fields = f"Credential={KEY_ID}/{'/'.join(scope)},SignedHeaders={names}"
        return headers | {"authorization": f"AWS4-HMAC-SHA256 {fields},Signature={key.hex()}"}

    def keys(self, prefix: str) -> list[str]:
        found: list[str] = []
        while True:
            after = found[-1] if found else ""
            with self.request("GET", "", list_type="2", prefix=prefix, start_after=after) as reply:
                page = ElementTree.parse(reply)
            found += [key.text or "" for key in page.iterfind("{*}Contents/{*}Key")]
            if page.findtext("{*}IsTruncated") != "true":
                return found


def find_minio() -> str | None:
    return shutil.which("minio") or shutil.which("minio", path=TARGET / "minio" / "bin")


@contextlib.contextmanager
def serving(directory: Path, launcher: Sequence[str] = ()) -> Iterator[Server]:
    """A server with one empty bucket, whose files and log lie in `directory`."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    server = Server(port, secrets.token_hex(16), is_minio=find_minio() is not None)
    env = server.env() | {"MINIO_ROOT_USER": KEY_ID, "MINIO_ROOT_PASSWORD": server.secret}
    env |= {"MINIO_BROWSER": "off", "MINIO_UPDATE": "off", "HOME": str(directory)}
    if minio := find_minio():
        command = [minio, "server", "--quiet", "--address", f"127.0.0.1:{port}", "objects"]
    elif moto := shutil.which("moto_server"):
        command = [moto, "--host", "127.0.0.1", "--port", str(port)]
    else:
        raise Failure("neither minio nor moto_server is there; scripts/test.sh installs one")
    log = directory / "s3.log"
    with log.open("w") as out:
        options = {"cwd": directory, "env": env, "stdout": out, "stderr": subprocess.STDOUT}
        with running([*launcher, *command], **options) as process:
            deadline = time.monotonic() + PATIENCE_S
            while not makes_bucket(server):
                if process.poll() is not None or time.monotonic() > deadline:
                    raise Failure(f"the S3 server did not start: {log.read_text()}")
                time.sleep(0.1)
            yield server


def makes_bucket(server: Server) -> bool:
    with contextlib.suppress(OSError, Failure), server.request("PUT", ""):
        return True
    return False

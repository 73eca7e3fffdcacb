"""A keelmq process that is started again and again, on the same directory and the same ports."""

import contextlib
import http.client
import json
import re
import socket
import subprocess
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

import tools
from tools import Failure, Json

HOST = "127.0.0.1"
PATIENCE_S = 60


class Broker:
    def __init__(
        self, binary: str, data: Path, log: Path, port: int, http_port: int, host: str = HOST
    ) -> None:
        self.data, self.port, self.http_port = data, port, http_port
        self.address = f"{host}:{port}"
        self.binary, self._log = binary, log
        self.is_meant_to_run = False
        self._process: subprocess.Popen[bytes] | None = None
        self._life_starts_at = 0

    @property
    def process(self) -> "subprocess.Popen[bytes]":
        assert self._process, "it has been launched"
        return self._process

    def launch(self, flags: Sequence[str], wrapper: Sequence[str] = ()) -> None:
        """`wrapper` is a command that ends by executing the broker."""
        command = [self.binary, "serve", "--data-dir", str(self.data), "--no-auto-create"]
        command += ["--listen", self.address, "--http", f"{HOST}:{self.http_port}", *flags]
        self.is_meant_to_run = True
        with self._log.open("ab") as log:
            self._life_starts_at = log.tell()
            self._process = subprocess.Popen(
                [*wrapper, *command], stderr=log, start_new_session=True
            )

    def has_served(self) -> bool:
        return f"listening on {self.address}" in self.said()

    def comes_up(self) -> bool:
        """Waits until it serves, or has exited."""
        deadline = time.monotonic() + PATIENCE_S
        while not self.has_served():
            if self.process.poll() is not None:
                return False
            if time.monotonic() > deadline:
                raise Failure(f"the broker has not started in {PATIENCE_S} s: {self.said()}")
            time.sleep(0.002)
        return True

    def require_start(self) -> None:
        if not self.comes_up():
            raise Failure(f"the broker did not start: {self.said()}")

    def require_alive(self) -> None:
        if (status := self.process.poll()) is not None:
            raise Failure(f"the broker ended by itself, with status {status}: {self.said()}")

    def kill(self) -> None:
        self.is_meant_to_run = False
        if self._process:
            self._process.kill()
            self._process.wait()

    def stop(self) -> None:
        self.require_alive()
        self.process.terminate()
        self.require_clean_exit()

    def require_clean_exit(self) -> None:
        self.is_meant_to_run = False
        try:
            status = self.process.wait(PATIENCE_S)
        except subprocess.TimeoutExpired:
            raise Failure(f"the broker has not stopped in {PATIENCE_S} s: {self.said()}") from None
        if status != 0:
            raise Failure(f"the broker stopped with status {status}: {self.said()}")

    def require_sound_files(self) -> None:
        command = [self.binary, "check", str(self.data)]
        check = subprocess.run(command, capture_output=True, encoding="utf-8", errors="replace")
        if check.returncode != 0:
            raise Failure(f"keelmq check failed: {check.stdout}{check.stderr}")

    def paused(self) -> contextlib.AbstractContextManager[None]:
        return tools.stopped(self.process)

    def ask(self, *arguments: str) -> list[Json]:
        """Runs a command of keelmq's against this broker, and returns its lines of JSON."""
        command = [self.binary, *arguments, "--json", "--broker", self.address]
        command += ["--timeout", f"{PATIENCE_S}s"]
        # The user's variables, such as KEELMQ_USER, are meant for another broker.
        output = tools.output(" ".join(arguments[:2]), command, env={})
        return [json.loads(line) for line in output.splitlines()]

    def said(self) -> str:
        """What it has logged since it was last launched."""
        with self._log.open("rb") as log:
            log.seek(self._life_starts_at)
            return log.read().decode(errors="replace")

    def complaints(self) -> list[str]:
        return [line for line in self.said().splitlines() if re.search(r" ERROR |panicked", line)]

    def status_bytes(self, field: str) -> int:
        """A size in /proc/PID/status, such as VmRSS."""
        status = Path(f"/proc/{self.process.pid}/status").read_text(errors="replace")
        if found := re.search(rf"^{field}:\s*(\d+) kB", status, re.MULTILINE):
            return int(found[1]) * 1024
        raise Failure(f"the broker has ended by itself: {self.said()}")

    def get(self, path: str) -> Json | None:
        """The answer to an HTTP request, or None if the broker is not there to give one."""
        connection = http.client.HTTPConnection(HOST, self.http_port, timeout=PATIENCE_S)
        try:
            with contextlib.closing(connection):
                connection.request("GET", path)
                response = connection.getresponse()
                body = response.read()
        except (OSError, http.client.HTTPException):
            return None
        if response.status not in (http.client.OK, http.client.SERVICE_UNAVAILABLE):
            raise Failure(f"GET {path} got {response.status}: {body!r}")
        return dict(json.loads(body)) if response.status == http.client.OK else None


@contextlib.contextmanager
def reserved_port() -> Iterator[int]:
    """A socket that is bound and does not listen keeps the port from being given to another
    program while the broker is down. So its clients never reach a stranger."""
    with socket.socket() as holder:
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind((HOST, 0))
        yield holder.getsockname()[1]


@contextlib.contextmanager
def prepared(binary: str, data: Path, log: Path) -> Iterator[Broker]:
    """A broker that has yet to be started, and is dead when the block ends."""
    with reserved_port() as port, reserved_port() as http_port:
        broker = Broker(binary, data, log, port, http_port)
        try:
            yield broker
        finally:
            broker.kill()

"""A broker process with three shards. KEELMQ_TEST_BINARY names the program."""

import contextlib
import itertools
import os
import re
import subprocess
import tempfile
import time
from pathlib import Path

from raw import PATIENCE_S

TARGET = Path(os.environ.get("CARGO_TARGET_DIR", Path(__file__).parents[2] / "target"))
BINARY = os.environ.get("KEELMQ_TEST_BINARY", TARGET / "debug" / "keelmq")
ANY_PORT = "127.0.0.1:0"


class Server:
    def __init__(self, directory, shards=3):
        self.shards = shards
        self.data = Path(directory, "data")
        self.log = Path(directory, "stderr")
        self.process = None
        self.address = None

    @property
    def nodes(self):
        """As a cluster has them."""
        return [self]

    def start(self, address=ANY_PORT, flags=()):
        self.launch(address, flags)
        self.address = self.await_listener()

    def launch(self, address, flags):
        cpus = itertools.islice(itertools.cycle(sorted(os.sched_getaffinity(0))), self.shards)
        command = [BINARY, "serve", "--data-dir", self.data, "--http", ANY_PORT]
        command += ["--listen", address, "--cpus", ",".join(map(str, cpus)), *flags]
        self._run(command)

    def _run(self, command):
        with self.log.open("w") as stderr:
            self.process = subprocess.Popen(command, stderr=stderr)

    def crash(self):
        """Kills it, and starts it again with the same flags and port."""
        self.kill()
        command = list(self.process.args)
        command[command.index("--listen") + 1] = self.address
        self._run(command)
        self.await_listener()

    def await_listener(self, followed_by=r"\D"):
        """The first address in the log that the pattern follows."""
        line = r"listening on (127\.0\.0\.1:\d+)" + followed_by
        deadline = time.monotonic() + PATIENCE_S
        while not (found := re.search(line, self.log.read_text())):
            assert self.process.poll() is None and time.monotonic() < deadline, self.log.read_text()
            time.sleep(0.01)
        return found[1]

    def kill(self):
        assert self.process.poll() is None, self.log.read_text()
        self.process.kill()
        self.process.wait()

    def stop(self):
        self.process.terminate()
        assert self.process.wait(PATIENCE_S) == 0, self.log.read_text()

    def discard(self):
        if self.process:
            self.process.kill()
            self.process.wait()


@contextlib.contextmanager
def scratch():
    """A directory on a real disk."""
    (TARGET / "tmp").mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=TARGET / "tmp") as name:
        yield Path(name)


@contextlib.contextmanager
def running(address=ANY_PORT, flags=()):
    """A server on new data, which must stop cleanly at the end."""
    with scratch() as directory:
        server = Server(directory)
        try:
            server.start(address, flags)
            yield server
            server.stop()
        finally:
            server.discard()

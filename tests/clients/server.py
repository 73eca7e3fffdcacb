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
    def __init__(self, directory):
        self.data = Path(directory, "data")
        self.log = Path(directory, "stderr")
        self.process = None
        self.address = None

    def start(self, address=ANY_PORT, flags=()):
        cpus = itertools.islice(itertools.cycle(sorted(os.sched_getaffinity(0))), 3)
        command = [BINARY, "serve", "--data-dir", self.data, "--http", ANY_PORT]
        command += ["--listen", address, "--cpus", ",".join(map(str, cpus)), *flags]
        with self.log.open("w") as stderr:
            self.process = subprocess.Popen(command, stderr=stderr)

        deadline = time.monotonic() + PATIENCE_S
        while not (found := re.search(r"listening on (127\.0\.0\.1:\d+)\D", self.log.read_text())):
            assert self.process.poll() is None and time.monotonic() < deadline, self.log.read_text()
            time.sleep(0.01)
        self.address = found[1]

    def kill(self):
        assert self.process.poll() is None, self.log.read_text()
        self.process.kill()
        self.process.wait()


@contextlib.contextmanager
def running(address=ANY_PORT, flags=()):
    """A server on new data, which must stop cleanly at the end."""
    (TARGET / "tmp").mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=TARGET / "tmp") as directory:
        server = Server(directory)
        try:
            server.start(address, flags)
            yield server
            server.process.terminate()
            assert server.process.wait(PATIENCE_S) == 0, server.log.read_text()
        finally:
            if server.process:
                server.process.kill()
                server.process.wait()

"""One broker with three shards for the whole run, and a fresh topic for each test.

KEELMQ_TEST_BINARY and KEELMQ_TEST_BROKER mean what they do in tests/common/mod.rs.
"""

import itertools
import os
import re
import subprocess
import tempfile
import time
import uuid
from pathlib import Path

import pytest

import raw

TARGET = Path(os.environ.get("CARGO_TARGET_DIR", Path(__file__).parents[2] / "target"))


@pytest.fixture(scope="session")
def broker():
    """The broker's address, as HOST:PORT."""
    if address := os.environ.get("KEELMQ_TEST_BROKER"):
        assert re.fullmatch(r"127\.0\.0\.1:\d+", address), "tests run only against loopback"
        yield address
        return

    binary = os.environ.get("KEELMQ_TEST_BINARY", TARGET / "debug" / "keelmq")
    cpus = itertools.islice(itertools.cycle(sorted(os.sched_getaffinity(0))), 3)
    (TARGET / "tmp").mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=TARGET / "tmp") as directory:
        log = Path(directory, "stderr")
        command = [binary, "serve", "--data-dir", Path(directory, "data")]
        command += ["--listen", "127.0.0.1:0", "--cpus", ",".join(map(str, cpus))]
        with log.open("w") as stderr, subprocess.Popen(command, stderr=stderr) as process:
            try:
                yield wait_until_listening(process, log)
                process.terminate()
                assert process.wait(raw.PATIENCE_S) == 0, log.read_text()
            finally:
                process.kill()


def wait_until_listening(process, log):
    deadline = time.monotonic() + raw.PATIENCE_S
    while not (found := re.search(r"listening on (127\.0\.0\.1:\d+)\D", log.read_text())):
        assert process.poll() is None and time.monotonic() < deadline, log.read_text()
        time.sleep(0.01)
    return found[1]


@pytest.fixture
def topic_name():
    return f"test-{uuid.uuid4().hex}"


@pytest.fixture
def topic(broker, topic_name):
    """The name of a new topic with one partition."""
    raw.create_topic(broker, topic_name)
    return topic_name

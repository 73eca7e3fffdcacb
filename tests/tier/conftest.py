"""One S3 server for the whole run, and brokers that each test starts on a prefix of its own."""

import json
import os
import re
import subprocess
import tempfile
import time
import uuid
from pathlib import Path

import pytest

import s3_server
from tools import TARGET

BINARY = os.environ.get("KEELMQ_TEST_BINARY", str(TARGET / "debug" / "keelmq"))
PATIENCE_S = 120


def scratch():
    (TARGET / "tmp").mkdir(parents=True, exist_ok=True)
    return tempfile.TemporaryDirectory(dir=TARGET / "tmp")


def wait_for(condition):
    deadline = time.monotonic() + PATIENCE_S
    while not (value := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.1)
    return value


def await_backup(address):
    """Until the bucket has all that the broker has acknowledged so far."""
    since = time.monotonic()

    def is_covered():
        waited_ms = (time.monotonic() - since) * 1000
        command = [BINARY, "backup", "status", "--json", "-b", address]
        done = subprocess.run(command, capture_output=True, timeout=PATIENCE_S)
        return done.returncode == 0 and json.loads(done.stdout)["age_ms"] < waited_ms

    wait_for(is_covered)


@pytest.fixture
def until():
    return wait_for


@pytest.fixture(scope="session")
def s3():
    with scratch() as directory, s3_server.serving(Path(directory)) as server:
        yield server


@pytest.fixture
def work():
    with scratch() as directory:
        yield Path(directory)


@pytest.fixture
def prefix():
    """With characters that a URL and a signature have to escape."""
    return f"a b+c/{uuid.uuid4().hex}"


class Broker:
    def __init__(self, data, flags, env):
        self.log_path = data.with_suffix(".log")
        command = [BINARY, "serve", "--data-dir", data, "--memory", "64MiB", *flags]
        command += ["--listen", "127.0.0.1:0", "--http", "127.0.0.1:0"]
        command += ["--cpus", str(min(os.sched_getaffinity(0)))]
        with self.log_path.open("w") as stderr:
            self.process = subprocess.Popen(command, stderr=stderr, env=env)

    def log(self):
        return self.log_path.read_text()

    def address(self, words):
        found = re.search(words + r"(127\.0\.0\.1:\d+)\D", self.log())
        return found and found[1]

    def call(self, *words, stdin=None):
        """Runs a client command."""
        flag, face = ("--http", "http://") if words[0] == "find" else ("-b", "listening on ")
        command = [BINARY, *words, flag, self.address(face)]
        options = {"capture_output": True, "text": True, "timeout": PATIENCE_S}
        return subprocess.run(command, input=stdin, **options)

    def run(self, *words, stdin=None):
        done = self.call(*words, stdin=stdin)
        assert done.returncode == 0, done.stderr + self.log()
        return done.stdout

    def partitions(self, topic):
        return json.loads(self.run("topic", "describe", topic, "--json"))["partitions"]

    def kill(self):
        self.process.kill()
        self.process.wait()


@pytest.fixture
def serve(work, s3):
    """Starts a broker, and returns it once it listens; or its complaint if it `fails`.

    Unless it `waits`, it returns the broker at once.
    """
    started = []

    def serve(name, *flags, fails=False, waits=True, **env):
        env = {key: value for key, value in (s3.env() | env).items() if value is not None}
        broker = Broker(work / name, flags, env)
        started.append(broker)
        if not waits:
            return broker
        wait_for(lambda: broker.process.poll() is not None or broker.address("listening on "))
        assert broker.process.poll() == (1 if fails else None), broker.log()
        return broker.log() if fails else broker

    yield serve
    for broker in started:
        broker.kill()

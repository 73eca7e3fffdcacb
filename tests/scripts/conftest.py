"""Runs the scripts as their users do, on the debug build or on KEELMQ_TEST_BINARY.

The runs are far too short to measure anything. No test asserts a speed.
"""

import os
import re
import subprocess
import tempfile
import time
from pathlib import Path

import pytest

from tools import ROOT, TARGET

BINARY = os.environ.get("KEELMQ_TEST_BINARY", str(TARGET / "debug" / "keelmq"))
PATIENCE_S = 120


@pytest.fixture
def work():
    """An empty directory on a real disk, which /tmp often is not."""
    (TARGET / "tmp").mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=TARGET / "tmp", prefix="a: b ") as directory:
        yield Path(directory)


@pytest.fixture
def start(work):
    """Starts a script in `work`."""
    started = []

    def start(name, *args, **env):
        command = [ROOT / "scripts" / name, *map(str, args)]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "encoding": "utf-8"}
        env = os.environ | {"KEELMQ": BINARY} | env
        started.append(subprocess.Popen(command, cwd=work, env=env, **pipes))
        return started[-1]

    yield start
    for process in started:
        process.terminate()
        process.wait(PATIENCE_S)


@pytest.fixture
def script(start):
    """Runs a script to its end. Returns its output, or its complaint if it is meant to fail."""

    def script(name, *args, fails=False, **env):
        process = start(name, *args, **env)
        stdout, stderr = process.communicate(timeout=PATIENCE_S)
        assert (process.returncode != 0) == fails and "Traceback" not in stderr, stderr
        assert not (fails and stdout)
        return stderr if fails else stdout

    return script


@pytest.fixture
def until():
    """Waits for a condition, and returns its value."""

    def until(condition):
        deadline = time.monotonic() + PATIENCE_S
        while not (value := condition()):
            assert time.monotonic() < deadline
            time.sleep(0.01)
        return value

    return until


@pytest.fixture
def broker(work, until):
    """The address and the process id of a running keelmq."""
    log = work / "broker.log"
    command = [BINARY, "serve", "--data-dir", work / "broker", "--listen", "127.0.0.1:0"]
    command += ["--http", "127.0.0.1:0"]
    with log.open("w") as stderr, subprocess.Popen(command, stderr=stderr) as process:
        try:
            found = until(lambda: re.search(r"listening on (127\.0\.0\.1:\d+)\D", log.read_text()))
            yield found[1], process.pid
        finally:
            process.kill()

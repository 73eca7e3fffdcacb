"""The bare io_uring server in bench/bare, which is the limit for small synced produces."""

import contextlib
import os
import shutil
import subprocess
import tempfile
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path

import seccomp
import tools
from fio import BULK_REQUEST_BYTES
from tools import Failure, Json

VARIABLE = "KEELMQ_BARE"
MAX_IN_FLIGHT_BYTES = 8 << 20


def serves(workload: Json) -> bool:
    """It only takes small produces that wait for their sync."""
    others = ["consumers", "messages", "preload_bytes", "tls", "neighbour", "topic_config"]
    request_bytes = workload["batch"] * workload["size_bytes"]
    return bool(
        not any(map(workload.get, others))
        and workload["acks"] == "all"
        and request_bytes < BULK_REQUEST_BYTES
        and workload["connections"] * workload["depth"] * request_bytes <= MAX_IN_FLIGHT_BYTES
    )


def binary() -> str | None:
    """It is left out where it can be neither built nor run."""
    if not seccomp.has_io_uring() or not (os.environ.get(VARIABLE) or shutil.which("cargo")):
        tools.say("The bare server is left out: it needs io_uring, and cargo or KEELMQ_BARE")
        return None
    return tools.built(VARIABLE, "--manifest-path", "bench/bare/Cargo.toml")


@dataclass(frozen=True)
class Bare:
    binary: str
    directory: Path
    cpus: Collection[int]

    @contextlib.contextmanager
    def running(self) -> Iterator[list[str]]:
        """Gives the flags that point `keelmq bench` at a new one."""

        def pin() -> None:
            os.sched_setaffinity(0, self.cpus)

        with tempfile.TemporaryDirectory(prefix="keelmq-bare-", dir=self.directory) as scratch:
            command = [self.binary, os.path.join(scratch, "journal")]
            with tools.running(command, stdout=subprocess.PIPE, preexec_fn=pin) as server:
                address = server.stdout.readline().strip() if server.stdout else ""
                if not address:
                    raise Failure("the bare server did not start; --no-bare leaves it out")
                yield [f"--broker={address}", f"--broker-pid={server.pid}"]

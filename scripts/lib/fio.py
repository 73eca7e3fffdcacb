"""The rates of a disk that a broker's figures are divided by.

Only compressed bytes count towards a broker's share of a rate.
"""

import enum
import json
import os
import tempfile
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

import seccomp
import tools
from tools import Failure, Json

# From this size on, a request costs the disk more in bandwidth than in syncs.
BULK_REQUEST_BYTES = 64 * 1024


class Unit(enum.Enum):
    COMMIT = "commits_per_s"
    SEQUENTIAL = "sequential_bytes_per_s"
    READ = "sequential_read_bytes_per_s"

    @staticmethod
    def of(workload: Json) -> "Unit | None":
        """What bounds a workload. The disk bounds neither a fixed rate nor a preload's loop."""
        if workload["messages"] and workload["consumers"]:
            return Unit.READ
        if workload["rate_per_s"] or workload["preload_bytes"]:
            return None
        is_bulk = workload["batch"] * workload["size_bytes"] >= BULK_REQUEST_BYTES
        return Unit.SEQUENTIAL if is_bulk else Unit.COMMIT


def engine() -> str:
    """Either keeps several direct requests in flight. fio's report names the one that ran."""
    return "io_uring" if seccomp.has_io_uring() else "libaio"


@dataclass(frozen=True)
class Fio:
    directory: Path
    cpus: Collection[int]
    commit_time: str
    sequential_size: str

    def measure(self, unit: Unit, report: Path) -> float:
        """Runs one job on a file of its own, and keeps fio's JSON in `report`."""
        direction = "read" if unit is Unit.READ else "write"
        command = [tools.require("fio", "install the fio package"), f"--name={unit.name.lower()}"]
        command += ["--filename=data", f"--rw={direction}", "--direct=1"]
        if unit is Unit.COMMIT:
            command += ["--bs=4k", "--size=64M", "--overwrite=1", "--fdatasync=1"]
            command += ["--time_based", f"--runtime={self.commit_time}"]
        else:
            command += ["--bs=1M", f"--size={self.sequential_size}"]
            # To read, fio first writes the whole file, and does not time that.
            command += [] if unit is Unit.READ else ["--fdatasync=16"]
            command += [f"--ioengine={engine()}", "--iodepth=8"]
        command += ["--output-format=json", f"--output={report.resolve()}"]

        def pin() -> None:
            os.sched_setaffinity(0, self.cpus)

        with tempfile.TemporaryDirectory(prefix="keelmq-fio-", dir=self.directory) as scratch:
            tools.output(f"fio (see {report})", command, cwd=scratch, preexec_fn=pin)

        # fio prints its notes before the JSON.
        text = report.read_text()
        job = json.loads(text[text.index("{") :])["jobs"][0]
        rate = float(job[direction]["iops" if unit is Unit.COMMIT else "bw_bytes"])
        if job["error"] or rate <= 0:
            raise Failure(f"fio measured nothing; see {report}")
        return rate

"""One trial of spikes.sh: a benchmark with an injection in its middle, and the verdict on it.

The verdict is on the spike that overlaps the injection longest.
"""

import contextlib
import json
import os
import re
import subprocess
import tempfile
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Literal

import record
import tools
from broker import PATIENCE_S, Broker
from tools import Failure, Json

WARMUP_MS, DURATION_MS = 300, 1500
# From the start of the load, so that the benchmark has learned the usual latency by then.
INJECTION_AFTER_S = 0.6
LOAD = ["fixed-rate", "--rate=1000", "--connections=16", "--partitions=1"]
UNEXPLAINED = "unexplained"

Verdict = Literal["right", "wrong", "no_spike"]


@dataclass(frozen=True)
class Outcome:
    verdict: Verdict
    # What the report said in place of the right answer.
    said: str = ""
    # The spike that was judged, and the run's others.
    spike: Json | None = None
    others: list[Json] = field(default_factory=list)
    # When the injection began and ended.
    injected_unix_us: tuple[int, int] | None = None


@dataclass
class Run:
    """A benchmark under load. `spikes` and `failure` are set once it has ended."""

    process: "subprocess.Popen[str]"
    began_s: float
    cpus: set[int]
    injected_unix_us: tuple[int, int] = (0, 0)
    spikes: list[Json] = field(default_factory=list)
    failure: str = ""

    @contextlib.contextmanager
    def injecting(self) -> Iterator[None]:
        """The script keeps off the broker's CPU meanwhile, where it would be a second cause."""
        allowed = os.sched_getaffinity(0)
        os.sched_setaffinity(0, self.cpus)
        try:
            time.sleep(max(0, self.began_s + INJECTION_AFTER_S - time.monotonic()))
            start_us = time.time_ns() // 1000
            yield
            self.injected_unix_us = (start_us, time.time_ns() // 1000)
        finally:
            os.sched_setaffinity(0, allowed)

    def judge(self, cause: str, follower: int | None = None, **fields: str) -> Outcome:
        if self.failure:
            return Outcome("wrong", self.failure)
        return judge(self.spikes, self.injected_unix_us, cause, follower, **fields)


@contextlib.contextmanager
def benchmark(
    subject: Broker, cpus: Sequence[int], *flags: str, may_fail: bool = False
) -> Iterator[Run]:
    """The block starts with the load, and its end waits for the report. `flags` replace those of
    `LOAD`. With `may_fail`, a run that exits with an error counts if it has printed its report."""
    replaced = {flag.partition("=")[0] for flag in flags}
    command = [
        subject.binary,
        "bench",
        *(it for it in LOAD if it.partition("=")[0] not in replaced),
    ]
    command += [f"--warmup={WARMUP_MS}ms", f"--duration={DURATION_MS}ms", f"--cpus={cpus[0]}"]
    command += [f"--broker={subject.address}", "--json", *flags]
    subject.require_alive()
    with (
        tempfile.TemporaryFile("w+") as stdout,
        tools.running(command, stdout=stdout, stderr=subprocess.PIPE) as process,
    ):
        while not record.generators_of(process.pid):
            if process.poll() is not None:
                raise Failure(f"keelmq bench sent no load: {process.communicate()[1].strip()}")
            time.sleep(0.005)
        run = Run(process, time.monotonic(), set(cpus[1:] or cpus))
        yield run
        try:
            complaint = process.communicate(timeout=PATIENCE_S)[1].strip()
        except subprocess.TimeoutExpired:
            raise Failure(f"keelmq bench has not ended in {PATIENCE_S} s") from None
        stdout.seek(0)
        report = stdout.read()
    if report and (may_fail or process.returncode == 0):
        run.spikes = record.spikes_in(json.loads(report))
    else:
        last_line = complaint.rpartition("\n")[2] or f"status {process.returncode}"
        run.failure = f"keelmq bench failed: {last_line}"


def judge(
    spikes: list[Json],
    injected_unix_us: tuple[int, int],
    cause: str,
    follower: int | None = None,
    **fields: str,
) -> Outcome:
    """Judges the spike that overlaps the injection longest, whatever the others say.

    An election is the exception: it ends the run, so its spike is the last, however short it is.
    """
    start_us, end_us = injected_unix_us

    def overlap_us(spike: Json) -> int:
        begins_us = int(spike["unix_us"])
        return min(begins_us + int(spike["length_us"]), end_us) - max(begins_us, start_us)

    if cause == "election":
        during = [it for it in spikes[-1:] if it["unix_us"] + it["length_us"] >= start_us]
    else:
        during = [it for it in spikes if overlap_us(it) > 0]
    spike = max(during, key=overlap_us, default=None)
    others = [it for it in spikes if it is not spike]
    if spike is None:
        return Outcome("no_spike", "", None, others, injected_unix_us)
    said = mistake(spike, cause, follower, fields)
    return Outcome("wrong" if said else "right", said, spike, others, injected_unix_us)


def mistake(spike: Json, cause: str, follower: int | None, fields: dict[str, str]) -> str:
    if spike["cause"] != cause:
        return str(spike["cause"])
    for name, value in fields.items():
        if spike[name] != value:
            return f"{cause} with {name} {json.dumps(spike[name])}"
    named = re.findall(r"follower on node (\d+)", "\n".join(spike["evidence"]))
    if follower is not None and set(named) != {str(follower)}:
        return f"{cause} with {'another' if named else 'no'} node"
    return ""


def judge_calm(spikes: list[Json]) -> Outcome:
    """No spike may have a cause, however short it is."""
    named = [it for it in spikes if it["cause"] != UNEXPLAINED]
    worst = max(named, key=lambda it: int(it["worst_us"]), default=None)
    others = [it for it in spikes if it is not worst]
    return (
        Outcome("wrong", worst["cause"], worst, others)
        if worst
        else Outcome("right", others=others)
    )

"""Samples a process with perf: on the CPU clock, which a VM has too, and by frame pointers."""

import contextlib
import json
import subprocess
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import stacks
import summary
import tools
from stacks import Profile, Sample
from tools import Failure

POLL_S = 0.02
PERMISSIONS = (
    "perf needs root, or `sysctl kernel.perf_event_paranoid=1 kernel.kptr_restrict=0`;"
    " a container also needs CAP_PERFMON and CAP_SYSLOG"
)


@dataclass(frozen=True)
class Recording:
    profile: Profile
    title: str
    details: str


def check() -> None:
    """Fails unless perf is there and may sample."""
    tools.require("perf", "install linux-perf (Debian), linux-tools-generic (Ubuntu) or perf")
    tools.require("c++filt", "install binutils")
    with tempfile.TemporaryDirectory(prefix="keelmq-perf-") as scratch:
        try:
            tools.output("perf", [*perf_record(Path(scratch, "data"), 99), "true"])
        except Failure as error:
            raise Failure(f"{error}\n{PERMISSIONS}") from None


def perf_record(data: Path, frequency_hz: int) -> list[str]:
    command = ["perf", "record", "--event=cpu-clock", f"--freq={frequency_hz}", "--call-graph=fp"]
    return [*command, "--clockid=monotonic", "--no-buildid", f"--output={data}"]


@contextlib.contextmanager
def sampling(pid: int, frequency_hz: int, samples: list[Sample]) -> Iterator[None]:
    """Samples every thread of `pid`, new ones too, until the block ends; then fills `samples`."""
    with tempfile.TemporaryDirectory(prefix="keelmq-perf-") as scratch:
        data, log = Path(scratch, "data"), Path(scratch, "log")
        command = [*perf_record(data, frequency_hz), f"--pid={pid}"]
        with log.open("w") as stderr, tools.running(command, stderr=stderr) as perf:
            # The file has a header once the events are open.
            while not (data.exists() and data.stat().st_size):
                if perf.poll() is not None:
                    raise Failure(f"perf failed: {log.read_text().strip()}\n{PERMISSIONS}")
                time.sleep(POLL_S)
            yield
        command = ["perf", "script", f"--input={data}", "--fields=comm,tid,time,ip,sym,dso"]
        text = tools.output("perf script", [*command, "--no-demangle", "--no-inline"])
        samples += stacks.parse(text.split("\n"))


def threads_of(pid: int) -> dict[int, str]:
    """The names of a process's threads by id. Any of them may end while they are read."""
    names = {}
    with contextlib.suppress(OSError):
        for task in list(Path(f"/proc/{pid}/task").iterdir()):
            with contextlib.suppress(OSError):
                names[int(task.name)] = (task / "comm").read_text(errors="replace").strip()
    return names


def broker_of(bench: int) -> int | None:
    """The child of `bench`, once that has started its shards."""
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with contextlib.suppress(OSError):
            pid, parent = int(stat.parent.name), stat.read_bytes().rpartition(b")")[2].split()[1]
            if int(parent) == bench and "shard-0" in threads_of(pid).values():
                return pid
    return None


def profile_of(samples: list[Sample], threads: dict[int, str]) -> Profile:
    if not samples:
        raise Failure("there are no samples: the process used no CPU time while it was watched")
    # Older versions of perf know only one of Rust's two manglings.
    symbols = sorted({symbol for sample in samples for _, symbol, _ in sample.frames})
    mangled = "".join(symbol.partition(".llvm.")[0] + "\n" for symbol in symbols)
    demangled = tools.output("c++filt", ["c++filt", "--no-params"], mangled).split("\n")[:-1]
    names = dict(zip(symbols, map(stacks.tidy, demangled), strict=True))
    kernel = {name for sample in samples for is_kernel, name, _ in sample.frames if is_kernel}
    if kernel <= {stacks.UNKNOWN}:
        tools.say(f"warning: no frame of the kernel has a name. For those, {PERMISSIONS}")
    return stacks.fold(samples, {s.thread_id: s.thread for s in samples} | threads, names)


def process(pid: int, seconds: float, frequency_hz: int) -> Recording:
    threads = threads_of(pid)
    if pid not in threads:
        raise Failure(f"there is no process {pid}")
    samples: list[Sample] = []
    with sampling(pid, frequency_hz, samples):
        time.sleep(seconds)
    details = f"{len(samples) / frequency_hz / seconds:.2f} cores for {seconds:g} s"
    return Recording(profile_of(samples, threads), f"{threads[pid]}, process {pid}", details)


def workload(name: str, bench_flags: list[str], frequency_hz: int) -> Recording:
    """Profiles the broker of a `keelmq bench` run, during the measured time only."""
    command = [tools.keelmq(), "bench", "--json", name, *bench_flags]
    samples: list[Sample] = []
    threads: dict[int, str] = {}
    load_start_s = None
    # In a pipe that nobody reads yet, a long report would block the run.
    with tempfile.TemporaryFile("w+") as stdout, tools.running(command, stdout=stdout) as bench:
        while (broker := broker_of(bench.pid)) is None and bench.poll() is None:
            time.sleep(POLL_S)
        if broker:
            threads = threads_of(broker)
            # perf takes a while to attach, and the load does not wait for it.
            watch = ThreadPoolExecutor().submit(last_load_start_s, bench)
            with sampling(broker, frequency_hz, samples):
                load_start_s = watch.result()
        if bench.wait() != 0:
            raise Failure("keelmq bench failed, so there is no profile")
        if load_start_s is None:
            raise Failure("saw no broker under load; to profile one that already runs, use --pid")
        stdout.seek(0)
        report = json.load(stdout)

    if report["restart"]:
        raise Failure("the broker that was sampled was killed; add -- --restart=false")
    start_s = load_start_s + (
        0 if report["workload"]["messages"] else report["workload"]["warmup_s"]
    )
    seconds = summary.throughput(report)["time_s"]
    samples = [sample for sample in samples if start_s <= sample.time_s < start_s + seconds]
    cores = len(samples) / frequency_hz / seconds
    details = f"{summary.rate(report):,.0f} messages/s on {cores:.2f} cores for {seconds:g} s"
    return Recording(profile_of(samples, threads), f"keelmq, {report['label']}", details)


def last_load_start_s(bench: "subprocess.Popen[str]") -> float | None:
    """Waits for `bench` to end, and returns when its last generator threads started.

    The warm-up starts with them. Any earlier ones wrote a workload's `preload`.
    """
    start_s = None
    seen: set[int] = set()
    while bench.poll() is None:
        now = {tid for tid, name in threads_of(bench.pid).items() if name.startswith("bench-")}
        if now and now.isdisjoint(seen):
            start_s = time.monotonic()
        seen |= now
        time.sleep(POLL_S)
    return start_s

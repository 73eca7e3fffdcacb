"""Samples a process with perf, by frame pointers: on the CPU clock, or at each context switch.

Both are software events, which a VM has too, and which need neither tracefs nor BPF.
"""

import contextlib
import json
import re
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
from stacks import Profile, Sample, Span
from tools import Failure, Json

POLL_S = 0.02
MAX_SPIKES = 100_000
PERMISSIONS = (
    "perf needs root, or `sysctl kernel.perf_event_paranoid=1 kernel.kptr_restrict=0`;"
    " a container also needs CAP_PERFMON and CAP_SYSLOG"
)


@dataclass(frozen=True)
class Recording:
    profile: Profile
    title: str
    details: str


@dataclass(frozen=True)
class Focus:
    """What a profile is of."""

    # Of the samples of CPU time.
    frequency_hz: int
    is_waiting: bool = False
    is_spikes_only: bool = False


def check() -> None:
    """Fails unless perf is there and may sample."""
    tools.require("perf", "install linux-perf (Debian), linux-tools-generic (Ubuntu) or perf")
    tools.require("c++filt", "install binutils")
    with tempfile.TemporaryDirectory(prefix="keelmq-perf-") as scratch:
        try:
            tools.output("perf", [*perf_record(Path(scratch, "data"), Focus(99)), "true"])
        except Failure as error:
            raise Failure(f"{error}\n{PERMISSIONS}") from None


def perf_record(data: Path, focus: Focus) -> list[str]:
    command = ["perf", "record", "--call-graph=fp"]
    if focus.is_waiting:
        command += ["--event=context-switches", "--count=1", "--switch-events"]
    else:
        command += ["--event=cpu-clock", f"--freq={focus.frequency_hz}"]
    return [*command, "--clockid=monotonic", "--no-buildid", f"--output={data}"]


@contextlib.contextmanager
def sampling(pid: int, focus: Focus, samples: list[Sample]) -> Iterator[None]:
    """Samples every thread of `pid`, new ones too, until the block ends; then fills `samples`."""
    with tempfile.TemporaryDirectory(prefix="keelmq-perf-") as scratch:
        data, log = Path(scratch, "data"), Path(scratch, "log")
        command = [*perf_record(data, focus), f"--pid={pid}"]
        with log.open("w") as stderr, tools.running(command, stderr=stderr) as perf:
            # The file has a header once the events are open.
            while not (data.exists() and data.stat().st_size):
                if perf.poll() is not None:
                    raise Failure(f"perf failed: {log.read_text().strip()}\n{PERMISSIONS}")
                time.sleep(POLL_S)
            names = threads_of(pid)
            yield
            end_s = time.monotonic()
            names |= threads_of(pid)
        if lost := re.search(r"lost [1-9].*", log.read_text()):
            tools.say(f"warning: the profile is incomplete, since perf has {lost[0]}")
        command = ["perf", "script", f"--input={data}", "--fields=comm,tid,time,ip,sym,dso"]
        command += ["--no-demangle", "--no-inline", "--show-switch-events"]
        # The text of a busy broker's context switches takes hundreds of megabytes.
        with Path(scratch, "text").open("w+", encoding="utf-8", errors="replace") as text:
            tools.output("perf script", command, stdout=text)
            text.seek(0)
            samples += stacks.parse_waits(text, end_s) if focus.is_waiting else stacks.parse(text)
        # perf has no name for a thread that started while it attached.
        for sample in samples:
            if sample.thread == f":{sample.thread_id}":
                sample.thread = names.get(sample.thread_id, sample.thread)


def threads_of(pid: int) -> dict[int, str]:
    """The names of a process's threads by id. Any of them may end while they are read."""
    names = {}
    with contextlib.suppress(OSError):
        for task in list(Path(f"/proc/{pid}/task").iterdir()):
            with contextlib.suppress(OSError):
                names[int(task.name)] = (task / "comm").read_text(errors="replace").strip()
    return names


def generators_of(bench: int) -> set[int]:
    """The threads of a `keelmq bench` that send its load."""
    return {tid for tid, name in threads_of(bench).items() if re.fullmatch(r"bench-\d+", name)}


def broker_of(bench: int) -> int | None:
    """The child of `bench`, once that has started its shards."""
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with contextlib.suppress(OSError):
            pid, parent = int(stat.parent.name), stat.read_bytes().rpartition(b")")[2].split()[1]
            if int(parent) == bench and "shard-0" in threads_of(pid).values():
                return pid
    return None


def profile_of(samples: list[Sample], threads: dict[int, str]) -> Profile:
    # Older versions of perf know only one of Rust's two manglings.
    symbols = sorted({symbol for sample in samples for _, symbol, _ in sample.frames})
    mangled = "".join(symbol.partition(".llvm.")[0] + "\n" for symbol in symbols)
    demangled = tools.output("c++filt", ["c++filt", "--no-params"], mangled).split("\n")[:-1]
    names = dict(zip(symbols, map(stacks.tidy, demangled), strict=True))
    kernel = {name for sample in samples for is_kernel, name, _ in sample.frames if is_kernel}
    if kernel <= {stacks.UNKNOWN}:
        tools.say(f"warning: no frame of the kernel has a name. For those, {PERMISSIONS}")
    return stacks.fold(samples, {s.thread_id: s.thread for s in samples} | threads, names)


def spikes_in(report: Json) -> list[Json]:
    if "spikes" not in report:
        raise Failure("this keelmq reports no spikes; use a later release")
    return list(report["spikes"])


def spans_of(spikes: list[Json], watched: Span) -> list[tuple[Span, str]]:
    """The part of each spike that was watched, on perf's clock, and its cause."""
    offset_s = time.monotonic() - time.time()
    spans = []
    for spike in spikes:
        start_s = spike["unix_us"] / 1e6 + offset_s
        span = max(start_s, watched[0]), min(start_s + spike["length_us"] / 1e6, watched[1])
        spans += [(span, spike["cause"])] if span[0] < span[1] else []
    return spans


def select(
    samples: list[Sample], focus: Focus, watched: Span, spikes: list[Json]
) -> tuple[list[Sample], str]:
    """The samples that the graph is of, and words for the time that they cover."""
    spans, seconds = [watched], watched[1] - watched[0]
    when = f"for {seconds:.3g} s"
    if focus.is_spikes_only:
        found = spans_of(spikes, watched)
        if not found:
            raise Failure(f"there was no spike in {seconds:.3g} s, so there is no graph")
        spans = stacks.union(span for span, _ in found)
        seconds = sum(end_s - start_s for start_s, end_s in spans)
        count = f"{len(found)} spike{'s' * (len(found) > 1)}"
        _, cause = max(found, key=lambda it: it[0][1] - it[0][0])
        when = f"for {seconds:.3g} s in {count} ({'longest: ' * (len(found) > 1)}{cause})"
    samples = list(stacks.within(samples, spans))
    if not samples and focus.is_waiting:
        raise Failure(f"there are no samples: no thread was seen to wait {when}. {PERMISSIONS}")
    if not samples:
        raise Failure(f"there are no samples: the process used no CPU time {when}; try --waiting")
    cores = len(samples) / focus.frequency_hz / seconds
    return samples, when if focus.is_waiting else f"on {cores:.2f} cores {when}"


def traced_spikes(binary: str, address: str, since_unix_s: float) -> list[Json]:
    command = [binary, "trace", "--json", f"--broker={address}", f"--max={MAX_SPIKES}"]
    command += [f"--since={int(since_unix_s * 1000)}"]
    return spikes_in(json.loads(tools.output("keelmq trace", command)))


def process(pid: int, seconds: float, focus: Focus, address: str | None) -> Recording:
    """The spikes are those that the broker at `address` has recorded."""
    threads = threads_of(pid)
    if pid not in threads:
        raise Failure(f"there is no process {pid}")
    binary, since_unix_s = tools.keelmq() if address else "", time.time()
    if address:
        # A broker that cannot be asked fails the run before its wait.
        traced_spikes(binary, address, since_unix_s)
    samples: list[Sample] = []
    with sampling(pid, focus, samples):
        start_s = time.monotonic()
        time.sleep(seconds)
        # The recorder's rings move on while perf's file is read.
        spikes = traced_spikes(binary, address, since_unix_s) if address else []
    samples, details = select(samples, focus, (start_s, start_s + seconds), spikes)
    details = details.removeprefix("on ").removeprefix("for ")
    return Recording(profile_of(samples, threads), f"{threads[pid]}, process {pid}", details)


def workload(name: str, bench_flags: list[str], focus: Focus) -> Recording:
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
            with sampling(broker, focus, samples):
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
    spikes = spikes_in(report) if focus.is_spikes_only else []
    samples, details = select(samples, focus, (start_s, start_s + seconds), spikes)
    details = f"{summary.rate(report):,.0f} messages/s {details}"
    return Recording(profile_of(samples, threads), f"keelmq, {report['label']}", details)


def last_load_start_s(bench: "subprocess.Popen[str]") -> float | None:
    """Waits for `bench` to end, and returns when its last generator threads started.

    The warm-up starts with them. Any earlier ones wrote a workload's `preload`.
    """
    start_s = None
    seen: set[int] = set()
    while bench.poll() is None:
        now = generators_of(bench.pid)
        if now and now.isdisjoint(seen):
            start_s = time.monotonic()
        seen |= now
        time.sleep(POLL_S)
    return start_s

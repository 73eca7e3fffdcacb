"""From perf's samples to stacks that a person can read.

A profile counts samples by stack, outermost frame first. The first frame is the thread. An io_uring
worker or a disk thread goes under the thread that it works for, and the kernel's frames end in
`_[k]`. On disk this is the "folded" format that most flame graph tools read.

In a profile of waiting the counts are microseconds, and the frame above the thread says whether it
slept or was preempted.
"""

import bisect
import functools
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from tools import Failure

Profile = Counter[tuple[str, ...]]
# Whether it is the kernel's, its symbol and its file.
Frame = tuple[bool, str, str]
# From when until when, in seconds of the monotonic clock.
Span = tuple[float, float]

KERNEL = "_[k]"
UNKNOWN = "[unknown]"
WORKER = "io_uring workers"
DISK = "disk threads"
ASLEEP, PREEMPTED = "asleep", "waiting for a CPU"
SAMPLE = re.compile(r"\s*(.*?)\s+(\d+)\s+(\d+\.\d+):\s*")
SWITCH = re.compile(SAMPLE.pattern + r"PERF_RECORD_SWITCH (IN|OUT)( preempt)?\s*")
FRAME = re.compile(r"\s+([0-9a-f]+) (.*) \((.*?)(?: \(deleted\))?\)")
# Frames that every stack of a thread, or every system call, starts with.
PLUMBING = re.compile(
    r"_*clone3?|start_thread|_start|__libc_start\w*|ret_from_fork\w*|entry_SYSCALL_64_after_hwframe"
    r"|(x64|ia32)_sys_call|.*__rust_begin_short_backtrace|.*::thread_start|std::rt::lang_start.*"
    r"|.*\{\{?(vtable.shim|shim:vtable).*"
)
# How a thread sleeps until it is given work. A contended lock is no such sleep.
IDLE = re.compile(
    rf"(?!.*lock_contended).*;{ASLEEP};(io_wq_worker_\[k\];schedule|.*(futex|epoll_p?wait)).*"
)


@dataclass
class Sample:
    thread: str
    thread_id: int
    time_s: float
    # The innermost comes first.
    frames: list[Frame]
    # Of a wait: `ASLEEP` or `PREEMPTED`, and how long it lasted from `time_s` on.
    state: str | None = None
    length_s: float = 0

    @property
    def weight(self) -> int:
        return round(self.length_s * 1e6) if self.state else 1


@dataclass
class Switch:
    thread_id: int
    time_s: float
    # Why the thread leaves its CPU, or None if it gets one.
    state: str | None


# The same few lines come millions of times.
@functools.cache
def frame_in(line: str) -> Frame | None:
    found = FRAME.fullmatch(line.rstrip())
    return (int(found[1], 16) >= 1 << 63, found[2], found[3]) if found else None


def events_in(lines: Iterable[str]) -> Iterator[Sample | Switch]:
    """Reads the output of `perf script --fields comm,tid,time,ip,sym,dso --show-switch-events`.

    A sample has all its frames by the time that the next event comes.
    """
    frames: list[Frame] = []
    for line in lines:
        if line.startswith("\t") and (frame := frame_in(line)):
            frames.append(frame)
        elif found := SAMPLE.fullmatch(line):
            frames = []
            yield Sample(found[1], int(found[2]), float(found[3]), frames)
        elif found := SWITCH.fullmatch(line):
            state = None if found[4] == "IN" else PREEMPTED if found[5] else ASLEEP
            yield Switch(int(found[2]), float(found[3]), state)


def parse(lines: Iterable[str]) -> list[Sample]:
    return [event for event in events_in(lines) if isinstance(event, Sample)]


def parse_waits(lines: Iterable[str], end_s: float) -> Iterator[Sample]:
    """Each time off the CPU, with the stack that was sampled as the thread left it.

    A wait whose start or end perf has lost is left out. One that still lasts is cut at `end_s`.
    """
    leaving: dict[int, Sample] = {}
    waiting: dict[int, Sample] = {}
    for event in events_in(lines):
        wait = waiting.pop(event.thread_id, None)
        if isinstance(event, Sample):
            leaving[event.thread_id] = event
        elif (sample := leaving.pop(event.thread_id, None)) and event.state:
            waiting[event.thread_id] = replace(sample, time_s=event.time_s, state=event.state)
        elif wait and not event.state:
            yield replace(wait, length_s=event.time_s - wait.time_s)
    yield from (replace(it, length_s=end_s - it.time_s) for it in waiting.values())


def union(spans: Iterable[Span]) -> list[Span]:
    """The same moments in spans that are in order and do not overlap."""
    joined: list[Span] = []
    for start_s, end_s in sorted(spans):
        if joined and start_s <= joined[-1][1]:
            joined[-1] = (joined[-1][0], max(end_s, joined[-1][1]))
        else:
            joined.append((start_s, end_s))
    return joined


def within(samples: Iterable[Sample], spans: Iterable[Span]) -> Iterator[Sample]:
    """The samples that were taken in any of the spans, and the parts of waits that lie in them."""
    joined = union(spans)
    for sample in samples:
        at = bisect.bisect_right(joined, sample.time_s, key=lambda span: span[1])
        until_s = sample.time_s + sample.length_s
        while at < len(joined) and joined[at][0] <= until_s:
            start_s, end_s = max(joined[at][0], sample.time_s), min(joined[at][1], until_s)
            if (part := replace(sample, time_s=start_s, length_s=end_s - start_s)).weight > 0:
                yield part
            at += 1


def tidy(name: str) -> str:
    """A demangled name without hashes, type arguments and traits: `engine::Engine::poll`."""
    name = re.sub(r"::h[0-9a-f]{16}|\b\[[0-9a-f]+\]|@.*|\.\w+\.\d+$", "", name)
    name = re.sub(r"\{\{closure\}\}|\{closure#\d+\}", "{closure}", name.replace("->", "→"))

    def unwrap(found: re.Match[str]) -> str:
        before, inside = found[1], found[2]
        if inside.startswith("impl "):
            return before + inside.removeprefix("impl ").split(" for ")[-1].split("::")[-1]
        return before.rstrip(":") if before else inside.split(" as ")[0]

    # Innermost brackets first. After a name they hold its arguments, and otherwise a type.
    count = 1
    while count:
        name, count = re.subn(r"(\w?(?:::)?)<([^<>]*)>", unwrap, name)
    return name.removeprefix("keelmq::")


def plain(name: str) -> str:
    """`name` without what would break a folded line or an SVG."""
    return "".join(char if char.isprintable() else "?" for char in name).replace(";", ",")


def fold(samples: Iterable[Sample], threads: dict[int, str], names: dict[str, str]) -> Profile:
    """`threads` names thread ids, and `names` has the tidy form of every symbol."""
    profile = Profile()
    for sample in samples:
        # A worker is named after the thread that owns its ring, and never leaves the kernel.
        worker = re.fullmatch(r"iou-(?:wrk|sqp)-(\d+)", sample.thread)
        owner = threads.get(int(worker[1]), f"thread {worker[1]}") if worker else sample.thread
        stack = [owner, WORKER] if worker else [owner]
        if disk := re.fullmatch(r"disk-(shard-\d+|janitor)", sample.thread):
            stack = [disk[1], DISK]
        stack += [sample.state] if sample.state else []
        for is_kernel, symbol, file in reversed(sample.frames):
            name = names[symbol]
            if symbol == UNKNOWN and not is_kernel:
                # Code without frame pointers leaves addresses that lie in no file.
                name = f"[{Path(file).name.strip('[]')}]"
            is_noise = not is_kernel and (worker or name == UNKNOWN)
            name += KERNEL if is_kernel else ""
            is_repeat = symbol == UNKNOWN and name == stack[-1]
            if not (is_noise or is_repeat or PLUMBING.fullmatch(name.removesuffix(KERNEL))):
                stack.append(name)
        profile[tuple(map(plain, stack))] += sample.weight
    return profile


def is_of_waiting(profile: Profile) -> bool:
    return all(ASLEEP in stack or PREEMPTED in stack for stack in profile)


def without_idle_helpers(profile: Profile) -> Profile:
    """A broker's other threads mostly wait for work, which would fill the graph. A shard's own
    sleep stays, since that is also how it waits for the disk. So does all of any other program."""
    shards = {stack[0] for stack in profile if re.fullmatch(r"shard-\d+", stack[0])}

    def is_idle_helper(stack: tuple[str, ...]) -> bool:
        is_helper = stack[0] not in shards or stack[1:2] in [(WORKER,), (DISK,)]
        return bool(shards and is_helper and IDLE.fullmatch(";".join(stack)))

    return Profile({it: n for it, n in profile.items() if not is_idle_helper(it)}) or profile


def merge_shards(profile: Profile) -> Profile:
    merged = Profile()
    for (thread, *frames), count in profile.items():
        stack = (re.sub(r"^shard-\d+$", "shards", thread), *frames)
        merged[stack] += count
    return merged


def to_text(profile: Profile) -> str:
    return "".join(f"{';'.join(stack)} {count}\n" for stack, count in sorted(profile.items()))


def difference(before: Profile, after: Profile) -> str:
    """Lines with two counts. `before` is scaled to the total of `after`, so they compare shares."""
    scale = after.total() / before.total()
    return "".join(
        f"{';'.join(stack)} {round(before[stack] * scale)} {after[stack]}\n"
        for stack in sorted(before | after)
    )


def read(path: Path) -> Profile:
    profile = Profile()
    for nth, line in enumerate(path.read_text("utf-8-sig", errors="replace").split("\n"), 1):
        if found := re.fullmatch(r"(.+?)\s+([0-9]+)", line.strip()):
            profile[tuple(map(plain, found[1].split(";")))] += int(found[2])
        elif line.strip():
            raise Failure(f"{path}, line {nth}: expected a stack and a count, as in a .folded file")
    if not profile.total():
        raise Failure(f"{path} holds no samples")
    return profile

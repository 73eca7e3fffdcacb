"""From perf's samples to stacks that a person can read.

A profile counts samples by stack, outermost frame first. The first frame is the thread. An io_uring
worker or a disk thread goes under the thread that it works for, and the kernel's frames end in
`_[k]`. On disk this is the "folded" format that most flame graph tools read.
"""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from tools import Failure

Profile = Counter[tuple[str, ...]]

KERNEL = "_[k]"
UNKNOWN = "[unknown]"
WORKER = "io_uring workers"
DISK = "disk threads"
SAMPLE = re.compile(r"\s*(.*?)\s+(\d+)\s+(\d+\.\d+):\s*")
FRAME = re.compile(r"\s+([0-9a-f]+) (.*) \((.*?)(?: \(deleted\))?\)")
# Frames that every stack of a thread, or every system call, starts with.
PLUMBING = re.compile(
    r"_*clone3?|start_thread|_start|__libc_start\w*|ret_from_fork\w*|entry_SYSCALL_64_after_hwframe"
    r"|(x64|ia32)_sys_call|.*__rust_begin_short_backtrace|.*::thread_start|std::rt::lang_start.*"
    r"|.*\{\{?(vtable.shim|shim:vtable).*"
)


@dataclass
class Sample:
    thread: str
    thread_id: int
    time_s: float
    # The innermost comes first: whether it is the kernel's, its symbol and its file.
    frames: list[tuple[bool, str, str]]


def parse(lines: Iterable[str]) -> Iterator[Sample]:
    """Reads the output of `perf script --fields comm,tid,time,ip,sym,dso`."""
    sample = None
    for line in lines:
        if sample and (found := FRAME.fullmatch(line.rstrip())):
            sample.frames.append((int(found[1], 16) >= 1 << 63, found[2], found[3]))
        elif found := SAMPLE.fullmatch(line):
            if sample:
                yield sample
            sample = Sample(found[1], int(found[2]), float(found[3]), [])
    if sample:
        yield sample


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
        profile[tuple(map(plain, stack))] += 1
    return profile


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

"""Profiles a broker's CPU time, the kernel's share included, and draws it as a flame graph.
With --waiting the graph is of the time off the CPU, and with --spikes of only the spikes' moments.

The stacks are saved beside the picture, in a .folded file, for --from and --diff.

An inlined function counts as its caller. For a workload with `messages`, the profile is of the
read, and needs `-- --restart=false`. --spikes exits with 1 if there are none.

With --waiting the widths add up to more than the run, and the time from a wake-up until the thread
gets a CPU counts as asleep. Waits that began before the recording, and pauses of the whole virtual
machine, are not shown.
"""

import argparse
import math
import os
import shutil
from pathlib import Path

import record
import stacks
import tools
from record import Focus, Recording
from tools import Failure

INFERNO = "inferno-flamegraph"
INFERNO_VERSION = "0.12.8"


def parse_args() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="flamegraph.sh",
        usage="%(prog)s [--workload NAME | --pid PID] [OPTIONS] [-- FLAGS FOR KEELMQ BENCH]",
        description=__doc__,
        epilog="KEELMQ names the binary to use; without it, a release build is made.",
        allow_abbrev=False,
    )
    add = parser.add_mutually_exclusive_group().add_argument
    add("--workload", metavar="NAME", help="run keelmq bench; default: many-producers")
    add("--pid", type=tools.positive, help="profile a process that is already running")
    add("--from", dest="saved", type=Path, metavar="FOLDED", help="draw a saved profile again")
    add("--check", action="store_true", help="only install or name the tools that are missing")

    add = parser.add_argument
    add("--out", type=Path, default="flamegraph.svg", metavar="FILE", help="default: %(default)s")
    add("--waiting", action="store_true", help="where threads sleep or wait for a CPU, by time")
    add("--with-idle", action="store_true", help="also draw helper threads that wait for work")
    add("--spikes", action="store_true", help="only the moments of latency spikes")
    add("--broker", metavar="HOST:PORT", help="with --pid and --spikes: that process's address")
    add("--per-shard", action="store_true", help="a tower for each shard, not one for all")
    add("--diff", type=Path, metavar="FOLDED", help="colour by the change since this profile")
    add("--seconds", type=seconds, metavar="N", help="how long; default: 10, or the workload's")
    add("--frequency", type=tools.positive, default=1999, metavar="HZ", help="default: 1999")

    args = tools.parse_args(parser)
    if args.bench_flags and (args.pid or args.saved or args.check):
        parser.error("flags for keelmq bench need a workload")
    if args.saved and (args.spikes or args.waiting):
        parser.error(
            "--spikes and --waiting choose what is recorded, so they do not go with --from"
        )
    if bool(args.broker) != bool(args.pid and args.spikes):
        parser.error("--pid with --spikes needs --broker, and nothing else takes it")
    if args.out.suffix.lower() != ".svg":
        parser.error("--out must end in .svg")
    return args


def seconds(text: str) -> float:
    value = float(text.removesuffix("s"))
    if not (math.isfinite(value) and value > 0):
        raise ValueError(text)
    return value


def inferno() -> str:
    """The program that draws the graph. It is installed under target/ if it is nowhere else."""
    root = tools.TARGET / "tools"
    if found := shutil.which(INFERNO) or shutil.which(root / "bin" / INFERNO):
        return str(found)
    tools.say(f"Installing inferno {INFERNO_VERSION} in {root}")
    command = [tools.cargo(), "install", "--quiet", "--locked", f"--root={root}", "--force"]
    command += [f"inferno@{INFERNO_VERSION}", f"--bin={INFERNO}"]
    # Unoptimised, it builds in a fraction of the time and still draws in about a second.
    command += ["--debug", "--no-default-features", "--features=cli"]
    tools.output("installing inferno", command)
    return str(root / "bin" / INFERNO)


def acquire(args: argparse.Namespace) -> Recording:
    record.check()
    focus = Focus(args.frequency, args.waiting, args.spikes)
    if args.pid:
        return record.process(args.pid, args.seconds or 10, focus, args.broker)
    duration = [f"--duration={math.ceil(args.seconds * 1000)}ms"] if args.seconds else []
    name = args.workload or "many-producers"
    return record.workload(name, duration + args.bench_flags, focus)


def view(profile: stacks.Profile, args: argparse.Namespace) -> stacks.Profile:
    profile = profile if args.with_idle else stacks.without_idle_helpers(profile)
    return profile if args.per_shard else stacks.merge_shards(profile)


def flamegraph() -> None:
    args = parse_args()
    if args.check:
        record.check()
        tools.say(f"perf can sample, and {inferno()} can draw")
        return
    # Whatever can fail does so before the run and not after it.
    folded = args.out.with_suffix(".folded")
    before = stacks.read(args.diff) if args.diff else None
    if args.diff and not args.saved and args.diff.resolve() == folded.resolve():
        raise Failure(f"this run would overwrite {args.diff}; choose another --out")
    saved = stacks.read(args.saved) if args.saved else None
    is_waiting = stacks.is_of_waiting(saved) if saved else args.waiting
    if before and stacks.is_of_waiting(before) != is_waiting:
        raise Failure("--diff cannot compare a profile of waiting with one of CPU time")
    args.out.parent.mkdir(parents=True, exist_ok=True)
    if not os.access(args.out.parent, os.W_OK):
        raise Failure(f"cannot write in {args.out.parent}")
    program = inferno()

    recording = Recording(saved, args.saved.stem, "") if saved else acquire(args)
    if not args.saved:
        folded.write_text(stacks.to_text(recording.profile), encoding="utf-8")
    profile = view(recording.profile, args)
    if before:
        text = stacks.difference(view(before, args), profile)
        key = f"red: a larger share than in {args.diff.stem}, blue: a smaller one"
    else:
        text = stacks.to_text(profile)
        key = "blue: Rust, orange: its standard library, yellow: the kernel and C"
    unit = "µs" if is_waiting else "samples"
    title = stacks.plain(recording.title) + ": waiting" * is_waiting + ", in spikes" * args.spikes
    # The subtitle has no room for both the spikes and the usual key.
    parts = [
        recording.details,
        f"{profile.total():,} {unit}",
        key if before or not args.spikes else "",
    ]
    subtitle = " · ".join(filter(None, parts))
    command = [program, "--colors=rust", "--deterministic", "--minwidth=0.05", "--bgcolors=#ffffff"]
    command += [f"--title={title}", f"--countname={unit}", f"--subtitle={stacks.plain(subtitle)}"]
    args.out.write_text(tools.output("inferno", command, text), encoding="utf-8")
    tools.say(f"{stacks.plain(recording.title)}: {recording.details or 'drawn again'}")
    print(args.out)


if __name__ == "__main__":
    tools.main("flamegraph.sh", flamegraph)

"""Measures keelmq, a bare server, fio and any other broker in turn; prints medians and ratios.

Any run that fails ends the comparison, so every figure comes from a run in which the broker
accepted every request.

The topic settings flush.mode and partition.groups are dropped for a peer. With a peer, fixed-rate
after many-producers runs at half of the peer's median rate. --disk-budget needs the kernel's I/O
controller, holds 2 GiB, and does not go with a peer. Where io_uring is blocked, fio uses libaio.

The bare server runs for workloads with requests under 64 KiB at acks=all, and no consumers, TLS,
neighbour or topic settings. KEELMQ_BARE names a binary to use instead of building it.
"""

import argparse
import contextlib
import json
import os
import re
import statistics
import time
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import bare
import budget
import plot
import summary
import tools
from bare import Bare
from fio import Fio, Unit
from summary import BARE, BASELINE, OWN, SINGLE, Rounds
from tools import Failure, Json

PEAK, OPEN_LOOP = "many-producers", "fixed-rate"
WORKLOADS = ["one-producer", PEAK, OPEN_LOOP, "pipelined", "batches", "async-batches", "consume"]
CLUSTER_WORKLOADS = [PEAK, "pipelined", "batches"]
MOST_REPLICAS = 3
NOT_PEERS = (OWN, SINGLE, BASELINE, BARE)
OWN_TOPIC_SETTINGS = ["flush.mode", "partition.groups"]


def parse_args() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="compare.sh",
        usage="%(prog)s [OPTIONS] [WORKLOAD ...] [-- FLAGS FOR KEELMQ BENCH]",
        description=__doc__,
        epilog="KEELMQ names the binary to use; without it, a release build is made.",
        allow_abbrev=False,
    )
    add = parser.add_argument
    add("workloads", nargs="*", metavar="WORKLOAD", help=f"default: {' '.join(WORKLOADS)}")
    add("--rounds", type=tools.positive, default=3, metavar="N", help="default: 3")
    cluster = "measure a cluster of N, beside one node and a peer of N; default workloads: "
    cluster += " ".join(CLUSTER_WORKLOADS)
    add("--nodes", type=tools.positive, default=1, metavar="N", help=cluster)
    add("--dir", type=Path, default=Path(), help="on the disk to be measured; default: .")
    add("--out", type=Path, metavar="DIR", help="for the reports; default: target/compare/TIME")
    add("--json", action="store_true", help="print JSON in place of the table")
    add("--broker-cpus", type=cpu_list, metavar="LIST", help="for keelmq and fio; default: half")
    add("--cpus", type=cpu_list, metavar="LIST", help="for the generator; default: the others")
    add("--broker-memory", metavar="SIZE", help="the memory limit of each keelmq")
    add("--baseline", type=Path, metavar="FILE", help="also measure this other build of keelmq")
    add("--rates", type=rates, metavar="N,N", help="run one workload at each, and plot its p99")
    add("--no-bare", action="store_true", help="leave the bare io_uring server out")
    stalls = "write to an image under --dir that stalls beyond N writes a second; needs root"
    add("--disk-budget", type=tools.positive, metavar="N", help=stalls)

    add = parser.add_argument_group("another broker").add_argument
    add("--peer", metavar="HOST:PORT", help="its address")
    add("--peer-tls", metavar="HOST:PORT", help="its address for workloads over TLS")
    trusted = "the authority of its certificate there; default: the system's"
    add("--peer-ca-file", type=Path, metavar="FILE", help=trusted)
    add("--peer-name", metavar="NAME", help="its name in the table; default: peer")
    add("--peer-pid", type=pids, metavar="PID,...", help="its processes, for CPU per message")
    add("--peer-dir", type=Path, metavar="DIR", help="its data, so that no run fills that disk")
    variant = "also measure it with this topic setting, such as flush.messages=1; may be repeated"
    add("--peer-config", action="append", type=setting, metavar="NAME=VALUE", help=variant)
    warm_up = "unrecorded runs before each workload, for a JVM to compile it; default: 1"
    add("--peer-warmups", type=int, choices=range(100), default=1, metavar="N", help=warm_up)

    add = parser.add_argument_group("fio").add_argument
    add("--no-fio", action="store_true", help="leave fio out")
    add("--fio-time", default="3s", metavar="TIME", help="of the commit job; default: 3s")
    add("--fio-size", default="4G", metavar="SIZE", help="of the sequential jobs; default: 4G")

    args = tools.parse_args(parser)
    details = [args.peer_name, args.peer_pid, args.peer_dir, args.peer_config, args.peer_tls]
    if not args.peer and any(details):
        parser.error("the other --peer-* options need --peer")
    if args.peer_ca_file and not args.peer_tls:
        parser.error("--peer-ca-file needs --peer-tls")
    if args.peer_ca_file and not args.peer_ca_file.is_file():
        parser.error(f"--peer-ca-file: {args.peer_ca_file} is not a file")
    if args.peer_name in (*NOT_PEERS, "fio"):
        parser.error(f"--peer-name must differ from {', '.join(map(repr, NOT_PEERS))} and 'fio'")
    if args.baseline and not (args.baseline.is_file() and os.access(args.baseline, os.X_OK)):
        parser.error(f"--baseline: {args.baseline} is not a program")
    if has_flag(args, "--nodes"):
        parser.error("--nodes goes before --")
    if args.nodes > 1 and has_flag(args, "--replication-factor"):
        parser.error(f"--nodes decides the replication factor: one on each, up to {MOST_REPLICAS}")
    if args.rates and (len(args.workloads) > 1 or has_flag(args, "--rate")):
        parser.error("--rates goes with one workload, and without --rate")
    if args.disk_budget and args.peer:
        parser.error("--disk-budget cannot hold a peer to the budget")
    return args


def has_flag(args: argparse.Namespace, name: str) -> bool:
    return any(flag.partition("=")[0] == name for flag in args.bench_flags)


def pids(text: str) -> list[int]:
    return [tools.positive(part.strip()) for part in text.split(",")]


def rates(text: str) -> list[int]:
    return sorted({tools.positive(part.strip()) for part in text.split(",")})


def cpu_list(text: str) -> list[int]:
    allowed = os.sched_getaffinity(0)
    cpus: set[int] = set()
    for part in text.split(","):
        found = re.fullmatch(r"(\d{1,5})(?:-(\d{1,5}))?", part.strip())
        span = range(int(found[1]), int(found[2] or found[1]) + 1) if found else range(0)
        if not span or not allowed.issuperset(span):
            raise argparse.ArgumentTypeError(f"expected CPUs out of {sorted(allowed)}: {text!r}")
        cpus.update(span)
    return sorted(cpus)


def setting(text: str) -> str:
    if not re.fullmatch(r"[^=]+=.+", text):
        raise argparse.ArgumentTypeError(f"expected NAME=VALUE, not {text!r}")
    return text


def split_cpus(broker: list[int] | None, load: list[int] | None) -> tuple[list[int], list[int]]:
    """Splits as `keelmq bench` does, but once, so every broker meets the same generator."""
    allowed = sorted(os.sched_getaffinity(0))

    def others(taken: list[int]) -> list[int]:
        return [cpu for cpu in allowed if cpu not in taken] or allowed

    broker = broker or (others(load) if load else allowed[: (len(allowed) + 1) // 2])
    return broker, load or others(broker)


def flags(**values: object) -> list[str]:
    """Command-line flags for the values that are set."""
    texts = {k: ",".join(map(str, v)) if isinstance(v, list) else v for k, v in values.items() if v}
    return [f"--{name.replace('_', '-')}={text}" for name, text in texts.items()]


def is_over_tls(workload: str, bench_flags: list[str]) -> bool:
    built_in = tools.ROOT / "bench" / f"{workload.lower()}.toml"
    path = built_in if "/" not in workload and built_in.is_file() else Path(workload)
    text = path.read_text("utf-8-sig", errors="replace") if path.is_file() else ""
    return "--tls" in bench_flags or bool(
        re.search(r"""(?im)^\s*tls\s*=\s*["']?(true|yes|on)""", text)
    )


def peer_port(args: argparse.Namespace, workload: str) -> list[str]:
    """The flags for the port of the peer that suits the workload."""
    if not is_over_tls(workload, args.bench_flags):
        return flags(broker=args.peer)
    if not args.peer_tls:
        raise Failure(f"{workload} is over TLS, so give --peer-tls and perhaps --peer-ca-file")
    address = args.peer_tls if "://" in args.peer_tls else f"ssl://{args.peer_tls}"
    return flags(broker=address, ca_file=args.peer_ca_file)


def brokers(args: argparse.Namespace, cpus: list[int], workload: str) -> dict[str, list[str]]:
    """Each broker's name, and the flags that point `keelmq bench` at it, in a round's order."""
    own = flags(dir=args.dir, broker_cpus=cpus, broker_memory=args.broker_memory)
    found = {OWN: own}
    if args.nodes > 1:
        found = {OWN: own + flags(nodes=args.nodes), SINGLE: own}
    if args.baseline:
        found[BASELINE] = found[OWN] + flags(broker_program=args.baseline.absolute())
    if args.peer:
        name = args.peer_name or "peer"
        found[name] = peer_port(args, workload) + flags(broker_pid=args.peer_pid, dir=args.peer_dir)
        found[name] += [f"--topic-config={it}=" for it in OWN_TOPIC_SETTINGS]
        found[name] += replication(args.nodes) if args.nodes > 1 else []
        for variant in args.peer_config or []:
            found[f"{name}, {variant}"] = found[name] + flags(topic_config=variant)
    return found


def replication(nodes: int) -> list[str]:
    """Gives a peer keelmq's replicas, and makes it refuse a write that a majority lacks."""
    replicas = min(nodes, MOST_REPLICAS)
    majority = replicas // 2 + 1
    return flags(replication_factor=replicas, topic_config=f"min.insync.replicas={majority}")


def peers(names: Iterable[str]) -> list[str]:
    """The peer as it is, and then its variants."""
    return [name for name in names if name not in NOT_PEERS]


def unique_stems(names: list[str]) -> dict[str, str]:
    """A different, harmless file name for each of `names`."""
    stems: dict[str, str] = {}
    for name in names:
        stem = re.sub(r"[^\w.]+", "-", name).strip("-.")[:80] or "unnamed"
        while stem in stems.values():
            stem += "+"
        stems[name] = stem
    return stems


@dataclass(frozen=True)
class Comparison:
    keelmq: str
    brokers: dict[str, list[str]]
    fio: Fio | None
    bare: Bare | None
    rounds: int
    peer_warmups: int
    nodes: int

    def measure(self, workload: str, bench_flags: list[str], out: Path) -> Rounds:
        out.mkdir()
        rounds = Rounds()
        stems = unique_stems([*self.brokers, BARE])
        for peer in peers(self.brokers)[:1] * self.peer_warmups:
            tools.say(f"{workload}: warming up {peer}")
            self.bench(f"{workload}, warming up {peer}", [workload, *bench_flags], peer)
        for nth in range(1, self.rounds + 1):
            for name in stems:
                if name == BARE and not self.runs_bare(rounds):
                    continue
                what = f"{workload}, round {nth} of {self.rounds}, {name}"
                text = self.bench(what, [workload, *bench_flags], name)
                report = json.loads(text)
                if summary.rate(report) <= 0:
                    raise Failure(f"{what}: no message arrived in the measured time")
                listed = report["broker"]["nodes"]
                if self.nodes > 1 and name != SINGLE and listed != self.nodes:
                    raise Failure(f"{what}: it has {listed} nodes, and --nodes is {self.nodes}")
                (out / f"{stems[name]}-{nth}.json").write_text(text)
                rounds.reports.setdefault(name, []).append(report)
                tools.say(f"{what}: {summary.rate(report):,.0f} messages/s")
                if name == OWN and self.fio and (unit := Unit.of(report["workload"])):
                    os.sync()
                    rounds.unit = unit
                    rounds.fio.append(self.fio.measure(unit, out / f"fio-{nth}.json"))

        typical = [out / f"{stems[name]}-{middle(it)}.json" for name, it in rounds.reports.items()]
        page = flags(html=out / "report.html")
        tools.output("the plots", [self.keelmq, "bench", *page, "--compare", *typical])
        return rounds

    def runs_bare(self, rounds: Rounds) -> bool:
        return self.bare is not None and bare.serves(rounds.reports[OWN][0]["workload"])

    def bench(self, what: str, load: list[str], broker: str) -> str:
        with contextlib.ExitStack() as stack:
            if self.bare and broker == BARE:
                load = without_own_broker(load) + stack.enter_context(self.bare.running())
            # One run's dirty pages and deletions must not be written during the next.
            os.sync()
            # The broker's flags come last, so that they can drop a topic setting.
            command = [self.keelmq, "bench", "--json", *flags(label=broker), *load]
            return tools.output(what, command + self.brokers.get(broker, []))


def without_own_broker(load: list[str]) -> list[str]:
    """Drops the flags that describe the keelmq which `keelmq bench` starts, with their values."""
    own = ("--broker-memory", "--broker-shards", "--broker-cpus", "--tier")
    pairs = zip(["", *load], load, strict=False)
    return [word for before, word in pairs if not word.startswith(own) and before not in own]


def middle(reports: list[Json]) -> int:
    """The number of the round with the median rate."""
    rates = [summary.rate(report) for report in reports]
    return rates.index(statistics.median_low(rates)) + 1


def half_of_the_peers_peak(measured: dict[str, Rounds]) -> int | None:
    reports = measured.get(PEAK, Rounds()).reports
    if not (names := peers(reports)):
        return None
    return max(1, round(statistics.median(map(summary.rate, reports[names[0]])) / 2))


def check_workloads(keelmq: str, workloads: list[str]) -> None:
    """Catches a mistyped name now, and not after minutes of measuring."""
    listed = tools.output("keelmq bench --list", [keelmq, "bench", "--list"])
    built_in = [line.split()[0] for line in listed.splitlines()]
    for workload in workloads:
        if workload.lower() not in built_in and not Path(workload).is_file():
            raise Failure(f"{workload!r} is neither a file nor one of {', '.join(built_in)}")


def measure_all(
    args: argparse.Namespace, keelmq: str, workloads: list[str], out: Path
) -> dict[str, Rounds]:
    broker_cpus, generator_cpus = split_cpus(args.broker_cpus, args.cpus)
    targets = {workload: brokers(args, broker_cpus, workload) for workload in workloads}
    fio = None if args.no_fio else Fio(args.dir, broker_cpus, args.fio_time, args.fio_size)
    binary = None if args.no_bare or args.nodes > 1 else bare.binary()
    limit = Bare(binary, args.dir, broker_cpus) if binary else None
    runs: dict[str, tuple[str, int | None]] = {workload: (workload, None) for workload in workloads}
    if args.rates:
        runs = {f"{workloads[0]}-{rate}": (workloads[0], rate) for rate in args.rates}
    out.mkdir(parents=True, exist_ok=True)
    measured: dict[str, Rounds] = {}
    for name, stem in unique_stems(list(runs)).items():
        workload, rate = runs[name]
        if name == OPEN_LOOP and not has_flag(args, "--rate"):
            rate = half_of_the_peers_peak(measured)
        bench_flags = args.bench_flags + flags(cpus=generator_cpus, rate=rate)
        each = Comparison(
            keelmq, targets[workload], fio, limit, args.rounds, args.peer_warmups, args.nodes
        )
        measured[name] = each.measure(workload, bench_flags, out / stem)
    return measured


def compare() -> None:
    args = parse_args()
    usual = CLUSTER_WORKLOADS if args.nodes > 1 else WORKLOADS
    workloads = list(dict.fromkeys(args.workloads)) or ([OPEN_LOOP] if args.rates else usual)
    out = args.out or tools.TARGET / "compare" / time.strftime("%Y%m%d-%H%M%S")
    if out.exists() and any(out.iterdir()):
        raise Failure(f"{out} is not empty, and reports of two comparisons must not mix")
    if not args.no_fio:
        tools.require("fio", "install the fio package, or pass --no-fio")
    keelmq = tools.keelmq()
    check_workloads(keelmq, workloads)

    with contextlib.ExitStack() as stack:
        if args.disk_budget:
            args.dir = stack.enter_context(budget.limited(args.dir, args.disk_budget))
        measured = measure_all(args, keelmq, workloads, out)

    first = next(iter(measured.values())).reports[OWN][0]
    result = {
        "rounds": args.rounds,
        "nodes": args.nodes,
        "keelmq_version": first["keelmq_version"],
        "host": first["host"],
        "workloads": [summary.summarise(rounds) for rounds in measured.values()],
    }
    as_json, as_markdown = json.dumps(result, indent=2) + "\n", summary.markdown(result)
    (out / "summary.json").write_text(as_json)
    (out / "summary.md").write_text(as_markdown, encoding="utf-8")
    if args.rates and (lines := summary.p99_lines(result)):
        (out / "p99.svg").write_text(plot.p99_by_rate(lines), encoding="utf-8")
    tools.say(f"The reports are in {out}\n")
    print(as_json if args.json else as_markdown, end="")


if __name__ == "__main__":
    tools.main("compare.sh", compare)

"""Runs a mixed load at a steady rate, with retention and compaction, and watches the broker's
memory, descriptors, disk use and latency. It fails if one of them does not stay flat, or if the
memory ever passes its limit. In a cluster, each figure is that of the node where it is highest."""

import argparse
import contextlib
import os
import re
import struct
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import broker
import cluster
import crowd
import tools
import trend
from admins import Admin, Tenant, Trimmer
from broker import Broker
from burdens import Auditor, SlowReader, connect
from cluster import Cluster
from crowd import Client, Crowd, Scene
from history import History
from readers import Bookmarks, Finder, Member, Reader
from tools import Failure
from topic import Topic
from trend import Gauge, Row
from writers import IDEMPOTENT, SYNCED, WRITTEN, Transactor, Writer

ROWS = 15
SAMPLES_IN_A_ROW = 60
MIB = 1 << 20
MEMORY_MIB = 128
SLOW_READERS = 12
INDEX_SUFFIXES = (".offsets", ".batches", ".aborts")
# In less time the page cache and the broker's own topics have not reached their sizes.
LEAST_JUDGED_S = 900

TIMED = Topic("timed", 8, retention_ms=30_000)
SIZED = Topic("sized", 4, retention_bytes=4 * MIB)
ASYNC = Topic("async", 2, is_async=True, retention_ms=30_000)
COMPACTED = Topic("compacted", 4, is_compacted=True)
TRIMMED = Topic("trimmed", 2)
HOT = Topic("hot", 1, retention_ms=10_000)
TOPICS = [TIMED, SIZED, ASYNC, COMPACTED, TRIMMED, HOT]
WIDE = Topic("wide", 2000)
BACKLOG = Topic("backlog", 1)

RSS = Gauge("RSS MiB", growth=0.03, slack=1)
DESCRIPTORS = Gauge("Descriptors", growth=0.05, slack=4)
# These three leave out the offset indexes, which shed a file of 4 MiB only once in 120,000 batches.
DISK = Gauge("Disk MiB", growth=0.05, slack=1)
OFFSETS = Gauge("Offsets MiB", growth=0.15, slack=1)
TRANSACTIONS = Gauge("Transactions MiB", growth=0.15, slack=1)
INDEXES = Gauge("Indexes MiB")
LARGEST_INDEX = Gauge("Largest MiB", ceiling=8)
P99 = Gauge("p99 ms", growth=0.5, slack=1)
ACKS = Gauge("Acks/s")
CPU_PRESSURE = Gauge("CPU pressure %")


def parse_args() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="soak.sh", description=__doc__, epilog="KEELMQ names the binary [default: build it]."
    )
    parser.add_argument(
        "--seconds",
        type=tools.positive,
        default=1800,
        help=f"a run of less than {LEAST_JUDGED_S} is shown and not judged [default: 1800]",
    )
    parser.add_argument(
        "--rate",
        type=tools.positive,
        default=1000,
        help="messages a second outside transactions [default: 1000]",
    )
    parser.add_argument("--nodes", type=int, choices=[1, 3], default=1, help="[default: 1]")
    parser.add_argument("--dir", type=Path, default=Path(), help="for scratch data [default: .]")
    return parser.parse_args()


class Passerby(Client):
    """Connects, and goes: in silence, in the middle of a request, before its reply or after it."""

    API_VERSIONS = struct.pack(">ihhih", 10, 18, 0, 1, -1)

    def step(self) -> None:
        since = self.history.now
        with connect(self.dice.choice(self.scene.brokers)) as connection:
            request = self.API_VERSIONS[: self.dice.choice([0, 7, None, None])]
            connection.sendall(request)
            if request == self.API_VERSIONS and self.dice.random() < 0.5 and connection.recv(4096):
                self.served["all"] = since
        self.history.add("connection")
        self.rest(0.05)


class Watch:
    """Takes the broker's measures."""

    def __init__(self, scene: Scene, nodes: Cluster | None) -> None:
        self.scene, self.nodes, self.logs = scene, nodes, scene.broker.data / "logs"
        self.own_logs: dict[str, Gauge] = {}
        self.latencies_s: list[float] = []

    @contextlib.contextmanager
    def creating(self, gauge: Gauge) -> Iterator[None]:
        """The logs that appear during the block are one of the broker's own topics."""
        before = set(self.logs.iterdir())
        yield
        self.settle()
        if not (new := set(self.logs.iterdir()) - before):
            raise Failure(f"found no logs to measure for {gauge.name}")
        self.own_logs |= dict.fromkeys((it.name for it in new), gauge)

    def settle(self) -> None:
        if self.nodes:
            self.nodes.await_health()

    def leader_of(self, topic: Topic) -> Broker:
        return self.nodes.leader_of(topic.topic) if self.nodes else self.scene.broker

    def sample(self, subject: Broker) -> dict[Gauge, float]:
        figures: dict[Gauge, float] = {
            RSS: subject.status_bytes("VmRSS") / MIB,
            DESCRIPTORS: len(os.listdir(f"/proc/{subject.process.pid}/fd")),
        } | dict.fromkeys([DISK, OFFSETS, TRANSACTIONS], 0)
        indexes: defaultdict[tuple[str, str], float] = defaultdict(float)
        for directory, name, size_mib in files(subject.data):
            if name.endswith(INDEX_SUFFIXES):
                indexes[directory, name.partition("-")[0]] += size_mib
                continue
            figures[DISK] += size_mib
            if gauge := self.own_logs.get(os.path.basename(directory)):
                figures[gauge] += size_mib
        sizes_mib = [0, *indexes.values()]
        return figures | {INDEXES: sum(sizes_mib), LARGEST_INDEX: max(sizes_mib)}

    def row(self, clients: Crowd, seconds: float) -> Row:
        began, acks, stalls = time.monotonic(), self.scene.history.counts["ack"], stalled_s()
        samples: list[dict[Gauge, float]] = []
        self.latencies_s.clear()
        while not self.latencies_s or time.monotonic() < began + seconds:
            time.sleep(max(seconds / SAMPLES_IN_A_ROW, 0.1))
            clients.require_health()
            samples += map(self.sample, self.scene.brokers)
            if time.monotonic() > began + seconds + broker.PATIENCE_S:
                raise Failure(f"no record has been acknowledged in {broker.PATIENCE_S} s")
        elapsed_s = time.monotonic() - began
        row = {gauge: max(sample[gauge] for sample in samples) for gauge in samples[0]}
        row[P99] = 1000 * trend.percentile(self.latencies_s, 0.99)
        row[ACKS] = (self.scene.history.counts["ack"] - acks) / elapsed_s
        return row | {it: 100 * (now - stalls[it]) / elapsed_s for it, now in stalled_s().items()}


def files(root: Path) -> Iterator[tuple[str, str, float]]:
    """Each file's directory and name, and the MiB that it takes. Any of them may go meanwhile."""
    for directory, _, names in os.walk(root):
        for name in names:
            with contextlib.suppress(FileNotFoundError):
                yield directory, name, os.stat(os.path.join(directory, name)).st_blocks * 512 / MIB


def stalled_s() -> dict[Gauge, float]:
    """For how long some task on the machine has waited for a CPU, if the kernel tells."""
    try:
        some_us, *_ = re.findall(r"total=(\d+)", Path("/proc/pressure/cpu").read_text())
    except OSError:
        return {}
    return {CPU_PRESSURE: int(some_us) / 1e6}


def gather(scene: Scene, watch: Watch, rate: int) -> list[Client]:
    admin = Admin(scene, "admin")
    with watch.creating(OFFSETS):
        first = Bookmarks(admin, "first", TIMED.places())
        admin.insist(first.recall)
        first.consumer.close()
    with watch.creating(TRANSACTIONS):
        # A long id makes for large records, and so for many compactions.
        transactor = Transactor(scene, "transactor", [SIZED, COMPACTED], 30, id_bytes=500)
        admin.insist(transactor.begin_afresh)
    for topic in [*TOPICS, WIDE, BACKLOG]:
        admin.create(topic)
    watch.settle()
    leader = watch.leader_of(BACKLOG)
    slow_readers = [SlowReader(scene, it, BACKLOG, leader) for it in range(SLOW_READERS)]
    slow_readers[0].fill()

    timed = Writer(scene, "synced", [TIMED], SYNCED, rate * 0.4)
    timed.on_ack = watch.latencies_s.append
    return [
        timed,
        Writer(scene, "written", [ASYNC, TRIMMED], WRITTEN, rate * 0.1),
        Writer(scene, "idempotent", [SIZED, COMPACTED], IDEMPOTENT, rate * 0.2),
        # One partition gets enough batches for its index to shed files.
        Writer(scene, "hot", [HOT], SYNCED | {"batch.num.messages": 1}, rate * 0.3),
        transactor,
        Reader(scene, "committed", [SIZED, COMPACTED], is_read_committed=True),
        Reader(scene, "uncommitted", [ASYNC, TRIMMED], is_read_committed=False),
        *(Member(scene, "classic", it, TIMED, Member.CLASSIC, 0.1) for it in range(2)),
        *(Member(scene, "modern", it, SIZED, Member.KIP_848, 0.1) for it in range(2)),
        Finder(scene, TOPICS),
        Trimmer(scene, TRIMMED),
        Tenant(scene),
        Passerby(scene, "passerby"),
        Auditor(scene, [*TOPICS, WIDE]),
        *slow_readers,
    ]


@contextlib.contextmanager
def serving(binary: str, directory: Path, count: int) -> Iterator[Watch]:
    """A single node has two shards, and each node of a cluster has one."""
    flags, history = ["--memory", f"{MEMORY_MIB}MiB"], History(None)
    if count == 1:
        cpus = sorted(os.sched_getaffinity(0))
        with broker.prepared(binary, directory / "data", directory / "broker.log") as subject:
            subject.launch(["--cpus", f"{cpus[0]},{cpus[-1]}", *flags])
            subject.require_start()
            yield Watch(Scene(subject, history, seed=0), None)
        return
    with (
        cluster.on_loopback(count) as sites,
        cluster.prepared(binary, directory, sites, flags) as nodes,
    ):
        cluster.spread_over_cpus(nodes, 1)
        nodes.found()
        yield Watch(Scene(nodes.nodes[0], history, seed=0, peers=nodes.nodes[1:]), nodes)


def soak(watch: Watch, seconds: int, rate: int) -> tuple[list[Row], float]:
    """Also returns the peak of the RSS, in MiB."""
    scene = watch.scene
    rows: list[Row] = []
    with crowd.working(scene, gather(scene, watch, rate)) as clients:
        clients.await_service()
        for number in range(1, ROWS + 1):
            rows.append(watch.row(clients, seconds / ROWS))
            if number == 1:
                print(trend.heading(rows[0]))
            print(trend.line(number * seconds / ROWS / 60, rows[-1]), flush=True)
        clients.await_service()
    clients.require_health()
    peak_mib = max(it.status_bytes("VmHWM") for it in scene.brokers) / MIB
    for subject in scene.brokers:
        subject.stop()
        if complaints := subject.complaints():
            raise Failure(f"the broker logged {complaints[0]}")
    return rows, peak_mib


def run() -> None:
    args, binary = parse_args(), tools.keelmq()
    with (
        tempfile.TemporaryDirectory(dir=args.dir, prefix="keelmq-soak-") as scratch,
        serving(binary, Path(scratch), args.nodes) as watch,
    ):
        rows, peak_mib = soak(watch, args.seconds, args.rate)
    history = watch.scene.history
    done = {"ack": "records", "committed": "transactions", "marked": "offset commits"}
    done |= {"lookup": "look-ups", "connection": "brief connections", "delete": "deleted topics"}
    done |= {"description": "descriptions of everything", "slow fetch": "slow fetches"}
    print("\n" + ", ".join(f"{history.counts[event]:,} {name}" for event, name in done.items()))
    print(f"The RSS peaked at {peak_mib:.1f} MiB, of {MEMORY_MIB}.")
    if args.seconds < LEAST_JUDGED_S:
        print(f"Not judged: that takes at least {LEAST_JUDGED_S} s.")
        return
    verdicts = trend.judge(rows)
    print(*verdicts, sep="\n")
    if peak_mib > MEMORY_MIB:
        raise Failure("the broker has taken more than its --memory")
    if grown := [verdict.gauge.name for verdict in verdicts if not verdict.is_flat]:
        raise Failure(f"not flat: {', '.join(grown)}")


if __name__ == "__main__":
    crowd.main("soak.sh", run)

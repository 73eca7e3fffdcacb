"""How spikes.sh brings about each cause.

Each function sets up its own broker or cluster, and then yields the outcome of one trial after
another. Closing it removes all that it has made.
"""

import contextlib
import itertools
import socket
import struct
import sys
import time
from collections.abc import Callable, Generator, Iterator
from dataclasses import dataclass
from pathlib import Path

import broker
import cgroups
import cluster
import image
import tools
import trials
from broker import HOST, PATIENCE_S, Broker
from cluster import Cluster, Node
from tools import Failure
from trials import Outcome, Run
from wire import head, string

Trials = Generator[Outcome, None, None]

HOLD_S = 0.4
PAUSE_S = 0.6
# A node that is silent for half a second counts as down.
FOLLOWER_PAUSE_S = 0.25
PERIOD_US = 200_000
# The least quota that the kernel takes.
TIGHT_QUOTA_US = 1000
BENCH_CLIENT_ID = "keelmq-bench"
NEIGHBOUR_ID, NEIGHBOUR_TOPIC = "noisy-client", "noisy-topic"
NEIGHBOUR_PARTITIONS, NEIGHBOUR_CONNECTIONS = 80_000, 2
# Together these are twice the request buffers of a shard that has 64 MiB.
HOLDERS, HELD_BYTES = 128, 64 << 10
SPIN = "import time\nend = time.monotonic() + {}\nwhile time.monotonic() < end: pass"


@dataclass(frozen=True)
class Rig:
    binary: str
    directory: Path
    broker_cpu: int
    # The first is the generator's. The script takes the rest, if there are more.
    other_cpus: list[int]

    def flags(self, memory: str) -> list[str]:
        return [f"--cpus={self.broker_cpu}", f"--memory={memory}"]

    @contextlib.contextmanager
    def broker(self, disk: Path | None = None, memory: str = "64MiB") -> Iterator[Broker]:
        data, log = (disk or self.directory) / "data", self.directory / "broker.log"
        with broker.prepared(self.binary, data, log) as subject:
            subject.launch(self.flags(memory))
            subject.require_start()
            yield subject

    @contextlib.contextmanager
    def cluster(self) -> Iterator[Cluster]:
        with (
            cluster.on_loopback(3) as sites,
            cluster.prepared(self.binary, self.directory, sites, self.flags("128MiB")) as subject,
        ):
            subject.found()
            yield subject

    def bench(
        self, subject: Broker, *flags: str, may_fail: bool = False
    ) -> contextlib.AbstractContextManager[Run]:
        return trials.benchmark(subject, self.other_cpus, *flags, may_fail=may_fail)


def slow_sync(rig: Rig) -> Trials:
    """The broker's own file system, on a loop device, is frozen for 0.4 s."""
    with image.mounted("ext4", rig.directory) as disk, rig.broker(disk.root) as subject:
        while True:
            with rig.bench(subject) as run, run.injecting(), disk.frozen():
                time.sleep(HOLD_S)
            yield run.judge("slow_sync")


def busy_neighbour(rig: Rig) -> Trials:
    """Another client fetches 80,000 partitions in each request, on 2 connections, for 0.4 s."""
    request = wide_fetch()
    with rig.broker(memory="1GiB") as subject:
        subject.ask("topic", "create", NEIGHBOUR_TOPIC, f"--partitions={NEIGHBOUR_PARTITIONS}")
        while True:
            with (
                connections(subject, NEIGHBOUR_CONNECTIONS) as neighbours,
                rig.bench(subject) as run,
                run.injecting(),
            ):
                flood(neighbours, request, HOLD_S)
            yield run.judge("busy_neighbour", client_id=NEIGHBOUR_ID, topic=NEIGHBOUR_TOPIC)


def paused(rig: Rig) -> Trials:
    """The broker is stopped with SIGSTOP for 0.6 s."""
    with rig.broker() as subject:
        while True:
            with rig.bench(subject) as run, run.injecting(), subject.paused():
                time.sleep(PAUSE_S)
            yield run.judge("paused")


def cpu_quota(rig: Rig) -> Trials:
    """The quota of the broker's own control group falls from 2 cores to 1 ms in 200, for 0.4 s."""
    # Several stalls in a row make a shard pace its commits, which outlasts the trial and is a
    # cause of its own. So each trial has a new broker.
    while True:
        with cgroups.created("cpu", "spikes") as group, rig.broker() as subject:
            group.limit_cpu(2 * PERIOD_US, PERIOD_US)
            group.add(subject.process.pid)
            with rig.bench(subject) as run, run.injecting():
                group.limit_cpu(TIGHT_QUOTA_US, PERIOD_US)
                try:
                    time.sleep(HOLD_S)
                finally:
                    group.limit_cpu(2 * PERIOD_US, PERIOD_US)
        yield run.judge("cpu_quota")


def cpu_contention(rig: Rig) -> Trials:
    """A real-time process spins on the shard's CPU for 0.4 s."""
    taskset, chrt = (tools.require(it, "install util-linux") for it in ("taskset", "chrt"))
    command = [taskset, "--cpu-list", str(rig.broker_cpu), chrt, "--fifo", "1"]
    command += [sys.executable, "-S", "-c", SPIN.format(HOLD_S)]
    with rig.broker() as subject:
        while True:
            with rig.bench(subject) as run, run.injecting():
                tools.output("the busy process", command)
            yield run.judge("cpu_contention")


def memory_budget(rig: Rig) -> Trials:
    """128 half-sent requests hold the buffers for 0.4 s, while the benchmark sends 32 KiB each."""
    start = head(api_key=0, version=3, body_bytes=HELD_BYTES, client_id=NEIGHBOUR_ID)
    half = start.ljust(HELD_BYTES // 2, b"\0")
    with rig.broker() as subject:
        while True:
            with (
                rig.bench(subject, "--size=32KiB", "--rate=200") as run,
                run.injecting(),
                connections(subject, HOLDERS) as holders,
            ):
                for holder in holders:
                    holder.sendall(half)
                time.sleep(HOLD_S)
            yield run.judge("memory_budget")


def client_quota(rig: Rig) -> Trials:
    """The benchmark's client id gets a twentieth of its byte rate as a quota, for 0.4 s."""
    client = f"--for-client={BENCH_CLIENT_ID}"
    with rig.broker() as subject:
        while True:
            with rig.bench(subject) as run, run.injecting():
                subject.ask("quota", "set", client, "producer_byte_rate=50KiB")
                time.sleep(HOLD_S)
                subject.ask("quota", "remove", client)
            yield run.judge("client_quota", client_id=BENCH_CLIENT_ID)


def slow_follower(rig: Rig) -> Trials:
    """One follower of three replicas is stopped for 0.25 s, with min.insync.replicas=3."""
    flags = ["--replication-factor=3", "--topic-config=min.insync.replicas=3"]
    with rig.cluster() as subject:
        nodes, entry = nodes_by_id(subject), subject.nodes[0]
        for trial in itertools.count():
            earlier = topics_of(entry)
            with rig.bench(entry, *flags) as run:
                follower = sorted(nodes.keys() - {new_leader(entry, earlier)})[trial % 2]
                with run.injecting(), nodes[follower].paused():
                    time.sleep(FOLLOWER_PAUSE_S)
            yield run.judge("slow_follower", follower)
            subject.await_health()


def election(rig: Rig) -> Trials:
    """The leader of three replicas gets SIGTERM, and hands over."""
    with rig.cluster() as subject:
        nodes, entry = nodes_by_id(subject), subject.nodes[0]
        while True:
            earlier = topics_of(entry)
            with rig.bench(entry, "--replication-factor=3", may_fail=True) as run:
                leader = nodes[new_leader(entry, earlier)]
                with run.injecting():
                    leader.stop()
            yield run.judge("election")
            leader.start()
            subject.await_health()


def generator(rig: Rig) -> Trials:
    """keelmq bench is stopped with SIGSTOP for 0.6 s."""
    with rig.broker() as subject:
        while True:
            with rig.bench(subject) as run, run.injecting(), tools.stopped(run.process):
                time.sleep(PAUSE_S)
            yield run.judge("generator")


def calm(rig: Rig) -> Trials:
    """Nothing is injected, and no spike may have a cause."""
    with rig.broker() as subject:
        while True:
            with rig.bench(subject) as run:
                pass
            yield Outcome("wrong", run.failure) if run.failure else trials.judge_calm(run.spikes)


CAUSES: dict[str, Callable[[Rig], Trials]] = {
    it.__name__: it
    for it in (
        # It goes first, before the others have left the disk any work.
        calm,
        slow_sync,
        busy_neighbour,
        paused,
        cpu_quota,
        cpu_contention,
        memory_budget,
        client_quota,
        slow_follower,
        election,
        generator,
    )
}
NEEDS_ROOT_FOR = {
    "slow_sync": "a loop device",
    "cpu_quota": "a control group",
    "cpu_contention": "a real-time priority",
}


def nodes_by_id(subject: Cluster) -> dict[int, Node]:
    return {it["id"]: subject.at(it["address"]) for it in subject.nodes[0].status()["nodes"]}


def topics_of(subject: Broker) -> set[str]:
    return {it["topic"] for it in subject.ask("topic", "list")}


def new_leader(subject: Broker, earlier_topics: set[str]) -> int:
    """The node that leads the one partition of the benchmark that is running."""
    new = topics_of(subject) - earlier_topics
    if len(new) != 1:
        raise Failure(f"expected the benchmark's one topic, and found {sorted(new)}")
    return int(subject.ask("topic", "describe", *new)[0]["partitions"][0]["leader"])


@contextlib.contextmanager
def connections(subject: Broker, count: int) -> Iterator[list[socket.socket]]:
    with contextlib.ExitStack() as stack:
        opened = (socket.create_connection((HOST, subject.port), PATIENCE_S) for _ in range(count))
        yield [stack.enter_context(it) for it in opened]


def wide_fetch() -> bytes:
    """A Fetch v4 that does not wait. Neither decoding it nor replying to it is cut into slices."""
    # The replica, the longest wait, the least and most bytes, the isolation and the topics.
    body = struct.pack(">iiiibi", -1, 0, 0, 1 << 20, 0, 1) + string(NEIGHBOUR_TOPIC)
    body += struct.pack(">i", NEIGHBOUR_PARTITIONS)
    body += b"".join(struct.pack(">iqi", it, 0, 1 << 20) for it in range(NEIGHBOUR_PARTITIONS))
    return head(api_key=1, version=4, body_bytes=len(body), client_id=NEIGHBOUR_ID) + body


def flood(sockets: list[socket.socket], request: bytes, seconds: float) -> None:
    """Keeps a request in flight on each socket for that long."""
    end = time.monotonic() + seconds
    for it in sockets:
        it.sendall(request)
    for it in itertools.takewhile(lambda _: time.monotonic() < end, itertools.cycle(sockets)):
        skip_reply(it)
        it.sendall(request)
    for it in sockets:
        skip_reply(it)


def skip_reply(connection: socket.socket) -> None:
    with connection.makefile("rb") as reply:
        size = int.from_bytes(reply.read(4), "big")
        if not size or len(reply.read(size)) < size:
            raise Failure("the broker has closed the neighbour's connection")

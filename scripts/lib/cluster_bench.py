"""Measures a cluster on loopback: how long a producer waits when its leader goes, what moving
replicas does to its latency, and what idle topics cost."""

import argparse
import contextlib
import itertools
import os
import signal
import statistics
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from confluent_kafka import KafkaError, KafkaException, Message, Producer
from confluent_kafka.admin import AdminClient, NewTopic  # type: ignore[attr-defined]

import cluster
import crowd
import tools
from broker import PATIENCE_S
from cluster import Cluster, Node
from crowd import Settings
from tools import Failure

NODES = 3
MIB = 1 << 20
TOPIC = "failover"
SEND_INTERVAL_S = 0.002
# How long acknowledgements are watched before a fault, and after the leader has gone.
WATCH_S = 0.5
TOPICS_IN_A_REQUEST = 500
STORED_LOGS = 16
SIGNALS = {"kill -9": signal.SIGKILL, "SIGTERM": signal.SIGTERM}


def parse_args() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="cluster-bench.sh",
        description=__doc__,
        epilog="KEELMQ names the binary [default: build it].",
    )
    common = argparse.ArgumentParser(add_help=False)
    common.add_argument("--shards", type=tools.positive, default=1, help="of a node [default: 1]")
    common.add_argument("--memory", default="160MiB", help="of a node [default: 160MiB]")
    common.add_argument("--dir", type=Path, default=Path(), help="for scratch data [default: .]")
    common.set_defaults(nodes=NODES)
    producing = argparse.ArgumentParser(add_help=False, parents=[common])
    producing.add_argument(
        "-X",
        dest="settings",
        type=setting,
        action="append",
        default=[],
        metavar="NAME=VALUE",
        help="a setting of librdkafka, which otherwise has its defaults",
    )
    modes = parser.add_subparsers(required=True, metavar="MODE")

    mode = modes.add_parser("failover", parents=[producing], help="the gap in acknowledgements")
    mode.set_defaults(measure=measure_failover)
    mode.add_argument("--trials", type=tools.positive, default=11, help="a signal [default: 11]")

    mode = modes.add_parser("moves", parents=[producing], help="latency while replicas move")
    mode.set_defaults(measure=measure_moves, nodes=NODES + 1)
    mode.add_argument("--mib", type=tools.positive, default=1024, help="stored [default: 1024]")
    mode.add_argument("--rounds", type=tools.positive, default=3, help="[default: 3]")

    mode = modes.add_parser("idle", parents=[common], help="memory, CPU and elections")
    mode.set_defaults(measure=measure_idle)
    mode.add_argument("--topics", type=tools.positive, default=10_000, help="[default: 10000]")
    mode.add_argument(
        "--seconds",
        type=tools.positive,
        default=15,
        help="to let the nodes settle, and then as many to measure [default: 15]",
    )
    return parser.parse_args()


def setting(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not equals or name in ("bootstrap.servers", "metadata.broker.list"):
        raise argparse.ArgumentTypeError(
            "expected NAME=VALUE, for a setting other than the brokers"
        )
    return name, value


def create_topics(admin: AdminClient, names: list[str]) -> None:
    for start in range(0, len(names), TOPICS_IN_A_REQUEST):
        topics = [NewTopic(name, 1, NODES) for name in names[start : start + TOPICS_IN_A_REQUEST]]
        for reply in admin.create_topics(topics, operation_timeout=PATIENCE_S).values():
            reply.result()


def connection(subject: Cluster) -> Settings:
    return {"bootstrap.servers": subject.addresses, "log_level": 0}


def busiest(subject: Cluster) -> tuple[Node, int]:
    """The node that leads the most partitions, and how many."""
    most = max(subject.nodes[0].status()["nodes"], key=lambda it: int(it["leads"]))
    return subject.at(most["address"]), most["leads"]


class Stream:
    """A producer that sends at a steady rate, and notes when it is acknowledged."""

    def __init__(self, settings: Settings) -> None:
        self.producer = Producer(settings)
        self.acked_at: list[float] = []
        self.latencies_s: list[float] = []
        self.newest_acked_was_sent_at = 0.0
        self.errors: Counter[str] = Counter()

    def flow(self, seconds: float) -> None:
        """Sends for that long, and until a record that was sent after that is acknowledged."""
        end = time.monotonic() + seconds
        while self.newest_acked_was_sent_at < end:
            if time.monotonic() > end + PATIENCE_S:
                raise Failure(f"no acknowledgement in {PATIENCE_S} s; errors: {dict(self.errors)}")
            self.step()

    def step(self) -> None:
        sent_at = time.monotonic()

        def answered(error: KafkaError | None, _message: Message) -> None:
            if error:
                self.errors[error.name()] += 1
            else:
                self.acked_at.append(time.monotonic())
                self.latencies_s.append(self.acked_at[-1] - sent_at)
                self.newest_acked_was_sent_at = sent_at

        self.producer.produce(TOPIC, bytes(100), partition=0, on_delivery=answered)
        while time.monotonic() < sent_at + SEND_INTERVAL_S:
            self.producer.poll(0.001)

    def take_gap_ms(self) -> float:
        """The longest time without an acknowledgement since the last call."""
        gap_s = max((b - a for a, b in itertools.pairwise(self.acked_at)), default=0)
        del self.acked_at[:-1]
        return gap_s * 1000


def fail_over(subject: Cluster, stream: Stream, number: signal.Signals) -> tuple[float, float]:
    """The longest gaps before the leader gets the signal, and after."""
    leader = subject.leader_of(TOPIC)
    stream.flow(0)
    stream.take_gap_ms()
    stream.flow(WATCH_S)
    calm_ms = stream.take_gap_ms()
    leader.process.send_signal(number)
    deadline = time.monotonic() + PATIENCE_S
    while leader.process.poll() is None and time.monotonic() < deadline:
        stream.step()
    stream.flow(WATCH_S)
    gap_ms = stream.take_gap_ms()
    if left := stream.producer.flush(PATIENCE_S):
        raise Failure(f"{left} records have had no answer in {PATIENCE_S} s")
    if number == signal.SIGTERM:
        leader.require_clean_exit()
    leader.start()
    return calm_ms, gap_ms


def measure_failover(subject: Cluster, args: argparse.Namespace) -> None:
    create_topics(AdminClient(connection(subject)), [TOPIC])
    gaps_ms: dict[str, list[float]] = {name: [] for name in ["none", *SIGNALS]}
    errors: dict[str, Counter[str]] = {name: Counter() for name in gaps_ms}
    for _, (name, number) in itertools.product(range(args.trials), SIGNALS.items()):
        subject.await_health()
        stream = Stream(connection(subject) | dict(args.settings))
        calm_ms, gap_ms = fail_over(subject, stream, number)
        tools.say(f"{name}: {gap_ms:.0f} ms {dict(stream.errors) or ''}")
        gaps_ms["none"].append(calm_ms)
        gaps_ms[name].append(gap_ms)
        errors[name] += stream.errors
    print("| Fault | Trials | Least gap, ms | Median gap, ms | Longest gap, ms | Failed records |")
    print("|---|---|---|---|---|---|")
    for name, gaps in gaps_ms.items():
        figures = [len(gaps), min(gaps), statistics.median(gaps), max(gaps), errors[name].total()]
        print(f"| {name} | {' | '.join(f'{figure:.0f}' for figure in figures)} |")


def fill(subject: Cluster, mib: int) -> None:
    topic = NewTopic("stored", STORED_LOGS, NODES, config={"partition.groups": str(STORED_LOGS)})
    admin = AdminClient(connection(subject))
    admin.create_topics([topic], operation_timeout=PATIENCE_S)["stored"].result()
    producer, value = Producer(connection(subject)), os.urandom(MIB // STORED_LOGS)
    for _ in range(mib):
        for partition in range(STORED_LOGS):
            producer.produce("stored", value, partition=partition)
        if producer.flush(PATIENCE_S):
            raise Failure(f"the cluster has taken no records for {PATIENCE_S} s")


def measure_moves(subject: Cluster, args: argparse.Namespace) -> None:
    """In each round one of four nodes is drained, and then takes its share again."""
    create_topics(AdminClient(connection(subject)), [TOPIC])
    fill(subject, args.mib)
    stream = Stream(connection(subject) | {"linger.ms": 0} | dict(args.settings))
    latencies_s: dict[str, list[float]] = {"at rest": [], "during moves": []}
    moving_s = 0.0

    def move(node: Node) -> None:
        number = str(
            next(it["id"] for it in node.status()["nodes"] if it["address"] == node.address)
        )
        for command in (["drain", number], ["drain", number, "--cancel"], ["rebalance"]):
            node.administer(*command)

    for node in itertools.islice(itertools.cycle(subject.nodes), args.rounds):
        subject.await_health()
        stream.flow(WATCH_S)
        stream.latencies_s = []
        began = time.monotonic()
        with ThreadPoolExecutor(1) as pool:
            job = pool.submit(move, node)
            while not job.done():
                stream.step()
        job.result()
        took_s = time.monotonic() - began
        moving_s += took_s
        stream.flow(0)
        latencies_s["during moves"] += stream.latencies_s
        stream.flow(WATCH_S)
        stream.latencies_s = []
        stream.flow(took_s)
        latencies_s["at rest"] += stream.latencies_s
    print("| When | Records | p50, ms | p99, ms | p99.9, ms |\n|---|---|---|---|---|")
    for name, samples in latencies_s.items():
        cuts = statistics.quantiles(samples, n=1000, method="inclusive")
        figures = " | ".join(f"{cuts[it - 1] * 1000:.2f}" for it in (500, 990, 999))
        print(f"| {name} | {len(samples)} | {figures} |")
    failed = stream.errors.total()
    print(f"\nA round took {moving_s / args.rounds:.1f} s, and {failed} records failed.")


def cpu_s(node: Node) -> float:
    after_name = Path(f"/proc/{node.process.pid}/stat").read_text().rpartition(")")[2].split()
    user, system = after_name[11:13]
    return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")


def measure_idle(subject: Cluster, args: argparse.Namespace) -> None:
    began = time.monotonic()
    create_topics(AdminClient(connection(subject)), [f"idle-{n}" for n in range(args.topics)])
    subject.await_health()
    print(f"{args.topics} topics were created and in sync in {time.monotonic() - began:.1f} s.\n")

    time.sleep(args.seconds)
    before_s = [cpu_s(node) for node in subject.nodes]
    time.sleep(args.seconds)
    print("| Node | RSS, MiB | Peak RSS, MiB | CPU, % of a core |\n|---|---|---|---|")
    for node, was_s in zip(subject.nodes, before_s, strict=True):
        rss, peak = (node.status_bytes(field) / MIB for field in ("VmRSS", "VmHWM"))
        percent = (cpu_s(node) - was_s) / args.seconds * 100
        print(f"| {node.name} | {rss:.1f} | {peak:.1f} | {percent:.2f} |")

    victim, led = busiest(subject)
    began = time.monotonic()
    victim.kill()
    for node in subject.running:
        await_leaders(subject, node, victim)
    took_s = time.monotonic() - began
    peak = max(node.status_bytes("VmHWM") for node in subject.running) / MIB
    print(f"\nAfter kill -9 of {victim.name}, which led {led}, both other nodes named a leader for")
    print(f"every partition within {took_s:.1f} s. Their peak RSS was then {peak:.1f} MiB.")


def await_leaders(subject: Cluster, witness: Node, dead: Node) -> None:
    def all_have_one() -> bool:
        status = witness.status()
        still_led = sum(it["leads"] for it in status["nodes"] if it["address"] == dead.address)
        if still_led or status["leaderless_count"]:
            # Listing every topic takes the nodes' time too.
            time.sleep(0.2)
            return False
        return True

    subject.until("all partitions had a leader", all_have_one)


@contextlib.contextmanager
def founded(binary: str, args: argparse.Namespace) -> Iterator[Cluster]:
    with (
        tempfile.TemporaryDirectory(dir=args.dir, prefix="keelmq-cluster-") as directory,
        cluster.on_loopback(args.nodes) as sites,
        cluster.prepared(binary, Path(directory), sites, ["--memory", args.memory]) as subject,
    ):
        cluster.spread_over_cpus(subject, args.shards)
        subject.found()
        yield subject


def run() -> None:
    args = parse_args()
    with founded(tools.keelmq(), args) as subject:
        try:
            args.measure(subject, args)
        except KafkaException as error:
            raise Failure(f"the client has failed: {error.args[0].str()}") from None


if __name__ == "__main__":
    crowd.main("cluster-bench.sh", run)

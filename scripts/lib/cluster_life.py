"""Takes a single node through a cluster's life on loopback, under real clients that never stop. It
grows to three nodes and to five; one is wiped, one is drained, the founder is removed, and the rest
are restarted in turn. The checker in tests/history then judges what the clients saw."""

import argparse
import contextlib
import shutil
import time
from collections import Counter
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import cluster
import crowd
import rounds
import tools
from admins import Admin
from broker import PATIENCE_S, Broker
from cluster import Cluster, Node
from cluster_faults import ASYNC, COMPACTED, PLAIN, TOPICS, bystanders
from crowd import Crowd, Scene
from tools import Failure, Json
from topic import Topic
from writers import IDEMPOTENT, Transactor, Writer

TIERED = Topic("tiered", 2, is_tiered=True)
ALL_TOPICS = [*TOPICS, TIERED]


def parse_args() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="cluster-life.sh", description=__doc__, epilog=rounds.EPILOG
    )
    parser.add_argument(
        "--first", metavar="BINARY", help="an earlier release for the single node [default: this]"
    )
    parser.add_argument(
        "--seconds",
        type=tools.count,
        default=5,
        help="of load before the first step, for compaction and uploads [default: 5]",
    )
    rounds.add_arguments(parser)
    return parser.parse_args()


class Operator:
    """Does each job as docs/cluster.md says."""

    def __init__(self, founder: Node, clients: Crowd) -> None:
        self.members, self.clients = Cluster([founder]), clients
        self.done: Counter[str] = Counter()

    @contextlib.contextmanager
    def job(self, name: str) -> Iterator[None]:
        began = time.monotonic()
        yield
        self.members.await_health()
        self.members.nodes[0].administer("rebalance")
        self.members.await_health()
        self.clients.await_service()
        for node in self.members.nodes:
            for complaint in node.complaints():
                raise Failure(f"{node.name} logged {complaint}")
        holds = " ".join(str(self.row(node)["holds"]) for node in self.members.nodes)
        tools.say(f"{name}: {time.monotonic() - began:.1f} s; the nodes hold {holds} partitions")
        self.done[name] += 1

    def row(self, node: Node) -> Json:
        return dict(next(it for it in node.status()["nodes"] if it["address"] == node.address))

    def found(self, single: Broker) -> None:
        with self.job("foundings"):
            single.stop()
            self.members.found()

    def add(self, nodes: list[Node]) -> None:
        with self.job("growths"):
            for node in nodes:
                node.start()
            self.members = Cluster([*self.members.nodes, *nodes])
        if idle := [node.name for node in nodes if not self.row(node)["holds"]]:
            raise Failure(f"no replica has moved to {idle}")

    def wipe(self, node: Node) -> None:
        with self.job("wipes"):
            node.wipe()
            node.start()

    def drain(self, node: Node) -> None:
        with self.job("drains"):
            node.administer("drain", str(self.row(node)["id"]))
        if self.row(node)["holds"]:
            raise Failure(f"{node.name} is drained, and still has replicas")

    def remove(self, node: Node) -> None:
        with self.job("removals"):
            number, node.is_meant_to_run = self.row(node)["id"], False
            self.members = Cluster([it for it in self.members.nodes if it != node])
            self.members.nodes[0].administer("remove", str(number))
            node.process.wait(PATIENCE_S)

    def restart(self, node: Node) -> None:
        with self.job("restarts"):
            self.members.until(f"{node.name} could stop", lambda: self.row(node)["may_stop"])
            node.stop()
            node.start()
            self.members.until(f"{node.name} was ready", node.is_ready)


def play(scene: Scene, single: Broker, nodes: list[Node], seconds: int) -> Counter[str]:
    admin = Admin(scene, "admin")
    for topic in ALL_TOPICS:
        admin.insist(partial(admin.create, topic))
    writers = [
        Writer(scene, "idempotent", ALL_TOPICS, IDEMPOTENT, 200),
        Transactor(scene, "transactor", [PLAIN, COMPACTED, ASYNC, TIERED], 15),
    ]
    with crowd.working(scene, [*writers, *bystanders(scene)]) as clients:
        clients.await_service()
        time.sleep(seconds)
        operator = Operator(nodes[0], clients)
        operator.found(single)
        operator.add(nodes[1:3])
        operator.add(nodes[3:])
        operator.wipe(nodes[1])
        operator.drain(nodes[2])
        operator.remove(nodes[0])
        for node in nodes[1:]:
            operator.restart(node)
        scene.history.add("calm")
        clients.await_service()
    rounds.take_stock(scene, ALL_TOPICS)
    for node in nodes[1:]:
        node.stop()
    for node in nodes[1:]:
        node.require_sound_files()
    return operator.done


def record(args: argparse.Namespace, binary: str, directory: Path, seed: int) -> Counter[str]:
    flags = ["--memory", "128MiB", "--tier", f"file://{directory / 'bucket'}"]
    (directory / "bucket").mkdir()
    with contextlib.ExitStack() as stack:
        sites = stack.enter_context(cluster.on_loopback(5))
        subject = stack.enter_context(cluster.prepared(binary, directory, sites, flags))
        cluster.spread_over_cpus(subject, shards=1)
        founder, first = subject.nodes[0], shutil.which(args.first or binary)
        if not first:
            raise Failure(f"{args.first} is no program")
        single = Broker(
            first, founder.data, directory / "single.log", founder.port, founder.http_port
        )
        stack.callback(single.kill)
        single.launch(flags)
        single.require_start()
        history = stack.enter_context(rounds.history_in(directory))
        scene = Scene(single, history, seed, peers=subject.nodes)
        with rounds.noting_failure(scene):
            return play(scene, single, subject.nodes, args.seconds)
    return Counter()


def run() -> None:
    args = parse_args()
    total = rounds.play(args, partial(record, args, tools.keelmq()), rounds.checker())
    print(f"No anomaly after {rounds.listed(total)}.")


if __name__ == "__main__":
    crowd.main("cluster-life.sh", run)

"""Runs real clients against a real cluster whose nodes are killed, paused, stopped and cut off from
each other, in network namespaces of this script's own. The checker in tests/history then judges
what the clients saw."""

import argparse
import contextlib
import itertools
import time
from collections import Counter
from collections.abc import Callable
from functools import partial
from pathlib import Path

import cluster
import crowd
import rounds
import tools
from admins import Admin, Tenant, Trimmer
from cluster_nemesis import Nemesis
from crowd import Client, Crowd, Scene
from network import Network
from readers import Member, Reader
from topic import Topic
from writers import IDEMPOTENT, SYNCED, WRITTEN, Writer

Fault = Callable[[Nemesis], None]

FAULTS: dict[str, tuple[Fault, str]] = {
    "kills": (Nemesis.kill, "kill -9 of a minority; one in ten takes a majority or all"),
    "partitions": (Nemesis.partition, "of a minority, of one link or of all links"),
    "pauses": (Nemesis.pause, "SIGSTOP of a minority, and then SIGCONT"),
    "one-way-partitions": (Nemesis.partition_one_way, "a minority is not heard, or does not hear"),
    "stops": (Nemesis.stop, "SIGTERM of a minority"),
    "wipes": (Nemesis.wipe, "kill -9 of a node, which comes back with an empty directory"),
}
MIXED = [fault for fault, _ in FAULTS.values() if fault != Nemesis.wipe]
# Waiting for every client takes several seconds, so it is not done after each fault.
FAULTS_BETWEEN_ROLL_CALLS = 20
PROGRESS_INTERVAL_S = 30

PLAIN = Topic("plain", 4)
ASYNC = Topic("async", 1, is_async=True)
COMPACTED = Topic("compacted", 2, is_compacted=True)
TIMED = Topic("timed", 1, retention_ms=4000)
SIZED = Topic("sized", 1, retention_bytes=300_000)
TRIMMED = Topic("trimmed", 1)
TOPICS = [PLAIN, ASYNC, COMPACTED, TIMED, SIZED, TRIMMED]


def parse_args() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="cluster-faults.sh", description=__doc__, epilog=rounds.EPILOG
    )
    count = partial(parser.add_argument, type=tools.count, default=0, metavar="N")
    count("--faults", dest="mixed", help="an even mix of the next five kinds")
    for name, (_, meaning) in FAULTS.items():
        count(f"--{name}", help=meaning)
    parser.add_argument("--nodes", type=int, choices=[3, 5], default=3, help="[default: 3]")
    rounds.add_arguments(parser)
    args = parser.parse_args()
    args.faults = list(itertools.islice(itertools.cycle(MIXED), args.mixed))
    for name, (fault, _) in FAULTS.items():
        args.faults += [fault] * vars(args)[name.replace("-", "_")]
    if not args.faults:
        parser.error("name some faults, as in --faults 20")
    return args


def bystanders(scene: Scene) -> list[Client]:
    return [
        Writer(scene, "written", TOPICS, WRITTEN, 50),
        Writer(scene, "synced", TOPICS, SYNCED | {"compression.type": "lz4"}, 100),
        Reader(scene, "committed", TOPICS, is_read_committed=True),
        Reader(scene, "uncommitted", TOPICS, is_read_committed=False),
        *(Member(scene, "classic", it, PLAIN, Member.CLASSIC, 0.1) for it in range(2)),
        *(Member(scene, "modern", it, PLAIN, Member.KIP_848, 0.1) for it in range(2)),
        Trimmer(scene, TRIMMED),
    ]


def play(scene: Scene, nemesis: Nemesis, faults: list[Fault]) -> None:
    nemesis.found()
    admin = Admin(scene, "admin")
    for topic in TOPICS:
        admin.insist(partial(admin.create, topic))
    nemesis.cluster.await_health()
    writer, tenant = Writer(scene, "idempotent", TOPICS, IDEMPOTENT, 200), Tenant(scene)
    nemesis.await_writes = Crowd(scene, [writer]).await_service
    with crowd.working(scene, [writer, tenant, *bystanders(scene)]) as clients:
        inflict(nemesis, faults, clients)
        scene.history.add("calm")
        clients.await_service()
    nemesis.cluster.await_health()
    nemesis.cluster.until("the topics were listed rightly", lambda: not tenant.listed_wrongly())
    rounds.take_stock(scene, TOPICS + list(tenant.topics))
    nemesis.shut_down()


def inflict(nemesis: Nemesis, faults: list[Fault], clients: Crowd) -> None:
    dice = nemesis.dice
    began = reported = time.monotonic()
    for number, fault in enumerate(dice.sample(faults, len(faults))):
        if number % FAULTS_BETWEEN_ROLL_CALLS == 0:
            clients.await_service()
        time.sleep(dice.uniform(0, 0.3))
        clients.require_health()
        fault(nemesis)
        # Otherwise the next fault meets a cluster that is still electing and catching up.
        if dice.random() < 0.7:
            nemesis.await_writes()
        if time.monotonic() > reported + PROGRESS_INTERVAL_S:
            reported = time.monotonic()
            tools.say(f"{number + 1} of {len(faults)} faults in {reported - began:.0f} s")


def record(
    faults: list[Fault], binary: str, network: Network, directory: Path, seed: int
) -> Counter[str]:
    with contextlib.ExitStack() as stack:
        # Nothing but this script's processes is in the network.
        flags = ["--allow-anonymous"]
        subject = stack.enter_context(cluster.prepared(binary, directory, network.sites, flags))
        history = stack.enter_context(rounds.history_in(directory))
        diary = stack.enter_context((directory / "faults.log").open("w"))
        scene = Scene(subject.nodes[0], history, seed, peers=subject.nodes[1:])
        nemesis = Nemesis(scene, subject, network, diary)
        with rounds.noting_failure(scene):
            play(scene, nemesis, faults)
        return nemesis.done


def run() -> None:
    args = parse_args()
    # A build may need the machine's own network.
    binary, checker = tools.keelmq(), rounds.checker()
    network = Network(args.nodes)
    total = rounds.play(args, partial(record, args.faults, binary, network), checker)
    print(f"No anomaly after {rounds.listed(total)}.")


if __name__ == "__main__":
    crowd.main("cluster-faults.sh", run)

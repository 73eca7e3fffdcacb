"""Runs real clients against a real broker that is killed, paused, and robbed of its disk space and
its power. The checker in tests/history then judges what the clients saw.

A round also fails if a client is not served within a minute of a fault, if an error has no fault to
explain it, or if `keelmq check` finds damage. The broker's shards and driver change at each start.
After a power cut, an unsynced probe must really be lost.
"""

import argparse
import contextlib
import time
from collections import Counter
from collections.abc import Callable
from functools import partial
from pathlib import Path

import broker
import crowd
import image
import rounds
import tools
from admins import Admin, Tenant, Trimmer
from crowd import Client, Scene
from nemesis import LOST_PROBES, Nemesis
from readers import KEYS, Finder, Member, Reader
from tools import Failure
from topic import Topic
from writers import IDEMPOTENT, SYNCED, WRITTEN, Transactor, Writer

FAULTS: dict[str, tuple[Callable[[Nemesis], None], str]] = {
    "kills": (Nemesis.kill, "kill -9; some more follow during recovery"),
    "pauses": (Nemesis.pause, "SIGSTOP, and then SIGCONT"),
    "stops": (Nemesis.stop, "SIGTERM"),
    "power-cuts": (Nemesis.cut_power, "likewise with more during recovery; needs --image"),
    "full-disks": (Nemesis.fill_disk, "needs --image"),
}

PLAIN = Topic("plain", 4)
ASYNC = Topic("async", 2, is_async=True)
COMPACTED = Topic("compacted", 2, is_compacted=True)
TIMED = Topic("timed", 2, retention_ms=4000)
SIZED = Topic("sized", 2, retention_bytes=300_000)
TRIMMED = Topic("trimmed", 2)
TIERED = Topic("tiered", 2, is_tiered=True)
SYNC_TOPICS = [PLAIN, COMPACTED, TIMED, SIZED, TRIMMED, TIERED]
TOPICS = [*SYNC_TOPICS, ASYNC]


def parse_args() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="faults.sh", description=__doc__, epilog=rounds.EPILOG)
    for name, (_, meaning) in FAULTS.items():
        parser.add_argument(f"--{name}", type=tools.count, default=0, metavar="N", help=meaning)
    parser.add_argument(
        "--image",
        choices=image.MAKERS,
        help="keep the data in such a file system, on a loop device; needs root",
    )
    rounds.add_arguments(parser)
    args = parser.parse_args()
    args.faults = [
        fault
        for name, (fault, _) in FAULTS.items()
        for _ in range(vars(args)[name.replace("-", "_")])
    ]
    if not args.faults:
        parser.error("name some faults, as in --kills 20")
    if (args.power_cuts or args.full_disks) and not args.image:
        parser.error("--power-cuts and --full-disks need --image")
    return args


def gather(scene: Scene) -> list[Client]:
    return [
        Writer(scene, "written", TOPICS, WRITTEN, 150),
        Writer(scene, "synced", TOPICS, SYNCED | {"compression.type": "lz4"}, 150),
        Writer(scene, "idempotent", SYNC_TOPICS, IDEMPOTENT, 150),
        Writer(scene, "idempotent-async", [ASYNC], IDEMPOTENT, 30),
        Transactor(scene, "transactor-0", [PLAIN, COMPACTED, ASYNC, TIERED], 15),
        Transactor(scene, "transactor-1", [TIMED, PLAIN, SIZED, TRIMMED], 15, id_bytes=500),
        Reader(scene, "committed", TOPICS, is_read_committed=True),
        Reader(scene, "uncommitted", TOPICS, is_read_committed=False),
        *(Member(scene, "classic", it, PLAIN, Member.CLASSIC, 0.1) for it in range(2)),
        *(Member(scene, "modern", it, PLAIN, Member.KIP_848, 0.1) for it in range(2)),
        Finder(scene, TOPICS),
        Trimmer(scene, TRIMMED),
        Tenant(scene),
    ]


def take_stock(scene: Scene, topics: list[Topic]) -> None:
    rounds.take_stock(scene, topics)
    finder = Finder(scene, topics)
    for topic in TOPICS:
        for key in finder.dice.sample(range(KEYS), 20):
            finder.find_all(topic.topic, key)


def play(scene: Scene, nemesis: Nemesis, faults: list[Callable[[Nemesis], None]]) -> None:
    dice = nemesis.dice
    nemesis.start()
    admin = Admin(scene, "admin")
    for topic in TOPICS:
        admin.insist(partial(admin.create, topic))
    everyone = gather(scene)
    with crowd.working(scene, everyone) as clients:
        clients.await_service()
        for fault in dice.sample(faults, len(faults)):
            # Now and then the broker gets time for checkpoints and maintenance.
            time.sleep(dice.uniform(0, 4 if dice.random() < 0.15 else 0.4))
            clients.require_health()
            fault(nemesis)
            # After some crashes the next fault meets clients that are still retrying.
            if fault not in (Nemesis.kill, Nemesis.cut_power) or dice.random() < 0.7:
                clients.await_service()
        scene.history.add("calm")
        clients.await_service()
    brief = [topic for it in everyone if isinstance(it, Tenant) for topic in it.topics]
    take_stock(scene, TOPICS + brief)
    nemesis.shut_down()


def record(args: argparse.Namespace, binary: str, directory: Path, seed: int) -> Counter[str]:
    """Plays a round into the directory's history, and returns the faults that it has had."""
    with contextlib.ExitStack() as stack:
        disk = stack.enter_context(image.mounted(args.image, directory)) if args.image else None
        data, log = (disk.root if disk else directory) / "data", directory / "broker.log"
        subject = stack.enter_context(broker.prepared(binary, data, log))
        history = stack.enter_context(rounds.history_in(directory))
        scene = Scene(subject, history, seed)
        nemesis = Nemesis(scene, disk, directory / "bucket", cuts_power=args.power_cuts > 0)
        with rounds.noting_failure(scene):
            play(scene, nemesis, args.faults)
        return nemesis.done


def run() -> None:
    args = parse_args()
    total = rounds.play(args, partial(record, args, tools.keelmq()), rounds.checker())
    if total["power cuts"] and not total[LOST_PROBES]:
        raise Failure("no power cut has lost unsynced bytes, so they prove nothing here")
    print(f"No anomaly after {rounds.listed(total)}.")


if __name__ == "__main__":
    crowd.main("faults.sh", run)

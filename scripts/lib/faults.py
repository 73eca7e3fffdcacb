"""Runs real clients against a real broker that is killed, paused, and robbed of its disk space and
its power. The checker in tests/history then judges what the clients saw."""

import argparse
import contextlib
import random
import shutil
import subprocess
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from functools import partial
from pathlib import Path

import broker
import crowd
import image
import tools
from admins import Admin, Tenant, Trimmer
from crowd import Client, Scene
from history import History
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
    parser = argparse.ArgumentParser(
        prog="faults.sh",
        description=__doc__,
        epilog="KEELMQ and KEELMQ_CHECKER name the two binaries [default: build them].",
    )
    for name, (_, meaning) in FAULTS.items():
        parser.add_argument(f"--{name}", type=tools.count, default=0, metavar="N", help=meaning)
    parser.add_argument(
        "--image",
        choices=image.MAKERS,
        help="keep the data in such a file system, on a loop device; needs root",
    )
    parser.add_argument(
        "--rounds",
        type=tools.positive,
        default=1,
        help="each has new data, and all the faults [default: 1]",
    )
    parser.add_argument("--seed", type=tools.count, help="of the first round [default: any]")
    parser.add_argument("--dir", type=Path, default=Path(), help="for scratch data [default: .]")
    parser.add_argument("--keep", action="store_true", help="keep that even if the round passes")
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
    """Writes to each partition once more, and reads all there is."""
    writer = Writer(scene, "last", topics, IDEMPOTENT)
    for place in writer.places:
        writer.send(place)
    writer.finish()
    for is_read_committed in (True, False):
        reader = Reader(scene, "last", [], is_read_committed)
        for place in writer.places:
            reader.insist(partial(reader.scan, place))
        reader.finish()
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
        history = History(stack.enter_context((directory / "history.jsonl").open("w")))
        stack.callback(history.close)
        scene = Scene(subject, history, seed)
        nemesis = Nemesis(scene, disk, directory / "bucket", cuts_power=args.power_cuts > 0)
        try:
            play(scene, nemesis, args.faults)
        except Failure as failure:
            if str(failure) not in history.failures:
                history.fail(str(failure))
        tools.say(f"the clients' errors: {listed(scene.errors) or 'none'}")
        return nemesis.done


def listed(counts: Counter[str]) -> str:
    return ", ".join(f"{count} {name}" for name, count in sorted(counts.items()))


def run() -> None:
    args = parse_args()
    binary = tools.keelmq()
    checker = tools.built("KEELMQ_CHECKER", "--manifest-path", "tests/history/Cargo.toml")
    first = random.randrange(1_000_000) if args.seed is None else args.seed
    total: Counter[str] = Counter()
    for seed in range(first, first + args.rounds):
        tools.say(f"round {seed - first + 1} of {args.rounds}, with seed {seed}")
        directory = Path(tempfile.mkdtemp(dir=args.dir, prefix="keelmq-faults-")).resolve()
        is_kept = args.keep
        try:
            total.update(record(args, binary, directory, seed))
            if subprocess.run([checker, directory / "history.jsonl"]).returncode != 0:
                is_kept = True
                raise Failure(
                    f"the round with seed {seed} has failed; its files are in {directory}"
                )
        finally:
            if not is_kept and not (directory / "mount").is_mount():
                shutil.rmtree(directory)
    if total["power cuts"] and not total[LOST_PROBES]:
        raise Failure("no power cut has lost unsynced bytes, so they prove nothing here")
    print(f"No anomaly after {listed(total)}.")


if __name__ == "__main__":
    crowd.main("faults.sh", run)

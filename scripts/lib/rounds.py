"""What the fault scripts share: rounds on new data, each with a history that the checker judges."""

import argparse
import contextlib
import random
import shutil
import subprocess
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import tools
from crowd import Scene
from history import History
from readers import Reader
from tools import Failure
from topic import Topic
from writers import IDEMPOTENT, Writer

EPILOG = "KEELMQ and KEELMQ_CHECKER name the two binaries [default: build them]."
HISTORY = "history.jsonl"

Round = Callable[[Path, int], Counter[str]]
"""Takes a directory and a seed, writes a history there, and returns the faults that it has had."""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--rounds",
        type=tools.positive,
        default=1,
        help="each has new data, and all the faults [default: 1]",
    )
    parser.add_argument("--seed", type=tools.count, help="of the first round [default: any]")
    parser.add_argument("--dir", type=Path, default=Path(), help="for scratch data [default: .]")
    parser.add_argument("--keep", action="store_true", help="keep that even if the round passes")


def checker() -> str:
    return tools.built("KEELMQ_CHECKER", "--manifest-path", "tests/history/Cargo.toml")


@contextlib.contextmanager
def history_in(directory: Path) -> Iterator[History]:
    with (directory / HISTORY).open("w") as file, contextlib.closing(History(file)) as history:
        yield history


@contextlib.contextmanager
def noting_failure(scene: Scene) -> Iterator[None]:
    """A failure ends the block, and goes into the history."""
    try:
        yield
    except Failure as failure:
        if str(failure) not in scene.history.failures:
            scene.history.fail(str(failure))
    tools.say(f"the clients' errors: {listed(scene.errors) or 'none'}")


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


def listed(counts: Counter[str]) -> str:
    return ", ".join(f"{count} {name}" for name, count in sorted(counts.items()))


def play(args: argparse.Namespace, record: Round, checker: str) -> Counter[str]:
    """Returns the faults of all rounds, if each of them passes."""
    first = random.randrange(1_000_000) if args.seed is None else args.seed
    total: Counter[str] = Counter()
    for seed in range(first, first + args.rounds):
        tools.say(f"round {seed - first + 1} of {args.rounds}, with seed {seed}")
        directory = Path(tempfile.mkdtemp(dir=args.dir, prefix="keelmq-faults-")).resolve()
        is_kept = args.keep
        try:
            total.update(record(directory, seed))
            if subprocess.run([checker, directory / HISTORY]).returncode != 0:
                is_kept = True
                raise Failure(
                    f"the round with seed {seed} has failed; its files are in {directory}"
                )
        finally:
            if not is_kept and not (directory / "mount").is_mount():
                shutil.rmtree(directory)
    return total

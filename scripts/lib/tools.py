"""What the scripts share: their command line, their errors and the programs that they run.

No child outlives a script. However one ends, short of SIGKILL, it asks its children to stop and
waits for them, so they remove their own files.
"""

import argparse
import contextlib
import json
import os
import shutil
import signal
import subprocess
import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NoReturn

ROOT = Path(__file__).resolve().parents[2]
TARGET = Path(os.environ.get("CARGO_TARGET_DIR", ROOT / "target")).resolve()
STOP_PATIENCE_S = 40

Command = Sequence[str | Path]
Json = dict[str, Any]


class Failure(Exception):
    """Why a script cannot go on, in words for its user."""


def main(name: str, script: Callable[[], None]) -> NoReturn:
    def stop(number: int, _frame: object) -> NoReturn:
        sys.exit(128 + number)

    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, stop)
    try:
        script()
    except (Failure, OSError) as error:
        sys.exit(f"{name}: {error}")
    sys.exit(0)


def parse_args(parser: argparse.ArgumentParser) -> argparse.Namespace:
    """Parses the command line. What follows `--` becomes `bench_flags`."""
    words = sys.argv[1:]
    split = words.index("--") if "--" in words else len(words)
    args, unknown = parser.parse_known_intermixed_args(words[:split])
    if unknown:
        parser.error(f"unknown argument {unknown[0]}; flags for keelmq bench go after --")
    args.bench_flags = words[split + 1 :]
    return args


def positive(text: str) -> int:
    if not text.isdecimal() or int(text) == 0:
        raise argparse.ArgumentTypeError(f"expected a whole number above 0, not {text!r}")
    return int(text)


def count(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"expected a whole number, not {text!r}")
    return int(text)


def say(line: str) -> None:
    print(line, file=sys.stderr, flush=True)


def require(program: str, hint: str) -> str:
    if path := shutil.which(program):
        return path
    raise Failure(f"{program} is missing: {hint}")


@contextlib.contextmanager
def running(command: Command, **options: Any) -> Iterator["subprocess.Popen[str]"]:
    # In a session of its own, a child hears of Ctrl-C once, from here.
    child = subprocess.Popen(
        command, encoding="utf-8", errors="replace", start_new_session=True, **options
    )
    try:
        yield child
    finally:
        if child.poll() is None:
            os.killpg(child.pid, signal.SIGTERM)
            try:
                child.communicate(timeout=STOP_PATIENCE_S)
            except subprocess.TimeoutExpired:
                os.killpg(child.pid, signal.SIGKILL)
                child.wait()


@contextlib.contextmanager
def stopped(child: "subprocess.Popen[Any]") -> Iterator[None]:
    try:
        child.send_signal(signal.SIGSTOP)
        yield
    finally:
        child.send_signal(signal.SIGCONT)


def output(what: str, command: Command, stdin: str = "", **options: Any) -> str:
    """A command's standard output. If it fails, the error quotes what it said."""
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    with running(command, **(pipes | options)) as child:
        stdout, stderr = child.communicate(stdin)
    if child.returncode != 0:
        raise Failure(f"{what} failed: {(stderr or '').strip() or f'status {child.returncode}'}")
    return stdout


def cargo() -> str:
    return require("cargo", "install Rust from https://rustup.rs")


def keelmq() -> str:
    """The binary that KEELMQ names, or else a release build of this checkout."""
    return built("KEELMQ", "--bin", "keelmq")


def built(variable: str, *cargo_flags: str) -> str:
    """The binary that a variable names, or else a release build with these flags."""
    if given := os.environ.get(variable):
        return os.path.abspath(require(given, f"{variable} must name an executable file"))
    command = [cargo(), "build", "--release", "--locked", *cargo_flags]
    command += ["--target-dir", str(TARGET), "--message-format", "json-render-diagnostics"]
    messages = map(json.loads, output("the build", command, cwd=ROOT, stderr=None).splitlines())
    return str(next(filter(None, (message.get("executable") for message in messages))))

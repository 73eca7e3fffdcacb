"""A reader's shell, in a network namespace of its own that has only loopback."""

import contextlib
import itertools
import os
import select
import shlex
import signal
import subprocess
import time
from collections.abc import Callable, Iterator
from pathlib import Path

PATIENCE_S = 120


def unshare() -> list[str] | None:
    """The command that makes a network namespace, if one is allowed."""
    for flags in ([], ["--map-root-user"]):
        command = ["unshare", *flags, "--net"]
        if subprocess.run([*command, "true"], capture_output=True).returncode == 0:
            return command
    return None


def until(condition: Callable[[], bool]) -> bool:
    deadline = time.monotonic() + PATIENCE_S
    while not condition():
        if time.monotonic() > deadline:
            return False
        time.sleep(0.1)
    return True


class Shell:
    def __init__(self, process: subprocess.Popen, outputs: Path) -> None:
        self.process = process
        self.outputs = (outputs / f"{number}.out" for number in itertools.count())
        self.terminals: list[int] = []

    def run(self, line: str) -> tuple[int, str]:
        """A command's exit status, and its standard output and error together."""
        path = next(self.outputs)
        status = self.ask(f"eval {shlex.quote(line)} {redirected(path)}; echo $?")
        return status, path.read_text(encoding="utf-8")

    def open_terminal(self, line: str) -> Path:
        """Starts a command that goes on running. Returns the file that gets its output."""
        path = next(self.outputs)
        path.touch()
        # A script's background jobs would ignore SIGINT.
        command = f"env --default-signal=INT {line} {redirected(path)} & echo $!"
        self.terminals.append(self.ask(command))
        return path

    def interrupt(self) -> None:
        pid = self.terminals.pop()
        status, output = self.run(f"kill -INT {pid}; wait {pid}")
        assert status in (0, 128 + signal.SIGINT), output

    def ask(self, line: str) -> int:
        print(line, file=self.process.stdin, flush=True)
        assert select.select([self.process.stdout], [], [], PATIENCE_S)[0], f"it hangs: {line}"
        return int(self.process.stdout.readline())


def redirected(path: Path) -> str:
    return f"</dev/null >{shlex.quote(str(path))} 2>&1"


@contextlib.contextmanager
def opened(directory: Path, outputs: Path, variables: dict[str, str]) -> Iterator[Shell]:
    """All that the shell has started is in its process group, and ends with it."""
    with subprocess.Popen(
        [*unshare(), "bash", "-u", "-o", "pipefail"],
        cwd=directory,
        env=variables,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        encoding="utf-8",
        start_new_session=True,
    ) as process:
        try:
            shell = Shell(process, outputs)
            # The trap is for a test that is killed, which closes the shell's input.
            assert shell.run("trap 'kill -KILL 0' EXIT; ip link set lo up") == (0, "")
            yield shell
        finally:
            os.killpg(process.pid, signal.SIGKILL)

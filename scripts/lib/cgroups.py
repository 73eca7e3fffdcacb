"""Control groups of a script's own, in either version of the kernel's interface."""

import contextlib
import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from tools import Failure

ROOT = Path("/sys/fs/cgroup")


@dataclass(frozen=True)
class Group:
    path: Path
    is_v1: bool
    # The group of the same hierarchy that the script was started in.
    home: Path

    def set(self, file: str, value: object) -> None:
        if not (self.path / file).exists():
            raise Failure(f"{self.path} has no {file}: the kernel's controller for it is off")
        (self.path / file).write_text(str(value))

    def add(self, pid: int) -> None:
        self.set("cgroup.procs", pid)

    def limit_cpu(self, quota_us: int, period_us: int) -> None:
        if self.is_v1:
            self.set("cpu.cfs_period_us", period_us)
            self.set("cpu.cfs_quota_us", quota_us)
        else:
            self.set("cpu.max", f"{quota_us} {period_us}")


@contextlib.contextmanager
def created(v1_controller: str, name: str) -> Iterator[Group]:
    """A new group, which is removed when the block ends and has to be empty by then."""
    lines = (line.split(":", 2) for line in Path("/proc/self/cgroup").read_text().splitlines())
    own = {controller: path for _, names, path in lines for controller in names.split(",")}
    is_v1 = v1_controller in own
    root, home = (ROOT / v1_controller, own[v1_controller]) if is_v1 else (ROOT, own.get("", "/"))
    path = root / f"keelmq-{name}-{os.getpid()}"
    path.mkdir()
    try:
        yield Group(path, is_v1, root / home.lstrip("/"))
    finally:
        path.rmdir()

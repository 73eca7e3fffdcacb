"""A file system that stalls when its budget of writes is spent, as a cloud volume does.

It is an image on a loop device of its own. The kernel's throttle, in a control group of its own,
holds this script and its children to the budget on that device alone, a tenth of a second at a
time.
"""

import contextlib
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path

import image
from tools import Failure

ROOT = Path("/sys/fs/cgroup")


@contextlib.contextmanager
def limited(directory: Path, writes_per_s: int) -> Iterator[Path]:
    """Gives a directory on such a file system. A flush counts as a write."""
    with (
        tempfile.TemporaryDirectory(prefix="keelmq-budget-", dir=directory) as scratch,
        image.mounted("ext4", Path(scratch)) as disk,
    ):
        number = os.stat(disk.device).st_rdev
        with throttled(f"{os.major(number)}:{os.minor(number)}", writes_per_s):
            yield disk.root


@contextlib.contextmanager
def throttled(device: str, writes_per_s: int) -> Iterator[None]:
    lines = Path("/proc/self/cgroup").read_text().splitlines()
    own = dict(line.split(":", 2)[1:] for line in lines)
    if "blkio" in own:
        root, before = ROOT / "blkio", own["blkio"]
        file, rule = "blkio.throttle.write_iops_device", f"{device} {writes_per_s}"
    else:
        root, before = ROOT, own.get("", "/")
        file, rule = "io.max", f"{device} wiops={writes_per_s}"
    group = root / f"keelmq-budget-{os.getpid()}"
    group.mkdir()
    try:
        if not (group / file).exists():
            raise Failure(f"--disk-budget needs the I/O controller, and {group} has no {file}")
        (group / file).write_text(rule)
        (group / "cgroup.procs").write_text(str(os.getpid()))
        try:
            yield
        finally:
            (root / before.lstrip("/") / "cgroup.procs").write_text(str(os.getpid()))
    finally:
        group.rmdir()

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

import cgroups
import image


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
    with cgroups.created("blkio", "budget") as group:
        if group.is_v1:
            group.set("blkio.throttle.write_iops_device", f"{device} {writes_per_s}")
        else:
            group.set("io.max", f"{device} wiops={writes_per_s}")
        group.add(os.getpid())
        try:
            yield
        finally:
            (group.home / "cgroup.procs").write_text(str(os.getpid()))

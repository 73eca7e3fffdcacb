"""A file system in a file, on a loop device of its own, that can lose power, fill up and freeze.

A power cut is the file system's shutdown ioctl, without a flush of its log. That ruins whatever it
is aimed at, so it is only ever made on a descriptor that is shown to be on this image.
"""

import contextlib
import errno
import fcntl
import os
import struct
import time
from collections.abc import Iterator
from pathlib import Path

import tools
from tools import Failure

SIZE_BYTES = 2 << 30
BLOCK_BYTES = 4096
PATIENCE_S = 30
SHUTDOWN, NO_LOG_FLUSH = 0x8004587D, 2
FREEZE, THAW = 0xC0045877, 0xC0045878
MAKERS = {
    "ext4": ("e2fsprogs", ["-q", "-m", "0", "-b", str(BLOCK_BYTES)]),
    "xfs": ("xfsprogs", ["-q"]),
}


class Image:
    def __init__(self, kind: str, file: Path, device: str, root: Path) -> None:
        self.kind, self.file, self.device, self.root = kind, file, device, root
        self._probe, self._ballast = root / "probe", root / "ballast"
        self._has_probe = False

    def mount(self) -> None:
        tools.output("mount", ["mount", "-t", self.kind, self.device, self.root])

    def unmount(self) -> None:
        # A dead process's ring can hold its files for a moment.
        deadline = time.monotonic() + PATIENCE_S
        while is_mounted(self.device):
            try:
                tools.output("umount", ["umount", self.device])
            except Failure:
                if time.monotonic() > deadline:
                    raise
                time.sleep(0.02)

    @contextlib.contextmanager
    def _opened(self) -> Iterator[int]:
        """The root directory, provided that it is on the device, and that on the image's file."""
        descriptor = os.open(self.root, os.O_RDONLY | os.O_DIRECTORY)
        try:
            number = os.fstat(descriptor).st_dev
            backing = Path(
                f"/sys/dev/block/{os.major(number)}:{os.minor(number)}/loop/backing_file"
            )
            if not (
                backing.exists()
                and number == os.stat(self.device).st_rdev
                and self.file.samefile(os.fsdecode(backing.read_bytes().removesuffix(b"\n")))
            ):
                raise Failure(f"{self.root} is not on this script's own loop device")
            yield descriptor
        finally:
            os.close(descriptor)

    def cut_power(self) -> None:
        """From now on every write fails. A probe that was written and not synced goes with it."""
        with self._opened() as root:
            self._has_probe = False
            with contextlib.suppress(OSError):  # The disk may be full.
                self._probe.write_bytes(b"?" * BLOCK_BYTES)
                self._has_probe = True
            fcntl.ioctl(root, SHUTDOWN, struct.pack("I", NO_LOG_FLUSH))

    @contextlib.contextmanager
    def frozen(self) -> Iterator[None]:
        """Every write waits until the block ends."""
        with self._opened() as root:
            try:
                fcntl.ioctl(root, FREEZE, 0)
                yield
            finally:
                with contextlib.suppress(OSError):  # The freeze may have failed.
                    fcntl.ioctl(root, THAW, 0)

    def restore_power(self) -> bool:
        """Returns whether the cut has lost the probe's bytes."""
        self.unmount()
        self.mount()
        is_lost = not self._probe.exists() or b"?" not in self._probe.read_bytes()
        self._probe.unlink(missing_ok=True)
        return self._has_probe and is_lost

    def fill(self, leaving_bytes: int) -> None:
        """Takes the free space, as another program would."""
        with self._opened(), self._ballast.open("ab") as ballast:
            step_bytes = SIZE_BYTES
            while step_bytes >= BLOCK_BYTES:
                space = os.fstatvfs(ballast.fileno())
                if space.f_bavail * space.f_frsize - step_bytes < leaving_bytes:
                    step_bytes //= 2
                    continue
                try:
                    end = os.fstat(ballast.fileno()).st_size
                    os.posix_fallocate(ballast.fileno(), end, step_bytes)
                except OSError as error:
                    if error.errno != errno.ENOSPC:
                        raise
                    step_bytes //= 2

    def make_room(self) -> None:
        # Truncating frees the blocks at once, where XFS frees a removed file's later.
        with self._opened(), self._ballast.open("wb") as ballast:
            os.fsync(ballast.fileno())


def is_mounted(device: str) -> bool:
    mounts = Path("/proc/self/mounts").read_bytes().splitlines()
    return any(line.split()[0] == os.fsencode(device) for line in mounts)


@contextlib.contextmanager
def mounted(kind: str, directory: Path) -> Iterator[Image]:
    """Makes an image in `directory`. Its mount and its device are gone when the block ends."""
    if os.geteuid() != 0:
        raise Failure("an image needs root, for its loop device")
    package, flags = MAKERS[kind]
    maker = tools.require(f"mkfs.{kind}", f"install {package}")
    file, root = directory / f"{kind}.image", directory / "mount"
    root.mkdir()
    with file.open("xb") as sparse:
        sparse.truncate(SIZE_BYTES)
    tools.output(maker, [maker, *flags, file])
    device = tools.output("losetup", ["losetup", "--find", "--show", file]).strip()
    image = Image(kind, file, device, root)
    try:
        image.mount()
        image.make_room()
        yield image
    finally:
        try:
            image.unmount()
        finally:
            tools.output("losetup", ["losetup", "--detach", device])

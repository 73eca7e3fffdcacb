"""Runs a command, and all that it starts, under a seccomp filter that refuses io_uring with EPERM.

Tests learn from KEELMQ_TEST_WITHOUT_IO_URING that this is on purpose. Unless root runs it, the
command cannot gain privileges, so sudo fails.
"""

import argparse
import ctypes
import errno
import os
import signal
import struct
import sys

import tools
from tools import Failure

MARK = "KEELMQ_TEST_WITHOUT_IO_URING"
# io_uring's three calls are numbered in a row, and alike on x86, Arm, POWER, RISC-V and s390.
IO_URING_SETUP, IO_URING_REGISTER = 425, 427

PR_SET_SECCOMP, PR_SET_NO_NEW_PRIVS, MODE_FILTER = 22, 38, 2
LOAD_WORD, JUMP_IF_AT_LEAST, JUMP_IF_ABOVE, RETURN = 0x20, 0x35, 0x25, 0x06
ALLOW, REFUSE = 0x7FFF_0000, 0x0005_0000
# An operation, how many to skip if it holds and if not, and its operand.
FILTER = [
    (LOAD_WORD, 0, 0, 0),  # the call's number
    (JUMP_IF_AT_LEAST, 0, 2, IO_URING_SETUP),
    (JUMP_IF_ABOVE, 1, 0, IO_URING_REGISTER),
    (RETURN, 0, 0, REFUSE | errno.EPERM),
    (RETURN, 0, 0, ALLOW),
]


def call(name: str, *args: int) -> int:
    """Calls the C library, and returns the error's number or 0."""
    function = getattr(ctypes.CDLL(None, use_errno=True), name)
    return ctypes.get_errno() if function(*map(ctypes.c_ulong, args)) == -1 else 0


def has_io_uring() -> bool:
    """Only where it is allowed does the kernel get as far as to miss the parameters."""
    return call("syscall", IO_URING_SETUP, 1, 0) == errno.EFAULT


def block_io_uring() -> None:
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in FILTER))
    program = ctypes.create_string_buffer(struct.pack("HP", len(FILTER), ctypes.addressof(code)))

    def install() -> int:
        return call("prctl", PR_SET_SECCOMP, MODE_FILTER, ctypes.addressof(program), 0, 0)

    if install() and (error := call("prctl", PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) or install()):
        raise Failure(f"cannot install a seccomp filter: {os.strerror(error)}")


def without_io_uring() -> None:
    parser = argparse.ArgumentParser(prog="without-io-uring.sh", description=__doc__)
    parser.add_argument("command", metavar="COMMAND")
    parser.add_argument("arguments", nargs=argparse.REMAINDER, metavar="ARGUMENT")
    # argparse would drop a `--` from the command's own arguments.
    words = sys.argv[1:]
    parser.parse_args(words[:1])
    block_io_uring()
    # Python ignores these, and the command would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    try:
        os.execvpe(words[0], words, os.environ | {MARK: "1"})
    except OSError as error:
        raise Failure(f"cannot run {words[0]}: {error.strerror}") from None


if __name__ == "__main__":
    tools.main("without-io-uring.sh", without_io_uring)

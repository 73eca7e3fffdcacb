"""scripts/without-io-uring.sh."""

import errno
import sys

import seccomp
from tools import ROOT

SCRIPT = "without-io-uring.sh"


def test_only_io_uring_is_refused_even_to_a_grandchild(script):
    # None of the five calls can do anything with these arguments.
    code = (
        "import seccomp; print(*(seccomp.call('syscall', n, -1, 0, 0, 0) for n in range(424, 429)))"
    )
    shell = ["sh", "-c", '"$@"; true', "sh", sys.executable, "-B", "-c", code]
    errors = script(SCRIPT, *shell, PYTHONPATH=str(ROOT / "scripts" / "lib")).split()
    assert errors[1:4] == [str(errno.EPERM)] * 3
    assert errors[0] == str(seccomp.call("syscall", 424, -1, 0, 0, 0))
    assert errors[4] == str(seccomp.call("syscall", 428, -1, 0, 0, 0))


def test_the_command_has_its_arguments_and_gives_its_status(start):
    shell = f'echo "${seccomp.MARK}" "$@"; exit 7'
    process = start(SCRIPT, "sh", "-c", shell, "sh", "--", "--help", "a  b")
    assert (process.communicate()[0], process.returncode) == ("1 -- --help a  b\n", 7)


def test_a_missing_command_is_named(script):
    assert "cannot run nonesuch" in script(SCRIPT, "nonesuch", fails=True)
    assert "COMMAND" in script(SCRIPT, fails=True)

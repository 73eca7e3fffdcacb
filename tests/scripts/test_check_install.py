"""scripts/check-install.sh, without the builds."""

from conftest import BINARY


def test_it_passes_a_program_that_works_and_fails_one_that_does_not(script, work):
    assert "runs a queue and a cluster" in script("check-install.sh", "--binary", BINARY)
    assert "--version gave" in script("check-install.sh", "--binary", "/bin/true", fails=True)

"""A lost disk costs only the last interval, and the commands tell an operator so beforehand."""

import subprocess

import pytest

from conftest import BINARY, PATIENCE_S, await_backup
from s3_server import BUCKET

LINES = [f"key-{number}:value-{number}" for number in range(50)]


def fill(broker):
    broker.run("topic", "create", "plain")
    broker.run("topic", "create", "compacted", "-c", "cleanup.policy=compact")
    for topic in ("plain", "compacted"):
        broker.run("produce", topic, "-K", ":", stdin="\n".join(LINES))
    broker.run("consume", "plain", "--group", "readers", "-e")
    broker.run("quota", "set", "--for-client", "app", "producer_byte_rate=1000000")
    await_backup(broker.address("listening on "))


def check(broker):
    for topic in ("plain", "compacted"):
        assert broker.run("consume", topic, "-K", ":", "-e").splitlines() == LINES
    assert broker.run("consume", "plain", "--group", "readers", "-e") == ""
    assert "1000000" in broker.run("quota", "list", "--json")


def backup(s3, *words):
    return subprocess.run(
        [BINARY, "backup", *words], env=s3.env(), capture_output=True, text=True, timeout=PATIENCE_S
    )


@pytest.mark.parametrize("scheme", ["s3", "file"])
def test_a_drill_and_then_a_restore_bring_everything_back(scheme, serve, s3, work, prefix):
    tier = ["--tier", f"s3://{BUCKET}/{prefix}" if scheme == "s3" else f"file://{work}/{prefix}"]
    first = serve("first", *tier, "--tier-interval", "3s")
    fill(first)
    assert "no damage" in backup(s3, "verify", *tier).stdout
    assert "up to 20" in backup(s3, "drill", *tier, "--data-dir", work / "drill").stdout
    drill = serve("drill", *tier)
    check(drill)
    assert "is a drill" in drill.call("backup", "status").stderr

    first.kill()
    serve("first", *tier).kill()
    second = serve("second", *tier, "--restore")
    assert "restored 2 topic(s) up to 20" in second.log()
    check(second)


def test_damage_fails_a_verification_and_a_drill_and_is_named(serve, s3, work):
    tier = ["--tier", f"file://{work}/tier"]
    broker = serve("data", *tier, "--tier-interval", "3s")
    fill(broker)
    broker.kill()
    for path in (work / "tier" / "backup").glob("*.backup"):
        path.write_bytes(path.read_bytes().replace(b"value-7", b"value-?"))
    for words in (["verify"], ["drill", "--data-dir", work / "drill"]):
        done = backup(s3, *words, *tier)
        assert (done.returncode, ".backup: it is damaged" in done.stdout) == (1, True), done
    assert "cannot use" in backup(s3, "verify", "--tier", f"file://{work}/absent").stderr
    assert not (work / "absent").exists()

"""scripts/faults.sh passes a broker that keeps its promises, and fails one that does not.

Power cuts and full disks need root and a loop device, so they are left to the script's users.
"""

import json
import os
import re
import shlex
import signal

import pytest

import image
from conftest import BINARY, PATIENCE_S
from tools import TARGET, Failure

CHECKER = os.environ.get("KEELMQ_CHECKER", str(TARGET / "debug" / "keelmq-history"))


def counts_in(report):
    return {name: int(count) for count, name in re.findall(r"^ *(\d+) (.+)$", report, re.MULTILINE)}


def test_kills_and_a_pause_lose_nothing(script, work):
    flags = ["--kills", 3, "--pauses", 1, "--seed", 4]
    report = script("faults.sh", *flags, KEELMQ_CHECKER=CHECKER)
    counts = counts_in(report)
    assert counts["anomalies"] == 0 and counts["kills"] >= 3 and "1 pauses" in report
    for name in ["records read", "transactions committed", "offsets fetched", "look-ups", "scans"]:
        assert counts[name] > 0
    assert list(work.iterdir()) == []


def test_a_broker_that_forgets_a_life_is_caught(start, work):
    # Its second start sets the data aside, and its third goes back to that.
    forgetful = work / "forgetful"
    forgetful.write_text(
        "#!/bin/sh\n"
        'if [ -d "$3.old" ]; then rm -r "$3" && mv "$3.old" "$3"\n'
        'elif [ -d "$3" ]; then cp -a "$3" "$3.old"; fi\n'
        f'exec {shlex.quote(BINARY)} "$@"\n'
    )
    forgetful.chmod(0o755)
    process = start(
        "faults.sh", "--stops", 2, "--seed", 1, KEELMQ=forgetful, KEELMQ_CHECKER=CHECKER
    )
    report, complaint = process.communicate(timeout=PATIENCE_S)
    (kept,) = work.glob("keelmq-faults-*")
    assert process.returncode == 1 and f"its files are in {kept}" in complaint
    assert counts_in(report)["anomalies"] > 0 and counts_in(report)["clean stops"] >= 2
    assert json.loads((kept / "history.jsonl").read_text().splitlines()[0]) == {"event": "up"}


def test_an_interrupted_run_leaves_no_broker_and_no_file(start, work, until):
    process = start("faults.sh", "--pauses", 1000, KEELMQ_CHECKER=CHECKER)
    until(lambda: any(it.stat().st_size for it in work.glob("*/history.jsonl")))
    with open(f"/proc/{process.pid}/task/{process.pid}/children") as children:
        (broker,) = children.read().split()
    process.send_signal(signal.SIGINT)
    assert process.wait(PATIENCE_S) == 128 + signal.SIGINT
    assert list(work.iterdir()) == [] and not os.path.exists(f"/proc/{broker}")


def test_faults_that_need_an_image_are_refused_without_one(script):
    assert "need --image" in script("faults.sh", "--power-cuts", 1, fails=True)


def test_only_the_image_ever_loses_power_or_space(work, monkeypatch):
    calls = []
    monkeypatch.setattr(image.fcntl, "ioctl", lambda *arguments: calls.append(arguments))
    monkeypatch.setattr(image.os, "posix_fallocate", lambda *arguments: calls.append(arguments))
    file = work / "image"
    file.touch()
    unmounted = image.Image("ext4", file, str(file), work)
    for fault in [unmounted.cut_power, lambda: unmounted.fill(0), unmounted.frozen().__enter__]:
        with pytest.raises(Failure, match="not on this script's own loop device"):
            fault()
    assert calls == [] and list(work.iterdir()) == [file]

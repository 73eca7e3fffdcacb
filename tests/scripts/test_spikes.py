"""scripts/spikes.sh: its verdicts on made-up spikes, then the injections that outweigh the noise of
a busy machine. Those that need root, and the calm run, are left to the script's users."""

import json
import os
import signal
from pathlib import Path

import pytest

import cgroups
import injections
import spikes
import trials
from conftest import PATIENCE_S
from tools import Failure
from trials import Outcome

INJECTED_US = (1000, 2000)


def spike(cause, start_us=1000, end_us=2000, **fields):
    times = {"unix_us": start_us, "length_us": end_us - start_us, "worst_us": end_us - start_us}
    return {"cause": cause, "evidence": [], "client_id": None, "topic": None} | times | fields


def verdict(found, cause, *args, **fields):
    outcome = trials.judge(found, INJECTED_US, cause, *args, **fields)
    return outcome.verdict, outcome.said


def test_the_spike_that_overlaps_the_injection_longest_decides():
    found = [spike("slow_sync", 0, 1100), spike("paused", 1200, 1900), spike("pacing", 1950, 9000)]
    assert verdict(found, "paused") == ("right", "")
    assert verdict(found, "slow_sync") == verdict(found, "pacing") == ("wrong", "paused")


def test_the_right_cause_at_another_time_does_not_count():
    found = [spike("paused", 0, 1000), spike("paused", 2000, 3000)]
    assert verdict(found, "paused") == verdict([], "paused") == ("no_spike", "")
    assert verdict([*found, spike("unexplained")], "paused") == ("wrong", "unexplained")


def test_an_election_is_the_last_spike_however_short():
    found = [spike("slow_sync"), spike("election", 2100, 2100)]
    assert verdict(found, "election") == ("right", "")
    assert verdict(found[:1], "election") == ("wrong", "slow_sync")
    assert verdict([spike("election", 0, 900)], "election") == ("no_spike", "")


def test_a_neighbour_has_to_be_named_by_client_and_topic():
    found, wanted = spike("busy_neighbour", client_id="a"), {"client_id": "a", "topic": "t"}
    assert verdict([found], "busy_neighbour", **wanted)[1] == "busy_neighbour with topic null"
    assert verdict([found | wanted], "busy_neighbour", **wanted) == ("right", "")


@pytest.mark.parametrize(
    ("evidence", "said"),
    [
        ("a Produce waited 250 ms for the follower on node 2", ""),
        ("a Produce waited 250 ms for the follower on node 21", "slow_follower with another node"),
        ("a Produce waited 2 ms for followers", "slow_follower with no node"),
    ],
)
def test_a_follower_has_to_be_named(evidence, said):
    assert verdict([spike("slow_follower", evidence=[evidence])], "slow_follower", 2)[1] == said


def test_any_cause_spoils_a_calm_run_and_is_printed():
    assert trials.judge_calm([spike("unexplained")]).verdict == "right"
    found = [spike("unexplained", 0, 90_000), spike("slow_sync", 0, 12_000, evidence=["a commit"])]
    result = spikes.summarize("calm", [trials.judge_calm(found)])
    assert spikes.table([result])[-1] == "| calm | 0 | 1 | 0 | 12 | 1 | slow_sync (1) |"
    assert spikes.details(result) == [
        "- calm, trial 1: slow_sync for 12.0 ms",
        "  - a commit",
        "- calm, trial 1: unexplained for 90.0 ms",
    ]


@pytest.mark.parametrize(
    ("right", "missed", "passed"), [(9, 1, True), (8, 2, False), (8, 1, False), (1, 0, True)]
)
def test_a_cause_passes_with_nine_trials_of_ten(right, missed, passed):
    outcomes = [Outcome("right")] * right + [Outcome("no_spike")] * missed
    assert spikes.summarize("paused", outcomes)["passed"] == passed


def test_a_cause_that_needs_root_says_so(monkeypatch):
    monkeypatch.setattr(os, "geteuid", lambda: 1000)
    spikes.require_rights(["paused"])
    with pytest.raises(Failure, match="cpu_quota needs root for a control group"):
        spikes.require_rights(list(injections.CAUSES))


def test_a_quota_is_set_in_either_version_of_control_groups(work):
    files = [work / it for it in ("cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us")]
    with pytest.raises(Failure, match="has no cpu.max"):
        cgroups.Group(work, False, work).limit_cpu(1000, 5000)
    for file in files:
        file.touch()
    for is_v1 in (False, True):
        cgroups.Group(work, is_v1, work).limit_cpu(1000, 5000)
    assert [it.read_text() for it in files] == ["1000 5000", "1000", "5000"]


def test_injected_causes_are_named(script, work):
    causes = ["paused", "generator", "memory_budget", "client_quota", "election"]
    report = json.loads(script("spikes.sh", *causes, "--trials", 1, "--json", KEELMQ_USER="other"))
    assert [(it["cause"], it["right"]) for it in report["causes"]] == [(it, 1) for it in causes]
    assert report["passed"] and list(work.iterdir()) == []


def test_an_interrupted_trial_leaves_no_process_and_no_file(start, work, until):
    process = start("spikes.sh", "generator", "--trials", 1000)

    def children():
        return Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text().split()

    def has_stopped_child():
        try:
            return any(") T " in Path(f"/proc/{it}/stat").read_text() for it in children())
        except OSError:
            return False

    until(has_stopped_child)
    pids = children()
    process.send_signal(signal.SIGINT)
    assert process.wait(PATIENCE_S) == 128 + signal.SIGINT
    assert list(work.iterdir()) == [] and not any(Path("/proc", it).exists() for it in pids)

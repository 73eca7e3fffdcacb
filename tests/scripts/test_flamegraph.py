"""scripts/flamegraph.sh: its names and stacks on made-up samples, then whole runs."""

import os
import signal
import subprocess
import sys
import time
from xml.etree import ElementTree

import pytest

import record
import stacks
from conftest import BINARY, PATIENCE_S
from stacks import Profile
from tools import Failure

SAMPLES = """\
shard-1   501  10.000100:
\tffffffff81000010 tcp_sendmsg ([kernel.kallsyms])
\tffffffff81000020 entry_SYSCALL_64_after_hwframe ([kernel.kallsyms])
\t           1a2b3 [unknown] (/usr/lib/libc.so.6)
\t           1a2b4 [unknown] (/usr/lib/libc.so.6)
\t           3c4d5 _ZN6keelmq5shard5Shard4turn17h0123456789abcdefE.llvm.42 (/a b/keelmq (deleted))
\t           4d5e6 start_thread (/usr/lib/libc.so.6)
\t               7 [unknown] ([unknown])

iou-wrk-501   777  10.000200:
\tffffffff81000030 ext4_sync_file ([kernel.kallsyms])
\tffffffff81000040 ret_from_fork ([kernel.kallsyms])
\t           1a2b3 [unknown] (/usr/lib/libc.so.6)

iou-wrk-500   778  10.000300:
\tffffffff81000030 ext4_sync_file ([kernel.kallsyms])

disk-shard-1   779  10.000350:
\tffffffff81000030 ext4_sync_file ([kernel.kallsyms])
\t           1a2b3 fdatasync (/usr/lib/libc.so.6)

a name; 2   502  10.000400:
\t           3c4d5 _RNvNtCs1234_6keelmq3log6append (/keelmq)
"""
SWITCHES = """\
shard-0   500  9.000000: PERF_RECORD_SWITCH IN
shard-0   500  10.000000:
\tffffffff81000010 io_cqring_wait ([kernel.kallsyms])

shard-0   500  10.000000: PERF_RECORD_SWITCH OUT
iou-wrk-500   777  10.100000:
\tffffffff81000030 ext4_sync_file ([kernel.kallsyms])

iou-wrk-500   777  10.100000: PERF_RECORD_SWITCH OUT
shard-0   500  10.250000: PERF_RECORD_SWITCH IN
shard-0   500  10.300000:
\tffffffff81000020 its_end_is_lost ([kernel.kallsyms])

shard-0   500  10.300000: PERF_RECORD_SWITCH OUT
shard-0   500  10.500000:
\tffffffff81000040 tcp_sendmsg ([kernel.kallsyms])

shard-0   500  10.500000: PERF_RECORD_SWITCH OUT preempt
shard-0   500  10.504000: PERF_RECORD_SWITCH IN
"""


@pytest.fixture(scope="session")
def perf():
    try:
        record.check()
    except Failure as error:
        if os.environ.get("CI"):
            raise
        pytest.skip(str(error))


def texts(path, tag):
    return [e.text for e in ElementTree.parse(path).iter(f"{{http://www.w3.org/2000/svg}}{tag}")]


def frames(path):
    """The tooltip of each frame, by the frame's name."""
    return dict(title.rsplit(" (", 1) for title in texts(path, "title"))


@pytest.mark.parametrize(
    ("name", "tidy"),
    [
        ("keelmq::shard::Shard<I>::turn::h0123456789abcdef", "shard::Shard::turn"),
        ("<keelmq::io::Uring as keelmq::io::Io>::wait::{{closure}}", "io::Uring::wait::{closure}"),
        ("<alloc[0123456789abcdef]::vec::Vec<Box<fn() -> u8>>>::push", "alloc::vec::Vec::push"),
        ("core::ptr::drop_in_place::<[u8; 4]>", "core::ptr::drop_in_place"),
        ("core::num::<impl core::str::FromStr for u8>::from_str", "core::num::u8::from_str"),
        ("copy_page.constprop.0", "copy_page"),
        ("memcpy@plt", "memcpy"),
    ],
)
def test_a_name_is_tidied(name, tidy):
    assert stacks.tidy(name) == tidy


def test_samples_fold_under_their_shard_with_demangled_names():
    samples = list(stacks.parse(SAMPLES.splitlines()))
    profile = record.profile_of(samples, {500: "shard-0"})
    assert stacks.to_text(profile).splitlines() == [
        "a name, 2;log::append 1",
        "shard-0;io_uring workers;ext4_sync_file_[k] 1",
        "shard-1;disk threads;fdatasync;ext4_sync_file_[k] 1",
        "shard-1;io_uring workers;ext4_sync_file_[k] 1",
        "shard-1;shard::Shard::turn;[libc.so.6];tcp_sendmsg_[k] 1",
    ]
    merged = stacks.merge_shards(profile)
    assert merged["shards", "io_uring workers", "ext4_sync_file_[k]"] == 2 and merged.total() == 5


def waits_within(*spans):
    waits = stacks.within(stacks.parse_waits(SWITCHES.splitlines(), end_s=11), spans)
    return stacks.to_text(record.profile_of(list(waits), {500: "shard-0"})).splitlines()


def test_a_wait_weighs_its_microseconds_under_the_stack_that_left_the_cpu():
    assert waits_within((0, 20)) == [
        "shard-0;asleep;io_cqring_wait_[k] 250000",
        "shard-0;io_uring workers;asleep;ext4_sync_file_[k] 900000",
        "shard-0;waiting for a CPU;tcp_sendmsg_[k] 4000",
    ]


def test_a_wait_is_cut_to_the_spikes_and_counts_once_where_they_overlap():
    assert waits_within((10.6, 10.7), (10.2, 10.3), (10.21, 10.22)) == [
        "shard-0;asleep;io_cqring_wait_[k] 50000",
        "shard-0;io_uring workers;asleep;ext4_sync_file_[k] 200000",
    ]


def test_only_the_samples_in_a_spike_are_kept():
    focus, now_s = record.Focus(100, is_spikes_only=True), time.monotonic()
    samples = [stacks.Sample("shard-0", 1, now_s + at_s, []) for at_s in (5, 15, 25)]
    spike = {"unix_us": (time.time() + 10) * 1e6, "length_us": 10_000_000, "cause": "paused"}
    kept, details = record.select(samples, focus, (now_s, now_s + 30), [spike])
    assert kept == samples[1:2] and details.endswith("for 10 s in 1 spike (paused)")
    with pytest.raises(Failure, match="no spike"):
        record.select(samples, focus, (now_s + 22, now_s + 30), [spike])
    with pytest.raises(Failure, match="try --waiting"):
        record.select(samples[:1], focus, (now_s, now_s + 30), [spike])


def test_helpers_that_wait_for_work_are_drawn_only_on_request(script, work):
    (work / "waits.folded").write_text(
        "shard-0;asleep;epoll_wait 1\n"
        "shard-0;io_uring workers;asleep;io_wq_worker_[k];io_fsync_[k];schedule_[k] 2\n"
        "janitor;asleep;Mutex::lock_contended;futex_wait_[k] 4\n"
        "shard-0;io_uring workers;asleep;io_wq_worker_[k];schedule_timeout_[k] 8\n"
        "janitor;asleep;Receiver::recv;futex_wait_[k] 16\n"
    )
    for flags, total in [([], "7 µs"), (["--with-idle"], "31 µs")]:
        script("flamegraph.sh", "--from", "waits.folded", *flags)
        assert frames(work / "flamegraph.svg")["all"].startswith(total)
    (work / "cpu.folded").write_text("shard-0;copy 1\n")
    mixed = script("flamegraph.sh", "--from", "waits.folded", "--diff", "cpu.folded", fails=True)
    assert "cannot compare" in mixed


def test_a_difference_compares_shares():
    before, after = Profile({("a",): 30, ("gone",): 10}), Profile({("a",): 50, ("new",): 150})
    assert stacks.difference(before, after) == "a 150 50\ngone 50 0\nnew 0 150\n"


def test_a_saved_profile_is_drawn_merged_or_by_shard(script, work):
    (work / "<a&b>.folded").write_bytes(b"\xef\xbb\xbfshard-0;<i> 30\r\n\r\nshard-1;<i> 10\r\n")
    script("flamegraph.sh", "--from", "<a&b>.folded")
    assert frames(work / "flamegraph.svg")["shards"].startswith("40 samples")
    assert "<a&b>" in texts(work / "flamegraph.svg", "text")
    script("flamegraph.sh", "--from", "<a&b>.folded", "--per-shard", "--out", "new/each.svg")
    drawn = frames(work / "new/each.svg")
    assert drawn.keys() == {"all", "shard-0", "shard-1", "<i>"} and "75.00%" in drawn["shard-0"]


def test_a_differential_graph_has_the_change_of_each_share(script, work):
    (work / "old.folded").write_text("shard-0;copy 500\nshard-0;sync 500\n")
    (work / "new.folded").write_text("shard-1;copy 20\nshard-1;sync 80\n")
    script("flamegraph.sh", "--from", "new.folded", "--diff", "old.folded")
    drawn = frames(work / "flamegraph.svg")
    assert "-30.00%" in drawn["copy"] and "+30.00%" in drawn["sync"]


def test_a_workload_is_profiled_with_its_workers(perf, script, work):
    args = ["--workload", "one-producer", "--seconds", 2, "--", "--warmup", "200ms"]
    assert script("flamegraph.sh", *args) == "flamegraph.svg\n"
    assert sorted(os.listdir(work)) == ["flamegraph.folded", "flamegraph.svg"]
    profile = stacks.read(work / "flamegraph.folded")
    workers = [("shard-0", "io_uring workers"), ("shard-0", "disk threads")]
    assert any(stack[:2] in workers for stack in profile)
    assert not any(stack[0].startswith(("bench", "iou", "disk-")) for stack in profile)
    names = {name for stack in profile for name in stack}
    assert any(name.startswith(("shard::", "engine::", "io::")) for name in names)
    assert not any(name.startswith(("_ZN", "_RN")) or "$LT$" in name for name in names)
    assert frames(work / "flamegraph.svg")["all"].startswith(f"{profile.total():,} samples")


def test_a_running_process_is_profiled_and_left_running(perf, script, work):
    spin = "import time\nwhile time.process_time() < 60: pass"
    with subprocess.Popen([sys.executable, "-c", spin]) as process:
        try:
            script("flamegraph.sh", "--pid", process.pid, "--seconds", 0.5)
            assert process.poll() is None
        finally:
            process.kill()
    assert any(f"process {process.pid}" in t for t in texts(work / "flamegraph.svg", "text") if t)


def test_a_workload_s_waiting_is_profiled(perf, script, work):
    args = ["--workload", "one-producer", "--seconds", 0.5, "--", "--warmup", "200ms"]
    script("flamegraph.sh", "--waiting", *args)
    profile = stacks.read(work / "flamegraph.folded")
    assert stacks.is_of_waiting(profile)
    assert any(stack[:2] == ("shard-0", "asleep") for stack in profile)
    assert " µs" in frames(work / "flamegraph.svg")["shards"]


def test_a_run_without_spikes_gives_no_graph_of_them(perf, script, work):
    args = ["--workload", "one-producer", "--seconds", 0.3, "--", "--warmup", "0s"]
    complaint = script("flamegraph.sh", "--spikes", *args, "--spike-threshold", "1m", fails=True)
    assert "no spike" in complaint and os.listdir(work) == []
    assert "needs --broker" in script("flamegraph.sh", "--spikes", "--pid", 1, fails=True)


def test_the_spikes_of_a_running_broker_show_where_it_was_stopped(perf, start, broker, work):
    address, pid = broker
    load = [BINARY, "bench", "light-producer", "--rate=100", "--duration=2m", "--broker", address]
    with subprocess.Popen(load, stdout=subprocess.DEVNULL) as bench:
        flags = ["--pid", pid, "--broker", address, "--seconds", 2]
        process = start("flamegraph.sh", "--waiting", "--spikes", *flags)
        try:
            # It is not known when the recording starts, so the stops go on until it has ended.
            while process.poll() is None:
                os.kill(pid, signal.SIGSTOP)
                time.sleep(0.3)
                os.kill(pid, signal.SIGCONT)
                time.sleep(0.2)
        finally:
            os.kill(pid, signal.SIGCONT)
            bench.terminate()
    assert process.wait(PATIENCE_S) == 0, process.stderr.read()
    profile = stacks.read(work / "flamegraph.folded")
    assert any(it[0].startswith("shard-") and "get_signal_[k]" in it for it in profile)


def test_a_failed_run_gives_no_graph(perf, script, work):
    refused = ["--seconds", 0.3, "--", "--warmup", "0s", "--topic-config", "max.message.bytes=10"]
    assert "refused" in script("flamegraph.sh", *refused, fails=True)
    assert "nonesuch" in script("flamegraph.sh", "--workload", "nonesuch", fails=True)
    assert "no process" in script("flamegraph.sh", "--pid", 2**22 + 1, fails=True)
    assert os.listdir(work) == []


def test_a_perf_that_may_not_sample_is_explained(script, work):
    (work / "perf").write_text("#!/bin/sh\necho 'Access is limited' >&2\nexit 255\n")
    (work / "perf").chmod(0o755)
    # The separator of PATH is in the name of `work`, which is the current directory.
    complaint = script("flamegraph.sh", "--check", fails=True, PATH=f".:{os.environ['PATH']}")
    assert "Access is limited" in complaint and "perf_event_paranoid" in complaint


def test_a_baseline_is_checked_and_never_overwritten(script, work):
    (work / "flamegraph.folded").write_text("a 1\n")
    assert "overwrite" in script("flamegraph.sh", "--diff", "flamegraph.folded", fails=True)
    (work / "wrong.svg").write_text("a 1\n<svg>\n")
    assert "wrong.svg, line 2" in script("flamegraph.sh", "--diff", "wrong.svg", fails=True)

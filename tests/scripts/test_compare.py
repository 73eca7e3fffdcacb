"""scripts/compare.sh: its arithmetic on made-up rounds, then whole runs."""

import contextlib
import glob
import json
import os
import re
import shutil
import signal
import socket
import statistics
import subprocess
from argparse import Namespace
from xml.etree import ElementTree

import pytest

import compare
import summary
from conftest import BINARY
from fio import Unit

SMALL = ["--out", "out", "--fio-time", "100ms", "--fio-size", "16M"]
SHORT = ["--", "--warmup", "0s", "--duration", "1s", "--connections", "2", "--partitions", "2"]

needs_fio = pytest.mark.skipif(
    not (shutil.which("fio") or os.environ.get("CI")), reason="fio is not installed"
)


def report(rate, p99_us=1000, cpu_us=10, limited=False, warnings=(), nodes=1, cpus=(0,)):
    produce = {"messages_per_s": rate, "bytes_per_s": rate * 1000}
    broker = {"nodes": nodes, "replicas": nodes, "cpus": cpus, "peak_rss_bytes": None}
    return {
        "workload": {"name": "load", "messages": None, "rate_per_s": None},
        "compression_ratio": None,
        "produce": produce | {"ack_latency": p99_us and {"p99_us": p99_us}},
        "broker": broker | {"cpu_us_per_message": cpu_us},
        "generator": {"limited": limited},
        "warnings": warnings,
    }


def rendered(rounds):
    entry = summary.summarise(rounds)
    text = summary.markdown({"rounds": len(rounds.reports["keelmq"]), "workloads": [entry]})
    return [[cell.strip() for cell in line.split(" | ")] for line in text.splitlines()]


def test_a_ratio_is_the_median_of_each_rounds_ratio():
    own = [report(100), report(900), report(400)]
    peer = [report(50, 4000, 40), report(100, 2000, 20), report(200, 8000, 80)]
    rounds = summary.Rounds({"keelmq": own, "peer": peer}, Unit.COMMIT, [10, 30, 80])
    keelmq, peer = summary.summarise(rounds)["brokers"]
    # The ratios of the medians are 4 and 13.3.
    assert peer["keelmq_rate_ratio"] == {"median": 2, "min": 2, "max": 9, "rounds": [2, 9, 2]}
    assert keelmq["messages_per_fio_commit"]["median"] == 10
    assert peer["keelmq_p99_ratio"]["median"] == peer["keelmq_cpu_ratio"]["median"] == 0.25
    assert keelmq["share_of_fio_sequential"] is keelmq["keelmq_rate_ratio"] is None


def test_the_table_has_medians_ranges_and_units():
    own = [report(200_000, 1500, 2.5, limited=True), report(400_000, 2500, 2.5)]
    rows = rendered(summary.Rounds({"keelmq": own}, Unit.SEQUENTIAL, [4e8, 5e8]))
    assert rows[2][1:] == [
        "keelmq",
        "300,000 (200,000–400,000)",
        "300",
        "65.0% of sequential (50.0–80.0)",
        "2.00 (1.50–2.50)",
        "2.50",
        "in 1 of 2              |",
    ]
    assert (rows[3][1], rows[3][4]) == ("fio", "450 MB/s (400–500)")


def test_a_cluster_is_set_against_a_single_node_and_a_peer():
    reports = {
        "keelmq": [report(300, cpu_us=20, nodes=3)],
        "keelmq, 1 node": [report(600, cpu_us=10)],
        "Kafka": [report(100, cpu_us=80, nodes=3, cpus=(0, 1))],
    }
    rows = rendered(summary.Rounds(reports))
    assert [row[1:3] + [row[4][:7]] for row in rows[8:10]] == [
        ["keelmq, 1 node", "0.500 ×", "2.00 × "],
        ["Kafka", "3.00 ×", "0.250 ×"],
    ]
    text = "\n".join(row[0] for row in rows)
    assert text.count("3 nodes, replication factor 3") == 2
    assert text.count("it ran on CPUs") == 1


@pytest.mark.parametrize(("nodes", "replicas", "majority"), [(2, 2, 2), (3, 3, 2), (5, 3, 2)])
def test_a_peer_needs_a_majority_of_as_many_replicas(nodes, replicas, majority):
    assert compare.replication(nodes) == [
        f"--replication-factor={replicas}",
        f"--topic-config=min.insync.replicas={majority}",
    ]


def test_only_compressed_bytes_count_against_fio():
    own = [report(300_000) | {"compression_ratio": 3}]
    rows = rendered(summary.Rounds({"keelmq": own}, Unit.SEQUENTIAL, [4e8]))
    assert rows[2][3:5] == ["300", "25.0% of sequential"]
    assert "compressed 3.00:1" in rows[-1][0]


def test_a_peer_is_reached_over_tls_for_those_workloads_alone(tmp_path):
    own = tmp_path / "own.toml"
    own.write_text("\ufeffTLS = 'yes'\n", "utf-8")
    args = Namespace(peer="a:1", peer_tls="a:2", peer_ca_file="ca.pem", bench_flags=[])
    secure = ["--broker=ssl://a:2", "--ca-file=ca.pem"]
    assert compare.peer_port(args, "batches") == ["--broker=a:1"]
    assert compare.peer_port(args, "tls-batches") == compare.peer_port(args, str(own)) == secure
    args.bench_flags = ["--tls"]
    assert compare.peer_port(args, "batches") == secure


def test_what_was_not_measured_stays_empty():
    rounds = summary.Rounds({"keelmq": [report(10)], "peer": [report(5, None, None)]})
    peer = summary.summarise(rounds)["brokers"][1]
    assert peer["p99_us"] is peer["keelmq_p99_ratio"] is peer["keelmq_cpu_ratio"] is None
    assert rendered(rounds)[3][4:7] == ["", "", ""]


def test_a_name_stays_text_and_a_warning_is_shown_once():
    peer = [report(5, warnings=["on a tmpfs"])] * 2
    rows = rendered(summary.Rounds({"keelmq": [report(10)] * 2, "<b>|\n\x1b": peer}))
    assert rows[3][1] == r"\<b\>\|"
    assert sum("on a tmpfs" in row[0] for row in rows) == 1


@needs_fio
def test_every_figure_follows_from_the_reports_that_are_kept(script, work, broker):
    address, pid = broker
    peer = ["--peer", address, "--peer-pid", pid, "--peer-warmups", 0]
    workloads = ["many-producers", "fixed-rate"]
    result = json.loads(
        script("compare.sh", *workloads, "--json", "--rounds", 2, *peer, *SMALL, *SHORT)
    )
    peak, fixed = result["workloads"]

    def kept(name):
        paths = sorted((work / "out" / "many-producers").glob(f"{name}-?.json"))
        return [json.loads(path.read_text()) for path in paths]

    own, other = ([r["produce"]["messages_per_s"] for r in kept(n)] for n in ["keelmq", "peer"])
    commits = [report["jobs"][0]["write"]["iops"] for report in kept("fio")]
    keelmq, peer = peak["brokers"]
    assert keelmq["messages_per_fio_commit"]["rounds"] == [own[n] / commits[n] for n in (0, 1)]
    assert peer["keelmq_rate_ratio"]["rounds"] == [own[n] / other[n] for n in (0, 1)]
    assert peer["cpu_us_per_message"] is not None
    bare = [report["produce"]["messages_per_s"] for report in kept("bare-server")]
    assert peak["bare"]["keelmq_rate_ratio"]["rounds"] == [own[n] / bare[n] for n in (0, 1)]
    assert peak["workload"]["connections"] == 2
    assert fixed["workload"]["rate_per_s"] == max(1, round(statistics.median(other) / 2))
    assert not list((work / "out" / "fixed-rate").glob("fio*"))
    assert "<svg" in (work / "out" / "fixed-rate" / "report.html").read_text()
    assert sorted(os.listdir(work)) == ["broker", "broker.log", "out"]


@needs_fio
def test_a_peer_gets_its_variants_and_no_setting_that_only_keelmq_has(script, work, broker):
    peer = ["--peer", broker[0], "--peer-name", "../other", "--peer-config", "flush.ms=5"]
    table = script("compare.sh", "async-batches", "--rounds", 1, *peer, *SMALL, *SHORT)
    reports = [json.loads(p.read_text()) for p in work.glob("out/async-batches/[ko]*.json")]
    assert {report["label"]: report["workload"]["topic_config"] for report in reports} == {
        "keelmq": {"flush.mode": "async"},
        "../other": {},
        "../other, flush.ms=5": {"flush.ms": "5"},
    }
    assert table.count("% of sequential") == 3 and "per commit" not in table
    assert table == (work / "out" / "summary.md").read_text("utf-8")


def test_a_baseline_is_the_program_that_is_named(script, work):
    other = work / "other"
    other.write_text(f'#!/bin/sh\necho "$1" >> "{work}/calls"\nexec "{BINARY}" "$@"\n')
    other.chmod(0o755)
    flags = ["--baseline", "other", "--rounds", 2, "--no-fio", "--no-bare", "--json"]
    result = json.loads(script("compare.sh", "one-producer", *flags, *SMALL, *SHORT))
    own, baseline = result["workloads"][0]["brokers"]
    assert (own["name"], baseline["name"]) == ("keelmq", "baseline")
    assert len(baseline["keelmq_rate_ratio"]["rounds"]) == 2
    assert (work / "calls").read_text() == "serve\n" * 2


@pytest.fixture
def cluster(work, until):
    """The address of one of three running keelmq nodes, and the process ids of all."""
    subprocess.run([BINARY, "cluster", "init", "--data-dir", work / "node-0"], check=True)
    join, pids = [], []
    with contextlib.ExitStack() as stack:
        for number in range(3):
            log = work / f"node-{number}.log"
            command = [BINARY, "serve", "--data-dir", work / f"node-{number}", "--memory", "64MiB"]
            command += [f"--{port}=127.0.0.1:0" for port in ("listen", "http", "peer-listen")]
            stderr = stack.enter_context(log.open("w"))
            node = stack.enter_context(subprocess.Popen(command + join, stderr=stderr))
            stack.callback(node.kill)
            pids.append(str(node.pid))
            ports = r"(?s)peers connect to ([\d.:]+).*listening on (127\.0\.0\.1:\d+)\D"
            found = until(lambda log=log, ports=ports: re.search(ports, log.read_text()))
            join = join or ["--join", found[1]]
        # It fails until the last node has registered.
        probe = [BINARY, "bench", "one-producer", "--broker", found[2], "--messages", "1"]
        until(lambda: subprocess.run([*probe, "--replication-factor", "3"]).returncode == 0)
        yield found[2], ",".join(pids)


def test_a_cluster_a_single_node_and_a_peers_cluster_share_each_round(script, work, cluster):
    peer = ["--peer", cluster[0], "--peer-pid", cluster[1], "--peer-warmups", 0]
    args = ["many-producers", "--nodes", 3, "--broker-memory", "64MiB", "--no-fio", "--json"]
    result = json.loads(script("compare.sh", *args, "--rounds", 1, *peer, *SMALL, *SHORT))
    entry = result["workloads"][0]
    shapes = [(it["name"], it["nodes"], it["replicas"]) for it in entry["brokers"]]
    assert shapes == [("keelmq", 3, 3), ("keelmq, 1 node", 1, 1), ("peer", 3, 3)]
    own, single, peer = (
        json.loads((work / f"out/many-producers/{name}-1.json").read_text())
        for name in ("keelmq", "keelmq-1-node", "peer")
    )
    ratio = own["broker"]["cpu_us_per_message"] / single["broker"]["cpu_us_per_message"]
    assert entry["brokers"][1]["keelmq_cpu_ratio"]["median"] == ratio and not entry["bare"]
    assert peer["workload"]["topic_config"] == {"min.insync.replicas": "2"}
    assert len(peer["broker"]["cpu_cores_by_process"]) == 3


def test_consumers_alone_are_measured_by_what_they_read(script, work):
    args = ["consume", "--no-fio", "--json", "--rounds", 1, *SMALL, *SHORT, "--preload", "1MiB"]
    keelmq = json.loads(script("compare.sh", *args))["workloads"][0]["brokers"][0]
    consume = json.loads((work / "out/consume/keelmq-1.json").read_text())["consume"]
    assert keelmq["messages_per_s"]["median"] == consume["messages_per_s"]
    assert keelmq["p99_us"]["median"] == consume["fetch_latency"]["p99_us"]


@needs_fio
def test_a_cold_read_stands_beside_fios_direct_read(script, work):
    table = script("compare.sh", "cold-read", "--rounds", 1, *SMALL, "--", "--messages", 1280)
    own, fio = (
        json.loads((work / f"out/cold-read/{name}-1.json").read_text())
        for name in ("keelmq", "fio")
    )
    keelmq = json.loads((work / "out/summary.json").read_text())["workloads"][0]["brokers"][0]
    share = own["consume"]["bytes_per_s"] / fio["jobs"][0]["read"]["bw_bytes"]
    assert keelmq["share_of_fio_read"]["median"] == share and "% of direct read" in table


def test_each_rate_is_a_point_on_each_servers_line(script, work):
    args = ["--rates", "200,50", "--no-fio", "--json", "--rounds", 1, *SMALL, *SHORT]
    result = json.loads(script("compare.sh", *args, "--broker-shards", 1))
    assert [entry["workload"]["rate_per_s"] for entry in result["workloads"]] == [50, 200]
    picture = ElementTree.parse(work / "out" / "p99.svg")
    assert len(picture.findall("{*}circle")) == 4
    assert {"● keelmq", "● bare server"} < {text.text for text in picture.findall("{*}text")}


@pytest.mark.parametrize("kind", ["bulk", "gzip", "new-topics"])
def test_a_neighbour_is_answered_and_its_topics_are_deleted(script, work, broker, kind):
    peer = ["--peer", broker[0], "--peer-warmups", 0]
    args = [f"beside-{kind}", "--no-fio", "--json", "--rounds", 1, *peer, *SMALL]
    load = ["--", "--warmup", "0s", "--duration", "2s", *SHORT[5:]]
    entry = json.loads(script("compare.sh", *args, *load))["workloads"][0]
    assert all(it["neighbour_requests_per_s"] for it in entry["brokers"]) and not entry["bare"]
    topics = subprocess.check_output([BINARY, "topic", "list", "--broker", broker[0]], text=True)
    assert "keelmq-bench" not in topics


@pytest.mark.skipif(os.geteuid() != 0, reason="a loop device needs root")
def test_a_disk_with_a_budget_holds_both_servers_to_it_and_is_gone_afterwards(script, work):
    args = ["one-producer", "--disk-budget", 200, "--no-fio", "--json", "--rounds", 1, *SMALL]
    entry = json.loads(script("compare.sh", *args, *SHORT[:5]))["workloads"][0]
    assert all(it["messages_per_s"]["median"] < 250 for it in summary.servers(entry))
    assert os.listdir(work) == ["out"] and not glob.glob("/sys/fs/cgroup/*/keelmq-budget-*")


def test_refused_requests_give_an_error_and_no_figure(script, work):
    too_small = ["--topic-config", "max.message.bytes=10"]
    args = ["one-producer", "--no-fio", *SMALL, *SHORT, *too_small]
    assert "round 1 of 3, keelmq failed" in script("compare.sh", *args, fails=True)
    assert os.listdir(work) == ["out"] and not list(work.rglob("*.json"))


def test_an_unreachable_peer_is_named(script):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{closed.getsockname()[1]}"
        args = ["--no-fio", "--peer", address, *SMALL, *SHORT, "--timeout", "1s"]
        assert address in script("compare.sh", *args, fails=True)


@pytest.mark.parametrize(
    ("args", "complaint"),
    [
        (["one-producer", "bathces"], "'bathces' is neither a file nor one of"),
        (["--duration", "1s"], "go after --"),
        (["--rounds", "0"], "above 0"),
        (["--peer-pid", "1"], "need --peer"),
        (["batches", "tls-batches", "--peer", "127.0.0.1:0"], "tls-batches is over TLS"),
        (["--peer", "127.0.0.1:0", "--peer-ca-file", "ca.pem"], "needs --peer-tls"),
        (["--peer", "127.0.0.1:0", "--peer-pid", "1,x"], "above 0"),
        (["--", "--nodes=3"], "goes before --"),
        (["--nodes", "3", "--", "--replication-factor", "2"], "decides the replication factor"),
        (["--rates", "5,x"], "above 0"),
        (["batches", "pipelined", "--rates", "5"], "one workload"),
        (["--cpus", "99999"], "expected CPUs"),
        (["--out", ".."], "is not empty"),
    ],
)
def test_a_mistake_is_named_before_anything_runs(script, work, args, complaint):
    assert complaint in script("compare.sh", "--no-fio", *args, fails=True)
    assert os.listdir(work) == []


@needs_fio
@pytest.mark.parametrize(
    ("duration", "data"), [("1m", "keelmq-bench-*/*"), ("1s", "keelmq-fio-*/*")]
)
def test_an_interrupted_run_leaves_no_data(start, work, until, duration, data):
    load = ["--", "--warmup", "0s", "--duration", duration]
    process = start("compare.sh", "one-producer", "--out", "out", "--fio-time", "1m", *load)
    until(lambda: list(work.glob(data)))
    process.send_signal(signal.SIGINT)
    assert process.communicate()[0] == "" and process.returncode == 130
    assert os.listdir(work) == ["out"]

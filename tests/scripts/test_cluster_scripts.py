"""scripts/cluster-faults.sh cuts what it says and passes a cluster that keeps its promises,
and scripts/cluster-bench.sh gives its figures."""

import os
import re
import signal
import subprocess
import sys

import pytest

from conftest import BINARY, PATIENCE_S
from test_faults import CHECKER, counts_in
from tools import ROOT

# It needs a process of its own, which moves into the new network.
PROBE = """
import subprocess, sys, network

made = network.Network(3)
one, two, three = made.sites
LISTEN = "import socket, sys; s = socket.create_server(('', 9093)); print(flush=True); input()"
DIAL = "import socket, sys; socket.create_connection((sys.argv[1], 9093), float(sys.argv[2]))"
pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
listeners = ([*it.wrapper, sys.executable, "-c", LISTEN] for it in made.sites)
servers = [subprocess.Popen(command, **pipes) for command in listeners]
for server in servers:
    server.stdout.readline()

def reaches(wrapper, target, is_expected):
    command = [*wrapper, sys.executable, "-c", DIAL, target.host, "30" if is_expected else "0.2"]
    assert (subprocess.run(command, **pipes).returncode == 0) == is_expected

for spares_replies in (True, False):
    with made.cut([network.Cut(one, two, spares_replies)]):
        reaches(one.wrapper, two, False)
        reaches(two.wrapper, one, spares_replies)
        reaches(one.wrapper, three, True)
        reaches([], two, True)
    reaches(one.wrapper, two, True)
"""

# The producer's only connection is to the leader, which goes on answering it.
CUT_OFF = """
import itertools, pathlib, sys, cluster, network
from confluent_kafka import Producer
from confluent_kafka.admin import AdminClient
from cluster_bench import TOPIC, connection, create_topics

made = network.Network(3)
binary, work, flags = sys.argv[1], pathlib.Path(sys.argv[2]), ["--allow-anonymous"]
with cluster.prepared(binary, work, made.sites, [*flags, "--memory", "96MiB"]) as subject:
    cluster.spread_over_cpus(subject, shards=1)
    subject.found()
    create_topics(AdminClient(connection(subject)), [TOPIC])
    subject.await_health()
    leader, errors = subject.leader_of(TOPIC), []
    producer = Producer({"bootstrap.servers": leader.address, "log_level": 0})

    def write():
        producer.produce(TOPIC, b"", on_delivery=lambda error, _: errors.append(error))
        assert producer.flush(30) == 0 and not any(errors), errors

    write()
    pairs = itertools.permutations(made.sites, 2)
    with made.cut([network.Cut(*pair) for pair in pairs if leader.site in pair]):
        write()
"""


def has_namespaces():
    commands = (["unshare", *flags, "--net", "true"] for flags in ([], ["--map-root-user"]))
    return any(subprocess.run(it, capture_output=True).returncode == 0 for it in commands)


needs_namespaces = pytest.mark.skipif(
    not os.environ.get("CI") and not has_namespaces(), reason="network namespaces are not allowed"
)


@needs_namespaces
def test_a_cut_drops_what_it_names_and_nothing_else():
    command = [sys.executable, "-B", "-c", PROBE]
    subprocess.run(command, cwd=ROOT / "scripts" / "lib", check=True, timeout=PATIENCE_S)


@needs_namespaces
def test_a_producer_leaves_a_leader_that_is_cut_off(work):
    command = [sys.executable, "-B", "-c", CUT_OFF, os.path.abspath(BINARY), work]
    subprocess.run(command, cwd=ROOT / "scripts" / "lib", check=True, timeout=PATIENCE_S)


@needs_namespaces
def test_a_fault_of_each_kind_loses_nothing(script, work):
    report = script("cluster-faults.sh", "--faults", 5, "--seed", 1, KEELMQ_CHECKER=CHECKER)
    counts = counts_in(report)
    assert counts["anomalies"] == 0
    for name in ["records read", "offsets fetched", "scans"]:
        assert counts[name] > 0
    for name in ["kills", "pauses", "clean stops", "partitions", "one-way partitions"]:
        assert f"1 {name}" in report
    assert list(work.iterdir()) == []


@needs_namespaces
def test_an_interrupted_run_leaves_no_node_and_no_file(start, work, until):
    process = start("cluster-faults.sh", "--pauses", 1000, KEELMQ_CHECKER=CHECKER)
    until(lambda: any("pauses" in it.read_text() for it in work.glob("*/faults.log")))
    with open(f"/proc/{process.pid}/task/{process.pid}/children") as children:
        nodes = children.read().split()
    process.send_signal(signal.SIGINT)
    assert process.wait(PATIENCE_S) == 128 + signal.SIGINT
    assert len(nodes) == 3 and not any(os.path.exists(f"/proc/{it}") for it in nodes)
    assert list(work.iterdir()) == []


def test_failover_is_measured_for_each_signal(script, work):
    report = script("cluster-bench.sh", "failover", "--trials", 1)
    for name in ["none", "kill -9", "SIGTERM"]:
        assert re.search(rf"^\| {name} \| [12] (\| \d+ ){{3}}\| 0 \|$", report, re.MULTILINE)
    assert list(work.iterdir()) == []


def test_idle_topics_are_measured_on_each_node(script, work):
    report = script("cluster-bench.sh", "idle", "--topics", 30, "--seconds", 1)
    assert len(re.findall(r"^\| node-\d (\| [\d.]+ ){3}\|$", report, re.MULTILINE)) == 3
    assert re.search(r"every partition within [\d.]+ s", report)
    assert list(work.iterdir()) == []


def test_a_single_node_lives_through_every_job_of_a_cluster(script, work):
    report = script("cluster-life.sh", "--seed", 1, "--seconds", 2, KEELMQ_CHECKER=CHECKER)
    assert counts_in(report)["anomalies"] == 0
    assert "1 drains, 1 foundings, 2 growths, 1 removals, 4 restarts, 1 wipes" in report
    assert list(work.iterdir()) == []


def test_latency_is_measured_at_rest_and_during_moves(script, work):
    report = script("cluster-bench.sh", "moves", "--mib", 8, "--rounds", 1)
    for name in ["at rest", "during moves"]:
        assert re.search(rf"^\| {name} \| [1-9]\d* (\| [\d.]+ ){{3}}\|$", report, re.MULTILINE)
    assert list(work.iterdir()) == []

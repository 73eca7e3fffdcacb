"""`keelmq cluster local` and `keelmq cluster status`, used as a newcomer uses them."""

import contextlib
import json
import os
import re
import shutil
import signal
import socket
import subprocess
from pathlib import Path

import pytest

import clusters
from broker import PATIENCE_S, reserved_port
from clusters import NO_VARIABLES, keelmq
from groups import wait_until
from server import BINARY

pytestmark = pytest.mark.own_cluster


@pytest.fixture
def work():
    with clusters.scratch() as directory:
        (directory / "tmp").mkdir()
        yield directory


def status(addresses, *flags):
    return json.loads(keelmq("cluster", "status", "--json", "-b", addresses, *flags))


def is_running(pid):
    """An orphan may stay a zombie, where the first process does not reap."""
    with contextlib.suppress(FileNotFoundError, ProcessLookupError):
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] not in "ZX"
    return False


class Local:
    def __init__(self, process, output):
        self.process, self.output = process, output
        self.await_line("Ctrl-C stops")
        rows = re.findall(r"^ +(\d) +(\S+) +(\d+) +http", output.read_text(), re.MULTILINE)
        self.pids = {int(node): int(pid) for node, _, pid in rows}
        self.addresses = ",".join(address for _, address, _ in rows)

    def await_line(self, pattern):
        def find():
            assert self.process.poll() is None, self.output.read_text()
            return re.search(pattern, self.output.read_text())

        wait_until(find, f"it prints {pattern!r}", PATIENCE_S)
        return find()

    def await_nodes_up(self, expected):
        def are_up():
            now = status(self.addresses)
            up = [it["id"] for it in now["nodes"] if it["is_up"]]
            return now["metadata_leader"] in expected and up == expected

        wait_until(are_up, f"the nodes {expected} are up", PATIENCE_S)

    def end(self, number):
        self.process.send_signal(number)
        assert self.process.wait(PATIENCE_S) == 0, self.output.read_text()


@contextlib.contextmanager
def local(work, *flags):
    # A variable that is meant for a real broker must not reach the nodes.
    environment = NO_VARIABLES | {"TMPDIR": str(work / "tmp"), "KEELMQ_TLS_CERT": "missing.pem"}
    command, output = [BINARY, "cluster", "local", "--port", "0", *flags], work / "output"
    with (
        output.open("w") as file,
        subprocess.Popen(command, stdout=file, stderr=file, env=environment) as process,
    ):
        try:
            yield Local(process, output)
        finally:
            process.kill()


@pytest.mark.skipif(not shutil.which("kcat") and not os.environ.get("CI"), reason="no kcat")
def test_the_commands_that_it_suggests_work_in_their_order(work):
    with local(work) as running:
        assert list(running.pids) == [1, 2, 3]
        text = running.output.read_text().partition("another terminal:")[2]
        produce, kill, consume, ask, revive = re.findall(r"^  (\S.*)", text, re.MULTILINE)

        def run(line):
            path = f"{Path(BINARY).resolve().parent}:{os.environ['PATH']}"
            options = {"env": {"PATH": path, "HOME": str(work)}, "timeout": PATIENCE_S}
            return subprocess.check_output(line, shell=True, text=True, **options)

        run(produce)
        assert kill.split()[:3] == ["kill", "-9", str(running.pids[1])]
        run(kill)
        running.await_line("Lost node 1")
        assert run(consume).split() == [str(number) for number in range(1, 11)]
        running.await_nodes_up([2, 3])
        wait_until(lambda: re.search(r"^demo +0 +[23] ", run(ask), re.M), "demo is listed")
        assert re.search(r"^ +1 +\S+ +- +down +0 +[1-9]", run(ask), re.MULTILINE)

        run(revive)
        pids = [*running.pids.values(), running.await_line(r"node 1 again, as process (\d+)")[1]]
        running.await_nodes_up([1, 2, 3])
        running.end(signal.SIGINT)
        assert not any(map(is_running, pids)) and list((work / "tmp").iterdir()) == []


def test_a_second_run_reopens_the_cluster_even_after_kill_9_of_the_first(work):
    flags = ["--data-dir", work / "kept"]
    with local(work, "--nodes", "2", *flags) as first:
        keelmq("produce", "orders", "-b", first.addresses.split(",")[0], stdin="paid\n")
        cluster_id = status(first.addresses)["cluster"]
        assert "is in use" in keelmq("cluster", "local", "--port", 0, *flags, fails_with=1)
        os.kill(first.pids[2], signal.SIGSTOP)
        first.process.kill()
        wait_until(lambda: not any(map(is_running, first.pids.values())), "the nodes have gone")

    fewer = keelmq("cluster", "local", "--port", 0, "--nodes", 1, *flags, fails_with=1)
    assert "has 2 nodes" in fewer
    with local(work, "--nodes", "3", *flags) as second:
        assert list(second.pids) == [1, 2, 3]
        assert status(second.addresses)["cluster"] == cluster_id
        assert keelmq("consume", "orders", "-e", "-b", second.addresses.split(",")[2]) == "paid\n"
        second.end(signal.SIGTERM)
    assert (work / "kept" / "node-3.log").exists()


def test_a_directory_with_other_files_is_left_alone(work):
    complaint = keelmq("cluster", "local", "--port", 0, "--data-dir", work, fails_with=1)
    assert "is not empty" in complaint and list(work.iterdir()) == [work / "tmp"]


def test_a_taken_port_is_named(work):
    with socket.create_server(("127.0.0.1", 0)) as occupant:
        port = occupant.getsockname()[1]
        flags = ["--port", port, "--data-dir", work / "kept"]
        assert f"cannot use port {port}" in keelmq("cluster", "local", *flags, fails_with=1)


def test_status_passes_over_an_address_that_is_dead_and_one_that_is_silent(broker):
    with reserved_port() as dead, socket.create_server(("127.0.0.1", 0)) as silent:
        gone = f"127.0.0.1:{dead}"
        found = status(f"{gone},127.0.0.1:{silent.getsockname()[1]}, {broker}")
        assert found["seen_by"] == broker and found["metadata_leader"] == 1
        assert [(it["id"], it["address"]) for it in found["nodes"]] == [(1, broker)]
        complaint = keelmq("cluster", "status", "-b", f"{gone},{gone}", fails_with=1)
        assert "none of the 2 nodes" in complaint and gone in complaint


def test_status_shows_racks_and_bounds_its_list():
    with clusters.prepared() as subject:
        for node, rack in zip(subject.nodes, "abc", strict=True):
            node.flags += ["--rack", rack]
        subject.found()
        clusters.create_topic(subject, "orders", partitions=5)
        for node in subject.nodes[:2]:
            node.kill()

        def without_quorum():
            found = status(subject.addresses, "--max", 2)
            down = sorted(it["rack"] for it in found["nodes"] if not it["is_up"])
            is_settled = found["leaderless_count"] == found["partition_count"]
            return is_settled and down == ["a", "b"] and not found["metadata_leader"] and found

        found = subject.until("the last node had noticed", without_quorum)
        assert found["partition_count"] >= 5 and len(found["ailing_partitions"]) == 2
        assert {it["holds"] for it in found["nodes"]} == {found["partition_count"]}
        text = keelmq("cluster", "status", "-b", subject.addresses, "--max", 2)
        assert "no quorum" in text and f"{found['partition_count'] - 2} more would be" in text

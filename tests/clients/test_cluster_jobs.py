"""The jobs of docs/cluster.md that scripts/cluster-life.sh leaves out."""

import contextlib
import json

import pytest
from confluent_kafka import Consumer, Producer, TopicPartition

import cluster
import clusters
from broker import HOST, PATIENCE_S, reserved_port
from clusters import attempt, create_topic, keelmq, numbered, read, settings, write

TOPIC = "orders"
RECORDS = numbered(range(10))

pytestmark = pytest.mark.own_cluster


@pytest.fixture
def subject():
    with clusters.running() as started:
        create_topic(started, TOPIC)
        write(started, TOPIC, RECORDS)
        yield started


def test_all_nodes_come_back_at_other_addresses(subject):
    for node in subject.nodes:
        node.stop()
    with (
        cluster.on_loopback(3) as sites,
        cluster.prepared(str(clusters.BINARY), subject.nodes[0].data.parent, sites, []) as moved,
    ):
        for node in moved.nodes:
            node.start("--memory", "96MiB")
        moved.await_health()
        assert read(moved, TOPIC) == RECORDS


def test_running_clients_go_on_after_a_recovery_from_a_node_that_was_behind(subject):
    last, *lost = subject.nodes
    producer = Producer(settings(subject) | {"enable.idempotence": True})
    own = {"group.id": "unused", "enable.auto.commit": False, "auto.offset.reset": "error"}
    with contextlib.closing(Consumer(settings(subject) | own)) as consumer:
        last.stop()
        assert attempt(producer, TOPIC, b"lost") is None
        consumer.assign([TopicPartition(TOPIC, 0, len(RECORDS))])
        assert consumer.poll(PATIENCE_S).value() == b"lost"
        for node in lost:
            node.kill()
        last.start()
        last.require_start()

        command = ["cluster", "recover", "-b", last.address]
        assert "the records from offset 10 on" in keelmq(*command, "--dry-run")
        assert "add --yes" in keelmq(*command, fails_with=1)
        report = json.loads(keelmq(*command, "--yes", "--json"))
        assert report["done"] and len(report["plan"]["lost_nodes"]) == 2

        assert attempt(producer, TOPIC, b"new") is None
        message = consumer.poll(PATIENCE_S)
        assert (message.value(), message.offset()) == (b"new", 10 + 2**44)
    assert read(subject, TOPIC) == [*RECORDS, (None, b"new")]
    assert "nothing that a recovery" in keelmq(*command)
    lost[0].start()
    assert lost[0].process.wait(PATIENCE_S) == 1 and "has been removed" in lost[0].said()
    lost[0].kill()
    last.stop()
    last.require_sound_files()


def test_a_node_with_users_is_recovered_only_if_it_is_told_to_trust_them(tmp_path):
    (password := tmp_path / "password").write_text("secret")
    with clusters.prepared() as subject, contextlib.ExitStack() as stack:
        addresses = [f"{HOST}:{stack.enter_context(reserved_port())}" for _ in subject.nodes]
        login = ["-b", addresses[0], "-u", "root", "--password-file", password]
        last = subject.nodes[0]
        last.found()
        for node, address in zip(subject.nodes, addresses, strict=True):
            node.flags += ["--listen", f"sasl_plaintext://{address}"]
            node.start("--admin", "root", "--admin-password-file", str(password))
            node.flags += ["--admin", "root"]
            node.require_start()
        subject.until("all were up", lambda: keelmq("cluster", "status", *login).count(" up ") == 3)
        for node in subject.nodes:
            node.kill()
        command = ["cluster", "recover", "--yes", *login]
        last.start()
        last.require_start()
        assert "--trust-stored-access" in keelmq(*command, "--timeout", "2s", fails_with=1)
        last.kill()
        last.start("--trust-stored-access")
        last.require_start()
        assert "has recovered" in keelmq(*command)
        keelmq("topic", "create", TOPIC, *login)

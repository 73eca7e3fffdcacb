"""Settings, health and hung transactions on three nodes."""

import json
import subprocess

import pytest
from confluent_kafka import Producer

import clusters
from broker import PATIENCE_S
from clusters import NO_VARIABLES, create_topic, keelmq, settings
from server import BINARY

pytestmark = pytest.mark.own_cluster

DAY_MS = 86_400_000


@pytest.fixture(scope="module")
def subject():
    with clusters.running("--topic-default", "retention.ms=30d") as running:
        create_topic(running, "t")
        yield running


def problems(node):
    command = [BINARY, "health", "--json", "-b", node.address]
    ran = subprocess.run(command, capture_output=True, timeout=PATIENCE_S, env=NO_VARIABLES)
    found = json.loads(ran.stdout)["problems"]
    assert ran.returncode == bool(found)
    return {it["kind"] for it in found}


def await_retention(subject, days):
    def of(node):
        listed = (node.get("/v1/topics/t/settings") or {}).get("settings", [])
        return [it["value"] for it in listed if it["name"] == "retention.ms"]

    subject.until(
        f"every node kept {days} days",
        lambda: all(of(it) == [str(days * DAY_MS)] for it in subject.running),
    )


def restart(subject, node, *flags):
    node.stop()
    node.start(*flags)
    subject.await_health()


def test_a_default_in_the_flags_outlasts_their_loss_and_changes_once_all_nodes_agree(subject):
    *others, last = subject.nodes
    await_retention(subject, 30)
    for node in subject.nodes:
        restart(subject, node)
    await_retention(subject, 30)
    lower = ["--topic-default", "retention.ms=7d"]
    for node in others:
        restart(subject, node, *lower)
        subject.until("the difference was named", lambda: problems(last) == {"settings_differ"})
        await_retention(subject, 30)
    restart(subject, last, *lower)
    await_retention(subject, 7)
    subject.until("it was healthy", lambda: not problems(last))


def test_a_node_that_is_down_is_named_and_learns_of_a_new_default_when_it_returns(subject):
    first, second, third = subject.nodes
    third.kill()
    expected = {"node_down", "under_replicated_partitions"}
    subject.until("the node was named", lambda: problems(first) == expected)
    keelmq("config", "set", "log.retention.ms=90d", "-b", second.address)
    third.start()
    subject.await_health()
    await_retention(subject, 90)
    assert "3 nodes" in keelmq("config", "log-level", "info", "-b", first.address)
    assert sum('action="alter broker"' in it.said() for it in subject.nodes) == 1


def test_hung_transactions_are_listed_and_aborted_through_any_node(subject):
    producers = {}
    for name in "abcdef":
        own = {"transactional.id": name, "transaction.timeout.ms": 600_000}
        producer = producers[name] = Producer(settings(subject) | own)
        producer.init_transactions(PATIENCE_S)
        producer.begin_transaction()
        producer.produce("t", b"hung")
        assert producer.flush(PATIENCE_S) == 0
    keelmq("produce", "t", "-b", subject.addresses, stdin="after\n")

    for node in subject.nodes:
        lines = keelmq("txn", "list", "--json", "-b", node.address).splitlines()
        for listed in map(json.loads, lines), node.get("/v1/transactions")["transactions"]:
            assert sorted(it["transactional_id"] for it in listed) == list(producers)
    assert keelmq("consume", "t", "-e", "-b", subject.addresses) == ""
    keelmq("txn", "abort", *producers, "-b", subject.nodes[0].address)
    assert keelmq("consume", "t", "-e", "-b", subject.addresses) == "after\n"


def test_a_groups_settings_can_be_the_first_that_a_new_cluster_hears_of_groups(subject):
    setting = "consumer.session.timeout.ms=50000"
    keelmq("queue", "alter", "first", "-c", setting, "-b", subject.addresses)

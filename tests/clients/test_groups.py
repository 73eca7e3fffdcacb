"""Stock clients consume in groups while members come and go, and while the broker does."""

import contextlib
import threading
from concurrent.futures import Future, ThreadPoolExecutor

import pytest

import deployment
import raw
import server
from clients import Confluent, Message
from groups import KIP848, PARTITIONS, Group, committed, wait_until
from raw import PATIENCE_S

WITH_STATIC_MEMBERS = [
    "confluent-eager",
    "confluent-cooperative",
    KIP848,
    "kafka-python",
    "aiokafka",
]
CLIENTS = [*WITH_STATIC_MEMBERS, "kafkajs"]


def live_through_a_restart(group, is_ready, restart):
    """Records arrive all the while, so each step meets reads and commits in flight."""
    with group:
        first = group.join()
        group.settle()
        second, _third = group.join(), group.join()
        group.settle()

        group.leave(second)
        assert len(group.describe().members) == 2, "it left without waiting for its session to end"
        group.settle()

        is_ready.set()
        group.feed_until(restart.done, "the broker is back", 10 * PATIENCE_S)
        acknowledged, recovered = restart.result()[group]
        assert len(acknowledged) == PARTITIONS
        for partition, offset in acknowledged.items():
            assert recovered.get(partition, -1) >= offset, (acknowledged, recovered)
        group.settle()

        group.join()
        group.settle()
        group.kill(first)
        group.settle(group.session_s + PATIENCE_S)

        group.drain()
        for member in list(group.members):
            group.leave(member)
        assert len(group.written) == PARTITIONS * group.rounds
        assert group.seen() == {(*at, value) for at, value in group.written.items()}
        assert committed(group.broker, group.name, group.topic) == group.ends()


def crash_and_restart(broker, groups):
    """Returns, for each group, the commits that were acknowledged and those that were recovered."""
    address = broker.address
    broker.kill()
    # First on a port that no member knows, where no new commit can hide the loss of an old one.
    broker.start(server.ANY_PORT)
    offsets = {}
    for it in groups:
        # One that has failed meanwhile has no files any more, and tells its own story.
        with contextlib.suppress(FileNotFoundError):
            offsets[it] = (it.acknowledged(), committed(broker.address, it.name, it.topic))
    broker.kill()
    broker.start(address)
    return offsets


@pytest.fixture(scope="module")
def outcomes():
    """Runs a group of each client at once, since most of the time is spent waiting for sessions."""
    with deployment.running() as broker, ThreadPoolExecutor(len(CLIENTS)) as threads:
        restart = Future()
        ready = {Group(broker.address, client): threading.Event() for client in CLIENTS}
        runs = {}
        for group, is_ready in ready.items():
            run = threads.submit(live_through_a_restart, group, is_ready, restart)
            # One that fails early must not hold up the rest.
            run.add_done_callback(lambda _, is_ready=is_ready: is_ready.set())
            runs[group.client] = run
        try:
            for is_ready in ready.values():
                is_ready.wait()
            alive = [group for group in ready if not runs[group.client].done()]
            restart.set_result(crash_and_restart(broker, alive))
        finally:
            restart.cancel()
        yield runs


@pytest.mark.parametrize("client", CLIENTS)
def test_no_record_or_commit_is_lost_as_members_and_the_broker_come_and_go(outcomes, client):
    outcomes[client].result()


@pytest.mark.parametrize("client", WITH_STATIC_MEMBERS)
def test_a_static_member_that_restarts_keeps_its_partitions_without_a_rebalance(broker, client):
    # A session outlasts every wait here, so the old member cannot simply have timed out.
    with Group(broker, client, session_s=2 * PATIENCE_S) as group:
        members = {name: group.join(name) for name in ["a", "b"]}
        group.settle()

        # Under KIP-848 only a member that has said goodbye may be replaced.
        crash = group.leave if client == KIP848 else group.kill
        # One of the two is the leader.
        for name, other, stop in [("a", "b", group.leave), ("b", "a", crash)]:
            owned, history = members[name].owned(), members[other].events("owns")
            stop(members[name])
            assert {it.group_instance_id for it in group.describe().members} == {"a", "b"}
            members[name] = group.join(name)
            group.settle()
            assert members[name].owned() == owned
            assert members[other].events("owns") == history


def test_a_regex_subscription_picks_up_a_topic_that_is_created_later(broker):
    with Group(broker, KIP848) as group:
        member = group.join(subscription=f"^{group.topic}(-[0-9]+)?")
        group.settle()

        # The pattern must match the whole of a name.
        unmatched, matched = f"{group.topic}-1x", f"{group.topic}-1"
        for topic in [unmatched, matched]:
            raw.create_topic(broker, topic)
            Confluent().produce(broker, topic, [Message(None, topic.encode(), [], 0)])
        wait_until(lambda: [0, 0, matched] in member.events("read"), "the new topic is read")

        (described,) = group.describe().members
        assert {it.topic for it in described.assignment.topic_partitions} == {group.topic, matched}

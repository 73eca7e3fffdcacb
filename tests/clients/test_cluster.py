"""Stock clients lose nothing, and get nothing twice, while the nodes of a cluster come and go."""

import contextlib
import itertools

import pytest
from confluent_kafka import Consumer, KafkaError, KafkaException, Producer, TopicPartition

import clusters
from broker import PATIENCE_S
from clients import CLIENTS, Message
from clusters import attempt, create_topic, followers, numbered, read, read_from, settings, write

TOPIC = "orders"
SEGMENT_BYTES = 1 << 20

pytestmark = pytest.mark.own_cluster


@pytest.fixture
def subject():
    with clusters.running() as started:
        yield started


class Traffic:
    """An idempotent producer and a member of a group, with records always in flight."""

    PARTITIONS = 3

    def __init__(self, subject):
        self.subject, self.sent, self.errors = subject, 0, []
        self.received = {partition: [] for partition in range(self.PARTITIONS)}
        self.producer = Producer(settings(subject) | {"enable.idempotence": True})
        group = {"group.id": "billing", "auto.offset.reset": "earliest", "fetch.wait.max.ms": 50}
        group |= {"enable.auto.commit": False, "fetch.error.backoff.ms": 50}
        self.consumer = Consumer(settings(subject) | group)
        self.consumer.subscribe([TOPIC], on_assign=self.resume)

    def resume(self, consumer, partitions):
        """A rebalance would otherwise repeat what has not been committed, with any broker."""
        for it in partitions:
            it.offset = len(self.received[it.partition])
        consumer.assign(partitions)

    def send(self, count):
        for number in range(self.sent, self.sent + count):
            partition = number % self.PARTITIONS
            self.producer.produce(TOPIC, b"%d" % number, None, partition, on_delivery=self.answered)
        self.sent += count

    def answered(self, error, _message):
        self.errors += [error] if error else []

    def receive(self):
        self.producer.poll(0)
        for message in self.consumer.consume(10_000, 0):
            assert not message.error(), message.error()
            self.received[message.partition()].append(int(message.value()))
        return sum(map(len, self.received.values()))

    def flow(self):
        """Goes on sending until records that are sent from now on arrive in each partition."""
        first = self.sent

        def has_flowed():
            self.receive()
            self.send(60)
            return all(numbers and numbers[-1] >= first for numbers in self.received.values())

        self.subject.until("new records were consumed", has_flowed)

    def commit(self):
        offsets = [TopicPartition(TOPIC, at, len(got)) for at, got in self.received.items()]

        def has_committed():
            self.receive()
            with contextlib.suppress(KafkaException):
                replies = self.consumer.commit(offsets=offsets, asynchronous=False)
                return not any(it.error for it in replies)

        self.subject.until("the offsets were committed", has_committed)
        return [it.offset for it in offsets]

    def committed(self):
        def fetch():
            with contextlib.suppress(KafkaException):
                asked = [TopicPartition(TOPIC, partition) for partition in self.received]
                replies = self.consumer.committed(asked, PATIENCE_S)
                return not any(it.error for it in replies) and [it.offset for it in replies]

        return self.subject.until("the offsets were fetched", fetch)


@pytest.mark.parametrize("end", ["kill", "stop"])
def test_a_producer_and_a_group_go_on_while_each_node_ends_in_turn(subject, end):
    create_topic(subject, TOPIC, partitions=Traffic.PARTITIONS)
    traffic = Traffic(subject)
    with contextlib.closing(traffic.consumer):
        # So the group's coordinator and the metadata's leader go too, wherever they are.
        for node in [subject.leader_of(TOPIC), *followers(subject, TOPIC)]:
            traffic.flow()
            offsets = traffic.commit()
            traffic.send(600)
            getattr(node, end)()
            traffic.flow()
            assert traffic.committed() == offsets
            node.start()
            subject.await_health()
        assert traffic.producer.flush(PATIENCE_S) == 0 and traffic.errors == []
        subject.until("all was consumed", lambda: traffic.receive() >= traffic.sent)
    for partition, numbers in traffic.received.items():
        assert numbers == list(range(partition, traffic.sent, Traffic.PARTITIONS))


def test_every_client_finds_the_leader_through_a_follower(subject):
    create_topic(subject, TOPIC)
    address, written = followers(subject, TOPIC)[0].address, []
    for client in CLIENTS:
        written.append(Message(None, client.name.encode(), [], 1))
        assert client.produce(address, TOPIC, written[-1:], idempotent=True) == [len(written) - 1]
        assert client.consume(address, TOPIC, len(written)) == written


def test_a_restarted_follower_catches_up(subject):
    create_topic(subject, TOPIC)
    records = numbered(range(600), padding_bytes=5000)
    write(subject, TOPIC, records[:100])
    follower, _ = followers(subject, TOPIC)
    follower.kill()
    write(subject, TOPIC, records[100:])
    follower.start()
    subject.await_health()
    assert read_from(subject, TOPIC, follower) == records


def pass_by(subject, follower, records):
    """Writes while the follower is down, until the others have let go of the first segment."""
    follower.kill()
    before = {it for node in subject.running for it in node.data.glob("logs/*/0000000000.segment")}
    first = [it for it in before if b"the first record" in it.read_bytes()]
    assert len(first) == 2
    write(subject, TOPIC, records)
    # A leader keeps segments for 30 s for a follower that it has heard from. The next one has not.
    leader = subject.leader_of(TOPIC)
    leader.stop()
    leader.start()
    subject.until("the first segment went", lambda: not any(it.exists() for it in first))
    follower.start()
    subject.await_health()


def begin_topic(subject, config):
    """Returns a follower, once each node has the first record in a segment."""
    create_topic(subject, TOPIC, config | {"segment.bytes": str(SEGMENT_BYTES)})
    # A batch this large goes straight to its segment.
    write(subject, TOPIC, [(b"0", b"the first record" + bytes(200_000))])

    def has_it(node):
        return any(
            b"the first record" in it.read_bytes() for it in node.data.glob("logs/*/*.segment")
        )

    subject.until("every node had the record", lambda: all(map(has_it, subject.nodes)))
    return followers(subject, TOPIC)[0]


def test_a_follower_that_retention_has_passed_catches_up(subject):
    follower = begin_topic(subject, {"retention.bytes": str(SEGMENT_BYTES)})
    records = numbered(range(1000), padding_bytes=5000)
    pass_by(subject, follower, records)
    kept = read_from(subject, TOPIC, follower)
    assert SEGMENT_BYTES // 5100 <= len(kept) < len(records) and kept == records[-len(kept) :]


def test_a_follower_that_compaction_has_passed_catches_up(subject):
    config = {"cleanup.policy": "compact", "min.cleanable.dirty.ratio": "0"}
    follower = begin_topic(subject, config | {"delete.retention.ms": "0"})
    keys = itertools.cycle(b"%d" % key for key in range(1, 51))
    records = [(next(keys), value) for _, value in numbered(range(800), padding_bytes=5000)]
    pass_by(subject, follower, [(b"0", None), *records])
    latest = dict(read_from(subject, TOPIC, follower))
    # The follower had the deleted record, whose tombstone may have gone before it came back.
    assert latest.pop(b"0", None) is None and latest == dict(records)


def test_an_empty_directory_takes_over_from_a_dead_node_as_a_new_one(subject):
    create_topic(subject, TOPIC)
    records = numbered(range(500), padding_bytes=5000)
    write(subject, TOPIC, records)
    # So the broker's own topic has to move too.
    with contextlib.closing(Consumer(settings(subject) | {"group.id": "billing"})) as consumer:
        consumer.commit(offsets=[TopicPartition(TOPIC, 0, 7)], asynchronous=False)
    node = subject.leader_of(TOPIC)
    node.wipe()
    node.start()
    subject.await_health()
    assert "this is node 4 of cluster" in node.said()

    def holders():
        return [it["id"] for it in node.status()["nodes"] if it["holds"]]

    subject.until("it had replaced the dead node", lambda: len(holders()) == 3 and 4 in holders())
    subject.await_health()
    assert read_from(subject, TOPIC, node) == records
    # The groups' logs now have a quorum only with the new node.
    with contextlib.closing(Consumer(settings(subject) | {"group.id": "billing"})) as consumer:
        assert consumer.committed([TopicPartition(TOPIC, 0)], PATIENCE_S)[0].offset == 7


def test_min_insync_replicas_can_ask_for_more_than_a_majority(subject):
    create_topic(subject, TOPIC, {"min.insync.replicas": "3"})
    write(subject, TOPIC, [(None, b"before")])
    leader, (follower, _) = subject.leader_of(TOPIC), followers(subject, TOPIC)
    follower.kill()

    def is_short():
        ailing = leader.status()["ailing_partitions"]
        return any(it["topic"] == TOPIC and len(it["in_sync"]) == 2 for it in ailing)

    subject.until("the follower was out of sync", is_short)
    producer = Producer(settings(subject) | {"acks": "all", "retries": 0})

    def is_refused():
        error = attempt(producer, TOPIC, b"refused")
        assert error, "it was acknowledged on two replicas"
        return error.code() == KafkaError.NOT_ENOUGH_REPLICAS

    subject.until("a record was refused", is_refused)
    assert attempt(Producer(settings(subject) | {"acks": 1}), TOPIC, b"one") is None
    follower.start()
    subject.await_health()
    write(subject, TOPIC, [(None, b"after")])
    assert [value for _, value in read(subject, TOPIC)] == [b"before", b"one", b"after"]


def test_a_leader_without_a_quorum_acknowledges_nothing_and_says_so(subject):
    create_topic(subject, TOPIC)
    write(subject, TOPIC, [(None, b"before")])
    leader, others = subject.leader_of(TOPIC), followers(subject, TOPIC)
    producer = Producer(settings(subject) | {"retries": 0, "message.timeout.ms": 1500})
    producer.list_topics(TOPIC, PATIENCE_S)
    for node in others:
        node.kill()
    assert attempt(producer, TOPIC, b"in doubt") is not None

    def has_noticed():
        status = leader.status()
        up = [it["address"] for it in status["nodes"] if it["is_up"]]
        return status["metadata_leader"] is None and up == [leader.address]

    subject.until("it had noticed", has_noticed)
    others[0].start()
    write(subject, TOPIC, [(None, b"after")])
    values = [value for _, value in read(subject, TOPIC)]
    assert values in ([b"before", b"after"], [b"before", b"in doubt", b"after"])

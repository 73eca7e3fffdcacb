"""Stock clients go on after crashes, which leave gaps in an async topic and may take its tail."""

import asyncio
import time

import aiokafka
import confluent_kafka
import kafka
import pytest
from confluent_kafka.admin import AdminClient, NewTopic

import server
from clients import Confluent, Message
from groups import HERE, Member, wait_until
from raw import PATIENCE_S

TOPIC = "lazy"

pytestmark = pytest.mark.single_node("a cluster syncs an async topic before it acknowledges")


def create_async_topic(broker, flush_ms):
    settings = {"flush.mode": "async", "flush.ms": str(flush_ms)}
    admin = AdminClient({"bootstrap.servers": broker})
    admin.create_topics([NewTopic(TOPIC, 1, 1, config=settings)])[TOPIC].result()


def crash(running):
    running.kill()
    running.start(running.address)


def stop_cleanly(running):
    """Restarts the broker with all that it has acknowledged."""
    running.process.terminate()
    assert running.process.wait(PATIENCE_S) == 0
    running.start(running.address)


def write(broker):
    (offset,) = Confluent().produce(broker, TOPIC, [Message(None, b"value", [], 1)])
    return offset


@pytest.fixture(scope="module")
def gapped():
    """A broker whose topic starts and ends with gaps, and the offsets of the records between."""
    with server.running() as running:
        create_async_topic(running.address, flush_ms=10)
        offsets = []
        # librdkafka reports an error for the eleventh fetch that brings no record.
        for crashes in [1, 12, 2]:
            for _ in range(crashes):
                crash(running)
            offsets.append(write(running.address))
            stop_cleanly(running)
        crash(running)
        crash(running)
        yield running.address, offsets


def read_with_librdkafka(broker, isolation):
    settings = {"bootstrap.servers": broker, "group.id": "unused", "enable.auto.commit": False}
    settings |= {"isolation.level": isolation, "enable.partition.eof": True, "check.crcs": True}
    consumer, offsets = confluent_kafka.Consumer(settings), []
    try:
        consumer.assign([confluent_kafka.TopicPartition(TOPIC, 0, 0)])
        while not (message := consumer.poll(PATIENCE_S)).error():
            offsets.append(message.offset())
        assert message.error().code() == confluent_kafka.KafkaError._PARTITION_EOF
        return offsets
    finally:
        consumer.close()


def read_with_kafka_python(broker, isolation):
    partition, offsets = kafka.TopicPartition(TOPIC, 0), []
    consumer = kafka.KafkaConsumer(bootstrap_servers=broker, isolation_level=isolation)
    try:
        consumer.assign([partition])
        consumer.seek(partition, 0)
        end, deadline = consumer.end_offsets([partition])[partition], time.monotonic() + PATIENCE_S
        while consumer.position(partition) < end:
            assert time.monotonic() < deadline, f"it is stuck after {offsets}"
            offsets += [record.offset for record in consumer.poll(100).get(partition, [])]
        return offsets
    finally:
        consumer.close()


def read_with_aiokafka(broker, isolation):
    async def run():
        partition, offsets = aiokafka.TopicPartition(TOPIC, 0), []
        settings = {"bootstrap_servers": broker, "isolation_level": isolation}
        async with aiokafka.AIOKafkaConsumer(**settings) as consumer:
            consumer.assign([partition])
            consumer.seek(partition, 0)
            end = (await consumer.end_offsets([partition]))[partition]
            while await consumer.position(partition) < end:
                found = await consumer.getmany(timeout_ms=100)
                offsets += [record.offset for record in found.get(partition, [])]
        return offsets

    return asyncio.run(asyncio.wait_for(run(), PATIENCE_S))


@pytest.mark.parametrize("isolation", ["read_uncommitted", "read_committed"])
@pytest.mark.parametrize("read", [read_with_librdkafka, read_with_kafka_python, read_with_aiokafka])
def test_a_consumer_reads_over_gaps_to_the_end(gapped, read, isolation):
    broker, offsets = gapped
    assert read(broker, isolation) == offsets


def test_kafkajs_reads_over_a_gap_at_the_end_and_gets_the_record_after_it(tmp_path):
    with server.running() as running:
        broker = running.address
        create_async_topic(broker, flush_ms=10)
        crash(running)
        first = write(broker)
        stop_cleanly(running)
        crash(running)
        member = Member(["node", HERE / "member.js", broker, "g", TOPIC, "6000"], tmp_path / "js")
        try:
            wait_until(lambda: member.events("read"), "the first record is read")
            second = write(broker)
            wait_until(lambda: len(member.events("read")) > 1, "the second record is read")
            assert [offset for _, offset, _ in member.events("read")] == [first, second]
        finally:
            member.kill()


def test_an_idempotent_producer_goes_on_after_a_crash_has_taken_its_last_records():
    with server.running() as running:
        create_async_topic(running.address, flush_ms=10_000)
        settings = {"bootstrap.servers": running.address, "enable.idempotence": True}
        producer = confluent_kafka.Producer(settings | {"batch.num.messages": 1, "log_level": 2})
        errors = []

        def send(values):
            for value in values:
                producer.produce(TOPIC, value, on_delivery=lambda error, _: errors.append(error))
            assert producer.flush(PATIENCE_S) == 0

        send([b"kept"])
        stop_cleanly(running)
        send([b"lost"])
        crash(running)
        later = [b"%d" % number for number in range(20)]
        send(later)
        assert errors == [None] * 22
        found = [it.value for it in Confluent().consume(running.address, TOPIC, 21)]
        # A checkpoint may have saved the second record after all.
        assert found in ([b"kept", *later], [b"kept", b"lost", *later[:-1]])

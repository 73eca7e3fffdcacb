"""A consumer with a group id is assigned a partition and no offset, and commits automatically.

It finds no committed offset, reads from the start, commits without being a member, reads on, and
closes. Each runs in a process of its own, because a client that fails here crashes or hangs.
"""

import asyncio
import multiprocessing
import time

import aiokafka
import confluent_kafka
import kafka
import pytest

from clients import Confluent, Message
from groups import committed
from raw import PATIENCE_S

GROUP = "readers"
COMMIT_INTERVAL_MS = 50
# Long enough for several automatic commits.
PAUSE_S = 0.5


def write(broker, topic, value):
    Confluent().produce(broker, topic, [Message(None, value, [], time.time_ns() // 1_000_000)])


def settings(broker):
    return {
        "bootstrap_servers": broker,
        "group_id": GROUP,
        "auto_offset_reset": "earliest",
        "auto_commit_interval_ms": COMMIT_INTERVAL_MS,
    }


def with_confluent_kafka(broker, topic):
    dotted = {name.replace("_", "."): value for name, value in settings(broker).items()}
    consumer = confluent_kafka.Consumer(dotted)
    consumer.assign([confluent_kafka.TopicPartition(topic, 0)])
    assert consumer.poll(PATIENCE_S).value() == b"first"
    assert consumer.poll(PAUSE_S) is None
    write(broker, topic, b"second")
    assert consumer.poll(PATIENCE_S).value() == b"second"
    consumer.close()


def with_kafka_python(broker, topic):
    consumer = kafka.KafkaConsumer(**settings(broker))
    consumer.assign([kafka.TopicPartition(topic, 0)])
    assert next(consumer).value == b"first"
    assert not consumer.poll(PAUSE_S * 1000)
    write(broker, topic, b"second")
    assert next(consumer).value == b"second"
    consumer.close()


def with_aiokafka(broker, topic):
    async def run():
        async with aiokafka.AIOKafkaConsumer(**settings(broker)) as consumer:
            consumer.assign([aiokafka.TopicPartition(topic, 0)])
            assert (await consumer.getone()).value == b"first"
            assert not await consumer.getmany(timeout_ms=PAUSE_S * 1000)
            write(broker, topic, b"second")
            assert (await consumer.getone()).value == b"second"

    asyncio.run(run())


@pytest.mark.parametrize("read", [with_confluent_kafka, with_kafka_python, with_aiokafka])
def test_a_consumer_with_a_group_id_reads_an_assigned_partition_and_commits(broker, topic, read):
    write(broker, topic, b"first")
    process = multiprocessing.get_context("spawn").Process(target=read, args=(broker, topic))
    process.start()
    try:
        process.join(PATIENCE_S)
        assert process.exitcode == 0
    finally:
        process.kill()
    assert committed(broker, GROUP, topic) == {0: 2}

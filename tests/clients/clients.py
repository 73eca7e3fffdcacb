"""Three stock clients behind one interface, with their default settings unless a test asks.

`produce` writes to partition 0 and returns the offsets that were acknowledged. `consume` is
assigned partition 0, joins no group, and returns the first `count` messages.
"""

import asyncio
import itertools
from typing import NamedTuple

import aiokafka
import confluent_kafka
import kafka

from raw import PATIENCE_S


class Message(NamedTuple):
    key: bytes | None
    value: bytes | None
    headers: list[tuple[str, bytes | None]]
    timestamp_ms: int


class Confluent:
    name = "confluent-kafka"

    def produce(self, broker, topic, messages, codec="none", idempotent=False):
        settings = {"bootstrap.servers": broker, "compression.type": codec}
        if idempotent:
            settings["enable.idempotence"] = True
        producer = confluent_kafka.Producer(settings)
        offsets = []

        def delivered(error, message):
            offsets.append(error or message.offset())

        for key, value, headers, time_ms in messages:
            producer.produce(
                topic, value, key, 0, headers=headers, timestamp=time_ms, on_delivery=delivered
            )
        assert producer.flush(PATIENCE_S) == 0
        return offsets

    def consume(self, broker, topic, count):
        # The library insists on a group id, even for a consumer that never joins.
        settings = {"bootstrap.servers": broker, "group.id": "unused", "enable.auto.commit": False}
        consumer = confluent_kafka.Consumer(settings | {"check.crcs": True})
        try:
            start = confluent_kafka.OFFSET_BEGINNING
            consumer.assign([confluent_kafka.TopicPartition(topic, 0, start)])
            found = consumer.consume(count, PATIENCE_S)
        finally:
            consumer.close()
        assert not any(message.error() for message in found)
        return [Message(m.key(), m.value(), m.headers() or [], m.timestamp()[1]) for m in found]


class KafkaPython:
    name = "kafka-python"

    def produce(self, broker, topic, messages, codec="none", idempotent=False):
        producer = kafka.KafkaProducer(**_producer_settings(broker, codec, idempotent))
        try:
            sent = [producer.send(topic, partition=0, **m._asdict()) for m in messages]
            return [future.get(PATIENCE_S).offset for future in sent]
        finally:
            producer.close(PATIENCE_S)

    def consume(self, broker, topic, count):
        consumer = kafka.KafkaConsumer(
            bootstrap_servers=broker,
            auto_offset_reset="earliest",
            consumer_timeout_ms=PATIENCE_S * 1000,
        )
        try:
            consumer.assign([kafka.TopicPartition(topic, 0)])
            return [_message(record) for record in itertools.islice(consumer, count)]
        finally:
            consumer.close()


class Aiokafka:
    name = "aiokafka"

    def produce(self, broker, topic, messages, codec="none", idempotent=False):
        async def run():
            settings = _producer_settings(broker, codec, idempotent)
            async with aiokafka.AIOKafkaProducer(**settings) as producer:
                sent = [await producer.send(topic, partition=0, **m._asdict()) for m in messages]
                return [(await future).offset for future in sent]

        return asyncio.run(asyncio.wait_for(run(), PATIENCE_S))

    def consume(self, broker, topic, count):
        async def run():
            settings = {"bootstrap_servers": broker, "auto_offset_reset": "earliest"}
            async with aiokafka.AIOKafkaConsumer(**settings) as consumer:
                consumer.assign([aiokafka.TopicPartition(topic, 0)])
                return [_message(await consumer.getone()) for _ in range(count)]

        return asyncio.run(asyncio.wait_for(run(), PATIENCE_S))


def _producer_settings(broker, codec, idempotent):
    settings = {"bootstrap_servers": broker, "compression_type": None if codec == "none" else codec}
    if idempotent:
        settings["enable_idempotence"] = True
    return settings


def _message(record):
    return Message(record.key, record.value, list(record.headers), record.timestamp)


CLIENTS = [Confluent(), KafkaPython(), Aiokafka()]

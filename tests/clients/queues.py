"""A share group on a topic of its own, and its workers, all through librdkafka."""

import contextlib
import time

from confluent_kafka import AcknowledgeType, Producer, ShareConsumer
from confluent_kafka.admin import (
    AdminClient,
    AlterConfigOpType,
    ConfigEntry,
    ConfigResource,
    NewTopic,
)

import raw
from raw import PATIENCE_S

ACCEPT, RELEASE, REJECT = AcknowledgeType.ACCEPT, AcknowledgeType.RELEASE, AcknowledgeType.REJECT
# These only shorten the waits.
EAGER = {"log_level": 0, "reconnect.backoff.max.ms": 200, "retry.backoff.max.ms": 200}


def now_ms():
    return time.time_ns() // 1_000_000


class Queue(contextlib.ExitStack):
    """The group has the topic's name, and reads it from the start."""

    def __init__(self, broker, name):
        super().__init__()
        self.broker, self.name, self.dead_letters = broker, name, f"dlq.{name}"
        self.common = EAGER | {"bootstrap.servers": broker}
        self.admin = AdminClient(self.common)

    def create(self, settings=None, partitions=1):
        raw.create_topic(self.broker, self.name, partitions)
        self.configure({"share.auto.offset.reset": "earliest"} | (settings or {}))

    def create_dead_letter_topic(self):
        config = {"errors.deadletterqueue.group.enable": "true"}
        (created,) = self.admin.create_topics(
            [NewTopic(self.dead_letters, 1, config=config)]
        ).values()
        created.result()
        raw.await_topic(self.broker, self.dead_letters)

    def configure(self, settings):
        entries = [
            ConfigEntry(name, str(value), incremental_operation=AlterConfigOpType.SET)
            for name, value in settings.items()
        ]
        resource = ConfigResource(ConfigResource.Type.GROUP, self.name, incremental_configs=entries)
        self.admin.incremental_alter_configs([resource])[resource].result()

    def send(self, values, settings=None, **fields):
        producer = Producer(self.common | {"enable.idempotence": True} | (settings or {}))
        errors = []
        for value in values:
            producer.produce(
                self.name, value, on_delivery=lambda it, _: errors.append(it), **fields
            )
        assert producer.flush(PATIENCE_S) == 0 and not any(errors), errors

    def worker(self, settings=None):
        own = {"group.id": self.name, "share.acknowledgement.mode": "explicit"}
        consumer = ShareConsumer(self.common | own | {"fetch.wait.max.ms": 100} | (settings or {}))
        self.callback(consumer.close)
        consumer.subscribe([self.name])
        return consumer


def take(worker):
    """The next messages that come."""
    deadline = time.monotonic() + PATIENCE_S
    while not (messages := list(worker.poll(0.1))):
        assert time.monotonic() < deadline, "no message comes"
    assert not any(it.error() for it in messages)
    return messages


def answer(worker, messages, choose=lambda _: ACCEPT):
    for message in messages:
        worker.acknowledge(message, choose(message))
    assert not any(worker.commit_sync().values())


def work_until(worker, last_value, choose=lambda _: ACCEPT):
    """Each value and delivery count, before the first delivery of `last_value`."""
    seen = []
    while (last_value, 1) not in seen:
        messages = take(worker)
        answer(worker, messages, choose)
        seen += [(it.value(), it.delivery_count()) for it in messages]
    return [it for it in seen if it[0] != last_value]

"""One member of a group: member.py CLIENT BROKER GROUP TOPIC SESSION_MS [INSTANCE_ID]

It reads, commits what it has read, and leaves cleanly once its standard input is closed. It prints
what happens, one JSON array a line, and so does member.js:

    ["owns", [PARTITION, ...]]            after every change, and every rebalance that makes none
    ["read", PARTITION, OFFSET, VALUE]
    ["committed", PARTITION, OFFSET]      once the broker has acknowledged it

Each client is imported only where it is used, since many members start at once.
"""

import asyncio
import json
import logging
import os
import select
import signal
import sys

HEARTBEAT_MS = 500
POLL_MS = 100
MAX_BACKOFF_MS = 1000
LEAVE_WITHIN_S = 30

CONFLUENT = {
    "confluent-eager": {"partition.assignment.strategy": "range"},
    "confluent-cooperative": {"partition.assignment.strategy": "cooperative-sticky"},
    "confluent-kip848": {"group.protocol": "consumer"},
}


def report(*event):
    os.write(sys.stdout.fileno(), json.dumps(event).encode() + b"\n")


def is_wanted():
    readable, _, _ = select.select([sys.stdin], [], [], 0)
    if readable:
        # With the test and its broker gone, a client may try to leave for ever.
        signal.alarm(LEAVE_WITHIN_S)
    return not readable


class Progress:
    def __init__(self):
        self.owned = set()
        # By topic and partition. An offset stays until its commit succeeds or its partition goes.
        self.uncommitted = {}

    def gain(self, partitions):
        self.owned |= {(it.topic, it.partition) for it in partitions}
        self._report_owned()

    def lose(self, partitions):
        self.owned -= {(it.topic, it.partition) for it in partitions}
        self.uncommitted = {at: n for at, n in self.uncommitted.items() if at in self.owned}
        self._report_owned()

    def read(self, topic, partition, offset, value):
        report("read", partition, offset, value.decode())
        self.uncommitted[topic, partition] = offset + 1

    def acknowledge(self, topic, partition, offset):
        report("committed", partition, offset)
        self.uncommitted.pop((topic, partition), None)

    def _report_owned(self):
        report("owns", sorted(partition for _, partition in self.owned))

    def listener(self, base):
        """For kafka-python and aiokafka, which differ only in the base class."""

        class Listener(base):
            on_partitions_assigned = staticmethod(self.gain)
            on_partitions_revoked = staticmethod(self.lose)

        return Listener()


def with_confluent_kafka(settings, topic, progress):
    from confluent_kafka import Consumer, KafkaException, TopicPartition

    consumer = Consumer(settings | {"reconnect.backoff.max.ms": MAX_BACKOFF_MS})
    consumer.subscribe(
        [topic],
        on_assign=lambda _, partitions: progress.gain(partitions),
        on_revoke=lambda _, partitions: progress.lose(partitions),
    )
    while is_wanted():
        # One at a time: `consume` can return records of a partition that it has just given up.
        message = consumer.poll(POLL_MS / 1000)
        while message is not None:
            if error := message.error():
                assert not error.fatal(), error
                logging.warning("poll: %s", error)
            else:
                progress.read(
                    message.topic(), message.partition(), message.offset(), message.value()
                )
            message = consumer.poll(0)
        if offsets := [TopicPartition(*at, n) for at, n in progress.uncommitted.items()]:
            try:
                for it in consumer.commit(offsets=offsets, asynchronous=False):
                    if not it.error:
                        progress.acknowledge(it.topic, it.partition, it.offset)
            except KafkaException as error:
                logging.warning("commit: %r", error)
    consumer.close()


def with_kafka_python(settings, topic, progress):
    import kafka

    consumer = kafka.KafkaConsumer(**settings, reconnect_backoff_max_ms=MAX_BACKOFF_MS)
    consumer.subscribe([topic], listener=progress.listener(kafka.ConsumerRebalanceListener))
    while is_wanted():
        try:
            polled = consumer.poll(POLL_MS)
        except kafka.errors.KafkaConnectionError as error:
            # Now and then it lets one through while the broker is down.
            logging.warning("poll: %r", error)
            continue
        for records in polled.values():
            for it in records:
                progress.read(it.topic, it.partition, it.offset, it.value)
        if offsets := {kafka.TopicPartition(*at): n for at, n in progress.uncommitted.items()}:
            try:
                consumer.commit(
                    {at: kafka.OffsetAndMetadata(n, "", -1) for at, n in offsets.items()}
                )
            except kafka.errors.KafkaError as error:
                logging.warning("commit: %r", error)
            else:
                for at, offset in offsets.items():
                    progress.acknowledge(*at, offset)
    consumer.close()


async def with_aiokafka(settings, topic, progress):
    import aiokafka

    consumer = aiokafka.AIOKafkaConsumer(**settings)
    consumer.subscribe([topic], listener=progress.listener(aiokafka.ConsumerRebalanceListener))
    async with consumer:
        while is_wanted():
            for records in (await consumer.getmany(timeout_ms=POLL_MS)).values():
                for it in records:
                    progress.read(it.topic, it.partition, it.offset, it.value)
            offsets = {aiokafka.TopicPartition(*at): n for at, n in progress.uncommitted.items()}
            if offsets:
                try:
                    await consumer.commit(offsets)
                except aiokafka.errors.KafkaError as error:
                    logging.warning("commit: %r", error)
                else:
                    for at, offset in offsets.items():
                        progress.acknowledge(*at, offset)


def main(client, broker, group, topic, session_ms, instance_id=None):
    logging.basicConfig(format="%(asctime)s %(name)s %(message)s", level=logging.INFO)
    settings = {
        "bootstrap_servers": broker,
        "group_id": group,
        "auto_offset_reset": "earliest",
        "enable_auto_commit": False,
    }
    if instance_id:
        settings["group_instance_id"] = instance_id
    if client != "confluent-kip848":  # where the broker decides
        settings |= {"session_timeout_ms": int(session_ms), "heartbeat_interval_ms": HEARTBEAT_MS}

    if client == "kafka-python":
        with_kafka_python(settings, topic, Progress())
    elif client == "aiokafka":
        asyncio.run(with_aiokafka(settings, topic, Progress()))
    else:
        dotted = {name.replace("_", "."): value for name, value in settings.items()}
        with_confluent_kafka(dotted | CONFLUENT[client], topic, Progress())


if __name__ == "__main__":
    main(*sys.argv[1:])

"""Copies one topic to another in upper case, exactly once: worker.py BROKER SOURCE SINK."""

import signal
import sys

from confluent_kafka import Consumer, Producer, TopicPartition

PARTITIONS = 4


def work(broker, source, sink):
    shared = {"bootstrap.servers": broker, "reconnect.backoff.max.ms": 200, "log_level": 0}
    # Otherwise librdkafka 2.16 drops its only broker when that is down, and a commit of offsets
    # goes on waiting for the dropped one.
    shared["metadata.recovery.strategy"] = "none"
    producer = Producer(shared | {"transactional.id": source})
    # This ends what the last worker left open, so the offsets that are read next are final.
    producer.init_transactions()
    settings = {"group.id": source, "enable.auto.commit": False, "auto.offset.reset": "earliest"}
    consumer = Consumer(shared | settings)
    consumer.assign([TopicPartition(source, number) for number in range(PARTITIONS)])
    while True:
        messages = [it for it in consumer.consume(20, 0.1) if not it.error()]
        if not messages:
            continue
        producer.begin_transaction()
        for message in messages:
            producer.produce(sink, key=message.value(), value=message.value().upper())
        ends = {it.partition(): it.offset() + 1 for it in messages}
        offsets = [TopicPartition(source, *end) for end in ends.items()]
        producer.flush()
        print("written", flush=True)
        producer.send_offsets_to_transaction(offsets, consumer.consumer_group_metadata())
        producer.commit_transaction()


if __name__ == "__main__":
    signal.alarm(120)
    work(*sys.argv[1:])

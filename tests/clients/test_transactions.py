"""A consume-transform-produce pipeline yields each input once, whatever is killed."""

import random
import subprocess
import sys
import time
from pathlib import Path

from confluent_kafka import Consumer, Producer, TopicPartition

import raw
import server
from raw import PATIENCE_S
from worker import PARTITIONS

SINK_PARTITIONS = 24


def read(broker, topic, isolation, is_done):
    settings = {"bootstrap.servers": broker, "group.id": "reader", "isolation.level": isolation}
    consumer, values = Consumer(settings | {"log_level": 0}), []
    consumer.assign([TopicPartition(topic, number, 0) for number in range(SINK_PARTITIONS)])
    deadline = time.monotonic() + 2 * PATIENCE_S
    while (messages := consumer.consume(1000, 1)) or not is_done(values):
        assert time.monotonic() < deadline
        values += [it.value() for it in messages if not it.error()]
    consumer.close()
    return values


def test_every_input_comes_out_exactly_once_as_the_worker_and_the_broker_are_killed():
    dice, inputs = random.Random(1), [f"input {number}".encode() for number in range(3000)]
    with server.running() as broker:
        raw.create_topic(broker.address, "source", PARTITIONS)
        raw.create_topic(broker.address, "sink", SINK_PARTITIONS)
        producer = Producer({"bootstrap.servers": broker.address})
        for value in inputs:
            producer.produce("source", key=value, value=value)
        assert producer.flush(PATIENCE_S) == 0
        del producer

        command = [sys.executable, "-B", Path(__file__).with_name("worker.py"), broker.address]
        for life in range(7):
            with subprocess.Popen([*command, "source", "sink"], stdout=subprocess.PIPE) as worker:
                try:
                    # Each kill comes between a transaction's writes and a moment after its commit.
                    for victim in ["broker", "worker"] * (life < 6):
                        for _ in range(dice.randint(1, 5)):
                            assert worker.stdout.readline(), "the worker has failed"
                        time.sleep(dice.uniform(0, 0.005) * (life % 2))
                        if victim == "broker":
                            broker.kill()
                            broker.start(broker.address)
                    if life == 6:
                        has_all = lambda it: len(set(it)) == len(inputs)  # noqa: E731
                        outputs = read(broker.address, "sink", "read_committed", has_all)
                finally:
                    worker.kill()

        assert sorted(outputs) == sorted(value.upper() for value in inputs)
        assert len(read(broker.address, "sink", "read_uncommitted", has_all)) > len(inputs)

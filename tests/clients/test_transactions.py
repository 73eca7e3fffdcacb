"""A consume-transform-produce pipeline yields each input once, whatever is killed."""

import itertools
import random
import select
import subprocess
import sys
import time
from pathlib import Path

import pytest
from confluent_kafka import Consumer, Producer, TopicPartition

import clusters
import deployment
import raw
from raw import PATIENCE_S
from worker import PARTITIONS

SINK_PARTITIONS = 24
WORKER = [sys.executable, "-B", Path(__file__).with_name("worker.py")]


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
    with deployment.running() as broker:
        raw.create_topic(broker.address, "source", PARTITIONS)
        raw.create_topic(broker.address, "sink", SINK_PARTITIONS)
        producer = Producer({"bootstrap.servers": broker.address})
        for value in inputs:
            producer.produce("source", key=value, value=value)
        assert producer.flush(PATIENCE_S) == 0
        del producer

        command = [*WORKER, broker.address]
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


class Pipeline:
    """A worker on a cluster, whose source is fed whenever the test waits."""

    def __init__(self, subject):
        self.subject, self.inputs = subject, []
        self.producer = Producer(clusters.settings(subject) | {"enable.idempotence": True})
        self.start_worker()

    def start_worker(self):
        command = [*WORKER, self.subject.addresses, "source", "sink"]
        self.worker = subprocess.Popen(command, stdout=subprocess.PIPE, bufsize=0)

    def kill_worker(self):
        with self.worker:
            self.worker.kill()

    def has_written(self, within_s):
        is_ready = select.select([self.worker.stdout], [], [], within_s)[0]
        assert not is_ready or self.worker.stdout.read(1 << 16), "the worker has failed"
        return is_ready

    def flow(self):
        """Returns between a transaction's writes and its commit, after a whole one from now on."""

        def step():
            for _ in range(10):
                self.inputs.append(b"input %d" % len(self.inputs))
                self.producer.produce("source", key=self.inputs[-1], value=self.inputs[-1])
            return self.has_written(0.2)

        self.has_written(0)
        for _ in range(3):
            self.subject.until("the worker had written", step)


@pytest.mark.own_cluster
def test_every_input_comes_out_exactly_once_as_each_node_is_killed_in_turn():
    dice = random.Random(1)
    with clusters.running() as subject:
        # Each node then leads a part of both topics.
        clusters.create_topic(subject, "source", {"partition.groups": "3"}, PARTITIONS)
        clusters.create_topic(subject, "sink", {"partition.groups": "3"}, SINK_PARTITIONS)
        pipeline = Pipeline(subject)
        try:
            for takes_worker, node in itertools.product([False, True], subject.nodes):
                pipeline.flow()
                if takes_worker:
                    # The next worker has to end this one's transaction without the node.
                    pipeline.kill_worker()
                    node.kill()
                    pipeline.start_worker()
                else:
                    time.sleep(dice.uniform(0, 0.005))
                    node.kill()
                pipeline.flow()
                node.start()
                subject.await_health()
            assert pipeline.producer.flush(PATIENCE_S) == 0
            has_all = lambda it: len(set(it)) == len(pipeline.inputs)  # noqa: E731
            outputs = read(subject.addresses, "sink", "read_committed", has_all)
        finally:
            pipeline.kill_worker()
        assert sorted(outputs) == sorted(value.upper() for value in pipeline.inputs)

"""Clusters of real processes on loopback, and what their tests do with librdkafka."""

import contextlib
import os
import subprocess
import urllib.request

from confluent_kafka import OFFSET_BEGINNING, Consumer, KafkaError, Producer, TopicPartition
from confluent_kafka.admin import AdminClient, NewTopic

import cluster
from broker import HOST, PATIENCE_S
from server import BINARY, scratch

# These only shorten the waits.
EAGER = {"log_level": 0, "reconnect.backoff.max.ms": 200, "retry.backoff.max.ms": 200}
NO_VARIABLES = {name: value for name, value in os.environ.items() if "KEELMQ_" not in name}


def keelmq(*arguments, stdin="", fails_with=0):
    """The output of a command, or its complaint if it is meant to fail."""
    options = {"capture_output": True, "text": True, "timeout": PATIENCE_S, "env": NO_VARIABLES}
    ran = subprocess.run([BINARY, *map(str, arguments)], input=stdin, **options)
    assert ran.returncode == fails_with, ran.stdout + ran.stderr
    return ran.stderr if fails_with else ran.stdout


def metric(node, name):
    """Its sum over the node's shards."""
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with direct.open(f"http://{HOST}:{node.http_port}/metrics", timeout=PATIENCE_S) as reply:
        lines = reply.read().decode().splitlines()
    samples = [it for it in lines if it.startswith((f"{name} ", f"{name}{{"))]
    assert samples, f"{node.name} has no {name}"
    return sum(float(it.split()[-1]) for it in samples)


@contextlib.contextmanager
def prepared(count=3):
    """A cluster that has yet to be founded. A failure shows the nodes' logs."""
    with (
        scratch() as directory,
        cluster.on_loopback(count) as sites,
        cluster.prepared(str(BINARY), directory, sites, ["--memory", "96MiB"]) as subject,
    ):
        cluster.spread_over_cpus(subject, shards=2)
        try:
            yield subject
        finally:
            for log in sorted(directory.glob("*.log")):
                print(f"==== {log.name}\n{log.read_text(errors='replace')}")


@contextlib.contextmanager
def running(*flags):
    """Three nodes. Those that run at the end must stop cleanly."""
    with prepared() as subject:
        subject.found(*flags)
        yield subject
        for node in subject.running:
            node.stop()


def settings(subject):
    return EAGER | {"bootstrap.servers": subject.addresses}


def create_topic(subject, topic, config=None, partitions=1, replicas=-1):
    admin = AdminClient(settings(subject))
    admin.create_topics([NewTopic(topic, partitions, replicas, config=config or {})])[
        topic
    ].result()
    subject.until(
        "every node knew the topic",
        lambda: all(
            topic in AdminClient(EAGER | {"bootstrap.servers": it.address}).list_topics().topics
            for it in subject.nodes
        ),
    )
    subject.await_health()


def followers(subject, topic):
    leader = subject.leader_of(topic)
    return [node for node in subject.nodes if node != leader]


def attempt(producer, topic, value):
    """Sends one record, and returns its error."""
    errors = []
    producer.produce(topic, value, partition=0, on_delivery=lambda error, _: errors.append(error))
    assert producer.flush(PATIENCE_S) == 0
    return errors[0]


def write(subject, topic, records):
    """Writes pairs of a key and a value to partition 0, each exactly once."""
    own = {"enable.idempotence": True, "batch.size": 100_000}
    producer, errors = Producer(settings(subject) | own), []
    for key, value in records:
        producer.produce(topic, value, key, 0, on_delivery=lambda error, _: errors.append(error))
    assert producer.flush(PATIENCE_S) == 0 and not any(errors), errors


def read(subject, topic):
    """All of partition 0, as pairs of a key and a value."""
    own = {"group.id": "unused", "enable.auto.commit": False, "enable.partition.eof": True}
    own |= {"check.crcs": True, "auto.offset.reset": "earliest", "fetch.wait.max.ms": 10}
    with contextlib.closing(Consumer(settings(subject) | own)) as consumer:
        consumer.assign([TopicPartition(topic, 0, OFFSET_BEGINNING)])
        records = []
        while not (message := consumer.poll(PATIENCE_S)).error():
            records.append((message.key(), message.value()))
        assert message.error().code() == KafkaError._PARTITION_EOF
        return records


def read_from(subject, topic, node):
    """What one node holds. It is left as the only one that can win an election, by a last record
    that the other living node lacks."""
    behind, witness = (it for it in subject.nodes if it != node)
    behind.kill()
    write(subject, topic, [(b"last", b"")])
    witness.kill()
    behind.start()
    behind.require_start()
    *records, last = read(subject, topic)
    assert last == (b"last", b"")
    return records


def numbered(numbers, padding_bytes=0):
    return [(b"%d" % number, b"%d" % number + bytes(padding_bytes)) for number in numbers]

"""All disks are lost under running clients, which go on with the broker restored from S3."""

import contextlib
import multiprocessing
import os
import time

import pytest
from confluent_kafka import Consumer, KafkaException, Producer, TopicPartition
from confluent_kafka.admin import AdminClient, NewTopic

import cluster
from conftest import BINARY, PATIENCE_S, await_backup
from s3_server import BUCKET

TOPICS = {"plain": {}, "compacted": {"cleanup.policy": "compact"}}
# librdkafka can wait for ever to close a client whose brokers have gone. So no client is closed:
# they run in a process of their own, which ends without freeing them.
CLIENTS = []


def client(kind, settings):
    CLIENTS.append(kind(settings))
    return CLIENTS[-1]


def transact(producer, number):
    producer.begin_transaction()
    for topic in TOPICS:
        producer.produce(topic, str(number), key=str(number))
    producer.commit_transaction(PATIENCE_S)


def begin(settings):
    producer = client(Producer, settings | {"transactional.id": "writer"})
    producer.init_transactions(PATIENCE_S)
    return producer


def read_until(consumer, last):
    """The numbers in each topic, up to one that is in both."""
    found, deadline = {topic: [] for topic in TOPICS}, time.monotonic() + PATIENCE_S
    while not all(last in numbers for numbers in found.values()):
        assert time.monotonic() < deadline, found
        if (message := consumer.poll(0.1)) and not message.error():
            found[message.topic()].append(int(message.value()))
    return found


def reader(settings, group):
    consumer = client(Consumer, settings | {"group.id": group, "enable.auto.commit": False})
    consumer.assign([TopicPartition(topic, 0, 0) for topic in TOPICS])
    return consumer


@pytest.mark.parametrize("count", [1, 3])
def test_a_restore_is_one_history_and_can_found_a_cluster(count, s3, work, prefix):
    forking = multiprocessing.get_context("fork")
    process = forking.Process(target=lose_and_restore, args=(count, s3, work, prefix))
    process.start()
    process.join(3 * PATIENCE_S)
    process.kill()
    assert process.exitcode == 0


def lose_and_restore(count, s3, work, prefix):
    os.environ.update(s3.env())
    flags = ["--tier", f"s3://{BUCKET}/{prefix}", "--tier-interval", "3s", "--memory", "160MiB"]
    with contextlib.ExitStack() as stack:
        sites = stack.enter_context(cluster.on_loopback(3))
        for name in ("lost", "new"):
            (work / name).mkdir()
        lost = stack.enter_context(cluster.prepared(BINARY, work / "lost", sites[:count], flags))
        new = stack.enter_context(cluster.prepared(BINARY, work / "new", sites, flags))
        for each in (lost, new):
            cluster.spread_over_cpus(each, 1)
        single = [*flags, *new.nodes[0].flags[-2:]]
        if count == 1:
            lost.nodes[0].launch(single)
            lost.nodes[0].require_start()
        else:
            lost.found()

        settings = {"bootstrap.servers": lost.addresses, "log_level": 0}
        settings["reconnect.backoff.max.ms"] = 200
        admin = client(AdminClient, settings)
        topics = [NewTopic(name, 1, config=config) for name, config in TOPICS.items()]
        [reply.result(PATIENCE_S) for reply in admin.create_topics(topics).values()]
        producer, running = begin(settings), reader(settings, "running")
        plain = client(Producer, settings | {"enable.idempotence": True})
        for number in range(50):
            transact(producer, number)
        read_until(running, 49)
        committed = running.commit(asynchronous=False)
        await_backup(lost.nodes[0].address)
        # The restore point falls somewhere among these.
        last, end = 49, time.monotonic() + 2
        while time.monotonic() < end:
            transact(producer, last := last + 1)
        plain.produce("plain", "-1")
        assert plain.flush(PATIENCE_S) == 0
        read_until(running, last)
        for node in lost.nodes:
            node.wipe()

        founder = new.nodes[0]
        founder.launch([*single, "--restore"])
        founder.require_start()
        errors = []
        plain.produce("plain", "-2", on_delivery=lambda error, _: errors.append(error))
        assert (plain.flush(PATIENCE_S), errors) == (0, [None])
        with pytest.raises(KafkaException):
            transact(producer, -3)
        transact(begin(settings), last + 1)
        seen = read_until(running, last + 1)
        assert [it for it in seen["plain"] if it != -1] == [-2, last + 1]

        founder.stop()
        new.found()
        transact(begin(settings), last + 2)
        assert read_until(running, last + 2) == {topic: [last + 2] for topic in TOPICS}
        assert running.committed(committed, PATIENCE_S) == committed
        found = read_until(reader(settings, "new"), last + 2)
        kept = found["compacted"][:-2]
        assert kept == list(range(max(len(kept), 50)))
        assert [it for it in found["plain"] if it >= 0] == found["compacted"]

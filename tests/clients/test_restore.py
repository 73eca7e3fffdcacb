"""Clients that keep running while their broker is restored from its bucket miss no new record."""

import confluent_kafka
import kafka
import pytest
from confluent_kafka.admin import AdminClient, NewTopic

import server
from groups import wait_until
from raw import PATIENCE_S

TOPIC = "restored"

pytestmark = pytest.mark.single_node("--restore makes a single node")


class Clients:
    """An idempotent producer and two libraries' consumers, with the offsets that each has had."""

    def __init__(self, address):
        settings = {"bootstrap.servers": address, "reconnect.backoff.max.ms": 200}
        self.producer = confluent_kafka.Producer(settings | {"enable.idempotence": True})
        self.rdkafka = confluent_kafka.Consumer(
            settings
            | {"group.id": "unused", "enable.auto.commit": False, "auto.offset.reset": "error"}
        )
        self.rdkafka.assign([confluent_kafka.TopicPartition(TOPIC, 0, 0)])
        self.python = kafka.KafkaConsumer(bootstrap_servers=address, auto_offset_reset="none")
        self.python.assign([kafka.TopicPartition(TOPIC, 0)])
        self.python.seek(kafka.TopicPartition(TOPIC, 0), 0)
        self.written, self.by_rdkafka, self.by_python = [], [], []

    def write(self, count):
        for _ in range(count):
            self.producer.produce(
                TOPIC, b"value", on_delivery=lambda _, it: self.written.append(it.offset())
            )
        assert self.producer.flush(PATIENCE_S) == 0

    def have_read_all(self):
        messages = self.rdkafka.consume(100, 0.05)
        self.by_rdkafka += [it.offset() for it in messages if not it.error()]
        for records in self.python.poll(50).values():
            self.by_python += [it.offset for it in records]
        return self.by_rdkafka == self.by_python == self.written

    def close(self):
        self.rdkafka.close()
        self.python.close()


def test_running_clients_go_on_at_offsets_that_nobody_has_seen(tmp_path):
    tier, metadata = ["--tier", f"file://{tmp_path}"], tmp_path / "metadata"
    with server.running(flags=tier) as running:
        admin = AdminClient({"bootstrap.servers": running.address})
        admin.create_topics([NewTopic(TOPIC, 1, 1)])[TOPIC].result()
        wait_until(lambda: metadata.exists() and b"restored" in metadata.read_bytes(), "it is sent")
        clients = Clients(running.address)
        for restores in range(3):
            if restores:
                running.kill()
                running.data = running.data.with_name(f"data-{restores}")
                running.start(running.address, [*tier, "--restore"])
            clients.write(22)
            wait_until(clients.have_read_all, "both consumers have all")
        clients.close()
    assert clients.written == [(restores << 44) + it for restores in range(3) for it in range(22)]

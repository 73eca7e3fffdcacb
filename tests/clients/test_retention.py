"""Stock clients read what compaction and DeleteRecords have left."""

import time

import confluent_kafka
import pytest
from confluent_kafka.admin import AdminClient, NewTopic

import raw
from clients import CLIENTS, Confluent, Message
from deployment import NODES

EAGER = {
    "cleanup.policy": "compact",
    "segment.ms": "100",
    "min.cleanable.dirty.ratio": "0",
    "delete.retention.ms": "0",
}


def messages(keys, value=b"0123456789" * 500):
    now_ms = time.time_ns() // 1_000_000
    return [Message(key, value, [("key", key)], now_ms) for key in keys]


@pytest.mark.parametrize("codec", raw.CODECS)
def test_every_client_reads_thinned_batches_and_steps_over_an_empty_one(broker, topic_name, codec):
    admin = AdminClient({"bootstrap.servers": broker})
    admin.create_topics([NewTopic(topic_name, 1, NODES, config=EAGER)])[topic_name].result()
    raw.await_topic(broker, topic_name)
    written = messages([b"a", b"b", b"c", b"a", b"d", b"b"])
    Confluent().produce(broker, topic_name, written, codec)
    Confluent().produce(broker, topic_name, messages([b"c"], None))

    deadline = time.monotonic() + raw.PATIENCE_S
    while raw.stored_batches(broker, topic_name, offset=6):
        assert time.monotonic() < deadline, "the tombstone is still there"
        time.sleep(0.1)

    later = messages([b"e"])
    assert Confluent().produce(broker, topic_name, later) == [7]
    for reader in CLIENTS:
        assert reader.consume(broker, topic_name, 4) == written[3:] + later, reader.name


def test_every_client_starts_where_delete_records_has_left_a_batch(broker, topic):
    written = messages([b"a", b"b", b"c"])
    Confluent().produce(broker, topic, written)
    admin = AdminClient({"bootstrap.servers": broker})
    (deleted,) = admin.delete_records([confluent_kafka.TopicPartition(topic, 0, 2)]).values()
    assert deleted.result().low_watermark == 2
    for reader in CLIENTS:
        assert reader.consume(broker, topic, 1) == written[2:], reader.name

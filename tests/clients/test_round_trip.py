"""What any client writes, every client reads back byte for byte."""

import itertools
import time

import pytest

import raw
from clients import CLIENTS, Confluent, KafkaPython, Message

each_client = pytest.mark.parametrize("writer", CLIENTS, ids=lambda client: client.name)

BULK_BYTES = 100_000


def awkward_messages(writer):
    """Each mix of null, empty and binary fields that `writer` can send, then a bulky value."""
    fields = [None, b"", bytes(range(256))]
    headers = [("twice", b"1"), ("twice", b"2"), ("empty", b""), ("clé", b"\x00\xff")]
    if not isinstance(writer, KafkaPython):  # it reads a null header value, but sends none
        headers.append(("null", None))
    contents = [
        (key, value, with_headers)
        for key, value, with_headers in itertools.product(fields, fields, [[], headers])
        if (key, value) != (None, None) or isinstance(writer, Confluent)  # the others refuse it
    ]
    contents.append((b"bulk", b"0123456789" * (BULK_BYTES // 10), []))
    now_ms = time.time_ns() // 1_000_000
    return [Message(*content, now_ms - n) for n, content in enumerate(contents)]


@each_client
@pytest.mark.parametrize("codec", raw.CODECS)
def test_every_client_reads_what_one_wrote_and_the_codec_is_kept(broker, topic, writer, codec):
    messages = awkward_messages(writer)
    assert writer.produce(broker, topic, messages, codec) == list(range(len(messages)))

    # Reading comes first: acks=1 is answered before the sync that shows a batch to consumers.
    for reader in CLIENTS:
        assert reader.consume(broker, topic, len(messages)) == messages, reader.name

    # A client may send a small batch uncompressed, but not the last, which has the bulk.
    last = raw.stored_batches(broker, topic)[-1]
    assert last.codec == codec
    assert (last.size_bytes < BULK_BYTES) == (codec != "none")


@each_client
def test_an_idempotent_producer_writes_many_batches_once_and_in_order(broker, topic, writer):
    now_ms = time.time_ns() // 1_000_000
    messages = [Message(None, b"%01000d" % n, [], now_ms) for n in range(3000)]
    assert writer.produce(broker, topic, messages, idempotent=True) == list(range(len(messages)))

    batches = raw.stored_batches(broker, topic)
    assert len(batches) > 1
    assert all(batch.producer_id >= 0 for batch in batches)
    assert writer.consume(broker, topic, len(messages)) == messages


@each_client
def test_producing_to_a_missing_topic_creates_it(broker, topic_name, writer):
    messages = awkward_messages(writer)[:1]
    assert writer.produce(broker, topic_name, messages) == [0]
    assert writer.consume(broker, topic_name, 1) == messages

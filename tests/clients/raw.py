"""Just enough of the protocol to see what the broker stored, with no client in between."""

import socket
import struct
from typing import NamedTuple

PATIENCE_S = 30
CODECS = ["none", "gzip", "snappy", "lz4", "zstd"]  # in the order of their ids


class Batch(NamedTuple):
    codec: str
    producer_id: int
    size_bytes: int


def create_topic(broker, topic, partitions=1):
    # One replica; no assignments, no settings; a time-out; not a dry run.
    fields = struct.pack(">ihiii?", partitions, 1, 0, 0, PATIENCE_S * 1000, False)
    reply = _call(broker, api_key=19, version=2, body=_one_topic(topic) + fields)
    (error,) = struct.unpack_from(">h", reply, 4 + len(_one_topic(topic)))
    assert error == 0


def stored_batches(broker, topic, offset=0):
    """The batches of partition 0 that have records, from an offset on."""
    limit_bytes = 16 << 20
    # A consumer that does not wait and reads uncommitted; one partition, with no leader epoch.
    body = struct.pack(">iiiibii", -1, 0, 0, limit_bytes, 0, 0, -1) + _one_topic(topic)
    body += struct.pack(">iiiqqi", 1, 0, -1, offset, -1, limit_bytes) + struct.pack(">i", 0)
    reply = _call(broker, api_key=1, version=10, body=body)  # the first version that allows zstd

    partition = struct.Struct(">8xh28xi")  # its error code and the length of its records
    at = 10 + len(_one_topic(topic))
    error, records_bytes = partition.unpack_from(reply, at)
    records = reply[at + partition.size :]
    assert (error, records_bytes) == (0, len(records))

    batches = []
    while records:
        length, attributes, producer_id = struct.unpack_from(">8xi9xh20xq", records)
        batches.append(Batch(CODECS[attributes & 7], producer_id, size_bytes=12 + length))
        records = records[12 + length :]
    return batches


def _one_topic(name):
    return struct.pack(">ih", 1, len(name)) + name.encode()


def _call(broker, api_key, version, body):
    host, port = broker.split(":")
    request = struct.pack(">hhih", api_key, version, 1, -1) + body
    with socket.create_connection((host, int(port)), timeout=PATIENCE_S) as connection:
        connection.sendall(struct.pack(">i", len(request)) + request)
        with connection.makefile("rb") as stream:
            size, _correlation_id = struct.unpack(">ii", stream.read(8))
            return stream.read(size - 4)

"""Just enough of the protocol to see what the broker stored, with no client in between."""

import contextlib
import io
import socket
import struct
import time
from typing import NamedTuple

from wire import frame, string

PATIENCE_S = 30
NOT_LEADER = 6
CODECS = ["none", "gzip", "snappy", "lz4", "zstd"]  # in the order of their ids


class Metadata(NamedTuple):
    # Addresses, by node id and by partition.
    nodes: dict[int, str]
    leaders: dict[int, str]


class Batch(NamedTuple):
    codec: str
    producer_id: int
    size_bytes: int


def create_topic(broker, topic, partitions=1):
    replicas = len(_metadata(broker, topic).nodes)
    # No assignments, no settings; a time-out; not a dry run.
    fields = struct.pack(">ihiii?", partitions, replicas, 0, 0, PATIENCE_S * 1000, False)
    reply = _call(broker, api_key=19, version=2, body=_one_topic(topic) + fields)
    (error,) = struct.unpack_from(">h", reply, 4 + len(_one_topic(topic)))
    assert error == 0
    await_topic(broker, topic, partitions)


def await_topic(broker, topic, partitions=1):
    """Waits until every node names a leader for each partition. As in Kafka, a change reaches the
    other nodes a moment after one has acknowledged it."""
    deadline = time.monotonic() + PATIENCE_S
    for node in _metadata(broker, topic).nodes.values():
        while len(leaders := _metadata(node, topic).leaders) != partitions:
            assert time.monotonic() < deadline, f"{node} knows only the leaders {leaders}"
            time.sleep(0.01)


def stored_batches(broker, topic, offset=0):
    """The batches of partition 0 that have records, from an offset on."""
    batches = []
    # A broker with little memory gives less than it is asked for.
    while records := _fetch(broker, topic, offset):
        while records:
            first, length, attributes, span, producer_id = struct.unpack_from(
                ">qi9xhi16xq", records
            )
            batches.append(Batch(CODECS[attributes & 7], producer_id, size_bytes=12 + length))
            records, offset = records[12 + length :], first + span + 1
    return batches


def _fetch(broker, topic, offset):
    limit_bytes = 16 << 20
    # A consumer that does not wait and reads uncommitted; one partition, with no leader epoch.
    body = struct.pack(">iiiibii", -1, 0, 0, limit_bytes, 0, 0, -1) + _one_topic(topic)
    body += struct.pack(">iiiqqi", 1, 0, -1, offset, -1, limit_bytes) + struct.pack(">i", 0)

    partition = struct.Struct(">8xh28xi")  # its error code and the length of its records
    at = 10 + len(_one_topic(topic))
    deadline, error = time.monotonic() + PATIENCE_S, NOT_LEADER
    while error == NOT_LEADER and time.monotonic() < deadline:
        leader = _metadata(broker, topic).leaders.get(0, broker)
        reply = _call(leader, api_key=1, version=10, body=body)  # the first that allows zstd
        error, records_bytes = partition.unpack_from(reply, at)
    records = reply[at + partition.size :]
    assert (error, records_bytes) == (0, len(records))
    return records


def _metadata(broker, topic):
    # It does not create the topic.
    reply = io.BytesIO(_call(broker, api_key=3, version=4, body=_one_topic(topic) + b"\0"))

    def take(layout):
        return struct.unpack(f">{layout}", reply.read(struct.calcsize(f">{layout}")))[0]

    def text():
        return reply.read(max(take("h"), 0)).decode()

    nodes, leaders = {}, {}
    for _ in range(take("4xi")):
        node, host, port, _rack = take("i"), text(), take("i"), text()
        nodes[node] = f"{host}:{port}"
    _cluster, _error, _name = text(), take("8xh"), text()
    for _ in range(take("xi")):
        partition, leader = take("2xi"), take("i")
        _replicas, _in_sync = reply.read(4 * take("i")), reply.read(4 * take("i"))
        if leader in nodes:
            leaders[partition] = nodes[leader]
    return Metadata(nodes, leaders)


def _one_topic(name):
    return struct.pack(">i", 1) + string(name)


def _call(broker, api_key, version, body):
    with connected(broker) as call:
        return call(api_key, version, body)


@contextlib.contextmanager
def connected(broker, tls=None):
    """Gives a function that sends a request on one connection, and returns the reply's body."""

    def call(api_key, version, body):
        connection.sendall(frame(api_key, version, body))
        size, _correlation_id = struct.unpack(">ii", stream.read(8))
        return stream.read(size - 4)

    host, port = broker.split(":")
    connection = socket.create_connection((host, int(port)), timeout=PATIENCE_S)
    if tls:
        connection = tls.wrap_socket(connection, server_hostname=host)
    with connection, connection.makefile("rb") as stream:
        yield call

"""The clients that make a broker hold much memory: those with large replies, and slow ones."""

import contextlib
import socket
import struct
import time

from confluent_kafka import Producer

import broker
from crowd import Client, Scene
from tools import Failure
from topic import Topic
from wire import frame, string

FETCH, METADATA, LIST_GROUPS, DESCRIBE_CONFIGS, DESCRIBE_LOG_DIRS = 1, 3, 16, 32, 35
EVERYTHING = struct.pack(">i", -1)
MIB = 1 << 20


def take(connection: socket.socket, count: int) -> bytes:
    taken = bytearray()
    while len(taken) < count:
        if not (more := connection.recv(count - len(taken))):
            raise Failure("the broker has closed the connection")
        taken += more
    return bytes(taken)


def reply_size(connection: socket.socket) -> int:
    return int.from_bytes(take(connection, 4), "big")


def connect(node: broker.Broker) -> socket.socket:
    return socket.create_connection((broker.HOST, node.port), broker.PATIENCE_S)


class Auditor(Client):
    """Asks about everything, from many connections at once."""

    CONNECTIONS = 60

    def __init__(self, scene: Scene, topics: list[Topic]) -> None:
        super().__init__(scene, "auditor")
        resources = b"".join(b"\2" + string(it.topic) + EVERYTHING for it in topics)
        self.requests = [
            frame(DESCRIBE_LOG_DIRS, 1, EVERYTHING),
            frame(METADATA, 1, EVERYTHING),
            frame(LIST_GROUPS, 0, b""),
            frame(DESCRIBE_CONFIGS, 1, struct.pack(">i", len(topics)) + resources + b"\1"),
        ]

    def step(self) -> None:
        since, request = self.history.now, self.dice.choice(self.requests)
        node = self.dice.choice(self.scene.brokers)
        with contextlib.ExitStack() as stack:
            connections = [stack.enter_context(connect(node)) for _ in range(self.CONNECTIONS)]
            for connection in connections:
                connection.sendall(request)
            for connection in connections:
                take(connection, reply_size(connection))
                self.history.add("description")
        self.served["all"] = since
        self.rest(2)


class SlowReader(Client):
    """Reads a backlog steadily, with the stock clients' fetch sizes. It must not be cut off."""

    BYTES_PER_S = 700_000
    SIP_BYTES = 64 << 10
    MESSAGES = 320
    MESSAGE_BYTES = 100_000

    def __init__(self, scene: Scene, number: int, topic: Topic, leader: broker.Broker) -> None:
        super().__init__(scene, f"slow-{number}")
        self.topic = topic
        self.connection = connect(leader)
        self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, self.SIP_BYTES)

    def fill(self) -> None:
        """Writes the backlog."""
        producer = Producer(self.settings() | {"batch.num.messages": 1})
        for _ in range(self.MESSAGES):
            producer.produce(self.topic.topic, bytes(self.MESSAGE_BYTES), partition=0)
        if producer.flush(broker.PATIENCE_S):
            raise Failure("the backlog was not written")

    def step(self) -> None:
        since, offset = self.history.now, self.dice.randrange(self.MESSAGES // 2)
        limits = struct.pack(">iiiibi", -1, 500, 1, 50 * MIB, 0, 1)
        partitions = struct.pack(">iiqi", 1, 0, offset, MIB)
        self.connection.sendall(frame(FETCH, 4, limits + string(self.topic.topic) + partitions))
        size = reply_size(self.connection)
        for taken in range(0, size, self.SIP_BYTES):
            time.sleep(
                len(take(self.connection, min(self.SIP_BYTES, size - taken))) / self.BYTES_PER_S
            )
        if size > self.MESSAGE_BYTES:
            self.served["all"] = since
            self.history.add("slow fetch")

    def finish(self) -> None:
        self.connection.close()

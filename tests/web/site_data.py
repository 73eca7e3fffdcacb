"""What the tests' broker holds: a little that is ordinary, and much that is hostile."""

import contextlib
import itertools
import json
import re
import signal
import struct
import threading
import urllib.error
import urllib.request

from confluent_kafka import Producer
from confluent_kafka.admin import AdminClient, NewTopic

import raw
import server
from wire import string

MARKUP = '<img src=x onerror="window.hacked=1"></pre><script>window.hacked=1</script>\'&amp;'
STEERING = "\x1b[2J\u202egnp.exe\x00"
STEERING_SHOWN = "U+001B[2JU+202Egnp.exeU+0000"
ORDERS = 60
# Each has committed its number in both partitions of `orders`.
GROUPS = ["billing", MARKUP, STEERING, 'a"} 1\nb\\', "..", "long" * 128]
FILLERS = [f"sensor-{number:03}" for number in range(110)]
# Order number N is N seconds after 2096-10-02 07:06:40 UTC.
FIRST_ORDER_MS = 4_000_000_000_000
SMALL = ["--memory", "96MiB"]

_numbers = itertools.count()


def url_of(broker):
    return re.search(r"HTTP is at (\S+)", broker.log.read_text())[1]


def get(url):
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url) as reply:
        return reply.read()


def ask(url, route):
    """A route's JSON, whatever its status."""
    try:
        return json.loads(get(f"{url}/v1/{route}"))
    except urllib.error.HTTPError as refusal:
        with refusal:
            return json.load(refusal)


def own_broker(*flags, scheme=""):
    """An empty one, for a test that cannot share."""
    return server.running(scheme + server.ANY_PORT, [*SMALL, *flags])


def producer(broker, settings=None):
    common = {"bootstrap.servers": broker.address, "linger.ms": 0, "log_level": 0}
    return Producer(common | (settings or {}))


def new_topic(broker, stem, partitions=1):
    """Gives a name that no other test has."""
    name = f"{stem}-{next(_numbers)}"
    raw.create_topic(broker.address, name, partitions)
    return name


def send(broker, topic, *values, **fields):
    client = producer(broker)
    for value in values:
        client.produce(topic, value, **fields)
    assert client.flush(raw.PATIENCE_S) == 0


@contextlib.contextmanager
def sending(broker, *topics):
    """A message of 1,000 bytes goes to each topic about every 10 ms."""
    stop, client = threading.Event(), producer(broker)

    def keep_sending():
        while not stop.wait(0.01):
            for topic in topics:
                client.produce(topic, b"x" * 1000)
            client.poll(0)

    thread = threading.Thread(target=keep_sending)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()
        client.flush(raw.PATIENCE_S)


@contextlib.contextmanager
def paused(broker):
    broker.process.send_signal(signal.SIGSTOP)
    try:
        yield
    finally:
        broker.process.send_signal(signal.SIGCONT)


def open_transaction(broker, transactional_id, topic, value):
    """Gives the producer, which has yet to commit or abort."""
    settings = {"transactional.id": transactional_id, "transaction.timeout.ms": 600_000}
    client = producer(broker, settings | {"retry.backoff.ms": 10})
    client.list_topics(topic, raw.PATIENCE_S)
    client.init_transactions(raw.PATIENCE_S)
    client.begin_transaction()
    client.produce(topic, value, "key", partition=0)
    assert client.flush(raw.PATIENCE_S) == 0
    return client


def fill(broker):
    admin = AdminClient({"bootstrap.servers": broker.address})
    topics = [NewTopic("orders", 2, config={"index.headers": "trace"})]
    topics += [NewTopic(name, 1) for name in ["clicks", "hostile", "payments", *FILLERS]]
    for created in admin.create_topics(topics).values():
        created.result(raw.PATIENCE_S)

    client = producer(broker)
    for number in range(ORDERS):
        value = f'{{"order": {number}, "status": "paid", "total": "{number * 7 + 3}.90 €"}}'
        options = {"partition": number % 2, "timestamp": FIRST_ORDER_MS + 1000 * number}
        client.produce("orders", value, "order+1&2", headers={"trace": f"t={number}"}, **options)
    for key, value, headers in [
        (MARKUP, MARKUP, [(MARKUP, MARKUP), ("empty", ""), ("absent", None)]),
        (MARKUP, STEERING, []),
        (MARKUP, "x" * 100_000, []),
        (MARKUP, None, []),
        (b"\xff\x00", b"\xfe<b>", []),
    ]:
        client.produce("hostile", value, key, headers=headers)
    assert client.flush(raw.PATIENCE_S) == 0

    for number, group in enumerate(GROUPS):
        _commit(broker.address, group, number)


def _commit(address, group, offset):
    """Without a client, since none takes all of these names."""
    raw._call(address, api_key=10, version=0, body=string(group))
    # No generation, member or retention.
    body = string(group) + struct.pack(">ihqi", -1, 0, -1, 1) + string("orders")
    body += struct.pack(">iiqhiqh", 2, 0, offset, 0, 1, offset, 0)
    # The coordinator may still be loading, and holds each attempt for a while.
    attempts = (raw._call(address, api_key=8, version=2, body=body) for _ in range(10))
    assert any(reply.endswith(b"\0\0") for reply in attempts)

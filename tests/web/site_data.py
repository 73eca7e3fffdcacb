"""What the tests' broker holds: a little that is ordinary, and much that is hostile."""

import re
import struct
import urllib.request

from confluent_kafka import Producer
from confluent_kafka.admin import AdminClient, NewTopic

import raw

MARKUP = '<img src=x onerror="window.hacked=1"></pre><script>window.hacked=1</script>\'&amp;'
STEERING = "\x1b[2J\u202egnp.exe\x00"
ORDERS = 60
# Each has committed its number in both partitions of `orders`.
GROUPS = ["billing", MARKUP, STEERING, 'a"} 1\nb\\', "..", "long" * 128]
FILLERS = [f"sensor-{number:03}" for number in range(100)]


def url_of(server):
    return re.search(r"HTTP is at (\S+)", server.log.read_text())[1]


def get(url):
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url) as reply:
        return reply.read()


def producer(server):
    return Producer({"bootstrap.servers": server.address, "linger.ms": 0})


def fill(server):
    admin = AdminClient({"bootstrap.servers": server.address})
    topics = [NewTopic("orders", 2, config={"index.headers": "trace"})]
    topics += [NewTopic(name, 1) for name in ["clicks", "hostile", "payments", *FILLERS]]
    for created in admin.create_topics(topics).values():
        created.result(raw.PATIENCE_S)

    client = producer(server)
    for number in range(ORDERS):
        value = f'{{"order": {number}, "status": "paid", "total": "{number * 7 + 3}.90 €"}}'
        options = {"partition": number % 2, "timestamp": 4_000_000_000_000 + number}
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
        _commit(server.address, group, number)


def _commit(address, group, offset):
    """Without a client, since none takes all of these names."""

    def string(text):
        return struct.pack(">h", len(text.encode())) + text.encode()

    raw._call(address, api_key=10, version=0, body=string(group))
    # No generation, member or retention.
    body = string(group) + struct.pack(">ihqi", -1, 0, -1, 1) + string("orders")
    body += struct.pack(">iiqhiqh", 2, 0, offset, 0, 1, offset, 0)
    # The coordinator may still be loading, and holds each attempt for a while.
    attempts = (raw._call(address, api_key=8, version=2, body=body) for _ in range(10))
    assert any(reply.endswith(b"\0\0") for reply in attempts)

"""What a single node offers also works on three, with one of them down."""

import contextlib
import json
import ssl
import struct
import subprocess

import pytest
from confluent_kafka import OFFSET_BEGINNING, Consumer, Producer, TopicPartition
from confluent_kafka.admin import AdminClient

import clusters
import deployment
import raw
import secured
from broker import HOST, PATIENCE_S
from clusters import (
    NO_VARIABLES,
    create_topic,
    followers,
    keelmq,
    metric,
    numbered,
    read,
    read_from,
    settings,
    write,
)
from server import BINARY
from tools import Failure

pytestmark = pytest.mark.own_cluster


@pytest.fixture(scope="module")
def shared():
    """Each node's rack has the node's name."""
    with clusters.prepared() as subject:
        for node in subject.nodes:
            node.flags += ["--rack", node.name]
        subject.found()
        yield subject
        for node in subject.running:
            node.stop()


@pytest.fixture
def subject(shared):
    """A cluster that is whole again after each test."""
    yield shared
    for node in shared.nodes:
        print(f"==== {node.name}\n{node.said()[-5000:]}")
        if node not in shared.running:
            node.start()
    shared.await_health()


def test_a_consumer_reads_from_the_follower_in_its_rack_and_goes_on_without_it(subject):
    topic, sent, received = "nearby", [], []
    create_topic(subject, topic)
    # Not the preferred leader, which a stall may have made a follower for a moment.
    listing = AdminClient(settings(subject)).list_topics(topic, PATIENCE_S)
    second = listing.brokers[listing.topics[topic].partitions[0].replicas[1]]
    follower = subject.at(f"{second.host}:{second.port}")
    own = {"group.id": "unused", "enable.auto.commit": False, "client.rack": follower.name}
    own |= {"fetch.wait.max.ms": 50, "fetch.error.backoff.ms": 50, "auto.offset.reset": "error"}

    def has_received_all():
        for message in consumer.consume(1000, 0.05):
            assert not message.error(), message.error()
            received.append((message.key(), message.value()))
        return len(received) >= len(sent)

    def sources():
        """The nodes that serve the next records."""
        before = {it: metric(it, "keelmq_fetched_messages_total") for it in subject.running}
        sent.extend(numbered(range(len(sent), len(sent) + 100)))
        write(subject, topic, sent[-100:])
        subject.until("the records were consumed", has_received_all)
        return [it for it in before if metric(it, "keelmq_fetched_messages_total") > before[it]]

    def only_the_follower_serves():
        return sources() == [follower] and subject.leader_of(topic) != follower

    with contextlib.closing(Consumer(settings(subject) | own)) as consumer:
        consumer.assign([TopicPartition(topic, 0, OFFSET_BEGINNING)])
        subject.until("only the follower served", only_the_follower_serves)
        follower.kill()
        assert sources()
        follower.start()
        subject.await_health()
        subject.until("the follower served again", only_the_follower_serves)
    assert received == sent


def test_the_lag_metric_counts_the_batches_that_a_follower_lacks(subject):
    topic = "lagging"

    def lag():
        return sum(metric(it, "keelmq_replication_lag_batches") for it in subject.running)

    create_topic(subject, topic)
    subject.until("nothing lagged", lambda: lag() == 0)
    follower, _ = followers(subject, topic)
    follower.kill()
    # The elections of other logs add a few batches, so these are many more.
    producer = Producer(settings(subject) | {"batch.num.messages": 1})
    for _ in range(200):
        producer.produce(topic, b"value")
    assert producer.flush(PATIENCE_S) == 0
    subject.until("the lag showed", lambda: lag() >= 200)
    follower.start()
    subject.await_health()
    subject.until("the lag had gone", lambda: lag() == 0)


def test_a_repair_has_a_damaged_replica_replaced(subject):
    topic, mark = "damaged", b"a record to spoil"
    # A batch this large goes straight to its segment.
    records = [(b"first", mark + bytes(200_000)), *numbered(range(100), padding_bytes=5000)]
    create_topic(subject, topic)
    write(subject, topic, records)
    node, _ = followers(subject, topic)

    def marked():
        return [it for it in node.data.glob("logs/*/*.segment") if mark in it.read_bytes()]

    subject.until("the follower had the record", marked)
    node.stop()
    keelmq("check", node.data)

    (segment,) = marked()
    spoiled = bytearray(segment.read_bytes())
    spoiled[spoiled.index(mark)] ^= 1
    segment.write_bytes(spoiled)
    keelmq("check", node.data, fails_with=1)
    *findings, _ = map(json.loads, keelmq("check", node.data, "--repair", "--json").splitlines())
    damage = [(it["grade"], it["topic"], it["file"]) for it in findings if it["grade"] != "note"]
    assert damage == [("rebuildable", topic, str(segment.relative_to(node.data)))]

    node.start()
    subject.until("the record was back", marked)
    subject.await_health()
    assert read_from(subject, topic, node) == records
    node.stop()
    keelmq("check", node.data)


def test_the_commands_go_on_through_a_failover(subject, tmp_path):
    topic, group, output = "commands", "accounts", tmp_path / "consumed"
    lines = [f"key-{number}:{number}\n" for number in range(3000)]
    create_topic(subject, topic, {"partition.groups": "3"}, partitions=3)

    def start(*arguments, **options):
        command = [BINARY, *arguments, topic, "-K", ":", "-b", subject.nodes[0].address]
        process = subprocess.Popen(command, env=NO_VARIABLES, text=True, **options)
        stack.enter_context(process)
        stack.callback(process.kill)
        return process

    def send(first, count):
        producer.stdin.writelines(lines[first : first + count])
        producer.stdin.flush()

    def await_consumed(count):
        def has_them():
            assert not producer.poll() and not consumer.poll(), "a command has failed"
            return len(set(output.read_text().splitlines())) >= count

        subject.until(f"{count} messages were consumed", has_them)

    def ask(node, *arguments):
        return list(map(json.loads, keelmq(*arguments, "--json", "-b", node.address).splitlines()))

    def find(node, key):
        command = [BINARY, "find", topic, "--key", key, "--json"]
        command += ["--http", f"{HOST}:{node.http_port}"]

        def complete_answer():
            ran = subprocess.run(command, capture_output=True, text=True, env=NO_VARIABLES)
            # It does not wait for an election.
            assert ran.returncode == 0 or "the answer is incomplete" in ran.stderr, ran.stderr
            return ran.returncode == 0 and ran

        found = subject.until("every partition was searched", complete_answer)
        return [json.loads(line)["value"] for line in found.stdout.splitlines()]

    with contextlib.ExitStack() as stack, output.open("w") as file:
        producer = start("produce", stdin=subprocess.PIPE)
        consumer = start("consume", "--group", group, stdout=file)
        # The first to go is the only node whose address the two were given.
        for turn, node in enumerate(subject.nodes):
            survivor, sent = subject.nodes[turn - 1], 1000 * (turn + 1)
            send(sent - 1000, 400)
            await_consumed(sent - 600)
            send(sent - 600, 300)
            node.kill()
            assert topic in [it["topic"] for it in ask(survivor, "topic", "list")]
            ask(survivor, "topic", "alter", topic, "-c", f"retention.bytes={10**9 + turn}")
            send(sent - 300, 300)
            await_consumed(sent)

            (described,) = ask(survivor, "topic", "describe", topic)
            assert sum(it["latest"] for it in described["partitions"]) == sent
            assert str(10**9 + turn) in [it["value"] for it in described["settings"]]
            assert len(ask(survivor, "group", "describe", group)[0]["members"]) == 1
            for number in range(sent - 5, sent):
                assert find(survivor, f"key-{number}") == [str(number)]
            # This comes last, since it waits until the dead node is no longer listed.
            assert group in [it["group"] for it in ask(survivor, "group", "list")]
            node.start()
            subject.await_health()
        producer.stdin.close()
        consumer.terminate()
        assert (producer.wait(PATIENCE_S), consumer.wait(PATIENCE_S)) == (0, 0)
    assert sorted(output.read_text().splitlines(keepends=True)) == sorted(lines)

    node.kill()
    assert ask(survivor, "group", "describe", group)[0]["lag"] == 0
    ask(survivor, "group", "reset", group, topic, "--to", "earliest")
    assert ask(survivor, "group", "describe", group)[0]["lag"] == len(lines)
    ask(survivor, "group", "delete", group)
    ask(survivor, "topic", "delete", topic)
    ask(survivor, "topic", "create", topic)
    keelmq("produce", topic, "-b", survivor.address, stdin="anew\n")
    assert keelmq("consume", topic, "-e", "-b", survivor.address) == "anew\n"


def test_each_node_lists_the_whole_cluster_over_http_or_says_what_is_missing(subject):
    groups = [f"list-{number}" for number in range(8)]
    for topic, replicas in [("list-lone", 1), ("list-safe", 3)]:
        create_topic(subject, topic, {"partition.groups": "3"}, 3, replicas)
        for partition in range(3):
            keelmq(
                "produce", topic, "-p", partition, "-b", subject.nodes[0].address, stdin="a\n" * 5
            )
        # Only the first group reads the topic that has a single replica.
        for group in groups[:1] if replicas == 1 else groups:
            keelmq("group", "reset", group, topic, "-o", 1, "-b", subject.nodes[0].address)
    topics, all_groups = "/v1/topics?prefix=list-", "/v1/groups?prefix=list-"
    offsets = [f"/v1/offsets?group={it}" for it in groups]

    def agreed(path, is_complete=True):
        """Followers learn of commits and elections a moment after the leaders."""
        answers = []

        def agree():
            answers[:] = [node.get(path) for node in subject.running]
            is_expected = answers[0] and answers[0]["complete"] == is_complete
            return is_expected and all(it == answers[0] for it in answers)

        try:
            subject.until(f"the nodes agreed on {path}", agree)
        except Failure as failure:
            raise AssertionError(answers) from failure
        assert bool(answers[0].get("errors")) != is_complete
        return answers[0]

    whole = {path: agreed(path) for path in [topics, all_groups, *offsets]}
    counts = [
        (it["topic"], it["partition_count"], it["messages"]) for it in whole[topics]["topics"]
    ]
    assert counts == [("list-lone", 3, 15), ("list-safe", 3, 15)]
    lags = [(it["group"], it["lag"]) for it in whole[all_groups]["groups"]]
    assert lags == [(groups[0], 24), *((it, 12) for it in groups[1:])]
    for path, count in zip(offsets, [6] + [3] * 7, strict=True):
        positions = [(it["committed"], it["end"], it["lag"]) for it in whole[path]["offsets"]]
        assert positions == [(1, 5, 4)] * count

    subject.leader_of("list-lone").kill()
    for path in [topics, all_groups, offsets[0]]:
        agreed(path, is_complete=False)
    assert agreed("/v1/topics?prefix=list-safe")["topics"] == whole[topics]["topics"][1:]
    for path in offsets[1:]:
        assert agreed(path) == whole[path]


def test_records_leave_every_disk_for_one_bucket_and_outlive_the_leader_and_its_disk():
    topic, config = "archive", {"segment.bytes": str(1 << 20), "local.retention.ms": "0"}
    records = [(key, b"tiered " + value) for key, value in numbered(range(1200), 5000)]

    def holders(paths, value):
        def holds(path):
            with contextlib.suppress(FileNotFoundError):
                return value in path.read_bytes()

        return [path for path in paths if holds(path)]

    def await_upload(record):
        def has_left():
            files = (it for node in subject.running for it in node.data.glob("logs/*/*"))
            return not holders(
                (it for it in files if it.suffix in (".segment", ".pack")), record[1]
            )

        subject.until(
            "the record was uploaded", lambda: holders(bucket.rglob("*.object"), record[1])
        )
        subject.until("the record had left every disk", has_left)

    with clusters.scratch() as bucket, clusters.prepared() as subject:
        for node in subject.nodes:
            node.flags += ["--tier", f"file://{bucket}"]
        subject.found()
        create_topic(subject, topic, config)
        write(subject, topic, records[:600])
        await_upload(records[300])

        leader = subject.leader_of(topic)
        leader.wipe()
        assert read(subject, topic) == records[:600]
        write(subject, topic, records[600:])
        leader.start()
        subject.await_health()

        def has_taken_over():
            holding = [it["id"] for it in leader.status()["nodes"] if it["holds"]]
            return len(holding) == 3 and 4 in holding

        subject.until("the new node had replaced the dead one", has_taken_over)
        subject.await_health()
        await_upload(records[900])
        assert read_from(subject, topic, leader) == records
        assert metric(leader, "keelmq_tier_reads_total") > 0
        for node in subject.running:
            node.stop()
            node.require_sound_files()


def compact(data):
    return bytes([len(data) + 1]) + data


def add_user(call, name):
    # No deletions; one credential for SCRAM-SHA-256, with a salt and a salted password.
    credential = compact(name.encode()) + struct.pack(">bi", 1, 4096) + compact(bytes(32)) * 2
    call(51, 0, b"\0\1\2" + credential + b"\0\0")
    return call(50, 0, b"\0\0\0")


def add_acl(call, name):
    # On a topic of that name, the user may write from any host.
    acl = b"\2" + raw.string(name) + b"\3" + raw.string(f"User:{name}") + raw.string("*") + b"\4\3"
    call(30, 1, struct.pack(">i", 1) + acl)
    return call(29, 1, struct.pack(">bhbhhbb", 1, -1, 1, -1, -1, 1, 1))


def add_quota(call, name):
    entity = struct.pack(">ii", 1, 1) + raw.string("user") + raw.string(name)
    change = (
        struct.pack(">i", 1) + raw.string("producer_byte_rate") + struct.pack(">d?", 1e6, False)
    )
    call(49, 0, entity + change + b"\0")
    return call(48, 0, struct.pack(">i?", 0, False))


def test_a_node_that_has_acknowledged_a_user_an_acl_or_a_quota_lists_it_at_once():
    # A stock client may send its next request to another node, so these are sent without one.
    with secured.running(deployment.three_nodes) as broker:
        files = broker.directory
        secured.issue(files, secured.ADMIN, "extendedKeyUsage=clientAuth")
        tls = ssl.create_default_context(cafile=files / "ca.pem")
        tls.load_cert_chain(files / f"{secured.ADMIN}.pem", files / f"{secured.ADMIN}.key")
        for number, node in enumerate(broker.deployed.nodes):
            with raw.connected(node.await_listener(r" \(mtls\)"), tls) as call:
                for name in (f"user-{number}-{it}" for it in range(10)):
                    for add_and_list in [add_user, add_acl, add_quota]:
                        assert name.encode() in add_and_list(call, name), add_and_list.__name__

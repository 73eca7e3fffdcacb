"""Administration through confluent-kafka, and through kafka-python for what only that can send."""

import uuid

import kafka
import pytest
from confluent_kafka import (
    OFFSET_INVALID,
    ConsumerGroupState,
    ConsumerGroupTopicPartitions,
    ConsumerGroupType,
    KafkaError,
    KafkaException,
    Producer,
    TopicPartition,
)
from confluent_kafka.admin import (
    AdminClient,
    AlterConfigOpType,
    ConfigEntry,
    ConfigResource,
    ConfigSource,
    NewPartitions,
    NewTopic,
    ResourceType,
)

import raw
from clients import Confluent, Message
from deployment import NODES
from groups import KIP848, PARTITIONS, Group, committed, wait_until
from raw import PATIENCE_S

CLASSIC = "confluent-eager"
each_protocol = pytest.mark.parametrize("client", [CLASSIC, KIP848])


@pytest.fixture
def admin(broker):
    return AdminClient({"bootstrap.servers": broker})


@pytest.fixture
def python_admin(broker):
    with kafka.KafkaAdminClient(bootstrap_servers=broker) as client:
        yield client


@pytest.fixture
def group_name():
    return f"group-{uuid.uuid4().hex}"


def result(futures):
    (future,) = futures.values()
    return future.result(PATIENCE_S)


def refusal(futures):
    with pytest.raises(KafkaException) as raised:
        result(futures)
    return raised.value.args[0].code()


def create(admin, topic, partitions=1, settings=None):
    result(admin.create_topics([NewTopic(topic, partitions, NODES, config=settings or {})]))
    node = admin.describe_cluster().result(PATIENCE_S).nodes[0]
    raw.await_topic(f"{node.host}:{node.port}", topic, partitions)
    expect(lambda: partition_count(admin, topic), partitions)


def partition_count(admin, topic):
    found = admin.list_topics(timeout=PATIENCE_S).topics.get(topic)
    return found and len(found.partitions)


def expect(observe, expected):
    """Kafka may answer a change to a topic before it shows."""
    seen = []
    try:
        wait_until(lambda: seen.append(observe()) or seen[-1] == expected, "the change shows")
    except AssertionError:
        assert seen[-1:] == [expected]


def settings_of(admin, topic):
    return result(admin.describe_configs([ConfigResource(ResourceType.TOPIC, topic)]))


def overrides(admin, topic):
    own = ConfigSource.DYNAMIC_TOPIC_CONFIG.value
    return {name: it.value for name, it in settings_of(admin, topic).items() if it.source == own}


def replace(admin, topic, settings, **options):
    return admin.alter_configs([ConfigResource(ResourceType.TOPIC, topic, settings)], **options)


def edit(admin, topic, *edits, **options):
    entries = [
        ConfigEntry(name, value, incremental_operation=AlterConfigOpType[operation])
        for operation, name, value in edits
    ]
    resource = ConfigResource(ResourceType.TOPIC, topic, incremental_configs=entries)
    return admin.incremental_alter_configs([resource], **options)


def send(broker, topic, partition, value):
    """The record's offset, or its refusal."""
    outcomes = []
    producer = Producer({"bootstrap.servers": broker})
    producer.produce(
        topic,
        value,
        partition=partition,
        on_delivery=lambda error, sent: outcomes.append(error or sent.offset()),
    )
    assert producer.flush(PATIENCE_S) == 0
    return outcomes[0]


def set_offsets(admin, group, *offsets):
    """The error code of each partition."""
    asked = [ConsumerGroupTopicPartitions(group, list(offsets))]
    answers = result(admin.alter_consumer_group_offsets(asked)).topic_partitions
    return {it.partition: it.error and it.error.code() for it in answers}


def listed(admin, **filters):
    found = admin.list_consumer_groups(**filters).result(PATIENCE_S)
    assert not found.errors
    return {it.group_id: it for it in found.valid}


def test_describe_configs_tells_a_topics_own_settings_from_defaults(admin, topic_name):
    create(admin, topic_name, settings={"retention.ms": "3600000", "flush.messages": "1"})
    assert overrides(admin, topic_name) == {"retention.ms": "3600000", "flush.messages": "1"}
    policy = settings_of(admin, topic_name)["cleanup.policy"]
    assert (policy.value, policy.is_default, policy.is_read_only) == ("delete", True, False)


def test_describe_configs_describes_each_broker(admin):
    nodes = admin.describe_cluster().result(PATIENCE_S).nodes
    assert len(nodes) == NODES
    for node in nodes:
        resource = ConfigResource(ResourceType.BROKER, str(node.id))
        assert result(admin.describe_configs([resource]))["num.partitions"].value == "1"


def test_describe_configs_returns_only_the_settings_that_are_named(admin, python_admin, topic_name):
    create(admin, topic_name)
    resource = kafka.admin.ConfigResource("TOPIC", topic_name, ["retention.ms"])
    found = python_admin.describe_configs([resource], config_filter="all")["topic"][topic_name]
    described = {name: (it["value"], it["config_type"]) for name, it in found.items()}
    assert described == {"retention.ms": ("604800000", "LONG")}


@pytest.mark.filterwarnings("ignore:alter_configs has been deprecated")
def test_alter_configs_replaces_every_setting(admin, topic_name):
    create(admin, topic_name, settings={"retention.ms": "3600000"})
    result(replace(admin, topic_name, {"retention.bytes": "1000000"}))
    expect(lambda: overrides(admin, topic_name), {"retention.bytes": "1000000"})


def test_incremental_alter_configs_changes_only_what_it_names(admin, topic_name):
    kept = {"segment.ms": "7200000"}
    create(admin, topic_name, settings=kept | {"cleanup.policy": "compact"})
    for change, expected in [
        (("APPEND", "cleanup.policy", "delete"), {"cleanup.policy": "compact,delete"}),
        (("SUBTRACT", "cleanup.policy", "compact"), {"cleanup.policy": "delete"}),
        (("DELETE", "cleanup.policy", None), {}),
        (("SET", "retention.ms", "3600000"), {"retention.ms": "3600000"}),
    ]:
        result(edit(admin, topic_name, change))
        expect(lambda: overrides(admin, topic_name), kept | expected)


def test_a_changed_setting_takes_effect(broker, admin, topic):
    assert send(broker, topic, 0, bytes(2000)) == 0
    result(edit(admin, topic, ("SET", "max.message.bytes", "1000")))
    too_large = KafkaError(KafkaError.MSG_SIZE_TOO_LARGE)
    expect(lambda: send(broker, topic, 0, bytes(2000)), too_large)


@pytest.mark.filterwarnings("ignore:alter_configs has been deprecated")
def test_a_refused_change_or_a_dry_run_changes_no_setting(admin, topic_name):
    before = {"retention.ms": "3600000"}
    create(admin, topic_name, settings=before)
    good = ("SET", "retention.bytes", "1")
    for name, value in [("segment.ms", "soon"), ("no.such.setting", "1")]:
        invalid = KafkaError.INVALID_CONFIG
        assert refusal(edit(admin, topic_name, good, ("SET", name, value))) == invalid
        assert refusal(replace(admin, topic_name, {name: value})) == invalid
    result(edit(admin, topic_name, good, validate_only=True))
    result(replace(admin, topic_name, {}, validate_only=True))
    assert overrides(admin, topic_name) == before


def test_a_missing_topic_cannot_be_described_altered_or_widened(admin, topic_name):
    for futures in [
        admin.describe_configs([ConfigResource(ResourceType.TOPIC, topic_name)]),
        edit(admin, topic_name, ("SET", "retention.ms", "1")),
        admin.create_partitions([NewPartitions(topic_name, 2)]),
    ]:
        assert refusal(futures) == KafkaError.UNKNOWN_TOPIC_OR_PART


def test_new_partitions_start_empty_and_old_ones_keep_their_records(broker, admin, topic):
    assert send(broker, topic, 0, b"old") == 0
    result(admin.create_partitions([NewPartitions(topic, 20)]))
    raw.await_topic(broker, topic, 20)
    expect(lambda: partition_count(admin, topic), 20)

    producer = Producer({"bootstrap.servers": broker})
    for partition in range(20):
        producer.produce(topic, b"new", partition=partition)
    assert producer.flush(PATIENCE_S) == 0

    expected = {(0, 0, b"old"), (0, 1, b"new")} | {(n, 0, b"new") for n in range(1, 20)}
    settings = {"auto_offset_reset": "earliest", "consumer_timeout_ms": PATIENCE_S * 1000}
    with kafka.KafkaConsumer(topic, bootstrap_servers=broker, **settings) as consumer:
        records = [next(consumer) for _ in expected]
    assert {(it.partition, it.offset, it.value) for it in records} == expected


def test_partitions_are_never_removed_and_a_dry_run_adds_none(admin, topic_name):
    create(admin, topic_name, partitions=3)
    for count in [2, 3]:
        futures = admin.create_partitions([NewPartitions(topic_name, count)])
        assert refusal(futures) == KafkaError.INVALID_PARTITIONS
    result(admin.create_partitions([NewPartitions(topic_name, 4)], validate_only=True))
    assert partition_count(admin, topic_name) == 3


def test_both_clients_describe_the_same_nodes(addresses, admin, python_admin):
    cluster, same = admin.describe_cluster().result(PATIENCE_S), python_admin.describe_cluster()
    nodes = {it.id: f"{it.host}:{it.port}" for it in cluster.nodes}
    assert sorted(nodes.values()) == sorted(addresses)
    assert {it["broker_id"]: f"{it['host']}:{it['port']}" for it in same["brokers"]} == nodes
    assert cluster.controller.id in nodes and same["controller_id"] in nodes
    assert same["cluster_id"] == cluster.cluster_id


@pytest.mark.single_node("each node of a cluster names itself as the controller")
def test_both_clients_describe_one_node_that_is_the_controller(broker, admin, python_admin):
    cluster = admin.describe_cluster().result(PATIENCE_S)
    (node,) = cluster.nodes
    assert (f"{node.host}:{node.port}", cluster.controller.id) == (broker, node.id)
    assert cluster.cluster_id

    # librdkafka sends Metadata for this, and kafka-python DescribeCluster.
    same = python_admin.describe_cluster()
    assert (same["cluster_id"], same["controller_id"]) == (cluster.cluster_id, node.id)
    nodes = [(it["broker_id"], it["host"], it["port"]) for it in same["brokers"]]
    assert nodes == [(node.id, node.host, node.port)]


def test_describe_log_dirs_gives_the_size_of_each_partition(
    broker, admin, python_admin, topic_name
):
    create(admin, topic_name, partitions=2)
    Confluent().produce(broker, topic_name, [Message(None, bytes(10_000), [], 0)])
    (batch,) = raw.stored_batches(broker, topic_name)

    def sizes(asked):
        return list(map(sizes_on, python_admin.describe_log_dirs(asked)))

    def sizes_on(node):
        (directory,) = node["log_dirs"]
        assert directory["error_code"] == 0
        assert directory["log_dir"].startswith("/")
        (topic,) = [it for it in directory["topics"] if it["name"] == topic_name]
        return {it["partition_index"]: it["partition_size"] for it in topic["partitions"]}

    # The batch is acknowledged before the last replica has it.
    expect(lambda: sizes(None), [{0: batch.size_bytes, 1: 0}] * NODES)
    assert sizes({topic_name: [1]}) == [{1: 0}] * NODES


@pytest.mark.parametrize(
    ("client", "kind", "assignor"),
    [
        (CLASSIC, ConsumerGroupType.CLASSIC, "range"),
        (KIP848, ConsumerGroupType.CONSUMER, "uniform"),
    ],
)
def test_a_group_is_listed_and_described_as_it_is(broker, addresses, admin, client, kind, assignor):
    with Group(broker, client) as group:
        members = [group.join(), group.join()]
        group.settle()
        expect(lambda: group.describe().state, ConsumerGroupState.STABLE)

        described = group.describe()
        assert (described.type, described.partition_assignor) == (kind, assignor)
        assert f"{described.coordinator.host}:{described.coordinator.port}" in addresses
        shares = [it.assignment.topic_partitions for it in described.members]
        assert {it.topic for share in shares for it in share} == {group.topic}
        numbers = [sorted(it.partition for it in share) for share in shares]
        assert sorted(numbers) == sorted(it.owned() for it in members)

        entry = listed(admin)[group.name]
        assert (entry.type, entry.state) == (kind, ConsumerGroupState.STABLE)
        assert not entry.is_simple_consumer_group
        for other in [ConsumerGroupType.CLASSIC, ConsumerGroupType.CONSUMER]:
            assert (group.name in listed(admin, types={other})) == (other == kind)
        assert group.name in listed(admin, states={ConsumerGroupState.STABLE})
        assert group.name not in listed(admin, states={ConsumerGroupState.EMPTY})

        for member in members:
            group.leave(member)
        expect(lambda: group.describe().state, ConsumerGroupState.EMPTY)
        assert group.describe().members == []
        assert group.name in listed(admin, states={ConsumerGroupState.EMPTY})


@each_protocol
def test_a_member_is_described_with_its_client_id_and_host(broker, client):
    with Group(broker, client) as group:
        group.join()
        group.settle()
        (member,) = group.describe().members
        assert (member.client_id, member.host) == ("rdkafka", "/127.0.0.1")


@each_protocol
def test_only_an_empty_group_can_be_rewound_or_deleted(broker, admin, python_admin, client):
    with Group(broker, client) as group:
        member = group.join()
        group.settle()
        group.drain()

        rewind = TopicPartition(group.topic, 0, 0)
        first = kafka.TopicPartition(group.topic, 0)
        assert set_offsets(admin, group.name, rewind) == {0: KafkaError.UNKNOWN_MEMBER_ID}
        assert python_admin.delete_group_offsets(group.name, [first]) == {
            first: kafka.errors.GroupSubscribedToTopicError
        }
        assert refusal(admin.delete_consumer_groups([group.name])) == KafkaError.NON_EMPTY_GROUP
        assert committed(broker, group.name, group.topic) == group.ends()

        group.leave(member)
        assert set_offsets(admin, group.name, rewind) == {0: None}
        member = group.join()
        group.settle()
        group.leave(member)
        starts = dict(sorted((record[:2] for record in member.events("read")), reverse=True))
        assert [starts[it] == 0 for it in range(PARTITIONS)] == [True] + [False] * (PARTITIONS - 1)

        result(admin.delete_consumer_groups([group.name]))
        assert group.name not in listed(admin)
        assert committed(broker, group.name, group.topic) == {}


def test_a_missing_group_is_dead_and_cannot_be_deleted(admin, python_admin, topic, group_name):
    described = result(admin.describe_consumer_groups([group_name]))
    assert (described.state, described.members) == (ConsumerGroupState.DEAD, [])
    assert refusal(admin.delete_consumer_groups([group_name])) == KafkaError.GROUP_ID_NOT_FOUND
    with pytest.raises(kafka.errors.GroupIdNotFoundError):
        python_admin.delete_group_offsets(group_name, [kafka.TopicPartition(topic, 0)])
    assert group_name not in listed(admin)


def test_offsets_are_set_listed_and_deleted(broker, admin, python_admin, topic_name, group_name):
    create(admin, topic_name, partitions=3)
    offsets = [TopicPartition(topic_name, 0, 7, "née"), TopicPartition(topic_name, 1, 9)]
    assert set_offsets(admin, group_name, *offsets) == {0: None, 1: None}
    assert listed(admin)[group_name].is_simple_consumer_group

    asked = ConsumerGroupTopicPartitions(
        group_name, [TopicPartition(topic_name, n) for n in [0, 2]]
    )
    found = result(admin.list_consumer_group_offsets([asked])).topic_partitions
    assert {it.partition: (it.offset, it.metadata) for it in found} == {
        0: (7, "née"),
        2: (OFFSET_INVALID, None),
    }

    everything = ConsumerGroupTopicPartitions(group_name)
    found = result(admin.list_consumer_group_offsets([everything])).topic_partitions
    assert {it.partition: it.offset for it in found} == {0: 7, 1: 9}

    first = kafka.TopicPartition(topic_name, 0)
    assert python_admin.delete_group_offsets(group_name, [first]) == {first: kafka.errors.NoError}
    assert committed(broker, group_name, topic_name) == {1: 9}


def test_each_offset_is_refused_by_itself(broker, admin, python_admin, topic_name, group_name):
    create(admin, topic_name, partitions=2)
    # librdkafka would report one partition's error for all of them.
    offsets = {
        kafka.TopicPartition(topic_name, partition): kafka.OffsetAndMetadata(1, "m" * length, -1)
        for partition, length in enumerate([4096, 4097, 0])
    }
    errors = python_admin.alter_group_offsets(group_name, offsets)
    assert [errors[it] for it in offsets] == [
        kafka.errors.NoError,
        kafka.errors.OffsetMetadataTooLargeError,
        kafka.errors.UnknownTopicOrPartitionError,
    ]
    assert committed(broker, group_name, topic_name) == {0: 1}


def test_deleting_a_topic_deletes_its_offsets(broker, admin, topic_name, group_name):
    create(admin, topic_name)
    assert set_offsets(admin, group_name, TopicPartition(topic_name, 0, 5)) == {0: None}
    result(admin.delete_topics([topic_name]))
    create(admin, topic_name)
    expect(lambda: committed(broker, group_name, topic_name), {})

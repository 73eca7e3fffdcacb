"""confluent-kafka and kafka-python over SASL_SSL and with client certificates, under ACLs."""

import contextlib
import itertools
import json
import random
import time
import uuid

import confluent_kafka as confluent
import kafka
import pytest
from confluent_kafka import admin as confluent_admin
from kafka import admin as python_admin

import secured
from raw import PATIENCE_S
from secured import ADMIN, ADMIN_PASSWORD

# Each of its signs means something in SCRAM's messages.
PASSWORD = "pä,ss=wörd"
SASL_FAILED, TOPIC_DENIED, GROUP_DENIED, CLUSTER_DENIED, TRANSACTION_DENIED = 58, 29, 30, 31, 53


class Refused(Exception):
    """Has Kafka's error code."""


@contextlib.contextmanager
def coded():
    try:
        yield
    except confluent.KafkaException as error:
        code = error.args[0].code()
        is_login = code == confluent.KafkaError._AUTHENTICATION
        raise Refused(SASL_FAILED if is_login else code) from error
    except kafka.errors.BrokerResponseError as error:
        raise Refused(error.errno) from error


def refusal(action, *arguments, **options):
    with pytest.raises(Refused) as caught, coded():
        action(*arguments, **options)
    return caught.value.args[0]


class Confluent:
    def __init__(self, broker, *login):
        self.settings = broker.confluent(*login)

    def produce(self, topic, values):
        errors = []
        settings = self.settings | {"enable.idempotence": False, "error_cb": errors.append}
        producer = confluent.Producer(settings)
        for value in values:
            producer.produce(topic, value, on_delivery=lambda error, _: errors.append(error))
        deadline = time.monotonic() + PATIENCE_S
        while producer.flush(0.01) and not any(errors):
            assert time.monotonic() < deadline
        producer.purge()
        for error in filter(None, errors):
            raise confluent.KafkaException(error)

    def transact(self, topic, name, aborted, committed):
        producer = confluent.Producer(self.settings | {"transactional.id": name})
        # Otherwise the library looks for its coordinator only after a pause.
        producer.list_topics(topic, PATIENCE_S)
        producer.init_transactions(PATIENCE_S)
        for value, end in [
            (aborted, producer.abort_transaction),
            (committed, producer.commit_transaction),
        ]:
            producer.begin_transaction()
            producer.produce(topic, value)
            assert producer.flush(PATIENCE_S) == 0
            end(PATIENCE_S)

    def consume(self, topic, group, count):
        settings = {"group.id": group, "auto.offset.reset": "earliest", "fetch.wait.max.ms": 10}
        consumer, values = confluent.Consumer(self.settings | settings), []
        with contextlib.closing(consumer):
            consumer.subscribe([topic])
            while len(values) < count:
                message = consumer.poll(PATIENCE_S)
                if message.error():
                    raise confluent.KafkaException(message.error())
                values.append(message.value())
            consumer.commit(asynchronous=False)
        return values

    def grant(self, user, prefix):
        admin = confluent_admin.AdminClient(self.settings)
        [done] = admin.create_acls([self._acl(confluent_admin.AclBinding, user, prefix)]).values()
        done.result(PATIENCE_S)

    def granted(self, user):
        admin = confluent_admin.AdminClient(self.settings)
        found = admin.describe_acls(self._acl(confluent_admin.AclBindingFilter, user, None))
        return [acl.name for acl in found.result(PATIENCE_S)]

    def revoke(self, user):
        admin = confluent_admin.AdminClient(self.settings)
        [done] = admin.delete_acls(
            [self._acl(confluent_admin.AclBindingFilter, user, None)]
        ).values()
        return [acl.name for acl in done.result(PATIENCE_S)]

    def set_password(self, user, password):
        """For SCRAM-SHA-512, with 5000 iterations. `None` deletes it."""
        mechanism = confluent_admin.ScramMechanism.SCRAM_SHA_512
        change = confluent_admin.UserScramCredentialDeletion(user, mechanism)
        if password:
            info = confluent_admin.ScramCredentialInfo(mechanism, 5000)
            change = confluent_admin.UserScramCredentialUpsertion(user, info, password.encode())
        admin = confluent_admin.AdminClient(self.settings)
        admin.alter_user_scram_credentials([change])[user].result(PATIENCE_S)

    def credentials(self, user):
        admin = confluent_admin.AdminClient(self.settings)
        found = admin.describe_user_scram_credentials().result(PATIENCE_S).get(user)
        return found and [(it.mechanism.name, it.iterations) for it in found.scram_credential_infos]

    @staticmethod
    def _acl(kind, user, prefix):
        return kind("TOPIC", prefix, "PREFIXED", f"User:{user}", "*", "WRITE", "ALLOW")


class KafkaPython:
    def __init__(self, broker, *login):
        self.settings = broker.kafka_python(*login)

    def produce(self, topic, values):
        producer = kafka.KafkaProducer(**self.settings, enable_idempotence=False)
        with contextlib.closing(producer):
            for sent in [producer.send(topic, value) for value in values]:
                sent.get(PATIENCE_S)

    def transact(self, topic, name, aborted, committed):
        producer = kafka.KafkaProducer(**self.settings, transactional_id=name)
        with contextlib.closing(producer):
            producer.init_transactions()
            for value, end in [
                (aborted, producer.abort_transaction),
                (committed, producer.commit_transaction),
            ]:
                producer.begin_transaction()
                producer.send(topic, value).get(PATIENCE_S)
                end()

    def consume(self, topic, group, count):
        consumer = kafka.KafkaConsumer(
            topic,
            **self.settings,
            group_id=group,
            auto_offset_reset="earliest",
            enable_auto_commit=False,
            isolation_level="read_committed",
            fetch_max_wait_ms=10,
            consumer_timeout_ms=PATIENCE_S * 1000,
        )
        with contextlib.closing(consumer):
            values = [record.value for record in itertools.islice(consumer, count)]
            consumer.commit()
        return values

    def grant(self, user, prefix):
        acl = self._acl(python_admin.ACL, python_admin.ResourcePattern, user, prefix)
        with self._admin() as admin:
            for error in admin.create_acls([acl])["failed"]:
                raise error

    def granted(self, user):
        with self._admin() as admin:
            acls, _ = admin.describe_acls(self._filter(user))
        return [acl.resource_pattern.resource_name for acl in acls]

    def revoke(self, user):
        with self._admin() as admin:
            [(_, deleted, _)] = admin.delete_acls([self._filter(user)])
        return [acl.resource_pattern.resource_name for acl in deleted]

    def set_password(self, user, password):
        change = python_admin.UserScramCredentialDeletion(user, "SCRAM-SHA-512")
        if password:
            change = python_admin.UserScramCredentialUpsertion(
                user, "SCRAM-SHA-512", password, 5000
            )
        with self._admin() as admin:
            assert admin.alter_user_scram_credentials([change]) == {user: None}

    def credentials(self, user):
        with self._admin() as admin:
            found = admin.describe_user_scram_credentials().get(user)
        return found and [
            (it["mechanism"].name, it["iterations"]) for it in found["credential_infos"]
        ]

    def _admin(self):
        return contextlib.closing(kafka.KafkaAdminClient(**self.settings))

    def _filter(self, user):
        return self._acl(python_admin.ACLFilter, python_admin.ResourcePatternFilter, user, None)

    @staticmethod
    def _acl(kind, pattern, user, prefix):
        topics = pattern(
            python_admin.ResourceType.TOPIC, prefix, python_admin.ACLResourcePatternType.PREFIXED
        )
        write, allow = python_admin.ACLOperation.WRITE, python_admin.ACLPermissionType.ALLOW
        return kind(f"User:{user}", "*", write, allow, topics)


@pytest.fixture(scope="module")
def broker():
    with secured.running() as started:
        yield started


@pytest.fixture(params=[Confluent, KafkaPython])
def client(request, broker):
    """Takes a user, and then a password and a mechanism, or nothing for a certificate."""
    return lambda *login: request.param(broker, *login)


@pytest.fixture
def name(broker):
    """That of a new topic, and of a new user who has no rights."""
    name = f"test-{uuid.uuid4().hex}"
    broker.keelmq("topic", "create", name)
    broker.keelmq("user", "add", name, new_password=PASSWORD)
    broker.spread_changes()
    return name


def allow(broker, name, *rights):
    broker.keelmq("acl", "add", name, *rights)
    broker.spread_changes()


def allow_own(broker, name):
    own = ["--topic", name, "--group", name, "--transactional-id", name]
    allow(broker, name, "--producer", "--consumer", *own)


@pytest.mark.parametrize("mechanism", ["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"])
def test_a_group_reads_and_commits_small_and_large_messages(broker, client, name, mechanism):
    allow_own(broker, name)
    user, values = client(name, PASSWORD, mechanism), [b"a", random.randbytes(900_000), b"z"]
    user.produce(name, values)
    assert user.consume(name, name, 3) == values
    [partition] = json.loads(broker.keelmq("group", "describe", name, "--json"))["partitions"]
    assert partition["committed"] == 3


def test_a_transaction_needs_its_id_allowed(broker, client, name):
    allow_own(broker, name)
    user = client(name, PASSWORD)
    assert refusal(user.transact, name, "another's", b"", b"") == TRANSACTION_DENIED
    user.transact(name, name, aborted=b"no", committed=b"yes")
    assert user.consume(name, name, 1) == [b"yes"]


def test_all_is_denied_until_it_is_allowed(broker, client, name):
    user = client(name, PASSWORD)
    assert refusal(user.produce, name, [b"denied"]) == TOPIC_DENIED
    assert refusal(user.grant, name, name) == CLUSTER_DENIED

    allow(broker, name, "--producer", "--topic", name)
    user.produce(name, [b"allowed"])
    assert refusal(user.consume, name, name, 1) == GROUP_DENIED
    allow(broker, name, "--consumer", "--group", name)
    assert refusal(user.consume, name, name, 1) == TOPIC_DENIED
    assert broker.keelmq("consume", name, "--exit-at-end") == "allowed\n"


@pytest.mark.parametrize("mechanism", ["PLAIN", "SCRAM-SHA-512"])
def test_a_wrong_password_is_named_as_such(broker, name, mechanism):
    # kafka-python only logs it, and tries again until it times out.
    allow_own(broker, name)
    assert refusal(Confluent(broker, name, "wrong", mechanism).produce, name, [b"a"]) == SASL_FAILED


def test_the_admin_api_makes_and_removes_a_user_and_its_acls(broker, client, name):
    admin, user = client(ADMIN, ADMIN_PASSWORD), f"{name}-made"
    admin.set_password(user, PASSWORD)
    admin.grant(user, name[:12])
    broker.spread_changes()
    assert admin.credentials(user) == [("SCRAM_SHA_512", 5000)]
    assert admin.granted(user) == [name[:12]]
    producer = client(user, PASSWORD, "SCRAM-SHA-512")
    producer.produce(name, [b"allowed"])

    assert admin.revoke(user) == [name[:12]]
    broker.spread_changes()
    assert refusal(producer.produce, name, [b"denied"]) == TOPIC_DENIED
    admin.set_password(user, None)
    broker.spread_changes()
    assert admin.credentials(user) is None
    assert broker.keelmq("consume", name, "--exit-at-end") == "allowed\n"


def test_a_certificates_common_name_is_the_user(broker, client, name):
    secured.issue(broker.directory, name, "extendedKeyUsage=clientAuth")
    user = client(name)
    assert refusal(user.produce, name, [b"denied"]) == TOPIC_DENIED
    allow_own(broker, name)
    user.produce(name, [b"allowed"])
    assert user.consume(name, name, 1) == [b"allowed"]

"""A consumer group whose members are processes (member.py, member.js), and a topic to feed it."""

import json
import os
import subprocess
import sys
import tempfile
import time
import uuid
from pathlib import Path

import kafka
from confluent_kafka import Producer
from confluent_kafka.admin import AdminClient

import raw
from raw import PATIENCE_S
from server import TARGET

HERE = Path(__file__).parent
# One, two or three members share them evenly.
PARTITIONS = 6
LEAST_SESSION_S = 6
KIP848_SESSION_S = 45
KIP848 = "confluent-kip848"


def wait_until(condition, what, patience_s=PATIENCE_S):
    deadline = time.monotonic() + patience_s
    while not condition():
        assert time.monotonic() < deadline, f"waited {patience_s} s until {what}"
        time.sleep(0.1)


def committed(broker, group, topic):
    """The offsets that the broker has for the group, by partition."""
    # Not with librdkafka's admin client, which crashes if a coordinator says that it is not ready.
    deadline = time.monotonic() + PATIENCE_S
    with kafka.KafkaAdminClient(bootstrap_servers=broker) as admin:
        while True:
            try:
                found = admin.list_group_offsets(group)[group]
                return {at.partition: it.offset for at, it in found.items() if at.topic == topic}
            except kafka.errors.RetriableError:
                if time.monotonic() > deadline:
                    raise
                time.sleep(0.1)


class Member:
    def __init__(self, command, files):
        self.output, self.log = files.with_suffix(".out"), files.with_suffix(".log")
        environment = os.environ | {"NODE_PATH": str(TARGET.resolve() / "node" / "node_modules")}
        with self.output.open("w") as stdout, self.log.open("w") as stderr:
            self.process = subprocess.Popen(
                command, stdin=subprocess.PIPE, stdout=stdout, stderr=stderr, env=environment
            )

    def events(self, kind):
        *lines, _unfinished = self.output.read_text().split("\n")
        return [json.loads(line)[1:] for line in lines if line.startswith(f'["{kind}"')]

    def owned(self):
        history = self.events("owns")
        return sorted(history[-1][0]) if history else []

    def acknowledged(self):
        """Its last commit of each partition."""
        return dict(self.events("committed"))

    def kill(self):
        self.process.kill()
        self.process.wait()
        self.process.stdin.close()


class Group:
    """A context, whose end kills the members and adds their logs to a failure."""

    def __init__(self, broker, client, session_s=LEAST_SESSION_S):
        self.broker, self.client = broker, client
        self.session_s = KIP848_SESSION_S if client == KIP848 else session_s
        self.name = f"{client}-{uuid.uuid4().hex}"
        self.topic = f"topic-{self.name}"
        self.members = []
        self.past_members = []
        self.rounds = 0
        # The value of each record that was acknowledged, by partition and offset.
        self.written = {}

    def __enter__(self):
        raw.create_topic(self.broker, self.topic, PARTITIONS)
        settings = {"bootstrap.servers": self.broker, "reconnect.backoff.max.ms": 1000}
        self.producer = Producer(settings | {"enable.idempotence": True, "log_level": 2})
        self.directory = tempfile.TemporaryDirectory()
        return self

    def __exit__(self, _kind, error, _traceback):
        with self.directory:
            everyone = self.past_members + self.members
            accounts = [
                f"-- member {it.log.stem}: exit status {it.process.poll()}, "
                f"owned {it.events('owns')}, committed {it.acknowledged()}\n"
                + it.log.read_text()[-3000:]
                for it in everyone
            ]
            for member in everyone:
                member.kill()
            self.producer.purge()
            self.producer.close()
        # Not printed, since groups run in threads, and output goes to whichever test is running.
        if isinstance(error, Exception):
            raise AssertionError("\n".join([f"{self.client}: {error}", *accounts])) from error

    def join(self, instance_id=None, subscription=None):
        if self.client == "kafkajs":
            command = ["node", HERE / "member.js"]
        else:
            command = [sys.executable, HERE / "member.py", self.client]
        command += [self.broker, self.name, subscription or self.topic, str(self.session_s * 1000)]
        command += [instance_id] if instance_id else []
        number = len(self.members) + len(self.past_members)
        self.members.append(Member(command, Path(self.directory.name, str(number))))
        return self.members[-1]

    def leave(self, member):
        self._retire(member)
        member.process.stdin.close()
        assert member.process.wait(PATIENCE_S) == 0

    def kill(self, member):
        self._retire(member)
        member.kill()

    def _retire(self, member):
        self.members.remove(member)
        self.past_members.append(member)

    def feed(self):
        """Sends one record to each partition."""

        def delivered(error, message):
            if not error:
                self.written[message.partition(), message.offset()] = message.value().decode()

        for partition in range(PARTITIONS):
            value = f"{partition}:{self.rounds}"
            self.producer.produce(self.topic, value, partition=partition, on_delivery=delivered)
        self.rounds += 1
        self.producer.poll(0)

    def feed_until(self, condition, what, patience_s=PATIENCE_S):
        def step():
            assert all(it.process.poll() is None for it in self.members), "a member has died"
            self.feed()
            return condition()

        wait_until(step, what, patience_s)

    def settle(self, patience_s=PATIENCE_S):
        """Waits until the members share the partitions evenly, and commit new records of each."""
        old_rounds = self.rounds

        def is_settled():
            shares = {member: member.owned() for member in self.members}
            return sorted(sum(shares.values(), [])) == list(range(PARTITIONS)) and all(
                len(share) == PARTITIONS // len(shares)
                and all(member.acknowledged().get(it, 0) > old_rounds for it in share)
                for member, share in shares.items()
            )

        self.feed_until(is_settled, f"{len(self.members)} members share the work", patience_s)

    def drain(self):
        """Waits until the members have committed all that was fed."""
        self.feed()
        assert self.producer.flush(PATIENCE_S) == 0
        wait_until(lambda: self.acknowledged() == self.ends(), "everything is committed")

    def ends(self):
        return dict.fromkeys(range(PARTITIONS), self.rounds)

    def acknowledged(self):
        """The highest commit of each partition that any member was told had succeeded."""
        everyone = self.past_members + self.members
        return dict(sorted(commit for it in everyone for commit in it.events("committed")))

    def seen(self):
        everyone = self.past_members + self.members
        return {tuple(record) for it in everyone for record in it.events("read")}

    def describe(self):
        admin = AdminClient({"bootstrap.servers": self.broker})
        return admin.describe_consumer_groups([self.name])[self.name].result(PATIENCE_S)

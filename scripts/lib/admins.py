"""The clients that create, trim and delete topics."""

import itertools
from collections import deque

from confluent_kafka import KafkaError, KafkaException, TopicPartition
from confluent_kafka.admin import AdminClient, NewTopic  # type: ignore[attr-defined]

from crowd import REQUEST_TIMEOUT_S, Client, Scene
from history import unix_ms
from readers import Reader
from tools import Failure
from topic import Topic
from writers import IDEMPOTENT, Writer


class Admin(Client):
    def __init__(self, scene: Scene, name: str) -> None:
        super().__init__(scene, name)
        self.admin = AdminClient(self.settings())

    def create(self, topic: Topic) -> None:
        """After an error it may be called again: the first try may have worked."""
        new = NewTopic(topic.topic, topic.partitions, config=topic.config())
        try:
            self.admin.create_topics([new], request_timeout=REQUEST_TIMEOUT_S)[topic.topic].result()
        except KafkaException as error:
            if error.args[0].code() != KafkaError.TOPIC_ALREADY_EXISTS:
                raise
        self.history.add("topic", **topic.promises())

    def delete(self, name: str) -> None:
        try:
            self.admin.delete_topics([name], request_timeout=REQUEST_TIMEOUT_S)[name].result()
        except KafkaException as error:
            if error.args[0].code() != KafkaError.UNKNOWN_TOPIC_OR_PART:
                raise


class Trimmer(Admin):
    """Deletes each partition's records up to where it ended some turns ago."""

    TURNS = 4

    def __init__(self, scene: Scene, topic: Topic) -> None:
        super().__init__(scene, "trimmer")
        self.reader = Reader(scene, "trimmer", [], is_read_committed=False)
        self.places = itertools.cycle(topic.places())
        self.ends = {place: deque([0], self.TURNS) for place in topic.places()}

    def step(self) -> None:
        self.rest(0.15)
        topic, partition = place = next(self.places)
        self.ends[place].append(self.reader.bounds(place)[1])
        since, before = self.history.now, self.ends[place][0]
        self.history.add("trim", topic=topic, partition=partition, before=before)
        asked = [TopicPartition(topic, partition, before)]
        with self.refreshing(self.admin.list_topics, topic):
            (reply,) = self.admin.delete_records(asked, request_timeout=REQUEST_TIMEOUT_S).values()
            start = reply.result().low_watermark
        fields = {"topic": topic, "partition": partition, "offset": start, "unix_ms": unix_ms()}
        self.history.add("start", since=since, **fields)
        self.served["all"] = since

    def finish(self) -> None:
        self.reader.finish()


class Tenant(Admin):
    """Creates topics and writes to them. Some turns later it scans each, and deletes it."""

    KEPT = 3

    def __init__(self, scene: Scene) -> None:
        super().__init__(scene, "tenant")
        self.topics: deque[Topic] = deque()
        self.deleted: set[str] = set()
        self.reader = Reader(scene, "tenant", [], is_read_committed=True)

    def step(self) -> None:
        since = self.history.now
        new = Topic(f"brief-{len(self.deleted) + len(self.topics)}", partitions=1)
        self.insist(lambda: self.create(new))
        self.topics.append(new)
        writer = Writer(self.scene, new.topic, [new], IDEMPOTENT)
        for _ in range(self.dice.randint(1, 5)):
            writer.send((new.topic, 0))
        writer.finish()
        self.served["all"] = since

        # As in Kafka, a node of a cluster may be behind with its list.
        if not self.scene.peers and (wrong := self.listed_wrongly()):
            raise Failure(f"the creation or deletion of {wrong} has been undone")
        while len(self.topics) > self.KEPT:
            self.retire(self.topics.popleft().topic)
        self.rest(0.5)

    def listed_wrongly(self) -> list[str]:
        listed = set(self.admin.list_topics(timeout=REQUEST_TIMEOUT_S).topics)
        return sorted((listed & self.deleted) | ({it.topic for it in self.topics} - listed))

    def retire(self, name: str) -> None:
        self.insist(lambda: self.reader.scan((name, 0)))
        self.history.add("delete", topic=name)
        self.insist(lambda: self.delete(name))
        self.deleted.add(name)

    def finish(self) -> None:
        self.reader.finish()

"""The clients that read: by offset, as members of a group, and by key."""

import base64
import time
import urllib.parse
from collections.abc import Sequence

from confluent_kafka import Consumer, KafkaError, KafkaException, Message, TopicPartition

from broker import PATIENCE_S
from crowd import REQUEST_TIMEOUT_S, Client, Scene, Settings
from history import Moment, Seen, digest, unix_ms
from tools import Failure, Json
from topic import Place, Topic

ID_HEADER = "id"
KEYS = 200
CONSUMER: Settings = {
    "enable.auto.commit": False,
    "check.crcs": True,
    "fetch.wait.max.ms": 100,
    "fetch.error.backoff.ms": 50,
}


def seen(message: Message) -> Seen:
    number, offset = dict(message.headers() or [])[ID_HEADER], message.offset()
    assert number is not None and offset is not None
    return offset, int(number), digest(message.key(), message.value())


def place_of(message: Message) -> Place:
    return message.topic() or "", message.partition() or 0


class Reader(Client):
    """Follows partitions, and now and then goes back to read from the disk."""

    # librdkafka fetches ahead, so a poll is only known to be newer than the last assignment.
    ASSIGNMENT_S = 1.0

    def __init__(
        self, scene: Scene, name: str, topics: Sequence[Topic], is_read_committed: bool
    ) -> None:
        self.positions = {place: 0 for topic in topics for place in topic.places()}
        super().__init__(scene, name, self.positions)
        self.is_read_committed = is_read_committed
        settings: Settings = {
            "group.id": "unused",
            "isolation.level": "read_committed" if is_read_committed else "read_uncommitted",
            "auto.offset.reset": "error",
            "enable.partition.eof": True,
            # One that follows nothing only scans, and each scan waits for the last one's fetch.
            "fetch.wait.max.ms": 100 if topics else 5,
        }
        self.consumer = Consumer(self.settings() | CONSUMER | settings)

    def step(self) -> None:
        place = self.dice.choice(list(self.positions))
        start, _ = self.bounds(place)
        if self.dice.random() < 0.3:
            self.positions[place] = max(start, self.positions[place] - self.dice.randrange(500))
        since, deadline = self.history.now, time.monotonic() + self.ASSIGNMENT_S
        self.consumer.assign([TopicPartition(*it, at) for it, at in self.positions.items()])
        strays: set[Place] = set()
        while time.monotonic() < deadline:
            self.poll(since, strays)
        for place in strays:
            start, end = self.bounds(place)
            if self.positions[place] >= start:
                raise Failure(f"{self.positions[place]} is out of range in {place}: {start}-{end}")
            self.positions[place] = start

    def poll(self, since: Moment, strays: set[Place]) -> None:
        """Adds the partitions whose position is out of range to `strays`."""
        records: dict[Place, list[Seen]] = {}
        positions = self.positions.copy()
        for message in self.consumer.consume(1000, 0.1):
            place, error = place_of(message), message.error()
            if error is None:
                records.setdefault(place, []).append(seen(message))
                positions[place] = records[place][-1][0] + 1
            elif error.code() == KafkaError._PARTITION_EOF:
                records.setdefault(place, [])
                positions[place] = message.offset() or 0
            elif error.code() == KafkaError._AUTO_OFFSET_RESET:
                strays.add(place)
            else:
                self.note(error)
        for place, found in records.items():
            self.report("poll", since, place, range(self.positions[place], positions[place]), found)
            self.served[place] = since
        self.positions = positions

    def scan(self, place: Place) -> None:
        """Reads a partition that nobody writes to from its start to its end."""
        since, deadline = self.history.now, time.monotonic() + PATIENCE_S
        start, _ = self.bounds(place)
        records: list[Seen] = []
        self.consumer.assign([TopicPartition(*place, start)])
        try:
            while time.monotonic() < deadline:
                if (message := self.consumer.poll(0.1)) is None:
                    continue
                if (error := message.error()) is None:
                    records.append(seen(message))
                elif error.code() == KafkaError._PARTITION_EOF:
                    self.report("scan", since, place, range(start, message.offset() or 0), records)
                    return
                elif error.code() == KafkaError._AUTO_OFFSET_RESET:
                    raise KafkaException(error)
                else:
                    self.note(error)
        finally:
            self.consumer.unassign()
        raise Failure(f"a scan of {place} has not ended in {PATIENCE_S} s")

    def report(self, event: str, since: Moment, place: Place, way: range, got: list[Seen]) -> None:
        fields = {"topic": place[0], "partition": place[1], "from": way.start, "next": way.stop}
        fields |= {"is_read_committed": self.is_read_committed, "records": got}
        self.history.add(event, since=since, **fields)

    def bounds(self, place: Place) -> tuple[int, int]:
        since, (topic, partition) = self.history.now, place
        with self.refreshing(self.consumer.list_topics, topic):
            asked = TopicPartition(*place)
            start, end = self.consumer.get_watermark_offsets(asked, REQUEST_TIMEOUT_S)
        fields = {"topic": topic, "partition": partition, "offset": start, "unix_ms": unix_ms()}
        self.history.add("start", since=since, **fields)
        return start, end

    def finish(self) -> None:
        self.consumer.close()


class Bookmarks:
    """A group's offsets. A client changes one at a time and asks for all, so that an offset that a
    crash has lost is seen before it is replaced."""

    def __init__(
        self, client: Client, group: str, places: list[Place], settings: Settings | None = None
    ) -> None:
        self.history, self.group, self.places = client.history, group, places
        # At this level OffsetFetch does not wait for open transactions.
        own: Settings = {"group.id": group, "isolation.level": "read_uncommitted"}
        self.consumer = Consumer(client.settings() | CONSUMER | own | (settings or {}))

    def mark(self, place: Place, offset: int, transaction: int | None = None) -> int:
        number, bookmark = self.history.new_id(), [self.group, *place]
        self.history.add("mark", id=number, place=bookmark, offset=offset, transaction=transaction)
        return number

    def recall(self) -> None:
        since, asked = self.history.now, [TopicPartition(*place) for place in self.places]
        for it in self.consumer.committed(asked, REQUEST_TIMEOUT_S):
            if it.error:
                raise KafkaException(it.error)
            bookmark = [self.group, it.topic, it.partition]
            self.history.add("recall", since=since, place=bookmark, offset=max(it.offset, -1))


class Member(Client):
    """Reads in a group and commits how far it has come. Now and then it leaves, and joins anew."""

    CLASSIC: Settings = {"session.timeout.ms": 6000, "heartbeat.interval.ms": 300}
    KIP_848: Settings = {"group.protocol": "consumer"}
    # The broker's own topic then grows fast enough to be compacted during a run.
    METADATA = "m" * 3000

    def __init__(
        self, scene: Scene, group: str, number: int, topic: Topic, protocol: Settings, gap_s: float
    ) -> None:
        super().__init__(scene, f"{group}-{number}")
        self.group, self.topic, self.protocol, self.gap_s = group, topic, protocol, gap_s
        self.join()

    def join(self) -> None:
        settings = self.protocol | {"auto.offset.reset": "earliest"}
        self.bookmarks = Bookmarks(self, self.group, self.topic.places(), settings)
        self.bookmarks.consumer.subscribe([self.topic.topic])
        self.leaves_at = time.monotonic() + self.dice.uniform(20, 60)

    def step(self) -> None:
        if time.monotonic() > self.leaves_at:
            self.bookmarks.consumer.close()
            self.join()
        positions: dict[Place, int] = {}
        for message in self.bookmarks.consumer.consume(1000, self.gap_s):
            if error := message.error():
                self.note(error)
            else:
                positions[place_of(message)] = (message.offset() or 0) + 1
        if not positions:
            return
        since, (place, offset) = self.history.now, self.dice.choice(list(positions.items()))
        self.bookmarks.recall()
        number = self.bookmarks.mark(place, offset)
        offsets = [TopicPartition(*place, offset, self.METADATA)]
        (reply,) = self.bookmarks.consumer.commit(offsets=offsets, asynchronous=False)
        if reply.error:
            raise KafkaException(reply.error)
        self.history.add("marked", id=number)
        self.served["all"] = since

    def finish(self) -> None:
        self.insist(self.bookmarks.recall)
        self.bookmarks.consumer.close()


class Finder(Client):
    """Asks the key index, over HTTP."""

    def __init__(self, scene: Scene, topics: Sequence[Topic]) -> None:
        super().__init__(scene, "finder")
        self.topics = topics

    def step(self) -> None:
        self.find(self.dice.choice(self.topics).topic, self.dice.randrange(KEYS))
        self.rest(0.1)

    def find(self, topic: str, key: int) -> bool:
        """Returns whether the answer was complete."""
        since, query = self.history.now, {"key": str(key), "max": "1000"}
        found: list[tuple[int, Seen]] = []
        while True:
            path = f"/v1/topics/{topic}/messages?{urllib.parse.urlencode(query)}"
            page = self.scene.broker.get(path)
            if not (page and page["complete"]):
                self.scene.errors["incomplete look-up" if page else "unanswered look-up"] += 1
                return False
            found += [(it["partition"], seen_in_json(it)) for it in page["messages"]]
            if page["cursor"] is None:
                break
            query["cursor"] = page["cursor"]
        self.history.add("lookup", since=since, topic=topic, key=key, found=found)
        self.served["all"] = since
        return True

    def find_all(self, topic: str, key: int) -> None:
        deadline = time.monotonic() + PATIENCE_S
        while not self.find(topic, key):
            if time.monotonic() > deadline:
                raise Failure(f"a look-up in {topic} has been incomplete for {PATIENCE_S} s")
            time.sleep(0.1)


def seen_in_json(message: Json) -> Seen:
    def decoded(field: str | Json | None) -> bytes | None:
        if isinstance(field, dict):
            return base64.b64decode(field["base64"])
        return None if field is None else field.encode()

    (number,) = (it["value"] for it in message["headers"] if it["name"] == ID_HEADER)
    key, value = decoded(message["key"]), decoded(message["value"])
    return message["offset"], int(number), digest(key, value)

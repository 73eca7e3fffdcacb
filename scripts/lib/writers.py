"""The clients that produce: plainly, idempotently and in transactions."""

import itertools
import random
import time
from collections.abc import Callable, Sequence

from confluent_kafka import KafkaError, KafkaException, Message, Producer, TopicPartition

from broker import PATIENCE_S
from crowd import REQUEST_TIMEOUT_S, Client, Scene, Settings
from history import digest, unix_ms
from readers import ID_HEADER, KEYS, Bookmarks
from tools import Failure
from topic import Place, Topic

# Without idempotence a retry could store a record twice, so there is none.
WRITTEN: Settings = {"acks": 1, "retries": 0}
SYNCED: Settings = {"acks": "all", "retries": 0}
IDEMPOTENT: Settings = {"enable.idempotence": True, "message.timeout.ms": 0}

NOISE = random.Random(0).randbytes(1 << 19)
# More than a record's key and header, a batch's header and a marker, with their frames.
OVERHEAD_BYTES = 320
MAX_UNANSWERED = 500


class Writer(Client):
    """Writes to each partition in turn, at a steady rate."""

    def __init__(
        self,
        scene: Scene,
        name: str,
        topics: Sequence[Topic],
        settings: Settings,
        rate_per_s: float = 1,
    ) -> None:
        self.places = [place for topic in topics for place in topic.places()]
        super().__init__(scene, name, self.places)
        self.own_settings = self.settings() | {"linger.ms": 1} | settings
        self.producer = Producer(self.own_settings)
        self.compacted = {topic.topic for topic in topics if topic.is_compacted}
        self.turns = itertools.cycle(self.places)
        self.gap_s, self.due = 1 / rate_per_s, time.monotonic()
        self.on_ack: Callable[[float], None] = lambda _latency_s: None

    def step(self) -> None:
        burst = self.dice.randint(1, 8)
        if len(self.producer) < MAX_UNANSWERED:
            place = next(self.turns)
            for _ in range(burst):
                self.send(place)
        self.due = max(self.due + burst * self.gap_s, time.monotonic() - 1)
        self.producer.poll(0)
        while (left_s := self.due - time.monotonic()) > 0:
            self.producer.poll(max(left_s, 0.001))

    def new_value(self, topic: str) -> bytes | None:
        """Most are small, and go through the journal. A few are written straight to a segment."""
        if topic in self.compacted and self.dice.random() < 0.1:
            return None
        (least, most), *_ = self.dice.choices(
            [(0, 200), (200, 6000), (130_000, 200_000)], weights=[800, 197, 3]
        )
        start = self.dice.randrange(len(NOISE) - most)
        return NOISE[start : start + self.dice.randint(least, most)]

    def send(self, place: Place, transaction: int | None = None) -> None:
        topic, partition = place
        number, key, value = self.history.new_id(), self.dice.randrange(KEYS), self.new_value(topic)
        since, began, time_ms = self.history.now, time.monotonic(), unix_ms()

        def answered(error: KafkaError | None, message: Message) -> None:
            if error:
                self.note(error)
                return
            # librdkafka has no offset for a record that a later one shows to have been stored.
            if (offset := message.offset()) is not None and offset >= 0:
                self.history.add("ack", id=number, offset=offset)
            if transaction is None:
                self.served[place] = since
            self.on_ack(time.monotonic() - began)

        self.history.add(
            "send",
            id=number,
            topic=topic,
            partition=partition,
            key=key,
            digest=digest(b"%d" % key, value),
            bytes=len(value or b"") + OVERHEAD_BYTES,
            unix_ms=time_ms,
            acks="one" if self.own_settings.get("acks") == 1 else "all",
            is_tombstone=value is None,
            transaction=transaction,
        )
        self.producer.produce(
            topic,
            value,
            b"%d" % key,
            partition,
            on_delivery=answered,
            timestamp=time_ms,
            headers={ID_HEADER: b"%d" % number},
        )

    def finish(self) -> None:
        if left := self.producer.flush(2 * PATIENCE_S):
            raise Failure(f"{left} records have had no answer in {2 * PATIENCE_S} s")


class Transactor(Writer):
    """Writes to several topics and stages an offset; then commits, aborts or walks away."""

    def __init__(
        self, scene: Scene, name: str, topics: Sequence[Topic], rate_per_s: float, id_bytes: int = 0
    ) -> None:
        settings: Settings = {"transactional.id": name.ljust(id_bytes, "-")}
        if scene.peers:
            # See "Habits of librdkafka" in docs/compatibility.md.
            settings["connections.max.idle.ms"] = 3000
        super().__init__(scene, name, topics, settings, rate_per_s)
        self.served = {"all": -1}
        self.bookmarks = Bookmarks(self, name, topics[0].places())
        self.is_ready = False

    def step(self) -> None:
        if not self.is_ready:
            self.begin_afresh()
        self.bookmarks.recall()
        self.is_ready = False
        try:
            self.transact()
        except KafkaException as error:
            if not error.args[0].txn_requires_abort():
                raise
            self.note(error.args[0])
            self.abort()
        self.rest(self.gap_s)

    def begin_afresh(self) -> None:
        """A new producer with the same id ends whatever the last one left open."""
        self.producer.purge()
        self.producer.poll(0)
        self.producer = Producer(self.own_settings)
        self.retry(self.producer.init_transactions)
        self.is_ready = True

    def transact(self) -> None:
        since, transaction = self.history.now, self.history.new_id()
        self.producer.begin_transaction()
        for place in self.dice.choices(self.places, k=self.dice.randint(1, 6)):
            self.send(place, transaction)
        place = self.dice.choice(self.bookmarks.places)
        mark = self.bookmarks.mark(place, offset=transaction, transaction=transaction)
        offsets = [TopicPartition(*place, transaction)]
        group = self.bookmarks.consumer.consumer_group_metadata()
        self.retry(lambda wait_s: self.producer.send_offsets_to_transaction(offsets, group, wait_s))
        self.history.add("marked", id=mark)

        fate = self.dice.random()
        if fate < 0.3:
            # What is open is now on the disk, and must not be seen.
            self.producer.flush(REQUEST_TIMEOUT_S)
            self.bookmarks.recall()
        if fate < 0.01:
            return
        if fate < 0.2:
            self.abort()
            return
        self.history.add("commit", transaction=transaction)
        self.retry(self.producer.commit_transaction)
        self.history.add("committed", transaction=transaction)
        self.served["all"], self.is_ready = since, True

    def abort(self) -> None:
        self.retry(self.producer.abort_transaction)
        self.is_ready = True

    def retry(self, call: Callable[[float], object]) -> None:
        """A call that has timed out goes on, and must be made again before any other."""
        while True:
            try:
                call(REQUEST_TIMEOUT_S)
                return
            except KafkaException as error:
                if not error.args[0].retriable():
                    raise
                self.note(error.args[0])

    def finish(self) -> None:
        if not self.is_ready:
            self.insist(self.begin_afresh)
        self.insist(self.bookmarks.recall)
        self.bookmarks.consumer.close()

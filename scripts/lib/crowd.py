"""Clients that each work in a thread, through whatever happens to the broker.

A client takes an error that a fault explains in its stride. Any other is a failure in the history,
and so is a client that the broker does not serve again once a fault is over.
"""

import contextlib
import faulthandler
import os
import random
import sys
import threading
import time
import traceback
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NoReturn

import tools
from broker import PATIENCE_S, Broker
from history import History, Moment
from tools import Failure

try:
    from confluent_kafka import KafkaError, KafkaException
except ImportError:
    sys.exit("confluent-kafka is missing: install tests/requirements.txt, as scripts/test.sh does")

Settings = dict[str, str | int | float | bool]

REQUEST_TIMEOUT_S = 5
# What a broker may say when it starts or stops, has a full disk, or gives up on a silent client.
EXPLAINED = {
    KafkaError.COORDINATOR_LOAD_IN_PROGRESS,
    KafkaError.COORDINATOR_NOT_AVAILABLE,
    KafkaError.NOT_COORDINATOR,
    KafkaError.NOT_LEADER_FOR_PARTITION,
    KafkaError.KAFKA_STORAGE_ERROR,
    KafkaError.REQUEST_TIMED_OUT,
    KafkaError.REBALANCE_IN_PROGRESS,
    KafkaError.ILLEGAL_GENERATION,
    KafkaError.UNKNOWN_MEMBER_ID,
    KafkaError.STALE_MEMBER_EPOCH,
    KafkaError.CONCURRENT_TRANSACTIONS,
    KafkaError.INVALID_PRODUCER_EPOCH,
    KafkaError.PRODUCER_FENCED,
}
# What a node may also say while leadership moves, or while it has no quorum.
EXPLAINED_IN_A_CLUSTER = {
    KafkaError.LEADER_NOT_AVAILABLE,
    KafkaError.FENCED_LEADER_EPOCH,
    KafkaError.UNKNOWN_LEADER_EPOCH,
    KafkaError.OFFSET_NOT_AVAILABLE,
    KafkaError.NOT_ENOUGH_REPLICAS,
    KafkaError.NOT_ENOUGH_REPLICAS_AFTER_APPEND,
    KafkaError.NOT_CONTROLLER,
}
# librdkafka's own errors are negative. Most tell of a lost connection, but not these.
UNEXPLAINED = {KafkaError._BAD_MSG, KafkaError._BAD_COMPRESSION, KafkaError._LOG_TRUNCATION}


# Destroying a consumer whose broker has gone can take for ever, so after an error all are kept.
_abandoned: list["Client"] = []


@dataclass
class Scene:
    """What all clients share."""

    broker: Broker
    history: History
    seed: int
    # In a cluster, the nodes other than `broker`.
    peers: Sequence[Broker] = ()
    errors: Counter[str] = field(default_factory=Counter)
    is_over: threading.Event = field(default_factory=threading.Event)

    @property
    def brokers(self) -> list[Broker]:
        return [self.broker, *self.peers]


class Client:
    explained = EXPLAINED

    def __init__(self, scene: Scene, name: str, duties: Iterable[Hashable] = ("all",)) -> None:
        self.scene, self.history, self.name = scene, scene.history, name
        self.dice = random.Random(f"{scene.seed} {name}")
        # For each duty, when the last request that succeeded was made.
        self.served: dict[Hashable, Moment] = dict.fromkeys(duties, -1)

    def step(self) -> None:
        """Does a little work, and rests for as long as its rate asks."""
        raise NotImplementedError

    def finish(self) -> None:
        """Leaves nothing in flight."""

    def settings(self) -> Settings:
        return {
            "bootstrap.servers": ",".join(it.address for it in self.scene.brokers),
            "client.id": self.name,
            # Errors are noted where they are returned, so nobody reads the log.
            "log_level": 0,
            "log.queue": True,
            "reconnect.backoff.ms": 20,
            "reconnect.backoff.max.ms": 100,
            "retry.backoff.ms": 20,
            "retry.backoff.max.ms": 100,
            # Otherwise librdkafka drops its only broker when that is down, and waits for it still.
            "metadata.recovery.strategy": "none",
        }

    def rest(self, mean_s: float) -> None:
        self.scene.is_over.wait(self.dice.uniform(0, 2 * mean_s))

    def note(self, error: KafkaError) -> None:
        self.scene.errors[error.name()] += 1
        code = error.code()
        if self.scene.peers and code in EXPLAINED_IN_A_CLUSTER:
            return
        if code in UNEXPLAINED or (code >= KafkaError.UNKNOWN and code not in self.explained):
            self.history.fail(f"{self.name} got {error}")

    @contextlib.contextmanager
    def trying(self) -> Iterator[None]:
        """Ends the block at an error of Kafka's, and notes that."""
        try:
            yield
        except KafkaException as error:
            self.note(error.args[0])
            time.sleep(0.02)

    @contextlib.contextmanager
    def refreshing(self, list_topics: Callable[..., object], topic: str) -> Iterator[None]:
        """For ListOffsets and DeleteRecords. librdkafka sends them by its cache, and fails them for
        as long as that has no leader or an old one. So after an error the cache is refreshed."""
        try:
            yield
        except KafkaException:
            if self.scene.peers:
                with self.trying():
                    list_topics(topic, timeout=REQUEST_TIMEOUT_S)
            raise

    def insist(self, action: Callable[[], object]) -> None:
        """Tries until there is no error."""
        deadline = time.monotonic() + 2 * PATIENCE_S
        while time.monotonic() < deadline:
            with self.trying():
                action()
                return
        raise Failure(f"{self.name} has had only errors for {2 * PATIENCE_S} s")

    def run(self) -> None:
        try:
            while not self.scene.is_over.is_set():
                with self.trying():
                    self.step()
            self.finish()
        except Failure as failure:
            self.history.fail(f"{self.name}: {failure}")
        except Exception:
            self.history.fail(f"{self.name} broke down: {traceback.format_exc()}")


class Crowd:
    def __init__(self, scene: Scene, clients: Sequence[Client]) -> None:
        self.scene, self.clients = scene, clients

    def require_health(self) -> None:
        for broker in self.scene.brokers:
            if broker.is_meant_to_run:
                broker.require_alive()
        if self.scene.history.failures:
            raise Failure(self.scene.history.failures[0])

    def await_service(self) -> None:
        """Waits until each client has been served in all its duties, by requests made from now."""
        since, deadline = self.scene.history.now, time.monotonic() + PATIENCE_S
        while waiting := [
            f"{client.name} in {duty}"
            for client in self.clients
            for duty, moment in client.served.items()
            if moment < since
        ]:
            self.require_health()
            if time.monotonic() > deadline:
                faulthandler.dump_traceback()
                raise Failure(f"not served in {PATIENCE_S} s: {', '.join(waiting)}")
            time.sleep(0.02)


@contextlib.contextmanager
def working(scene: Scene, clients: Sequence[Client]) -> Iterator[Crowd]:
    threads = [threading.Thread(target=it.run, name=it.name, daemon=True) for it in clients]
    try:
        for thread in threads:
            thread.start()
        yield Crowd(scene, clients)
        scene.is_over.set()
        deadline = time.monotonic() + PATIENCE_S
        for thread in threads:
            thread.join(max(0, deadline - time.monotonic()))
        if stuck := [thread.name for thread in threads if thread.is_alive()]:
            raise Failure(f"not finished in {PATIENCE_S} s: {', '.join(stuck)}")
    except BaseException:
        scene.is_over.set()
        _abandoned.extend(clients)
        raise


def main(name: str, script: Callable[[], None]) -> NoReturn:
    """Like `tools.main`, but it exits without destroying the clients that are left."""
    status = 1
    try:
        tools.main(name, script)
    except SystemExit as end:
        if isinstance(end.code, int):
            status = end.code
        else:
            tools.say(str(end.code))
    except Exception:
        traceback.print_exc()
    sys.stdout.flush()
    os._exit(status)

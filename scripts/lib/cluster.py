"""A cluster of keelmq processes, each started again and again on its own directory and ports."""

import contextlib
import http.client
import itertools
import os
import shutil
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import tools
from broker import HOST, PATIENCE_S, Broker, reserved_port
from tools import Failure, Json

T = TypeVar("T")


@dataclass(frozen=True)
class Site:
    """Where a node runs."""

    host: str
    port: int
    http_port: int
    peer_port: int
    # A command that takes the node there.
    wrapper: Sequence[str] = ()


class Node(Broker):
    def __init__(self, binary: str, data: Path, site: Site) -> None:
        log = data.with_suffix(".log")
        super().__init__(binary, data, log, site.port, site.http_port, site.host)
        self.site, self.name = site, data.name
        self.peer_address = f"{site.host}:{site.peer_port}"
        self.flags: list[str] = []

    def start(self, *flags: str) -> None:
        """Does not wait: a node may need others to come up."""
        own = ["--peer-listen", self.peer_address, *self.flags, *flags]
        # A script that is itself killed leaves no node behind.
        self.launch(own, [*self.site.wrapper, "setpriv", "--pdeathsig", "KILL"])

    def found(self) -> None:
        tools.output("cluster init", [self.binary, "cluster", "init", "--data-dir", self.data])

    def wipe(self) -> None:
        self.kill()
        shutil.rmtree(self.data)

    def status(self) -> Json:
        """What `keelmq cluster status` reports when it asks this node alone."""
        return self.administer("status")

    def administer(self, *arguments: str) -> Json:
        """Runs `keelmq cluster` against this node."""
        (answer,) = self.ask("cluster", *arguments)
        return answer

    def is_ready(self) -> bool:
        connection = http.client.HTTPConnection(HOST, self.http_port, timeout=PATIENCE_S)
        with contextlib.closing(connection), contextlib.suppress(OSError):
            connection.request("GET", "/ready")
            return connection.getresponse().status == http.client.OK
        return False


class Cluster:
    def __init__(self, nodes: Sequence[Node]) -> None:
        self.nodes = list(nodes)
        self.addresses = ",".join(node.address for node in nodes)

    @property
    def running(self) -> list[Node]:
        return [node for node in self.nodes if node.is_meant_to_run]

    def found(self, *flags: str) -> None:
        self.nodes[0].found()
        for node in self.nodes:
            node.start(*flags)
        self.await_health()

    def until(self, what: str, condition: Callable[[], T | None]) -> T:
        """Waits for a true value, for as long as no node ends by itself."""
        deadline = time.monotonic() + PATIENCE_S
        while not (value := condition()):
            for node in self.running:
                node.require_alive()
            if time.monotonic() > deadline:
                raise Failure(f"waited {PATIENCE_S} s in vain until {what}")
            time.sleep(0.05)
        return value

    def await_health(self) -> None:
        """Waits until each node says that all are up, and that every replica is in sync."""
        for node in self.nodes:
            node.require_start()
        for node in self.nodes:
            self._await_health_at(node)

    def _await_health_at(self, node: Node) -> None:
        def is_healthy() -> bool:
            status = node.status()
            up = sorted(it["address"] for it in status["nodes"] if it["is_up"])
            is_whole = up == sorted(it.address for it in self.nodes)
            return is_whole and bool(status["metadata_leader"]) and not status["ailing_partitions"]

        try:
            self.until(f"{node.name} saw a healthy cluster", is_healthy)
        except Failure as failure:
            raise Failure(f"{failure}; it says {node.status()}") from None

    def leader_of(self, topic: str, partition: int = 0) -> Node:
        """Waits for a leader that is running."""
        # Only this needs a package, so a script that does without it runs on a bare Python.
        from confluent_kafka.admin import AdminClient

        def leader() -> Node | None:
            listing = admin.list_topics(topic, timeout=PATIENCE_S)
            found = listing.topics[topic].partitions.get(partition)
            broker = listing.brokers.get(found.leader) if found else None
            node = self.at(f"{broker.host}:{broker.port}") if broker else None
            return node if node in self.running else None

        addresses = ",".join(node.address for node in self.running)
        admin = AdminClient({"bootstrap.servers": addresses, "log_level": 0})
        return self.until(f"{topic} had a leader", leader)

    def at(self, address: str) -> Node:
        return next(node for node in self.nodes if node.address == address)


@contextlib.contextmanager
def on_loopback(count: int) -> Iterator[list[Site]]:
    with contextlib.ExitStack() as stack:
        ports = (stack.enter_context(reserved_port()) for _ in itertools.count())
        yield [Site(HOST, next(ports), next(ports), next(ports)) for _ in range(count)]


@contextlib.contextmanager
def prepared(
    binary: str, directory: Path, sites: Sequence[Site], flags: Sequence[str]
) -> Iterator[Cluster]:
    """A cluster that has yet to be founded, and is dead when the block ends."""
    tools.require("setpriv", "install util-linux")
    nodes = [Node(binary, directory / f"node-{n}", site) for n, site in enumerate(sites, 1)]
    for node in nodes:
        node.flags = ["--join", ",".join(it.peer_address for it in nodes), *flags]
    # A second signal, as `timeout` sends, then spares no node.
    with contextlib.ExitStack() as stack:
        for node in nodes:
            stack.callback(node.kill)
        yield Cluster(nodes)


def spread_over_cpus(cluster: Cluster, shards: int) -> None:
    cpus = itertools.cycle(sorted(os.sched_getaffinity(0)))
    for node in cluster.nodes:
        node.flags += ["--cpus", ",".join(map(str, itertools.islice(cpus, shards)))]

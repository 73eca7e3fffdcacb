"""The faults that befall a real cluster. Each one ends with all nodes running and connected.

None of them is a crash in the history, so the checker excuses no loss at all.

librdkafka resends a broker's unanswered batches when Metadata leaves that broker out, even with
retries=0. So a Duplicate without idempotence can mean that a node dropped a leader from Metadata
too soon.
"""

import contextlib
import os
import random
import time
from collections import Counter
from collections.abc import Callable, Sequence
from datetime import datetime, timezone
from typing import TextIO

from cluster import Cluster, Node
from crowd import Scene
from network import Cut, Network
from tools import Failure

MEMORY_BYTES = 128 << 20
# From less than it takes to miss a leader to several elections.
FAULT_S = (0.1, 1.2)
# Longer than a classic member's session, and than a client waits for an answer.
LONG_FAULT_S = 7


class Nemesis:
    def __init__(self, scene: Scene, cluster: Cluster, network: Network, diary: TextIO) -> None:
        self.history, self.cluster, self.network = scene.history, cluster, network
        self.dice = random.Random(scene.seed)
        self.done: Counter[str] = Counter()
        # Returns once every partition has acknowledged a new record.
        self.await_writes: Callable[[], None] = lambda: None
        self._diary = diary

    def found(self) -> None:
        self.cluster.nodes[0].found()
        self._start(self.cluster.nodes)
        self.cluster.await_health()

    def kill(self) -> None:
        is_outage = self.dice.random() < 0.1
        victims = self._majority() if is_outage else self._minority()
        self._begin("kills", victims)
        for node in victims:
            node.kill()
        self._go_without(victims)

    def stop(self) -> None:
        victims = self._minority()
        self._begin("clean stops", victims)
        for node in victims:
            node.stop()
        self._go_without(victims)

    def wipe(self) -> None:
        """A lost disk is only owed a replacement while the other copies are whole."""
        self.cluster.await_health()
        victim = self.dice.choice(self.cluster.nodes)
        self._begin("wipes", [victim])
        victim.wipe()
        self._go_without([victim])
        self.cluster.await_health()

    def pause(self) -> None:
        victims = self._minority()
        self._begin("pauses", victims)
        with contextlib.ExitStack() as stack:
            for node in victims:
                stack.enter_context(node.paused())
            self._linger()
        self._write_down("continued")

    def partition(self) -> None:
        """Splits off a minority, or every node, or cuts a single link."""
        nodes, shape = self.cluster.nodes, self.dice.random()
        if shape < 0.1:
            self._begin("partitions", nodes, "each from all others")
            self._cut(_cuts(nodes, nodes))
        elif shape < 0.35:
            pair = self.dice.sample(nodes, 2)
            self._begin("partitions", pair, "from each other")
            self._cut(_cuts(pair, pair))
        else:
            few, rest = self._split()
            self._begin("partitions", few, "from the rest")
            self._cut(_cuts(few, rest) + _cuts(rest, few), self._must_serve(few, 0.5))

    def partition_one_way(self) -> None:
        """A minority is not heard, or does not hear."""
        few, rest = self._split()
        is_mute, spares_replies = self.dice.random() < 0.5, self.dice.random() < 0.7
        how = ("mute" if is_mute else "deaf") + (", but for replies" if spares_replies else "")
        self._begin("one-way partitions", few, how)
        sources, targets = (few, rest) if is_mute else (rest, few)
        self._cut(_cuts(sources, targets, spares_replies), self._must_serve(few, 0.3))

    def shut_down(self) -> None:
        self._inspect()
        for node in self.cluster.nodes:
            node.stop()
        self._inspect_logs()

    def _minority(self) -> list[Node]:
        count = self.dice.randint(1, (len(self.cluster.nodes) - 1) // 2)
        return self.dice.sample(self.cluster.nodes, count)

    def _majority(self) -> list[Node]:
        nodes = self.cluster.nodes
        return self.dice.sample(nodes, self.dice.randint(len(nodes) // 2 + 1, len(nodes)))

    def _split(self) -> tuple[list[Node], list[Node]]:
        few = self._minority()
        return few, [node for node in self.cluster.nodes if node not in few]

    def _must_serve(self, victims: Sequence[Node], chance: float) -> bool:
        """Whether the fault lasts until the rest takes writes. Two nodes of five can have most of
        a partition's three replicas."""
        return self.dice.random() < chance and len(victims) == 1

    def _linger(self) -> None:
        time.sleep(LONG_FAULT_S if self.dice.random() < 0.015 else self.dice.uniform(*FAULT_S))

    def _cut(self, cuts: Sequence[Cut], must_serve: bool = False) -> None:
        with self.network.cut(cuts):
            if must_serve:
                self._require_writes()
            else:
                self._linger()
        self._write_down("healed")

    def _go_without(self, victims: Sequence[Node]) -> None:
        self._inspect_logs()
        if self._must_serve(victims, 0.5):
            self._require_writes()
        else:
            time.sleep(self.dice.uniform(0, 0.6))
        self._start(victims)

    def _require_writes(self) -> None:
        self.await_writes()
        self.done["faults during which all partitions took writes"] += 1

    def _start(self, nodes: Sequence[Node]) -> None:
        """Each life has its own number of shards and its own driver."""
        for node in nodes:
            cpus = self.dice.choices(sorted(os.sched_getaffinity(0)), k=self.dice.randint(1, 3))
            flags = ["--cpus", ",".join(map(str, cpus)), "--memory", f"{MEMORY_BYTES >> 20}MiB"]
            flags += ["--io", self.dice.choice(["auto", "auto", "epoll"])]
            self._write_down(f"starting {node.name} with {' '.join(flags)}")
            node.start(*flags)
        for node in nodes:
            node.require_start()

    def _begin(self, kind: str, victims: Sequence[Node], how: str = "") -> None:
        self._inspect()
        self.done[kind] += 1
        self._write_down(f"{kind}: {', '.join(node.name for node in victims)} {how}".strip())

    def _write_down(self, line: str) -> None:
        """With the time as the nodes log it, and the place in the history."""
        now = datetime.now(timezone.utc).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
        print(f"{now} line {self.history.now}: {line}", file=self._diary, flush=True)

    def _inspect(self) -> None:
        """No earlier fault has given a node cause to complain, or to take more memory."""
        for node in self.cluster.nodes:
            node.require_alive()
            used = node.status_bytes("RssAnon")
            self.history.add("usage", what=f"{node.name}'s memory", used=used, limit=MEMORY_BYTES)
        self._inspect_logs()

    def _inspect_logs(self) -> None:
        for node in self.cluster.nodes:
            for complaint in node.complaints():
                raise Failure(f"{node.name} logged {complaint}")


def _cuts(
    sources: Sequence[Node], targets: Sequence[Node], spares_replies: bool = False
) -> list[Cut]:
    pairs = ((source, target) for source in sources for target in targets if source != target)
    return [Cut(source.site, target.site, spares_replies) for source, target in pairs]

"""The faults that befall a real broker. Each one ends with the broker running."""

import os
import random
import time
from collections import Counter

from broker import Broker
from history import History
from image import Image
from tools import Failure

MEMORY_BYTES = 160 << 20
RESERVE_BYTES = 64 << 20
# Longer than a classic member's session.
LONG_PAUSE_S = 7


class Nemesis:
    def __init__(self, broker: Broker, history: History, image: Image | None, seed: int) -> None:
        self.broker, self.history, self._image = broker, history, image
        self.dice = random.Random(seed)
        self.done: Counter[str] = Counter()
        self._recovery_s = 0.0

    @property
    def image(self) -> Image:
        assert self._image, "the command line has asked for one"
        return self._image

    def kill(self) -> None:
        self._inspect()
        self._kill()
        self._restart()

    def stop(self) -> None:
        self.shut_down()
        self.done["clean stops"] += 1
        self.start()

    def pause(self) -> None:
        with self.broker.paused():
            time.sleep(LONG_PAUSE_S if self.dice.random() < 0.15 else self.dice.uniform(0, 1))
        self.done["pauses"] += 1

    def cut_power(self) -> None:
        self._inspect()
        self._cut_power()
        self._restart()

    def fill_disk(self) -> None:
        """Another program takes all of the reserve or half of it. The broker may die meanwhile."""
        leaving_bytes = self.dice.choice([0, 0, RESERVE_BYTES // 2])
        self._fill_for_a_while(leaving_bytes)
        self.done["full disks"] += 1
        if self.dice.random() < 0.3:
            self.broker.require_alive()
            self._kill()
            self._launch()
            if self.broker.comes_up():
                self.history.add("up")
                self.done["starts on a full disk"] += 1
                self._fill_for_a_while(leaving_bytes)
            elif leaving_bytes or "No space left" not in self.broker.said():
                raise Failure(f"the broker did not start: {self.broker.said()}")
            else:
                self.history.add("crash", loses="memory")
                self.done["starts refused for lack of space"] += 1
        self.image.make_room()
        if self.broker.process.returncode is not None:
            self.start()

    def start(self) -> None:
        began = time.monotonic()
        self.broker.start(self._flags())
        self._recovery_s = time.monotonic() - began
        self.history.add("up")

    def shut_down(self) -> None:
        self._inspect()
        self.broker.stop()
        self.history.add("crash", loses="nothing")

    def _fill_for_a_while(self, leaving_bytes: int) -> None:
        # Retention frees space all the time.
        deadline = time.monotonic() + self.dice.uniform(1.2, 3)
        while time.monotonic() < deadline:
            self.image.fill(leaving_bytes)
            time.sleep(0.05)

    def _flags(self) -> list[str]:
        """Each life has its own number of shards and its own driver."""
        cpus = self.dice.choices(sorted(os.sched_getaffinity(0)), k=self.dice.randint(1, 4))
        flags = ["--cpus", ",".join(map(str, cpus)), "--memory", f"{MEMORY_BYTES >> 20}MiB"]
        flags += ["--disk-reserve", f"{RESERVE_BYTES >> 20}MiB"]
        return [*flags, "--io", self.dice.choice(["auto", "auto", "epoll"])]

    def _launch(self) -> None:
        self.broker.launch(self._flags())

    def _restart(self) -> None:
        while self.dice.random() < 0.3:
            self._launch()
            time.sleep(self.dice.uniform(0, self._recovery_s))
            self.broker.require_alive()
            is_cut = self.done["power cuts"] > 0 and self.dice.random() < 0.5
            (self._cut_power if is_cut else self._kill)()
            if not self.broker.has_served():
                self.done["power cuts during recovery" if is_cut else "kills during recovery"] += 1
        self.start()

    def _kill(self) -> None:
        self.broker.kill()
        self.history.add("crash", loses="memory")
        self.done["kills"] += 1

    def _cut_power(self) -> None:
        self.image.cut_power()
        # A broker that outlives its disk for a moment must acknowledge nothing more.
        time.sleep(self.dice.choice([0, 0.1]))
        self.broker.kill()
        self.history.add("crash", loses="unsynced")
        self.done["power cuts"] += 1
        self.done["power cuts that lost an unsynced probe"] += self.image.restore_power()

    def _inspect(self) -> None:
        """Before a life ends: none of these faults gives it cause to complain of its files."""
        self.broker.require_alive()
        used = self.broker.status_bytes("RssAnon")
        self.history.add("usage", what="memory", used=used, limit=MEMORY_BYTES)
        if complaints := self.broker.complaints():
            raise Failure(f"the broker logged {complaints[0]}")

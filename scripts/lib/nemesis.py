"""The faults that befall a real broker. Each one ends with the broker running."""

import os
import random
import re
import time
from collections import Counter
from pathlib import Path

from crowd import Scene
from image import Image
from tools import Failure

MEMORY_BYTES = 160 << 20
RESERVE_BYTES = 64 << 20
# Longer than a classic member's session.
LONG_PAUSE_S = 7
LOST_PROBES = "power cuts that lost an unsynced probe"
LACK_OF_SPACE = re.compile("No space left on device|the disk has too little room")


class Nemesis:
    def __init__(self, scene: Scene, image: Image | None, bucket: Path, cuts_power: bool) -> None:
        self.broker, self.history = scene.broker, scene.history
        self.dice = random.Random(scene.seed)
        self.done: Counter[str] = Counter()
        self._image, self._bucket, self._cuts_power = image, bucket, cuts_power
        self._has_lacked_space = False
        self._recovery_s = 0.0
        self._cpus = ""

    @property
    def image(self) -> Image:
        assert self._image, "the command line has asked for one"
        return self._image

    def kill(self) -> None:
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
        self._cut_power()
        self._restart()

    def fill_disk(self) -> None:
        """Another program takes all of the reserve or half of it. The broker may die meanwhile."""
        leaving_bytes = self.dice.choice([0, 0, RESERVE_BYTES // 2])
        self._fill_for_a_while(leaving_bytes)
        self.done["full disks"] += 1
        if self.dice.random() < 0.3:
            self._crash()
            self.image.fill(leaving_bytes)
            # Other shards would need other journals, and room for them.
            self._launch(keeps_shards=True)
            self._has_lacked_space = True
            if self.broker.comes_up():
                self.history.add("up")
                self.done["starts on a full disk"] += 1
                self._fill_for_a_while(leaving_bytes)
            elif leaving_bytes or not LACK_OF_SPACE.search(self.broker.said()):
                raise Failure(f"the broker did not start: {self.broker.said()}")
            else:
                self.history.add("crash", loses="memory")
                self.done["starts refused for lack of space"] += 1
        self.image.make_room()
        if self.broker.process.returncode is not None:
            self.start()

    def start(self) -> None:
        began = time.monotonic()
        self._launch()
        self.broker.require_start()
        self._recovery_s = time.monotonic() - began
        self.history.add("up")
        self._inspect()

    def shut_down(self) -> None:
        self._inspect()
        self.broker.stop()
        self.history.add("crash", loses="nothing")
        self._check()

    def _fill_for_a_while(self, leaving_bytes: int) -> None:
        self._has_lacked_space = True
        # Retention frees space all the time.
        deadline = time.monotonic() + self.dice.uniform(1.2, 3)
        while time.monotonic() < deadline:
            self.image.fill(leaving_bytes)
            time.sleep(0.05)

    def _launch(self, keeps_shards: bool = False) -> None:
        """Each life has its own number of shards and its own driver."""
        if not keeps_shards:
            cpus = self.dice.choices(sorted(os.sched_getaffinity(0)), k=self.dice.randint(1, 4))
            self._cpus = ",".join(map(str, cpus))
        flags = ["--cpus", self._cpus, "--memory", f"{MEMORY_BYTES >> 20}MiB"]
        flags += ["--disk-reserve", f"{RESERVE_BYTES >> 20}MiB", "--tier", f"file://{self._bucket}"]
        self.broker.launch([*flags, "--io", self.dice.choice(["auto", "auto", "epoll"])])
        self._has_lacked_space = False

    def _restart(self) -> None:
        while self.dice.random() < 0.3:
            self._launch()
            time.sleep(self.dice.uniform(0, self._recovery_s))
            self._crash()
        if self.dice.random() < 0.3:
            self._check()
        self.start()

    def _check(self) -> None:
        """What a crash leaves is not damage."""
        self.broker.require_sound_files()
        self.done["checks of the directory"] += 1

    def _crash(self) -> None:
        if self._cuts_power and self.dice.random() < 0.5:
            self._cut_power()
        else:
            self._kill()

    def _kill(self) -> None:
        self._inspect()
        self.broker.kill()
        self.history.add("crash", loses="memory")
        self._count("kills")

    def _cut_power(self) -> None:
        self._inspect()
        self.image.cut_power()
        # A broker that outlives its disk for a moment must acknowledge nothing more.
        time.sleep(self.dice.choice([0, 0.1]))
        self.broker.kill()
        self.history.add("crash", loses="unsynced")
        self._count("power cuts")
        self.done[LOST_PROBES] += self.image.restore_power()

    def _count(self, crashes: str) -> None:
        self.done[crashes] += 1
        if not self.broker.has_served():
            self.done[f"{crashes} during recovery"] += 1

    def _inspect(self) -> None:
        """No earlier fault has given the broker cause to complain, or to take more memory."""
        self.broker.require_alive()
        used = self.broker.status_bytes("RssAnon")
        self.history.add("usage", what="memory", used=used, limit=MEMORY_BYTES)
        for complaint in self.broker.complaints():
            if not (self._has_lacked_space and LACK_OF_SPACE.search(complaint)):
                raise Failure(f"the broker logged {complaint}")

"""Writes down what clients ask and hear, as tests/history/src/event.rs defines it.

Any thread may add an event. The order of the lines is that of real time, provided that a request is
added before it is sent, and a reply after it has come.
"""

import itertools
import json
import threading
import time
import zlib
from collections import Counter
from typing import TextIO

Moment = int
Seen = tuple[int, int, int]
"""A record as it was read: its offset, its id and its digest."""


class History:
    def __init__(self, file: TextIO | None) -> None:
        """Without a file it only counts."""
        self.now: Moment = 0
        self.counts: Counter[str] = Counter()
        self.failures: list[str] = []
        self._file = file
        self._lock = threading.Lock()
        self._ids = itertools.count(1)

    def add(self, event: str, **fields: object) -> None:
        line = json.dumps({"event": event} | fields) + "\n" if self._file else ""
        with self._lock:
            if self._file:
                self._file.write(line)
            self.counts[event] += 1
            self.now += 1

    def fail(self, what: str) -> None:
        self.failures.append(what)
        self.add("failure", what=what)

    def new_id(self) -> int:
        with self._lock:
            return next(self._ids)

    def close(self) -> None:
        """A client that is stuck may outlive the file."""
        with self._lock:
            self._file = None


def digest(key: bytes | None, value: bytes | None) -> int:
    return zlib.crc32(b"-" if value is None else b"+" + value, zlib.crc32(key or b""))


def unix_ms() -> int:
    return time.time_ns() // 1_000_000

"""A topic of a mixed load: what the checker is told of it, and the settings that follow."""

from dataclasses import asdict, dataclass

Place = tuple[str, int]
"""A topic and a partition."""

SEGMENT_BYTES = 1 << 20


@dataclass(frozen=True)
class Topic:
    topic: str
    partitions: int
    is_async: bool = False
    is_compacted: bool = False
    retention_ms: int | None = None
    retention_bytes: int | None = None
    is_tiered: bool = False

    def promises(self) -> dict[str, object]:
        """Where the records lie is nothing to the checker."""
        return {name: value for name, value in asdict(self).items() if name != "is_tiered"}

    def places(self) -> list[Place]:
        return [(self.topic, partition) for partition in range(self.partitions)]

    def config(self) -> dict[str, str]:
        config: dict[str, object] = {
            "segment.bytes": SEGMENT_BYTES,
            "partition.groups": min(self.partitions, 2),
            "retention.ms": self.retention_ms or -1,
            "retention.bytes": self.retention_bytes or -1,
            "flush.mode": "async" if self.is_async else "sync",
            "remote.storage.enable": "true" if self.is_tiered else "false",
        }
        if self.is_async:
            config["flush.ms"] = 200
        if self.is_tiered:
            config |= {"local.retention.ms": 0, "segment.ms": 2000}
        if self.is_compacted:
            config |= {"cleanup.policy": "compact", "delete.retention.ms": 2000}
            config |= {"segment.ms": 2000, "min.cleanable.dirty.ratio": 0.1}
        return {name: str(value) for name, value in config.items()}

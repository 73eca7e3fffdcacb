"""Scrapes of real brokers, and what is in them."""

import functools
import re
from typing import NamedTuple

from site_data import get

import clusters
import server


class Sample(NamedTuple):
    name: str
    labels: dict[str, str]
    value: float


def samples(text):
    lines = re.findall(r"^(\w+)(?:{(.*)})? (\S+)$", text, re.MULTILINE)
    return [
        Sample(name, dict(re.findall(r'(\w+)="((?:\\.|[^"\\])*)"', labels)), float(value))
        for name, labels, value in lines
    ]


def values(text, name, *labels):
    """One metric's values, by those of the labels."""
    return {
        tuple(it.labels[label] for label in labels): it.value
        for it in samples(text)
        if it.name == name
    }


@functools.cache
def of_busy_cluster():
    """The text from each of three nodes with a bucket, a group, a queue and a refused request."""
    with server.scratch() as bucket, clusters.running("--tier", f"file://{bucket}") as cluster:

        def keelmq(*arguments, **options):
            return clusters.keelmq(*arguments, "--broker", cluster.nodes[0].address, **options)

        def complete_scrapes():
            urls = [f"http://127.0.0.1:{it.http_port}/metrics" for it in cluster.nodes]
            texts = [get(url).decode() for url in urls]
            names = {it.name for it in samples("".join(texts))}
            return {"keelmq_backup_age_seconds", "keelmq_queue_ready_messages"} <= names and texts

        clusters.create_topic(cluster, "orders", {"max.message.bytes": "1000"})
        keelmq("produce", "orders", stdin="a\nb\nc\n")
        keelmq("produce", "orders", stdin="x" * 2000, fails_with=1)
        keelmq("consume", "orders", "--max", 1)
        keelmq("group", "reset", "billing", "orders", "--offset", 1)
        keelmq("consume", "orders", "--queue", "packers", "--max", 1)
        return cluster.until("each kind of metric was there", complete_scrapes)

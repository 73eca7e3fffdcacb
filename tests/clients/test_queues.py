"""Share groups, as librdkafka's `ShareConsumer` uses them."""

import collections
import os
import re
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from confluent_kafka import KafkaException, Producer

import deployment
from clients import Confluent
from groups import wait_until
from queues import ACCEPT, REJECT, RELEASE, Queue, answer, now_ms, take, work_until
from raw import PATIENCE_S
from server import BINARY


@pytest.fixture
def queue(broker, topic_name):
    with Queue(broker, topic_name) as queue:
        yield queue


def numbers(count):
    return [b"%d" % number for number in range(count)]


def counted(messages):
    return [(it.value(), it.delivery_count()) for it in messages]


def assert_is_empty(queue, worker):
    """Messages come lowest offset first, so any that is left would come before a new one."""
    queue.send([b"end"])
    assert work_until(worker, b"end") == []


def test_three_workers_on_one_partition_get_each_message_once(queue):
    queue.create()
    queue.send(numbers(300), {"batch.num.messages": 10})
    workers, seen = [queue.worker({"max.poll.records": 10}) for _ in range(3)], []
    for worker, messages in [(it, take(it)) for it in workers]:
        answer(worker, messages)
        seen += counted(messages)
    while len(seen) < 300:
        for worker in workers:
            messages = worker.poll(0.01)
            answer(worker, messages)
            seen += counted(messages)
    assert sorted(seen) == sorted((it, 1) for it in numbers(300))


def test_a_message_that_is_always_released_comes_up_to_the_limit(queue):
    queue.create({"share.delivery.count.limit": 3})
    queue.send([b"poison"])
    worker = queue.worker()
    for count in (1, 2, 3):
        assert counted(messages := take(worker)) == [(b"poison", count)]
        answer(worker, messages, lambda _: RELEASE)
    assert_is_empty(queue, worker)


@pytest.mark.parametrize("codec", ["none", "gzip", "snappy", "lz4", "zstd"])
def test_only_the_released_record_of_a_batch_comes_again(queue, codec):
    queue.create()
    values = [it * 200 for it in numbers(5)]
    queue.send(values, {"compression.type": codec, "linger.ms": 1000})
    worker = queue.worker()
    assert counted(messages := take(worker)) == [(it, 1) for it in values]
    answer(worker, messages, lambda it: RELEASE if it.offset() == 2 else ACCEPT)
    assert counted(messages := take(worker)) == [(values[2], 2)]
    answer(worker, messages)
    assert_is_empty(queue, worker)


def test_a_message_held_past_its_lock_goes_to_another_worker(queue):
    queue.create({"share.record.lock.duration.ms": 1000})
    queue.send([b"slow"])
    first = queue.worker()
    (held,) = take(first)
    second = queue.worker()
    assert counted(take(second)) == [(b"slow", 2)]
    first.acknowledge(held)
    assert all(first.commit_sync().values())


def test_aborted_records_are_never_delivered_with_read_committed(queue):
    queue.create({"share.isolation.level": "read_committed"})
    producer = Producer(queue.common | {"transactional.id": queue.name})
    producer.init_transactions(PATIENCE_S)
    for value in [b"aborted", b"committed", b"aborted", b"end"]:
        producer.begin_transaction()
        producer.produce(queue.name, value)
        producer.flush(PATIENCE_S)
        (producer.abort_transaction if value == b"aborted" else producer.commit_transaction)()
    assert work_until(queue.worker(), b"end") == [(b"committed", 1)]


def test_implicit_acknowledgement_accepts_and_closing_releases(queue):
    queue.create()
    queue.send([b"accepted"])
    implicit = queue.worker({"share.acknowledgement.mode": "implicit"})
    assert counted(take(implicit)) == [(b"accepted", 1)]
    assert not any(implicit.commit_sync().values())
    implicit.close()
    queue.send([b"left"])
    leaving = queue.worker()
    assert counted(take(leaving)) == [(b"left", 1)]
    leaving.close()
    assert counted(take(queue.worker())) == [(b"left", 2)]


def test_failed_messages_become_dead_letters_with_all_that_they_had(queue):
    queue.create_dead_letter_topic()
    queue.create(
        {"errors.deadletterqueue.topic.name": queue.dead_letters, "share.delivery.count.limit": 2}
    )
    queue.send(
        [b"rejected", b"exhausted", b"fine"], {"linger.ms": 1000}, key=b"k", headers=[("own", b"x")]
    )
    worker, answers = queue.worker(), {b"rejected": REJECT, b"exhausted": RELEASE, b"fine": ACCEPT}
    for _ in range(2):
        answer(worker, take(worker), lambda it: answers[it.value()])
    letters = Confluent().consume(queue.broker, queue.dead_letters, 2)
    assert [(it.key, it.value) for it in letters] == [(b"k", b"rejected"), (b"k", b"exhausted")]
    for offset, letter in enumerate(letters):
        headers = {name.removeprefix("__dlq.errors."): it.decode() for name, it in letter.headers}
        assert ["rejected", "exceeded"][offset] in headers.pop("message")
        origin = {"topic": queue.name, "partition": "0", "offset": str(offset), "group": queue.name}
        assert headers == origin | {"own": "x", "delivery.count": str(offset + 1)}


def test_a_delayed_message_comes_no_sooner_and_holds_up_no_other(queue):
    queue.create()
    queue.send([b"next year"], headers=[("deliver-at", str(now_ms() + 365 * 86_400_000))])
    queue.send([b"unreadable"], headers=[("deliver-at", "tomorrow")])
    worker = queue.worker()
    assert counted(messages := take(worker)) == [(b"unreadable", 1)]
    answer(worker, messages)
    due_ms = now_ms() + 1000
    queue.send([b"soon"], headers=[("deliver-at", str(due_ms))])
    assert counted(take(worker)) == [(b"soon", 1)]
    assert now_ms() >= due_ms
    assert Confluent().consume(queue.broker, queue.name, 1)[0].value == b"next year"


def test_a_released_message_backs_off_twice_as_long_each_time(queue):
    queue.create({"share.retry.backoff.ms": 200})
    queue.send([b"job"])
    worker = queue.worker()
    messages = take(worker)
    for wait_ms in (200, 400, 800):
        released_ms = now_ms()
        answer(worker, messages, lambda _: RELEASE)
        messages = take(worker)
        assert now_ms() >= released_ms + wait_ms


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("share.delivery.count.limit", 0),
        ("share.auto.offset.reset", "soon"),
        ("errors.deadletterqueue.topic.name", "orders"),
        ("share.nonsense", 1),
    ],
)
def test_a_wrong_setting_is_refused_by_name(queue, name, value):
    with pytest.raises(KafkaException, match=name):
        queue.configure({name: value})


class Ledger:
    """What workers got, and which acceptances the broker has confirmed."""

    def __init__(self):
        self.sent, self.confirmed, self.returned = set(), set(), []
        self.stop = threading.Event()

    def work(self, worker):
        while not self.stop.is_set():
            before = set(self.confirmed)
            try:
                messages = [it for it in worker.poll(0.1) if not it.error()]
            except KafkaException:
                continue
            self.returned += [it.value() for it in messages if it.value() in before]
            by_partition = collections.defaultdict(list)
            for message in messages:
                worker.acknowledge(message)
                by_partition[message.partition()].append(message.value())
                self.sent.add(message.value())
            for partition, error in worker.commit_sync(5).items():
                self.confirmed.update([] if error else by_partition[partition.partition])
            time.sleep(0.02)


def test_workers_go_on_through_kills_and_no_accepted_message_returns():
    with deployment.running() as deployed, Queue(deployed.address, "jobs") as queue:
        queue.create({"share.delivery.count.limit": 100}, partitions=3)
        queue.send(
            values := numbers(6000), {"batch.num.messages": 20, "sticky.partitioning.linger.ms": 0}
        )
        ledger = Ledger()
        workers = [queue.worker({"max.poll.records": 20}) for _ in range(3)]
        with ThreadPoolExecutor() as pool:
            running = [pool.submit(ledger.work, it) for it in workers]
            try:
                for turn, count in enumerate([500, 2000, 3500]):
                    wait_until(lambda n=count: len(ledger.confirmed) >= n, "more is done")
                    deployed.nodes[turn % len(deployed.nodes)].crash()
                wait_until(lambda: ledger.sent == set(values), "all have come", 2 * PATIENCE_S)
            finally:
                ledger.stop.set()
        for worker in running:
            worker.result()
        assert ledger.returned == []


def test_the_guide_builds_a_job_queue(tmp_path):
    guide = (Path(__file__).parents[2] / "docs" / "guides" / "work-queue.md").read_text()
    with deployment.running() as deployed:
        blocks = re.findall(
            r"```\w+\n(.*?)```", guide.replace("127.0.0.1:9092", deployed.address), re.S
        )
        set_up, submit, work, inspect, redrive = (
            next(it for it in blocks if it.startswith(start))
            for start in ("keelmq topic", "# submit", "# work", "keelmq queue\n", "keelmq queue re")
        )
        (tmp_path / "keelmq").symlink_to(BINARY)
        variables = os.environ | {
            "PATH": f"{tmp_path}:{os.defpath}",
            "KEELMQ_BROKER": deployed.address,
        }

        def shell(script):
            return subprocess.check_output(["sh", "-ec", script], env=variables, text=True)

        shell(set_up)
        subprocess.run([sys.executable, "-c", submit], check=True)
        with subprocess.Popen(
            [sys.executable, "-c", work], stdout=subprocess.PIPE, text=True
        ) as worker:
            try:
                assert {worker.stdout.readline() for _ in range(2)} == {
                    "resizing cat.png\n",
                    "resizing dog.png\n",
                }
                wait_until(
                    lambda: '"dead":1' in shell("keelmq queue --json"), "the bad job is dead"
                )
            finally:
                worker.kill()
        assert "not JSON" in shell(inspect)
        output = shell(redrive)
        assert "not JSON" in output and "Sent 1 " in output

"""/metrics as Prometheus's own tool judges it, and as its page describes it."""

import base64
import contextlib
import json
import os
import re
import struct
import subprocess
import urllib.request
from pathlib import Path

import pytest
from confluent_kafka import Producer
from confluent_kafka.admin import (
    AdminClient,
    NewTopic,
    ScramCredentialInfo,
    ScramMechanism,
    UserScramCredentialUpsertion,
)
from scrapes import of_busy_cluster, values
from site_data import GROUPS, ORDERS, get, url_of

import raw
import server

DOCS = Path(__file__).parents[2] / "docs" / "monitoring.md"
# How many topics, and how many users on a shard, have series of their own.
COUNTED = 100
PASSWORD = "the same for all"


@contextlib.contextmanager
def one_shard(*flags, has_users=False):
    with server.scratch() as directory:
        started, scheme = server.Server(directory, shards=1), ""
        if has_users:
            (directory / "password").write_text(PASSWORD)
            flags += ("--admin", "admin", "--admin-password-file", directory / "password")
            scheme = "sasl_plaintext://"
        try:
            started.start(scheme + server.ANY_PORT, ["--memory", "64MiB", *flags])
            yield started
        finally:
            started.discard()


@pytest.fixture(scope="module")
def guarded():
    """It has more users than are counted, `user-0` and so on, who may do nothing."""
    with one_shard(has_users=True) as started:
        login = {"security.protocol": "SASL_PLAINTEXT", "sasl.mechanism": "PLAIN"}
        login |= {"sasl.username": "admin", "sasl.password": PASSWORD}
        admin = AdminClient({"bootstrap.servers": started.address} | login)
        hashing = ScramCredentialInfo(ScramMechanism.SCRAM_SHA_256, 4096)
        users = [
            UserScramCredentialUpsertion(f"user-{number}", hashing, PASSWORD.encode())
            for number in range(COUNTED + 4)
        ]
        for made in admin.alter_user_scram_credentials(users).values():
            made.result(raw.PATIENCE_S)
        yield started


def scrape(started):
    """As the administrator, if the broker asks."""
    login = base64.b64encode(f"admin:{PASSWORD}".encode()).decode()
    headers = {"Authorization": f"Basic {login}"}
    return get(urllib.request.Request(f"{url_of(started)}/metrics", headers=headers)).decode()


@contextlib.contextmanager
def logged_in(started, user, password=PASSWORD):
    """Gives the function that sends a request, or `None` if the login has failed."""
    token = f"\0{user}\0{password}".encode()
    with raw.connected(started.address) as call:
        call(api_key=17, version=1, body=raw.string("PLAIN"))
        reply = call(api_key=36, version=0, body=struct.pack(">i", len(token)) + token)
        yield call if reply.startswith(b"\0\0") else None


def produce_nothing(call, topic):
    """A request that is always refused. It has no transaction, and no records for partition 0."""
    body = struct.pack(">hhii", -1, -1, raw.PATIENCE_S * 1000, 1) + raw.string(topic)
    call(api_key=0, version=3, body=body + struct.pack(">iii", 1, 0, 0))


def complaints(promtool, *arguments, text=b""):
    done = subprocess.run([promtool, "check", *arguments], input=text, capture_output=True)
    return done.returncode, done.stderr.decode()


def test_promtool_finds_nothing_with_hostile_names_or_with_none(promtool, url):
    assert complaints(promtool, "metrics", text=get(f"{url}/metrics")) == (0, "")
    with server.running() as empty:
        assert complaints(promtool, "metrics", text=get(f"{url_of(empty)}/metrics")) == (0, "")


def test_each_group_has_one_line_of_lag_and_no_raw_control_character(url):
    text = get(f"{url}/metrics").decode()
    assert not re.search("[\0-\t\v-\x1f\u202e]", text)
    lags = dict(re.findall(r'keelmq_group_lag_messages{group="(.*)",topic="orders"} (\d+)', text))
    assert sorted(map(int, lags.values())) == [ORDERS - 2 * n for n in range(len(GROUPS))][::-1]
    assert lags[r"a\"} 1\nb\\"] == str(ORDERS - 6)


def test_the_docs_name_every_metric_and_no_other(url, promtool):
    for text in of_busy_cluster():
        assert complaints(promtool, "metrics", text=text.encode()) == (0, "")
    texts = get(f"{url}/metrics").decode() + "".join(of_busy_cluster())
    named = re.findall(r"\b((?:keelmq|process)_\w+?)(?:_bucket)?\b", DOCS.read_text())
    assert set(named) == set(re.findall(r"# TYPE (\w+)", texts))


def test_a_cluster_counts_a_topics_messages_and_a_refusal_once():
    def total(name, **wanted):
        found = (values(text, name, *wanted) for text in of_busy_cluster())
        return sum(it.get(tuple(wanted.values()), 0) for it in found)

    assert total("keelmq_topic_produced_messages_total", topic="orders") == 3
    assert total("keelmq_request_errors_total", api="Produce", error="MESSAGE_TOO_LARGE") == 1


def test_refused_produces_are_counted_by_api_and_error_and_kept_with_their_client():
    with one_shard() as started, raw.connected(started.address) as call:
        for _ in range(200):
            produce_nothing(call, "missing")
        text, recent = scrape(started), json.loads(get(f"{url_of(started)}/v1/errors"))
    error = "UNKNOWN_TOPIC_OR_PARTITION"
    assert values(text, "keelmq_request_errors_total", "api", "error") == {("Produce", error): 200}
    assert values(text, "keelmq_requests_total", "api") == {("Produce",): 200}
    assert values(text, "keelmq_request_duration_seconds_count", "api") == {("Produce",): 200}
    assert values(text, "keelmq_user_requests_total", "user") == {("ANONYMOUS",): 200}
    (kept,) = recent["recent_errors"]
    wanted = {"error": error, "topic": "missing", "address": "127.0.0.1", "count": 200}
    assert kept.items() >= wanted.items()


def test_only_the_busiest_topics_have_series():
    # The later a topic is, the more it gets.
    topics = [f"topic-{number}" for number in range(COUNTED + 10)]
    with one_shard() as started:
        settings = {"bootstrap.servers": started.address}
        admin, producer = AdminClient(settings), Producer(settings)
        for created in admin.create_topics([NewTopic(it, 1) for it in topics]).values():
            created.result(raw.PATIENCE_S)
        producer.list_topics(timeout=raw.PATIENCE_S)
        for number, topic in enumerate(topics):
            producer.produce(topic, bytes(10 * number))
        assert producer.flush(raw.PATIENCE_S) == 0
        (batch,) = raw.stored_batches(started.address, topics[-1])
        text = scrape(started)
    produced = values(text, "keelmq_topic_produced_messages_total", "topic")
    assert produced == {(it,): 1 for it in topics[-COUNTED:]}
    for name in ["keelmq_topic_produced_bytes_total", "keelmq_topic_fetched_bytes_total"]:
        assert values(text, name, "topic")[topics[-1],] == batch.size_bytes
    assert values(text, "keelmq_produced_messages_total") == {(): len(topics)}


def test_the_users_beyond_the_limit_share_one_series(guarded):
    for number in range(COUNTED + 4):
        with logged_in(guarded, f"user-{number}") as call:
            call(api_key=18, version=0, body=b"")
    requests = values(scrape(guarded), "keelmq_user_requests_total", "user")
    # The administrator has taken one place.
    assert (len(requests), requests["user-1",], requests["(other)",]) == (COUNTED + 1, 1, 5)


def test_each_failed_login_and_each_denial_is_counted(guarded):
    for user in ["user-0", "user-0", "nobody"]:
        with logged_in(guarded, user, "wrong") as call:
            assert call is None
    with logged_in(guarded, "user-0") as call:
        # The audit log leaves some of so many out.
        for _ in range(200):
            produce_nothing(call, "secrets")
    text = scrape(guarded)
    assert values(text, "keelmq_failed_logins_total") == {(): 3}
    assert values(text, "keelmq_denials_total") == {(): 200}


@pytest.mark.parametrize(("reserve_bytes", "is_full"), [(4096, 0), (10**15, 1)])
def test_the_disk_is_measured_without_any_produce(reserve_bytes, is_full):
    with one_shard("--disk-reserve", f"{reserve_bytes}B") as started:
        text, disk = scrape(started), os.statvfs(started.data)
    size_bytes = disk.f_blocks * disk.f_frsize
    assert values(text, "keelmq_disk_size_bytes") == {(): size_bytes}
    # Other programs write to this disk too.
    free_bytes = pytest.approx(disk.f_bavail * disk.f_frsize, abs=size_bytes / 20)
    assert values(text, "keelmq_disk_free_bytes") == {(): free_bytes}
    assert values(text, "keelmq_disk_reserve_bytes") == {(): reserve_bytes}
    assert values(text, "keelmq_disk_full") == {(): is_full}

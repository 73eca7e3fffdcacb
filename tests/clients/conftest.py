"""One broker with three shards for the whole run, and a fresh topic for each test.

KEELMQ_TEST_BINARY and KEELMQ_TEST_BROKER mean what they do in tests/common/mod.rs.
"""

import os
import re
import uuid

import pytest

import raw
import server

pytest.register_assert_rewrite("groups")


@pytest.fixture(scope="session")
def broker():
    """The broker's address, as HOST:PORT."""
    if address := os.environ.get("KEELMQ_TEST_BROKER"):
        assert re.fullmatch(r"127\.0\.0\.1:\d+", address), "tests run only against loopback"
        yield address
        return

    with server.running() as started:
        yield started.address


@pytest.fixture
def topic_name():
    return f"test-{uuid.uuid4().hex}"


@pytest.fixture
def topic(broker, topic_name):
    """The name of a new topic with one partition."""
    raw.create_topic(broker, topic_name)
    return topic_name

"""One broker with three shards for the whole run, and a fresh topic for each test.

With KEELMQ_TEST_NODES=3 the same tests run against a cluster, apart from those with a marker below.
KEELMQ_TEST_BINARY and KEELMQ_TEST_BROKER mean what they do in tests/common/mod.rs.
"""

import os
import re
import uuid

import pytest

pytest.register_assert_rewrite("groups")

import deployment  # noqa: E402
import raw  # noqa: E402

MARKERS = {
    "single_node(reason)": "it is about something that a cluster does not have",
    "own_cluster": "it starts a cluster of its own, whatever KEELMQ_TEST_NODES says",
}


def pytest_configure(config):
    for marker, meaning in MARKERS.items():
        config.addinivalue_line("markers", f"{marker}: {meaning}")


def pytest_collection_modifyitems(config, items):
    if deployment.NODES > 1:
        names = [marker.partition("(")[0] for marker in MARKERS]
        left_out = [it for it in items if any(map(it.get_closest_marker, names))]
        config.hook.pytest_deselected(items=left_out)
        items[:] = [it for it in items if it not in left_out]


@pytest.fixture(scope="session")
def deployed():
    with deployment.running() as started:
        yield started


@pytest.fixture(scope="session")
def addresses(request):
    """Each node's HOST:PORT. The first is the one that clients are given."""
    if address := os.environ.get("KEELMQ_TEST_BROKER"):
        assert re.fullmatch(r"127\.0\.0\.1:\d+", address), "tests run only against loopback"
        return [address]

    deployed = request.getfixturevalue("deployed")
    return sorted((it.address for it in deployed.nodes), key=lambda it: it != deployed.address)


@pytest.fixture(autouse=True)
def logs_for_a_failure(request):
    is_ours = "addresses" in request.fixturenames and not os.environ.get("KEELMQ_TEST_BROKER")
    deployed = is_ours and request.getfixturevalue("deployed")
    yield
    if deployed:
        print(deployment.logs(deployed))


@pytest.fixture(scope="session")
def broker(addresses):
    """The broker's address, as HOST:PORT."""
    return addresses[0]


@pytest.fixture
def topic_name():
    return f"test-{uuid.uuid4().hex}"


@pytest.fixture
def topic(broker, topic_name):
    """The name of a new topic with one partition."""
    raw.create_topic(broker, topic_name)
    return topic_name

"""Who may be a node of a cluster. Each refusal names its cause, and harms nothing."""

import contextlib
import re
import shutil
import socket
import ssl
import subprocess

import pytest
from confluent_kafka import KafkaException
from confluent_kafka.admin import AdminClient

import cluster
import clusters
from broker import PATIENCE_S
from clusters import create_topic, numbered, read, read_from, write
from secured import issue
from server import BINARY

TOPIC = "orders"
RECORDS = numbered(range(10))
NOT_A_PEER = "to the peer port is refused: it does not speak keelmq's protocol for peers"
LOOPBACK = "subjectAltName=IP:127.0.0.1"

pytestmark = pytest.mark.own_cluster


@pytest.fixture(scope="module")
def shared():
    with clusters.running() as started:
        create_topic(started, TOPIC)
        write(started, TOPIC, RECORDS)
        yield started


@pytest.fixture
def subject(shared):
    """A cluster that is whole again after each test, and has its records."""
    yield shared
    shared.await_health()
    assert read(shared, TOPIC) == RECORDS


@pytest.fixture
def lone():
    """A node that has never run, and has no other to join."""
    with clusters.prepared(1) as prepared:
        yield prepared.nodes[0]


def refusal(node):
    """The last line of a node that must exit with 1."""
    assert node.process.wait(PATIENCE_S) == 1, node.said()
    node.kill()
    return node.said().splitlines()[-1]


@contextlib.contextmanager
def logging(subject, nodes, pattern):
    """One of the nodes logs such a line, during the block or after it."""
    known = [len(node.said()) for node in nodes]
    yield
    subject.until(
        f"a node logged {pattern!r}",
        lambda: any(
            re.search(pattern, it.said()[at:]) for it, at in zip(nodes, known, strict=True)
        ),
    )


def dial(node):
    return socket.create_connection((node.site.host, node.site.peer_port), PATIENCE_S)


def await_hang_up(connection):
    with contextlib.suppress(ConnectionError, ssl.SSLError):
        while connection.recv(4096):
            pass


def test_a_kafka_client_on_the_peer_port_is_refused(subject):
    node = subject.nodes[0]
    with logging(subject, [node], NOT_A_PEER), pytest.raises(KafkaException):
        AdminClient({"bootstrap.servers": node.peer_address, "log_level": 0}).list_topics(timeout=1)


def test_garbage_on_the_peer_port_is_refused(subject):
    node = subject.nodes[1]
    with logging(subject, [node], NOT_A_PEER), dial(node) as connection:
        connection.sendall(bytes(range(255, -1, -1)) * 4)
        await_hang_up(connection)


def test_a_node_of_another_cluster_is_refused(subject):
    member = subject.nodes[2]
    member.stop()
    stranger = cluster.Node(str(BINARY), member.data.with_name("stranger"), member.site)
    stranger.flags = member.flags
    stranger.found()
    try:
        with logging(subject, subject.running, "the two belong to different clusters"):
            stranger.start()
            stranger.require_start()
        status = stranger.status()
        assert len(status["nodes"]) == 1
        assert status["cluster"] != subject.nodes[0].status()["cluster"]
    finally:
        stranger.kill()
        member.start()


def test_an_older_copy_of_a_members_directory_exits(subject):
    node = subject.nodes[1]
    copy, newest = node.data.with_name("copy"), node.data.with_name("newest")
    node.stop()
    shutil.copytree(node.data, copy)
    node.start()
    subject.await_health()
    node.stop()
    node.data.rename(newest)
    copy.rename(node.data)
    try:
        node.start()
        assert "this directory is an old copy" in refusal(node)
    finally:
        node.wipe()
        newest.rename(node.data)
        node.start()


def test_a_members_directory_does_not_start_as_a_single_node(lone):
    lone.found()
    lone.launch(["--memory", "96MiB"])
    assert "--peer-listen" in refusal(lone)


def test_a_single_nodes_directory_joins_nothing_until_it_founds_a_cluster(lone):
    alone = cluster.Cluster([lone])
    lone.launch(lone.flags[2:])
    lone.require_start()
    subprocess.run([BINARY, "topic", "create", TOPIC, "-b", lone.address], check=True, env={})
    write(alone, TOPIC, RECORDS)
    lone.stop()

    lone.start()
    assert "cluster init" in refusal(lone)
    alone.found()
    assert read(alone, TOPIC) == RECORDS


def test_an_empty_directory_founds_nothing_and_says_what_it_waits_for():
    with clusters.prepared(2) as subject:
        founder, newcomer = subject.nodes
        newcomer.start()
        subject.until("it said why", lambda: "waits for a cluster" in newcomer.said())
        assert not newcomer.has_served()
        founder.found()
        founder.start()
        subject.await_health()
        assert "this is node 2 of cluster" in newcomer.said()


def test_peers_beyond_loopback_need_tls_or_a_flag(lone):
    lone.found()
    lone.launch(["--peer-listen", "0.0.0.0:0", "--peer-advertise", lone.peer_address])
    line = refusal(lone)
    assert "--peer-tls-cert" in line and "--allow-anonymous" in line


@pytest.fixture(scope="module")
def keys(tmp_path_factory):
    """An authority for the peers and another for the clients, each with certificates."""
    root = tmp_path_factory.mktemp("keys")
    for authority in ["peers", "clients"]:
        (directory := root / authority).mkdir()
        issue(directory, "ca", "basicConstraints=critical,CA:TRUE", "keyUsage=keyCertSign")
        issue(directory, "own", LOOPBACK)
        issue(directory, "elsewhere", "subjectAltName=DNS:elsewhere.invalid")
    return root


def peer_tls(keys, identity="peers/own"):
    files = {"cert": f"{identity}.pem", "key": f"{identity}.key", "ca": "peers/ca.pem"}
    return [f"--peer-tls-{flag}={keys / name}" for flag, name in files.items()]


def test_peers_replicate_over_mutual_tls_and_a_clients_certificate_makes_no_peer(keys):
    with clusters.prepared() as subject:
        for node in subject.nodes:
            node.flags += peer_tls(keys)
        subject.found()
        create_topic(subject, TOPIC)
        records = numbered(range(300), padding_bytes=5000)
        write(subject, TOPIC, records)

        node = subject.nodes[0]
        context = ssl.create_default_context(cafile=keys / "peers/ca.pem")
        context.load_cert_chain(keys / "clients/own.pem", keys / "clients/own.key")
        with (
            logging(subject, [node], "is refused: invalid peer certificate"),
            dial(node) as plain,
            contextlib.suppress(ConnectionError, ssl.SSLError),
            context.wrap_socket(plain, server_hostname=node.site.host) as secure,
        ):
            await_hang_up(secure)

        assert len(node.status()["nodes"]) == 3
        assert read_from(subject, TOPIC, clusters.followers(subject, TOPIC)[0]) == records


def test_a_certificate_must_name_the_advertised_peer_host(lone, keys):
    lone.found()
    lone.start(*peer_tls(keys, "peers/elsewhere"))
    assert "127.0.0.1" in refusal(lone)


def test_the_clients_authority_cannot_also_be_the_peers(lone, keys):
    lone.found()
    files = {"cert": "own.pem", "key": "own.key", "client-ca": "ca.pem"}
    for_clients = [f"--tls-{flag}={keys / 'peers' / name}" for flag, name in files.items()]
    lone.start(*peer_tls(keys), "--listen", "mtls://127.0.0.1:0", *for_clients)
    line = refusal(lone)
    assert "peers/ca.pem" in line and "--tls-client-ca has the same authority" in line

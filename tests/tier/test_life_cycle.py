"""A topic's whole life in a real bucket, and what an operator is told about a wrong one."""

import contextlib
import os
import socket
import socketserver
import threading

import pytest

from s3_server import BUCKET

# Each segment is an upload of several parts.
SETTINGS = ["-c", "segment.bytes=12000000", "-c", "local.retention.ms=0"]


def lines(count):
    return [f"key-{number}:{number:01000}" for number in range(count)]


def fill(broker, count):
    broker.run("topic", "create", "t", "-p", "2", *SETTINGS)
    broker.run("produce", "t", "-K", ":", stdin="\n".join(lines(count)))


def is_remote(broker):
    return all(it["local_bytes"] == it["tier_lag_offsets"] == 0 for it in broker.partitions("t"))


def check(broker, count):
    assert sorted(broker.run("consume", "t", "-K", ":", "-e").splitlines()) == sorted(lines(count))
    assert f"{77:01000}" in broker.run("find", "t", "--key", "key-77")


@pytest.mark.parametrize("scheme", ["s3", "file"])
def test_records_move_to_the_bucket_come_back_from_it_and_are_deleted(
    scheme, serve, s3, work, prefix, until
):
    tier = ["--tier", f"s3://{BUCKET}/{prefix}" if scheme == "s3" else f"file://{work}/{prefix}"]

    def keys(ending):
        # Unlike rglob, os.walk passes over a directory that the broker removes meanwhile.
        walk = os.walk(work / prefix)
        files = (os.path.relpath(f"{at}/{it}", work) for at, _, names in walk for it in names)
        found = (it for it in [*s3.keys(prefix), *files] if not it.endswith("/.lock"))
        return sorted(it for it in found if it.endswith(ending))

    first = serve("first", *tier)
    fill(first, 30_000)
    until(lambda: is_remote(first) and list(work.glob("first/logs/*/uploaded/*")))
    until(lambda: not list(work.glob("first/logs/*/[cw]*/*.keys")))
    assert len(keys(".object")) >= 3 and keys(".keys")
    assert sum(it["remote_bytes"] for it in first.partitions("t")) > 30_000_000
    assert "UPLOAD LAG" in first.run("topic", "describe", "t")
    assert len(list(work.glob("first/logs/*/*.segment"))) == 1
    check(first, 30_000)
    first.kill()

    assert "belongs to another cluster" in serve("second", *tier, fails=True)
    assert "needs an empty --data-dir" in serve("first", *tier, "--restore", fails=True)
    second = serve("second", *tier, "--restore")
    assert is_remote(second)
    check(second, 30_000)
    assert "has taken it over" in serve("first", *tier, fails=True)

    second.run("topic", "alter", "t", "-c", "retention.ms=1")
    until(lambda: not keys(".object") and not keys(".keys"))
    second.run("topic", "delete", "t")
    # The backup's objects go minutes later, which the simulator tests.
    rest = [f"{prefix}/metadata", f"{prefix}/owner"]
    until(lambda: [it for it in keys("") if not it.startswith(f"{prefix}/backup/")] == rest)
    second.process.terminate()
    assert second.process.wait(30) == 0 and "ERROR" not in second.log(), second.log()


class Gate(socketserver.ThreadingTCPServer):
    """Passes connections on to a port, or answers 503 while it is shut."""

    daemon_threads = True
    is_shut = False

    def finish_request(self, client, _):
        with socket.create_connection(("127.0.0.1", self.port)) as server:
            threading.Thread(target=self.relay, args=(server, client), daemon=True).start()
            self.relay(client, server, self.refusal)

    refusal = b"HTTP/1.1 503 Slow Down\r\nconnection: close\r\ncontent-length: 0\r\n\r\n"

    def relay(self, source, sink, refusal=None):
        with contextlib.suppress(OSError):
            while data := source.recv(1 << 16):
                if refusal and self.is_shut:
                    return source.sendall(refusal)
                sink.sendall(data)


def test_a_store_that_answers_503_costs_nothing_but_time(serve, s3, prefix, until):
    with Gate(("127.0.0.1", 0), None) as gate:
        gate.port = s3.port
        threading.Thread(target=gate.serve_forever, daemon=True).start()
        endpoint = f"http://127.0.0.1:{gate.server_address[1]}"
        broker = serve("data", "--tier", f"s3://{BUCKET}/{prefix}", AWS_ENDPOINT_URL=endpoint)
        gate.is_shut = True
        fill(broker, 15_000)
        until(lambda: "503" in broker.log() and "tried again" in broker.log())
        check(broker, 15_000)
        gate.is_shut = False
        until(lambda: is_remote(broker))

        broker.kill()
        gate.is_shut = True
        broker = serve("data", "--tier", f"s3://{BUCKET}/{prefix}", AWS_ENDPOINT_URL=endpoint)
        assert "keeps trying" in broker.log()
        answer = broker.call("find", "t", "--key", "key-77")
        assert answer.returncode == 1 and "object store does not answer" in answer.stderr
        gate.is_shut = False
        until(lambda: broker.call("find", "t", "--key", "key-77").returncode == 0)
        check(broker, 15_000)
        gate.shutdown()


def test_a_start_names_what_is_wrong_with_its_bucket(serve, s3, prefix):
    tier = ["--tier", f"s3://{BUCKET}/{prefix}"]
    assert "NoSuchBucket" in serve("data", "--tier", "s3://missing", fails=True)
    assert "no broker has uploaded" in serve("data", *tier, "--restore", fails=True)
    wrong = [
        ({"AWS_ACCESS_KEY_ID": None, "AWS_SECRET_ACCESS_KEY": None}, "there are no credentials"),
        ({"AWS_ACCESS_KEY_ID": "id\r"}, "a space or a line break"),
        ({"AWS_ENDPOINT_URL": f"127.0.0.1:{s3.port}"}, "no http or https URL"),
    ]
    # moto takes any key.
    wrong += [({"AWS_SECRET_ACCESS_KEY": "wrong"}, "SignatureDoesNotMatch")] * s3.is_minio
    for env, words in wrong:
        assert words in serve("data", *tier, fails=True, **env)
    assert s3.keys(prefix) == []


def test_the_tier_settings_are_only_kept_without_a_tier_and_must_fit_the_others(serve, work):
    def refusal(broker, *settings):
        flags = [word for setting in settings for word in ("-c", setting)]
        return broker.call("topic", "create", "t", *flags).stderr

    plain, tiered = serve("plain"), serve("tiered", "--tier", f"file://{work}/tier")
    remote = "remote.storage.enable=true"
    for broker in [plain, tiered]:
        said = broker.run("topic", "create", "u", "-c", remote, "-c", "local.retention.bytes=0")
        assert ("Without effect" in said) == (broker is plain)
    assert "must not exceed" in refusal(tiered, remote, "retention.ms=5", "local.retention.ms=6")
    assert "stays on the local" in refusal(
        tiered, "cleanup.policy=compact", "remote.storage.enable=true"
    )
    for broker, default in [(plain, "false"), (tiered, "true")]:
        assert refusal(broker) == ""
        rows = [line.split() for line in broker.run("topic", "describe", "t", "--all").splitlines()]
        assert ["remote.storage.enable", default, "default"] in rows

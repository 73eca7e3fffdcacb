"""A bucket that throttles, falls silent or hangs, and one that is reached through a proxy."""

import collections
import contextlib
import http.client
import http.server
import os
import signal
import socket
import threading
import urllib.parse

import pytest
from test_life_cycle import check, fill, is_remote

from s3_server import BUCKET

PROMPTLY_S = 20


class Relay(http.server.BaseHTTPRequestHandler):
    """Passes a request on to the S3 server, unless the proxy's `fault` names another fate."""

    def relay(self):
        body = self.rfile.read(int(self.headers.get("content-length", 0)))
        url = urllib.parse.urlsplit(self.path)
        target = f"{url.path}?{url.query}".rstrip("?")
        with self.server.lock:
            self.server.tries[self.command, target] += 1
            fault = self.server.fault(self.command, target, self.server.tries[self.command, target])
        if fault == "silence":
            return self.rfile.read()
        if isinstance(fault, int):
            return self.answer(fault, [("content-length", "0")], b"")
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", self.server.port)) as s3:
            s3.request(self.command, target, body, dict(self.headers))
            reply = s3.getresponse()
            body = reply.read()
        unwanted = ("connection", "content-length", "transfer-encoding")
        headers = [it for it in reply.getheaders() if it[0].lower() not in unwanted]
        headers.append(("content-length", str(len(body))))
        self.answer(reply.status, headers, body[: len(body) // 2] if fault == "cut" else body)

    do_GET = do_PUT = do_POST = do_DELETE = relay

    def answer(self, status, headers, body):
        self.send_response_only(status)
        for header in headers:
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@pytest.fixture
def proxy(s3):
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Relay) as server:
        server.port, server.url = s3.port, f"http://127.0.0.1:{server.server_address[1]}"
        server.lock, server.tries = threading.Lock(), collections.Counter()
        server.fault = lambda method, target, tries: None
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def tier(prefix):
    return ["--tier", f"s3://{BUCKET}/{prefix}"]


def lists_uploads(method, target):
    return method == "GET" and "uploads=" in target


def test_a_part_that_is_throttled_and_then_times_out_does_not_discard_its_upload(
    serve, proxy, tier, until
):
    def fault(method, target, tries):
        if "partNumber=2" in target and tries <= 5:
            return 503 if tries < 5 else "silence"

    proxy.fault = fault
    broker = serve("data", *tier, AWS_ENDPOINT_URL=proxy.url, AWS_TIMEOUT="5s")
    fill(broker, 15_000)
    until(lambda: is_remote(broker) or "local copies stay" in broker.log())
    assert "local copies stay" not in broker.log()
    assert max(tries for (_, target), tries in proxy.tries.items() if "partNumber=2" in target) >= 6
    check(broker, 15_000)


def test_a_restore_outlasts_throttling_silence_and_replies_that_are_cut_short(
    serve, proxy, tier, until
):
    first = serve("first", *tier)
    fill(first, 2000)
    until(lambda: is_remote(first))
    first.kill()
    fates = {"/owner": ["silence"] * 2, ".object": ["cut", *[503] * 4, "silence"]}

    def fault(method, target, _):
        return next((left.pop() for key, left in fates.items() if left and key in target), None)

    proxy.fault = fault
    second = serve("second", *tier, "--restore", AWS_ENDPOINT_URL=proxy.url, AWS_TIMEOUT="2s")
    assert not any(fates.values())
    check(second, 2000)


def test_every_request_goes_through_the_proxy(serve, proxy, tier):
    # The port is ours and nothing listens on it, so only the proxy leads to the bucket.
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        endpoint = f"http://127.0.0.1:{closed.getsockname()[1]}"
        serve("data", *tier, AWS_ENDPOINT_URL=endpoint, AWS_PROXY_URL=proxy.url)
    assert any(lists_uploads(*request) for request in proxy.tries)


def test_uploads_go_on_although_the_unfinished_ones_cannot_be_listed(serve, proxy, tier, until):
    proxy.fault = lambda method, target, _: 500 if lists_uploads(method, target) else None
    broker = serve("data", *tier, AWS_ENDPOINT_URL=proxy.url)
    fill(broker, 100)
    until(lambda: is_remote(broker))
    assert broker.log().count("unfinished uploads") == 1


@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_interrupts_a_restore_that_can_then_be_run_again(stop, serve, proxy, tier, until):
    first = serve("first", *tier)
    fill(first, 100)
    until(lambda: is_remote(first))
    first.kill()
    proxy.fault = lambda method, target, _: "silence" if ".object" in target else None
    env = {"AWS_ENDPOINT_URL": proxy.url, "AWS_TIMEOUT": "1h"}
    second = serve("second", *tier, "--restore", waits=False, **env)
    until(lambda: any(".object" in target for _, target in list(proxy.tries)))
    second.process.send_signal(stop)
    assert second.process.wait(PROMPTLY_S) == 0
    check(serve("second", *tier, "--restore"), 100)


def test_sigterm_ends_a_broker_and_a_start_whose_directory_hangs(serve, work, until):
    tier, owner = ["--tier", f"file://{work}/tier"], work / "tier" / "owner"

    def writing_end():
        """It opens only once the broker reads the pipe, and that read then hangs."""
        with contextlib.suppress(OSError):
            return open(os.open(owner, os.O_WRONLY | os.O_NONBLOCK), "wb")

    def terminate(broker):
        with until(writing_end):
            broker.process.terminate()
            assert broker.process.wait(PROMPTLY_S) == 0

    broker = serve("data", *tier)
    os.mkfifo(work / "pipe")
    os.link(owner, work / "owner")
    os.replace(work / "pipe", owner)
    fill(broker, 100)
    terminate(broker)
    assert "everything is synced" in broker.log()
    terminate(serve("data", *tier, waits=False))
    os.replace(work / "owner", owner)
    check(serve("data", *tier), 100)

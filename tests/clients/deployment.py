"""What the stock clients' tests run against: one node, or three with KEELMQ_TEST_NODES=3.

Either has `address` and `nodes`, and `kill` and `start` for all of its processes at once.
"""

import contextlib
import json
import os
import subprocess

import server
from broker import HOST, reserved_port
from groups import wait_until
from raw import PATIENCE_S
from server import ANY_PORT, BINARY, Server

NODES = int(os.environ.get("KEELMQ_TEST_NODES", "1"))
assert NODES in (1, 3), "KEELMQ_TEST_NODES is 1 or 3"


def keelmq(address, *arguments, login=None):
    """The output of a command. `login` has its variables for TLS and SASL."""
    command = [BINARY, *arguments, "--broker", address]
    return subprocess.check_output(command, env=login or {}, text=True, timeout=2 * PATIENCE_S)


def spread_changes(deployed, login=None):
    """Returns once every node has each change of the metadata that any has acknowledged. A node
    that acknowledges a change has all the earlier ones, so each is given one without effect."""
    for node in deployed.nodes if len(deployed.nodes) > 1 else []:
        quota = f"producer_byte_rate={node.process.pid}"
        keelmq(node.address, "quota", "set", "--for-client", "nobody", quota, login=login)


class ThreeNodes:
    """They have one, two and three shards. Clients are given one that is not the founder."""

    def __init__(self, directory, addresses, peers, scheme, flags, login):
        self.nodes = [Server(directory / f"node-{n}", shards=n) for n in (1, 2, 3)]
        self.addresses, self.peers, self.scheme, self.login = addresses, peers, scheme, login
        self.flags = ["--join", ",".join(peers), *flags]
        self.flags += [] if "--memory" in flags else ["--memory", "192MiB"]

    @property
    def address(self):
        return self.nodes[1].address

    def found(self):
        for node in self.nodes:
            node.data.parent.mkdir()
        command = [BINARY, "cluster", "init", "--data-dir", self.nodes[0].data]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        self.start(self.addresses[1])

    def start(self, address):
        """With `ANY_PORT` every node takes a new port, and otherwise its first one."""
        for node, own, peer in zip(self.nodes, self.addresses, self.peers, strict=True):
            listener = self.scheme + (ANY_PORT if address == ANY_PORT else own)
            node.launch(listener, [*self.flags, "--peer-listen", peer])
        for node in self.nodes:
            node.address = node.await_listener()
        wait_until(lambda: all(map(self._is_healthy, self.nodes)), "the cluster is whole")

    def _is_healthy(self, node):
        status = json.loads(keelmq(node.address, "cluster", "status", "--json", login=self.login))
        up = {it["address"] for it in status["nodes"] if it["is_up"]}
        is_whole = up == {it.address for it in self.nodes}
        return is_whole and status["metadata_leader"] and not status["ailing_partitions"]

    def kill(self):
        for node in self.nodes:
            node.kill()


@contextlib.contextmanager
def three_nodes(scheme="", flags=(), login=None):
    with server.scratch() as directory, contextlib.ExitStack() as stack:
        ports = [f"{HOST}:{stack.enter_context(reserved_port())}" for _ in range(6)]
        deployed = ThreeNodes(directory, ports[:3], ports[3:], scheme, flags, login)
        for node in deployed.nodes:
            stack.callback(node.discard)
        try:
            deployed.found()
            yield deployed
            for node in deployed.nodes:
                node.stop()
        finally:
            print(logs(deployed))


def logs(deployed):
    """The end of each node's log."""
    started = [node.log for node in deployed.nodes if node.process]
    return "\n".join(f"==== {log.parent.name}\n{log.read_text()[-5000:]}" for log in started)


def running(scheme="", flags=(), login=None):
    """A context with new data. The nodes must stop cleanly at its end."""
    if NODES == 1:
        return server.running(scheme + ANY_PORT, flags)
    return three_nodes(scheme, flags, login)

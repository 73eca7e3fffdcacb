"""A network of the script's own, in which links between nodes can be cut.

The script moves into a new network namespace, which has the clients and routes between one further
namespace for each node. None of them has a name or a way out, and they end with the script. A cut
is a rule in that router: it drops packets silently, and never affects a client.
"""

import contextlib
import ctypes
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import tools
from cluster import Site
from tools import Failure

CLONE_NEWUSER, CLONE_NEWNET = 0x1000_0000, 0x4000_0000
OWN_NAMESPACE = "/proc/self/ns/net"
KAFKA_PORT, HTTP_PORT, PEER_PORT = 9092, 9644, 9093


@dataclass(frozen=True)
class Cut:
    """Drops what `source` sends to `target`."""

    source: Site
    target: Site
    # Connections that `target` has made then go on working. Otherwise they get no replies.
    spares_replies: bool = False

    def rule(self) -> str:
        ports = f" ipproto tcp dport {self.target.peer_port}" if self.spares_replies else ""
        return f"from {self.source.host} to {self.target.host}{ports} blackhole"


class Network:
    def __init__(self, nodes: int) -> None:
        """The process must not have started a thread yet. It never leaves the new network."""
        tools.require("nsenter", "install util-linux")
        os.environ["PATH"] += ":/usr/sbin:/sbin"
        tools.require("ip", "install iproute2")
        _leave_the_host()
        Path("/proc/sys/net/ipv4/ip_forward").write_text("1")
        _configure(["link set lo up"])
        self.sites = [_add_site(number) for number in range(1, nodes + 1)]

    @contextlib.contextmanager
    def cut(self, cuts: Sequence[Cut]) -> Iterator[None]:
        _configure([f"rule add {cut.rule()}" for cut in cuts])
        try:
            yield
        finally:
            _configure([f"rule delete {cut.rule()}" for cut in cuts])


def _leave_the_host() -> None:
    user, group = os.geteuid(), os.getegid()
    try:
        _call("unshare", CLONE_NEWNET)
    except PermissionError:
        try:
            _call("unshare", CLONE_NEWUSER | CLONE_NEWNET)
            Path("/proc/self/setgroups").write_text("deny")
            Path("/proc/self/uid_map").write_text(f"0 {user} 1")
            Path("/proc/self/gid_map").write_text(f"0 {group} 1")
        except OSError as error:
            remedy = "allow unprivileged user namespaces, or run it with sudo -E"
            raise Failure(f"cannot make a network namespace: {error}; {remedy}") from None


def _add_site(number: int) -> Site:
    with open(OWN_NAMESPACE) as router:
        _call("unshare", CLONE_NEWNET)
        # This descriptor is never closed, and keeps the namespace while its node is down.
        namespace = f"/proc/{os.getpid()}/fd/{os.open(OWN_NAMESPACE, os.O_RDONLY)}"
        _call("setns", router.fileno(), CLONE_NEWNET)
    link, gateway, host = f"node{number}", f"10.0.{number}.1", f"10.0.{number}.2"
    wrapper = ("nsenter", f"--net={namespace}")
    pair = f"link add name {link} type veth peer name uplink netns {namespace}"
    _configure([pair, f"address add {gateway}/24 dev {link}", f"link set dev {link} up"])
    inside = ["link set lo up", f"address add {host}/24 dev uplink", "link set dev uplink up"]
    _configure([*inside, f"route add default via {gateway}"], wrapper)
    return Site(host, KAFKA_PORT, HTTP_PORT, PEER_PORT, wrapper)


def _configure(lines: Sequence[str], wrapper: Sequence[str] = ()) -> None:
    tools.output("ip", [*wrapper, "ip", "-batch", "-"], "\n".join(lines) + "\n")


def _call(function: str, *arguments: int) -> None:
    """Python has these two only from 3.12 on."""
    if getattr(ctypes.CDLL(None, use_errno=True), function)(*arguments) != 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))

"""The commands and variables in packaging/ make a cluster. Each node gets a loopback address of its
own in place of a container, and a directory in place of its volumes."""

import contextlib
import os
import re
import socket
import subprocess

import pytest
import yaml

import clusters
from broker import PATIENCE_S
from groups import wait_until
from secured import ADMIN_PASSWORD, admin_login, issue
from server import BINARY
from tools import ROOT

pytestmark = pytest.mark.own_cluster

# No other run of the tests has these addresses, so the files' own ports are free there.
HOSTS = [f"127.{1 + os.getpid() // 256 % 250}.{os.getpid() % 256}.{it}" for it in (1, 2, 3)]


def load(name):
    return list(yaml.safe_load_all((ROOT / "packaging" / name).read_text()))


@contextlib.contextmanager
def nodes(names):
    """Yields a directory for /etc/keelmq, and a function that starts a command as one node."""
    with clusters.scratch() as root, contextlib.ExitStack() as stack:

        def start(place, arguments, variables):
            def localize(text):
                for name, host in zip(names, HOSTS, strict=True):
                    text = text.replace(f"{name}:", f"{host}:")
                text = text.replace("0.0.0.0", HOSTS[place]).replace("/etc/keelmq", str(root))
                return text.replace("/var/lib/keelmq", f"{root}/{place}").replace("2GiB", "96MiB")

            own = {"KEELMQ_DATA_DIR": "/var/lib/keelmq", "KEELMQ_HTTP": "0.0.0.0:9644"} | variables
            environment = clusters.NO_VARIABLES | {name: localize(it) for name, it in own.items()}
            process = subprocess.Popen([BINARY, *map(localize, arguments)], env=environment)
            stack.callback(process.wait)
            stack.callback(process.kill)
            return process

        yield root, start


def use(address, login):
    def run(*arguments, **options):
        command = [BINARY, *arguments, "-b", address]
        options |= {"env": clusters.NO_VARIABLES | login, "timeout": PATIENCE_S}
        return subprocess.run(command, capture_output=True, text=True, **options).stdout

    wait_until(
        lambda: run("cluster", "status").count(" up ") == 3, "three nodes are up", PATIENCE_S
    )
    run("topic", "create", "orders", check=True)
    run("produce", "orders", input="hello\n", check=True)
    assert re.search(r"1 in all, 0 without a leader", run("cluster", "status"))


def test_the_compose_file_makes_a_cluster():
    services = load("compose.yaml")[0]["services"]
    init = services.pop("init")
    assert init["volumes"] == services["node1"]["volumes"]
    with nodes(list(services)) as (_, start):
        assert start(0, init["command"], {}).wait(PATIENCE_S) == 0
        for place, service in enumerate(services.values()):
            variables = service["environment"]
            published = variables["KEELMQ_ADVERTISE"].split(",")[1]
            assert service["ports"] == [f"{published}:9093"]
            start(place, ["serve"], variables)
        use(f"{HOSTS[2]}:9092", {})


def test_the_stateful_set_makes_a_cluster():
    (claim, job), (*_, stateful_set) = load("kubernetes/init.yaml"), load("kubernetes/keelmq.yaml")
    (template,) = stateful_set["spec"]["volumeClaimTemplates"]
    assert (claim["metadata"]["name"], claim["spec"]) == ("data-keelmq-0", template["spec"])
    (init,), (container,) = (
        it["spec"]["template"]["spec"]["containers"] for it in (job, stateful_set)
    )
    with nodes([f"keelmq-{it}.$(DOMAIN)" for it in range(3)]) as (etc, start):
        for secret in ("clients", "peers"):
            (directory := etc / secret).mkdir()
            issue(directory, "ca", "basicConstraints=critical,CA:TRUE", "keyUsage=keyCertSign")
            issue(directory, "tls", "subjectAltName=" + ",".join(f"IP:{it}" for it in HOSTS))
            for name in ("ca", "tls"):
                (directory / f"{name}.crt").symlink_to(f"{name}.pem")
        (etc / "admin").mkdir()
        (etc / "admin/password").write_text(ADMIN_PASSWORD)
        assert start(0, init["args"], {}).wait(PATIENCE_S) == 0
        for place in range(3):
            start(place, [it.replace("$(POD)", f"keelmq-{place}") for it in container["args"]], {})
        use(f"sasl_ssl://{HOSTS[2]}:9093", admin_login(etc / "clients"))
        socket.create_connection((HOSTS[0], container["readinessProbe"]["httpGet"]["port"])).close()

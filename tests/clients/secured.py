"""A broker with a SASL_SSL port and a port for client certificates, all made by `openssl`."""

import contextlib
import subprocess
import tempfile
from pathlib import Path

import deployment
import server

ADMIN, ADMIN_PASSWORD = "admin", "the administrator's"


def issue(directory, name, *extensions):
    """Writes NAME.pem and NAME.key. The one named "ca" signs itself, and then the others."""
    command = ["openssl", "req", "-x509", "-config", "/dev/null", "-days", "2", "-noenc"]
    command += ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-subj", f"/CN={name}"]
    command += ["-keyout", f"{name}.key", "-out", f"{name}.pem"]
    if name != "ca":
        command += ["-CA", "ca.pem", "-CAkey", "ca.key"]
    # Python's strict verification wants the identifiers.
    for extension in ["subjectKeyIdentifier=hash", "authorityKeyIdentifier=keyid", *extensions]:
        command += ["-addext", extension]
    subprocess.run(command, cwd=directory, check=True, capture_output=True)


def admin_login(directory):
    return {
        "KEELMQ_CA_FILE": str(directory / "ca.pem"),
        "KEELMQ_USER": ADMIN,
        "KEELMQ_PASSWORD": ADMIN_PASSWORD,
    }


class Secured:
    """Gives each client's settings for each way in."""

    def __init__(self, directory, deployed):
        self.directory, self.deployed, self.sasl_address = directory, deployed, deployed.address
        self.mtls_address = deployed.nodes[-1].await_listener(r" \(mtls\)")

    def confluent(self, user, password=None, mechanism="SCRAM-SHA-256"):
        """Without a password, the user shows a certificate."""
        settings = {"ssl.ca.location": self._file("ca.pem"), "log_level": 0}
        if password is None:
            return settings | {
                "bootstrap.servers": self.mtls_address,
                "security.protocol": "SSL",
                "ssl.certificate.location": self._file(f"{user}.pem"),
                "ssl.key.location": self._file(f"{user}.key"),
            }
        return settings | {
            "bootstrap.servers": self.sasl_address,
            "security.protocol": "SASL_SSL",
            "sasl.mechanism": mechanism,
            "sasl.username": user,
            "sasl.password": password,
        }

    def kafka_python(self, user, password=None, mechanism="SCRAM-SHA-256"):
        settings = {"ssl_cafile": self._file("ca.pem")}
        if password is None:
            return settings | {
                "bootstrap_servers": self.mtls_address,
                "security_protocol": "SSL",
                "ssl_certfile": self._file(f"{user}.pem"),
                "ssl_keyfile": self._file(f"{user}.key"),
            }
        return settings | {
            "bootstrap_servers": self.sasl_address,
            "security_protocol": "SASL_SSL",
            "sasl_mechanism": mechanism,
            "sasl_plain_username": user,
            "sasl_plain_password": password,
        }

    def keelmq(self, *arguments, new_password=""):
        """Runs a command as the administrator, and returns its output."""
        login = admin_login(self.directory) | {"KEELMQ_NEW_PASSWORD": new_password}
        return deployment.keelmq(self.sasl_address, *arguments, login=login)

    def spread_changes(self):
        deployment.spread_changes(self.deployed, admin_login(self.directory))

    def _file(self, name):
        return str(self.directory / name)


@contextlib.contextmanager
def running(deploy=deployment.running):
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        issue(directory, "ca", "basicConstraints=critical,CA:TRUE", "keyUsage=keyCertSign")
        issue(directory, "broker", "subjectAltName=IP:127.0.0.1")
        (directory / "password").write_text(ADMIN_PASSWORD + "\n")
        flags = ["--listen", f"mtls://{server.ANY_PORT}", "--tls-client-ca", directory / "ca.pem"]
        flags += ["--tls-cert", directory / "broker.pem", "--tls-key", directory / "broker.key"]
        flags += ["--admin", ADMIN, "--admin-password-file", directory / "password"]
        # Its journals then take little time to make.
        flags += ["--memory", "96MiB"]
        with deploy("sasl_ssl://", flags, admin_login(directory)) as started:
            yield Secured(directory, started)
            assert not any(ADMIN_PASSWORD in node.log.read_text() for node in started.nodes)

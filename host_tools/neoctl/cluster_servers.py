"""Makes the folder that each server of a broker cluster runs from: its configuration and certificates."""

from collections.abc import Sequence
from datetime import UTC, datetime
from importlib.resources import files
from ipaddress import ip_address
from pathlib import Path
from string import Template

from cryptography import x509
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.serialization import Encoding
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from agent_neo.identity.keys import Key
from agent_neo.identity.keystore import save_key
from agent_neo.mesh.settings import Address
from agent_neo.mesh.transports.uplink import SERVER_NAME
from agent_neo.runtime.durable import write_file
from neoctl.enrolment import OWNER_CERTIFICATE
from neoctl.fleet import Fleet

_ROUTES_NAME = "agent-neo cluster routes"


def route_of(server: Address) -> Address:
    """Where the other servers reach it."""
    return Address(server.host, server.port + 1)


def furnish_servers(fleet: Fleet, owner: Key, servers: Sequence[Address], out: Path) -> list[Path]:
    template = Template(files("neoctl").joinpath("nats.conf").read_text())
    routes = ", ".join(f'"nats-route://{route_of(server)}"' for server in servers)
    route_key = Key.generate()
    hosts = x509.SubjectAlternativeName(dict.fromkeys(_named(server.host) for server in servers))
    route_certificate = _issue(route_key, _ROUTES_NAME, route_key, _ROUTES_NAME, hosts)
    folders = [out / f"server-{number}" for number in range(1, len(servers) + 1)]
    for server, folder in zip(servers, folders, strict=True):
        key, bound = Key.generate(), _bound(server)
        chain = server_certificate(owner, key) + (fleet.folder / OWNER_CERTIFICATE).read_bytes()
        save_key(folder / "server-key.pem", key)
        write_file(folder / "server.pem", chain)
        save_key(folder / "route-key.pem", route_key)
        write_file(folder / "route.pem", route_certificate)
        write_file(folder / "fleet.pem", fleet.credentials.root_file.read_bytes())
        text = template.substitute(name=folder.name, mqtt=bound, route=route_of(bound), routes=routes)
        write_file(folder / "nats.conf", text.encode())
    return folders


def server_certificate(owner: Key, server: Key) -> bytes:
    """It cannot dial a member, being for servers only, nor answer as one, since it names no DID."""
    usage = x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH])
    return _issue(owner, owner.did, server, SERVER_NAME, usage)


def _issue(issuer: Key, issuer_name: str, subject: Key, name: str, purpose: x509.ExtensionType) -> bytes:
    signer = Ed25519PrivateKey.from_private_bytes(issuer.seed)
    return (
        x509.CertificateBuilder()
        .issuer_name(x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, issuer_name)]))
        .subject_name(x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, name)]))
        .public_key(Ed25519PrivateKey.from_private_bytes(subject.seed).public_key())
        .serial_number(x509.random_serial_number())
        .not_valid_before(datetime(1970, 1, 1, tzinfo=UTC))  # a node cannot trust its clock
        .not_valid_after(datetime(9999, 12, 31, tzinfo=UTC))
        .add_extension(x509.BasicConstraints(False, None), critical=True)
        .add_extension(x509.AuthorityKeyIdentifier.from_issuer_public_key(signer.public_key()), False)
        .add_extension(purpose, critical=False)
        .sign(signer, algorithm=None)
        .public_bytes(Encoding.PEM)
    )


def _named(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ip_address(host))
    except ValueError:
        return x509.DNSName(host)


def _bound(server: Address) -> Address:
    """A public address may be a name, or a router's, so it is not the server's to bind."""
    return server if server.is_loopback else Address("0.0.0.0", server.port)

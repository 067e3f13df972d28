"""Issues the certificates behind mutual TLS: fleet root, then owner, then host or node. Hosts only."""

from datetime import UTC, datetime

from cryptography import x509
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey
from cryptography.hazmat.primitives.serialization import Encoding
from cryptography.x509.oid import NameOID

from agent_neo.identity.keys import Key, public_key_of

# A node cannot trust its clock, so certificates never expire. Membership revokes them.
_ALWAYS = (datetime(1970, 1, 1, tzinfo=UTC), datetime(9999, 12, 31, 23, 59, 59, tzinfo=UTC))


def root_certificate(founder: Key) -> bytes:
    root = _root_key(founder)
    return _issue(root, root.did, authorities_below=1)


def owner_certificate(founder: Key, owner: str) -> bytes:
    return _issue(_root_key(founder), owner, authorities_below=0)


def machine_certificate(owner: Key, machine: str) -> bytes:
    return _issue(owner, machine, authorities_below=None)


def _root_key(founder: Key) -> Key:
    """Derived, so that the founder has one secret to keep."""
    return founder.derive("fleet root certificate")


def _issue(issuer: Key, subject: str, authorities_below: int | None) -> bytes:
    signer = Ed25519PrivateKey.from_private_bytes(issuer.seed)
    public_key = Ed25519PublicKey.from_public_bytes(public_key_of(subject))
    is_authority = authorities_below is not None
    usage = x509.KeyUsage(
        digital_signature=not is_authority,
        key_cert_sign=is_authority,
        content_commitment=False,
        key_encipherment=False,
        data_encipherment=False,
        key_agreement=False,
        crl_sign=False,
        encipher_only=False,
        decipher_only=False,
    )
    return (
        x509.CertificateBuilder()
        .issuer_name(_name(issuer.did))
        .subject_name(_name(subject))
        .public_key(public_key)
        .serial_number(x509.random_serial_number())
        .not_valid_before(_ALWAYS[0])
        .not_valid_after(_ALWAYS[1])
        .add_extension(x509.BasicConstraints(is_authority, authorities_below), critical=True)
        .add_extension(usage, critical=True)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(public_key), critical=False)
        .add_extension(x509.AuthorityKeyIdentifier.from_issuer_public_key(signer.public_key()), False)
        .sign(signer, algorithm=None)
        .public_bytes(Encoding.PEM)
    )


def _name(did: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, did)])

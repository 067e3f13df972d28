import hashlib
import subprocess
import sys

import pytest
from Crypto.Protocol.DH import import_x25519_private_key
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey
from cryptography.hazmat.primitives.ciphers.aead import ChaCha20Poly1305
from hypothesis import given
from hypothesis import strategies as st
from msgspec import structs

from agent_neo.identity.keys import did_of
from agent_neo.identity.sealing import GROWTH_BYTES, Opened, SealedKey, hpke_context, seal
from agent_neo.runtime.codec import encode
from agent_neo.runtime.errors import Invalid
from tests.ledger.history import did, key


def opened(envelope, name, context=b"context"):
    (sealed_key,) = (one for one in envelope.keys if one.reader == did(name))
    return Opened(envelope, context, key(name), sealed_key)


def flipped(data, bit):
    return (int.from_bytes(data) ^ 1 << bit % (8 * len(data))).to_bytes(len(data))


def test_suite_opens_the_vector_of_rfc_9180_appendix_a_2_1():
    secret = bytes.fromhex("8057991eef8f1f1af18f4a9491d16a1ce333f695d4db8e38da75975c4478e0fb")
    enc = bytes.fromhex("1afa08d3dec047a643885163f1180476fa7ddb54c6a8029ea33f95796bf2ac4a")
    ciphertext = bytes.fromhex(
        "1c5250d8034ec2b784ba2cfd69dbdb8af406cfe3ff938e131f0def8c8b60b4db21993c62ce81883d2dd1b51a28"
    )
    receiver = hpke_context(import_x25519_private_key(secret), b"Ode on a Grecian Urn", enc)
    assert receiver.unseal(ciphertext, b"Count-0") == b"Beauty is truth, truth beauty"


def test_another_library_opens_an_envelope_as_the_docs_describe_it():
    hpke = pytest.importorskip("cryptography.hazmat.primitives.hpke")
    envelope = seal(b"hello", b"context", [did("ada")])

    bound = encode((b"context", [did("ada")], envelope.key_hash, envelope.ciphertext))
    info = b"agent-neo/1/envelope\0" + hashlib.sha256(bound).digest()
    private = X25519PrivateKey.from_private_bytes(hashlib.sha512(key("ada").seed).digest()[:32])
    suite = hpke.Suite(hpke.KEM.X25519, hpke.KDF.HKDF_SHA256, hpke.AEAD.CHACHA20_POLY1305)
    secret = suite.decrypt(envelope.keys[0].sealed, private, info)
    padded = ChaCha20Poly1305(secret).decrypt(bytes(12), envelope.ciphertext, None)
    assert padded == b"hello\x80".ljust(128, b"\0")
    assert envelope.key_hash == hashlib.sha256(b"agent-neo/1/envelope key\0" + secret).digest()

    other_key = SealedKey(did("ada"), suite.encrypt(bytes(32), private.public_key(), info))
    with pytest.raises(Invalid, match="not the envelope's"):
        Opened(envelope, b"context", key("ada"), other_key)


@given(st.binary(max_size=300), st.binary(), st.sets(st.sampled_from(["ada", "bob", "cy"]), min_size=1))
def test_every_reader_opens_it_and_nobody_else(plaintext, context, names):
    envelope = seal(plaintext, context, map(did, names))
    assert {opened(envelope, name, context).plaintext for name in names} == {plaintext}
    assert len(envelope.ciphertext) <= len(plaintext) + GROWTH_BYTES
    with pytest.raises(Invalid):
        Opened(envelope, context, key("eve"), envelope.keys[0])


@given(st.sampled_from(["context", "ciphertext", "key_hash", "sealed"]), st.integers(0, 2000))
def test_any_changed_bit_keeps_it_shut(part, bit):
    envelope, context = seal(b"hello", b"context", [did("ada")]), b"context"
    if part == "context":
        context = flipped(context, bit)
    elif part == "sealed":
        keys = (SealedKey(did("ada"), flipped(envelope.keys[0].sealed, bit)),)
        envelope = structs.replace(envelope, keys=keys)
    else:
        envelope = structs.replace(envelope, **{part: flipped(getattr(envelope, part), bit)})
    with pytest.raises(Invalid):
        opened(envelope, "ada", context)


@pytest.mark.parametrize("sealed", [b"", bytes(31), bytes(32), bytes(80), b"\x01" + bytes(79), b"\xff" * 80])
def test_short_or_low_order_key_is_refused(sealed):
    with pytest.raises(Invalid):
        Opened(seal(b"hello", b"", [did("ada")]), b"", key("ada"), SealedKey(did("ada"), sealed))


def test_dropping_a_reader_keeps_it_shut():
    envelope = seal(b"hello", b"context", [did("ada"), did("bob")])
    keys = tuple(one for one in envelope.keys if one.reader == did("ada"))
    with pytest.raises(Invalid):
        opened(structs.replace(envelope, keys=keys), "ada")


def test_reader_lets_another_in():
    envelope = seal(b"hello", b"context", [did("ada")])
    added = opened(envelope, "ada").key_for(did("bob"))
    assert Opened(envelope, b"context", key("bob"), added).plaintext == b"hello"


def test_short_texts_look_alike_and_none_repeats():
    sealed = [seal(text, b"", [did("ada")]).ciphertext for text in (b"yes", b"no", b"no")]
    assert len(set(sealed)) == 3 and len(set(map(len, sealed))) == 1


def test_nothing_is_sealed_for_a_weak_key():
    with pytest.raises(Invalid, match="enroll it anew"):
        seal(b"hello", b"", [did_of(bytes(32))])


def test_pycryptodome_is_not_imported_until_something_is_sealed():
    imports = "agent_neo.node, agent_neo.catalogue, agent_neo.mail.mailbox"
    source = f"import sys, {imports}; print('Crypto' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", source], text=True) == "False\n"

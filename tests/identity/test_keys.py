import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec import Struct, structs

from agent_neo.identity.keys import Key, did_of, public_key_of, verify
from agent_neo.identity.signed import Signed
from agent_neo.runtime.errors import Invalid

ADA, BOB = Key(b"a" * 32), Key(b"b" * 32)


class Reading(Struct):
    celsius: int


@pytest.mark.parametrize(
    ("seed", "did"),
    [  # the Ed25519 test vectors of the did:key method
        (0, "did:key:z6MkiTBz1ymuepAQ4HEHYSF1H8quG5GLVVQR3djdX3mDooWp"),
        (1, "did:key:z6MkjchhfUsD6mmvni8mCdXHw216Xrm9bQe2mBH1P5RDjVJG"),
        (2, "did:key:z6MknGc3ocHs3zdPiJbnaaqDi58NGb4pk1Sp9WxWufuXSdxf"),
    ],
)
def test_did_matches_the_published_vectors(seed, did):
    assert Key(seed.to_bytes(32)).did == did


@given(st.binary(min_size=32, max_size=32))
def test_did_gives_back_its_public_key(public_key):
    assert public_key_of(did_of(public_key)) == public_key


@pytest.mark.parametrize(
    "did",
    [
        "",
        ADA.did[:-1],
        ADA.did + " ",
        ADA.did[:-1] + "0",
        ADA.did[:-1] + "é",
        ADA.did.replace("did:key", "did:web"),
        ADA.did.replace("z6Mk", "z6LS"),  # X25519
    ],
)
def test_anything_but_an_ed25519_did_key_is_refused(did):
    with pytest.raises(Invalid, match="not an Ed25519 did:key"):
        public_key_of(did)


@pytest.mark.parametrize(
    ("did", "purpose", "data"),
    [
        (BOB.did, "batch", b"data"),
        (ADA.did, "consent", b"data"),
        (ADA.did, "batch", b"date"),
        (ADA.did, "batchd", b"ata"),
    ],
)
def test_signature_is_bound_to_its_author_purpose_and_data(did, purpose, data):
    signature = ADA.sign("batch", b"data")
    verify(ADA.did, "batch", b"data", signature)
    with pytest.raises(Invalid, match="is not by"):
        verify(did, purpose, data, signature)


@pytest.mark.parametrize("length", [0, 63, 65])
def test_signature_of_the_wrong_length_is_refused(length):
    with pytest.raises(Invalid, match="no signature"):
        verify(ADA.did, "batch", b"", (ADA.sign("batch", b"") + b"\0")[:length])


def test_derived_key_depends_on_both_the_key_and_the_purpose():
    assert ADA.derive("root").did == Key(ADA.seed).derive("root").did
    assert len({ADA.did, ADA.derive("root").did, ADA.derive("other").did, BOB.derive("root").did}) == 4


def test_signed_value_opens_only_as_it_was_signed():
    signed = Signed.by(ADA, "reading", Reading(20))
    assert signed.open("reading", Reading) == Reading(20)
    with pytest.raises(Invalid):
        signed.open("receipt", Reading)
    with pytest.raises(Invalid):
        structs.replace(signed, payload=Signed.by(ADA, "reading", Reading(21)).payload).open(
            "reading", Reading
        )


def test_signed_value_with_a_field_from_a_later_release_still_opens():
    class Later(Reading):
        humidity_pct: int

    assert Signed.by(ADA, "reading", Later(20, 80)).open("reading", Reading) == Reading(20)

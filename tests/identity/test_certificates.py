import ssl
from contextlib import suppress

import pytest
from cryptography import x509

from agent_neo.identity.certificates import machine_certificate, owner_certificate, root_certificate
from agent_neo.identity.credentials import Credentials
from agent_neo.identity.keys import Key
from agent_neo.identity.peers import peer_did
from agent_neo.runtime.errors import NeoError

ADA, BOB, RIDGE, BARN = (Key(bytes([number]) * 32) for number in range(4))


def chain_of(machine, owner, founder=ADA):
    return machine_certificate(owner, machine.did) + owner_certificate(founder, owner.did)


def furnish(folder, machine, chain):
    Credentials(folder, ADA.did, "node", machine).save(chain, root_certificate(ADA))
    return Credentials.load(folder)


def handshake(client, server):
    """In memory. Returns the DID that each end sees."""
    up, down = ssl.MemoryBIO(), ssl.MemoryBIO()
    ends = (
        client.tls(server=False).wrap_bio(down, up),
        server.tls(server=True).wrap_bio(up, down, server_side=True),
    )
    for end in ends * 3:
        with suppress(ssl.SSLWantReadError):
            end.do_handshake()
    assert ends[0].version() == "TLSv1.3"
    return [peer_did(end) for end in ends]


@pytest.fixture
def ridge(tmp_path):
    return furnish(tmp_path / "ridge", RIDGE, chain_of(RIDGE, ADA))


def test_machines_of_two_owners_learn_each_others_did(ridge, tmp_path):
    barn = furnish(tmp_path / "barn", BARN, chain_of(BARN, BOB))
    assert handshake(ridge, barn) == [BARN.did, RIDGE.did]


@pytest.mark.parametrize(
    "chain",
    [
        chain_of(BARN, BOB, founder=BOB),
        machine_certificate(RIDGE, BARN.did) + chain_of(RIDGE, ADA),
        machine_certificate(BOB, BARN.did),
    ],
    ids=["another fleet", "issued by a node", "no owner's certificate"],
)
def test_chain_that_does_not_lead_through_an_owner_to_the_root_is_refused(ridge, tmp_path, chain):
    barn = furnish(tmp_path / "barn", BARN, chain)
    for client, server in [(barn, ridge), (ridge, barn)]:
        with pytest.raises(ssl.SSLCertVerificationError):
            handshake(client, server)


def test_certificates_hold_whatever_the_clock_says():
    certificates = x509.load_pem_x509_certificates(chain_of(RIDGE, ADA) + root_certificate(ADA))
    years = [(each.not_valid_before_utc.year, each.not_valid_after_utc.year) for each in certificates]
    assert years == [(1970, 9999)] * 3


def test_certificate_of_another_machine_is_named_as_unusable(tmp_path):
    with pytest.raises(NeoError, match=r"certificates in .* are unusable"):
        furnish(tmp_path, BARN, chain_of(RIDGE, ADA)).tls(server=True)

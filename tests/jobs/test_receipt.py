import hashlib
import math

import pytest
from msgspec.structs import replace

from agent_neo.identity.keys import Key
from agent_neo.identity.signed import Signed
from agent_neo.jobs.receipt import issue_receipt, open_receipt, verify_outcomes
from agent_neo.jobs.skill import Outcome, Usage
from agent_neo.runtime.codec import encode
from agent_neo.runtime.errors import Invalid

WORKER, OTHER = Key(bytes(32)), Key(b"\1" * 32)
OUTCOMES = [Outcome(label="owl"), Outcome(fault="crashed", error="boom"), Outcome(json=b"7")]
USAGE = Usage(cpu_s=0.5, wall_s=0.75, peak_bytes=1000)
SIGNED, ENCODED = issue_receipt(WORKER, "job", [4, 5, 9], OUTCOMES, USAGE, 0.25)
RECEIPT = open_receipt(SIGNED)


def with_each_byte_changed(data):
    for place in range(len(data)):
        yield data[:place] + bytes([data[place] ^ 1]) + data[place + 1 :]
    yield from (b"", data[:-1], data + b"\0")


def test_receipt_says_what_ran_what_failed_and_what_it_cost():
    verify_outcomes(RECEIPT, ENCODED)
    assert (SIGNED.author, RECEIPT.job, RECEIPT.inputs, RECEIPT.failed) == (WORKER.did, "job", [4, 5, 9], [5])
    assert (RECEIPT.usage, RECEIPT.energy_j) == (USAGE, 0.25)


@pytest.mark.parametrize("part", ["payload", "signature"])
def test_change_to_any_byte_of_a_receipt_is_refused(part):
    for changed in with_each_byte_changed(getattr(SIGNED, part)):
        with pytest.raises(Invalid):
            open_receipt(replace(SIGNED, **{part: changed}))


@pytest.mark.parametrize("author", [OTHER.did, "", "did:key:z" + "é" * 47, WORKER.did[:-1] + "0"])
def test_receipt_cannot_be_claimed_by_another(author):
    with pytest.raises(Invalid):
        open_receipt(replace(SIGNED, author=author))


def test_signature_made_for_another_purpose_is_no_receipt():
    with pytest.raises(Invalid):
        open_receipt(Signed.by(WORKER, "signal", RECEIPT))


def test_changed_or_reordered_outcomes_are_refused():
    for changed in [*with_each_byte_changed(ENCODED), encode(OUTCOMES[::-1])]:
        with pytest.raises(Invalid):
            verify_outcomes(RECEIPT, changed)


@pytest.mark.parametrize(
    "lie",
    [
        {"failed": []},
        {"failed": [4, 5]},
        {"inputs": [4, 5]},
        {"inputs": [4, 5, 9, 10]},
        {"inputs": [4, 5, 4]},
    ],
    ids=str,
)
def test_receipt_that_misstates_its_own_outcomes_is_refused(lie):
    with pytest.raises(Invalid):
        verify_outcomes(replace(RECEIPT, **lie), ENCODED)


def test_receipt_for_nothing_is_refused():
    empty = replace(RECEIPT, inputs=[], failed=[], outcomes_sha256=hashlib.sha256(encode([])).digest())
    with pytest.raises(Invalid):
        verify_outcomes(empty, encode([]))


@pytest.mark.parametrize("value", [math.nan, math.inf, -1])
@pytest.mark.parametrize("cost", ["energy_j", *Usage.__struct_fields__])
def test_receipt_with_an_impossible_cost_is_refused_though_signed(cost, value):
    change = {cost: value} if cost == "energy_j" else {"usage": replace(USAGE, **{cost: value})}
    with pytest.raises(Invalid):
        open_receipt(Signed.by(WORKER, "receipt", replace(RECEIPT, **change)))

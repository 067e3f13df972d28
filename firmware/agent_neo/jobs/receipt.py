"""A node's signed word on what it ran, what came out, and what that cost."""

import hashlib
import math
from collections.abc import Sequence

from msgspec import Struct, structs

from agent_neo.identity.keys import Key
from agent_neo.identity.signed import Signed
from agent_neo.jobs.request import Count
from agent_neo.jobs.skill import Outcome, Usage
from agent_neo.runtime.codec import decode, encode
from agent_neo.runtime.errors import Invalid


class Receipt(Struct, frozen=True):
    job: str
    inputs: list[Count]  # places in the job's input list
    failed: list[Count]
    outcomes_sha256: bytes
    usage: Usage
    energy_j: float  # estimated from the CPU time and the board's profile


def issue_receipt(
    key: Key, job: str, inputs: Sequence[int], outcomes: list[Outcome], usage: Usage, energy_j: float
) -> tuple[Signed, bytes]:
    """The receipt, and the encoded outcomes that it vouches for."""
    encoded = encode(outcomes)
    failed = [index for index, outcome in zip(inputs, outcomes, strict=True) if outcome.fault]
    receipt = Receipt(job, list(inputs), failed, hashlib.sha256(encoded).digest(), usage, energy_j)
    return Signed.by(key, "receipt", receipt), encoded


def open_receipt(signed: Signed) -> Receipt:
    receipt = signed.open("receipt", Receipt)
    if not all(0 <= cost < math.inf for cost in (receipt.energy_j, *structs.astuple(receipt.usage))):
        raise Invalid("the receipt states a cost that is negative or not a finite number")
    return receipt


def verify_outcomes(receipt: Receipt, encoded: bytes) -> None:
    outcomes = decode(encoded, list[Outcome])
    if (
        hashlib.sha256(encoded).digest() != receipt.outcomes_sha256
        or not 0 < len(outcomes) == len(receipt.inputs) == len(set(receipt.inputs))
        or receipt.failed != [i for i, outcome in zip(receipt.inputs, outcomes, strict=True) if outcome.fault]
    ):
        raise Invalid("the outcomes are not those that the receipt names")

"""What a job asks for. Its inputs travel in packs: blobs of many small inputs, or of one large one."""

import hashlib
from collections.abc import Callable, Iterable, Iterator
from typing import Annotated, Literal

from msgspec import Meta, Struct

from agent_neo.identity.signed import Signed
from agent_neo.jobs.skill import Limits, Skill
from agent_neo.runtime.limits import BLOCK_BYTES, JOB_INPUTS_MAX, LEASE_INPUTS_MAX

_MSGPACK_HEADER_BYTES = 5

Count = Annotated[int, Meta(ge=0, le=JOB_INPUTS_MAX)]


class Request(Struct, frozen=True, omit_defaults=True):
    nonce: bytes  # the same work asked for twice is two jobs
    skill: Skill
    limits: Limits
    inputs: str  # CID of the `InputList`
    count: Count
    input_bytes: Annotated[int, Meta(ge=0)]
    only_on: str | None = None
    force: bool = False  # the owner overrides the brain
    duty: str = ""  # the one whose files these are
    expires_ms: int | None = None  # by its coordinator's clock

    @property
    def traffic_bytes(self) -> int:
        return self.skill.code_bytes + self.input_bytes

    @property
    def skill_blobs(self) -> list[str]:
        return [self.skill.code, *filter(None, [self.skill.labels])]


class Pack(Struct, frozen=True, array_like=True):
    cid: str  # of a msgpack list of the inputs' bytes
    count: Annotated[int, Meta(ge=1, le=LEASE_INPUTS_MAX)]


class PackList(Struct, frozen=True):
    """The part of an `InputList` that a coordinator reads."""

    version: Literal[1]
    packs: list[Pack]


class InputList(PackList, frozen=True):
    names: list[str]  # of the packed inputs, in order
    unusable: list[tuple[str, str]]  # the files that could not be packed, and why


def grouped[T](
    items: Iterable[T], size_of: Callable[[T], int], count_max: int, bytes_max: int
) -> Iterator[list[T]]:
    """In order. An item that is too large for any group has one to itself."""
    group: list[T] = []
    group_bytes = 0
    for item in items:
        if group and (len(group) == count_max or group_bytes + size_of(item) > bytes_max):
            yield group
            group, group_bytes = [], 0
        group.append(item)
        group_bytes += size_of(item)
    if group:
        yield group


def in_packs[T](inputs: Iterable[T], size_of: Callable[[T], int]) -> Iterator[list[T]]:
    room_bytes = BLOCK_BYTES - _MSGPACK_HEADER_BYTES
    return grouped(inputs, lambda one: size_of(one) + _MSGPACK_HEADER_BYTES, LEASE_INPUTS_MAX, room_bytes)


def job_id(request: Signed) -> str:
    return hashlib.sha256(request.author.encode() + request.payload).hexdigest()[:16]


def open_request(signed: Signed) -> Request:
    return signed.open("job request", Request)

"""Signals: messages outside the logs, and the packets that carry them from link to link."""

from enum import IntEnum
from functools import lru_cache
from hashlib import sha256
from typing import Annotated, ClassVar, Protocol

from msgspec import Meta, Raw, Struct

from agent_neo.identity.signed import Signed
from agent_neo.ledger.record import LogId
from agent_neo.runtime.codec import encode
from agent_neo.runtime.limits import HOPS_MAX, LOGS_MAX

#: A node's DID. A host adds "/" and a session, because several commands may run on one key at once.
Peer = Annotated[str, Meta(max_length=80)]
Session = Annotated[str, Meta(pattern=r"\A[0-9a-f]{0,16}\Z")]
Route = Annotated[tuple[Peer, ...], Meta(max_length=HOPS_MAX)]

TAG_BYTES = 8
#: Stands for a node's status or for a log, in a seventh of the bytes.
Tag = Annotated[bytes, Meta(min_length=TAG_BYTES, max_length=TAG_BYTES)]


def peer_of(did: str, session: str) -> Peer:
    return f"{did}/{session}" if session else did


def did_of_peer(peer: Peer) -> str:
    return peer.partition("/")[0]


def is_guest(peer: Peer) -> bool:
    return "/" in peer


@lru_cache(LOGS_MAX)
def tag_of(subject: str | LogId) -> Tag:
    return sha256(encode(subject)).digest()[:TAG_BYTES]


class Lane(IntEnum):
    """Each overtakes those after it, and keeps its own order."""

    URGENT = 0
    PROMPT = 1
    BULK = 2


class Message(Struct, frozen=True, omit_defaults=True):
    """The content of one kind of signal."""

    kind: ClassVar[str]
    lane: ClassVar[Lane] = Lane.PROMPT
    #: Whether a neighbour that shows a certificate of the fleet, but is not yet known here, may send it.
    from_newcomers: ClassVar[bool] = False


class Send(Protocol):
    def __call__(
        self, to: Peer, message: Message, lane: Lane | None = None, patience_s: float = 0.0
    ) -> None: ...


class Near(Struct, frozen=True, array_like=True, tag=0, gc=False):
    """For the neighbour itself. The link vouches for the sender, so it needs no signature."""

    kind: str
    body: Raw


class Signal(Struct, frozen=True, array_like=True):
    session: Session
    boot: int
    number: int  # counts the sender's signals since that boot
    to: Peer
    to_boot: int  # so that it is worthless once the addressee has restarted, and forgotten what it saw
    is_sealed: bool
    content: bytes  # a `Near`


class Directed(Struct, frozen=True, array_like=True, tag=1):
    signal: Signed
    lane: Lane
    ahead: Route  # the peers still to pass, the addressee last
    behind: Route  # the relays passed, which is the way back


Packet = Near | Directed

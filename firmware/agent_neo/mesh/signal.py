"""Signals: signed messages outside the logs, and the packets that carry them from link to link."""

from typing import Annotated, ClassVar

from msgspec import Meta, Struct

from agent_neo.identity.signed import Signed
from agent_neo.ledger.spans import Seq
from agent_neo.runtime.limits import HOPS_MAX

#: A node's DID. A host adds "/" and a session, because several commands may run on one key at once.
Peer = Annotated[str, Meta(max_length=80)]
Session = Annotated[str, Meta(pattern=r"\A[0-9a-f]{0,16}\Z")]
Route = Annotated[tuple[Peer, ...], Meta(max_length=HOPS_MAX)]


def peer_of(did: str, session: str) -> Peer:
    return f"{did}/{session}" if session else did


def did_of_peer(peer: Peer) -> str:
    return peer.partition("/")[0]


class Message(Struct, frozen=True, omit_defaults=True):
    """The content of one kind of signal."""

    kind: ClassVar[str]
    #: Whether a neighbour that shows a certificate of the fleet, but is not yet known here, may send it.
    from_newcomers: ClassVar[bool] = False


class Signal(Struct, frozen=True, array_like=True):
    session: Session
    to: Peer
    kind: str
    body: bytes


class Status(Struct, frozen=True, array_like=True):
    """What a node tells the whole fleet about itself."""

    version: Seq
    links: tuple[Peer, ...]  # the nodes that it has a link to
    report: bytes  # for the layers above


class Directed(Struct, frozen=True, array_like=True, tag=0):
    signal: Signed
    ahead: Route  # the peers still to pass, the addressee last
    behind: Route  # the relays passed, which is the way back


class Statuses(Struct, frozen=True, array_like=True, tag=1):
    statuses: list[Signed]
    send_yours: bool = False


Packet = Directed | Statuses

"""Tells an owner's host how a node's links are doing just now."""

from collections.abc import Iterator

from msgspec import Struct

from agent_neo.feature import Feature, Services
from agent_neo.housekeeping.allowance import Allowance, Metered
from agent_neo.mesh.mesh import Mesh
from agent_neo.mesh.signal import Message, Peer, is_guest


class LinksWanted(Message, frozen=True):
    kind = "links.wanted"


class LinkState(Struct, frozen=True):
    peer: str
    via: str
    in_tree: bool
    rtt_ms: float | None
    loss: float
    metered: bool
    carries: str
    sent_bytes: int
    received_bytes: int
    backlog_bytes: int


class LinkReport(Message, frozen=True):
    kind = "links.report"

    links: list[LinkState]
    duplicates: int
    dropped: int
    metered: Metered


def links_feature(services: Services, allowance: Allowance) -> Feature:
    mesh = services.mesh

    def answer(host: Peer, _: LinksWanted) -> None:
        mesh.send(
            host, LinkReport(list(_states(mesh)), mesh.duplicates, mesh.links.dropped, allowance.usage())
        )

    def faults() -> Iterator[str]:
        for did, (for_s, why) in mesh.links.conduct.cut_off().items():
            yield f"It has cut off {mesh.name_of(did)} for {for_s / 60:.0f} minutes: {why}."

    return Feature(signals={LinksWanted: answer}, faults=faults)


def _states(mesh: Mesh) -> Iterator[LinkState]:
    for peer, link in mesh.neighbours.items():
        if not is_guest(peer):
            rtt_ms = None if link.flow.rtt_s is None else round(link.flow.rtt_s * 1000, 1)
            yield LinkState(
                *(
                    mesh.name_of(peer),
                    link.channel.via,
                    peer in mesh.tree.eager,
                    rtt_ms,
                    round(link.flow.loss, 2),
                ),
                *(link.is_metered, link.carries.name.lower()),
                *(link.sent_bytes, link.received_bytes, link.backlog_bytes),
            )

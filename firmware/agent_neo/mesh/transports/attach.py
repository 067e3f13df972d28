"""Gives a mesh its real transports."""

from typing import NamedTuple

from agent_neo.identity.credentials import Credentials
from agent_neo.ledger.settings import Settings
from agent_neo.mesh.mesh import Mesh
from agent_neo.mesh.transports.addresses import AddressBook
from agent_neo.mesh.transports.cluster import Cluster
from agent_neo.mesh.transports.direct import Direct
from agent_neo.mesh.transports.discovery import Discovery
from agent_neo.runtime.scheduler import Scheduler


class Transports(NamedTuple):
    direct: Direct
    cluster: Cluster
    discovery: Discovery


def attach_transports(
    credentials: Credentials, mesh: Mesh, settings: Settings, scheduler: Scheduler
) -> Transports:
    book = AddressBook(mesh, settings)
    direct = Direct(credentials, mesh.session, book, mesh.links)
    cluster = Cluster(credentials, mesh, settings, scheduler)
    discovery = Discovery(mesh, settings, book, scheduler)
    book.expects_more = discovery.expects_addresses
    mesh.linking.transports += [direct, cluster]  # in the order in which they are tried
    mesh.watchers += [cluster.review, discovery.review]
    return Transports(direct, cluster, discovery)

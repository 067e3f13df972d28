"""Gives a mesh its real transports."""

from agent_neo.identity.credentials import Credentials
from agent_neo.ledger.settings import Settings
from agent_neo.mesh.mesh import Mesh
from agent_neo.mesh.transports.addresses import AddressBook
from agent_neo.mesh.transports.direct import Direct


def attach_transports(credentials: Credentials, mesh: Mesh, settings: Settings) -> Direct:
    direct = Direct(credentials, mesh.session, AddressBook(mesh, settings), mesh.links)
    mesh.linking.transports.append(direct)
    return direct

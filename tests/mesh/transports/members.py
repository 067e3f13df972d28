"""Credentials of one fleet, with no ledger behind them."""

from agent_neo.identity.certificates import machine_certificate, owner_certificate, root_certificate
from agent_neo.identity.credentials import Credentials
from agent_neo.identity.keys import Key
from neoctl.cluster_servers import server_certificate

FOUNDER = Key(bytes(32))


def member(folder, role="node", *, is_server=False, founder=FOUNDER):
    key = Key.generate()
    made = Credentials(folder / key.did[-8:], FOUNDER.did, role, key)
    own = server_certificate(founder, key) if is_server else machine_certificate(founder, key.did)
    made.save(own + owner_certificate(founder, founder.did), root_certificate(FOUNDER))
    return made

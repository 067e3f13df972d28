"""`neoctl cluster`."""

from pathlib import Path
from typing import Annotated

import typer

from agent_neo.mesh.settings import CLUSTER
from agent_neo.runtime.errors import BadInput
from neoctl.fleet import open_fleet
from neoctl.inputs import shown
from neoctl.options import FleetOption, JsonOption
from neoctl.passphrase import existing_passphrase
from neoctl.printing import print_json, say

app = typer.Typer()


@app.command()
def cluster(
    servers: Annotated[list[str], typer.Argument(metavar="HOST[:PORT]...", help="Three servers or more.")],
    out: Annotated[Path, typer.Option(metavar="DIR", help="Where to put a folder for each server.")],
    as_json: JsonOption = False,
    fleet: FleetOption = None,
) -> None:
    """Write the configuration and certificates of a NATS cluster. Needs the owner's passphrase.

    The fleet connects to each server's PORT, 8883 by default, and the other servers to the port after it.

    Example: neoctl cluster a.example.org b.example.org c.example.org --out cluster
    """
    from neoctl import cluster_servers, enrolment

    addresses = CLUSTER.parse(CLUSTER.checked(",".join(servers)))
    if len(addresses) < 3:
        raise BadInput(
            "A cluster survives the loss of a server only if it has three. Name three different ones."
        )
    for address in addresses:
        if (route := cluster_servers.route_of(address)) in addresses or route.port > 65535:
            raise BadInput(
                f"{address} also needs port {route.port}, for the other servers. Choose another port."
            )
    with open_fleet(fleet) as opened:
        enrolment.require_unused(out)
        owner = enrolment.unlock(opened, existing_passphrase)
        folders = dict(
            zip(addresses, cluster_servers.furnish_servers(opened, owner, addresses, out), strict=True)
        )
    setting = ",".join(map(str, addresses))
    if as_json:
        made = [{"address": str(address), "folder": shown(folder)} for address, folder in folders.items()]
        print_json({"cluster": setting, "servers": made})
    for address, folder in folders.items():
        say(f"Move {folder} to {address.host}, and in it run `nats-server -c nats.conf`.")
    say(f"Then: `neoctl config set cluster {setting}`.")

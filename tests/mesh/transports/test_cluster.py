import asyncio
import os
import re
import signal
import ssl

import pytest

from agent_neo.identity.credentials import Credentials
from agent_neo.mesh.settings import CLUSTER
from agent_neo.mesh.transports.mqtt import MqttConnection
from agent_neo.mesh.transports.tls import connect_tls
from agent_neo.mesh.transports.uplink import SERVER_NAME
from neoctl import enrolment
from neoctl.fleet import open_fleet
from neoctl.session import open_session
from tests.mesh.transports.servers import Servers
from tests.rig import PASSPHRASE, eventually

pytestmark = [pytest.mark.slow, pytest.mark.timeout(300)]

NODES = ("a", "b", "c")


@pytest.fixture
def servers(rig):
    with Servers(rig) as made:
        made.start(*made.folders)
        rig.ctl("config", "set", "cluster", made.setting)
        yield made


def server_of(rig, name):
    changes = re.findall(r"(Joined|Lost) the cluster at (\S+)", (rig.state(name) / "neod.log").read_text())
    return changes[-1][1] if changes and changes[-1][0] == "Joined" else None


def start(rig, *names):
    rig.add(*names, listens=False)
    rig.start(*names, wait=False)
    eventually(lambda: all(server_of(rig, name) for name in names), 90)


def is_whole(rig):
    return all(len(node["links"]) == len(NODES) - 1 for node in rig.status().values())


def floors_held(rig, name):
    changes = (record["body"] for record in rig.records(name, "setting.changed"))
    return sorted(change["value"] for change in changes if change["name"] == "battery_floor_pct")


def test_jobs_and_settings_get_through_before_and_after_a_server_in_use_is_killed(rig, servers):
    start(rig, *NODES)
    eventually(lambda: is_whole(rig))
    assert {link["via"] for link in rig.json("links", "a")["links"]} == {"cluster"}
    sizes = {"small": 1, "large": 3_000_000}
    inputs = rig.inputs({name: os.urandom(size) for name, size in sizes.items()})
    skill = rig.skill("def run(data): return len(data)")

    def run_on(node):
        results = rig.run(skill, inputs, "--on", node)
        assert {name: result["output"] for name, result in results.items()} == sizes

    run_on("a")
    rig.ctl("config", "set", "battery_floor_pct", "11")
    eventually(lambda: all(floors_held(rig, name) == ["11"] for name in NODES))

    dead = server_of(rig, "a")
    servers.kill(dead)
    rig.ctl("config", "set", "battery_floor_pct", "12")  # while the others choose a leader
    eventually(lambda: all(server_of(rig, name) not in (None, dead) for name in NODES), 60)
    eventually(lambda: is_whole(rig), 60)
    run_on("a")
    rig.ctl("config", "set", "battery_floor_pct", "13")
    eventually(lambda: all(floors_held(rig, name) == ["11", "12", "13"] for name in NODES))

    receipts = rig.records("a", "job.receipt")
    collected = rig.ctl("ledger", "export", "--kind", "job.receipt").stdout.splitlines()
    assert len(collected) == len(receipts) >= 2
    for name in NODES:
        rig.ctl("ledger", "verify", "--state", rig.state(name))


def test_node_leaves_a_server_that_has_frozen_without_closing_anything(rig, servers):
    start(rig, *NODES)
    eventually(lambda: is_whole(rig))
    frozen = server_of(rig, "a")
    servers.processes[frozen].send_signal(signal.SIGSTOP)
    eventually(lambda: all(server_of(rig, name) not in (None, frozen) for name in NODES), 120)
    eventually(lambda: is_whole(rig), 90)


def test_host_links_to_few_nodes_and_sees_them_all(rig, servers):
    names = [f"n{number}" for number in range(6)]
    start(rig, *names)
    eventually(lambda: all(len(node["links"]) >= 3 for node in rig.status().values()), 60)

    async def links_of_a_host():
        with open_fleet(rig.folder) as fleet:
            async with open_session(fleet) as session:
                return len(session.mesh.neighbours), len(session.mesh.reachable)

    links, reachable = asyncio.run(links_of_a_host())
    assert links <= 3 and reachable == 6


def test_servers_let_in_the_fleet_only_and_keep_it_off_their_routes(rig, servers, tmp_path):
    server = CLUSTER.parse(servers.setting)[0]
    start(rig, "a")  # by then the cluster takes clients
    enrolment.found_fleet(tmp_path / "other", "owner", PASSPHRASE)

    async def joins(context):
        mqtt = MqttConnection(await connect_tls(context, server, SERVER_NAME), print, lambda: None)
        try:
            await mqtt.start("neo/test")
            return True
        except OSError:
            return False
        finally:
            mqtt.close()

    async def route_answers(context):
        reader, writer = await asyncio.open_connection(server.host, server.port + 1)
        await reader.readline()
        context.verify_mode = ssl.CERT_NONE
        try:
            await writer.start_tls(context)
            return bool(await reader.read(1))
        except OSError:
            return False
        finally:
            writer.close()

    member, stranger = (Credentials.load(f).tls(server=False) for f in (rig.folder, tmp_path / "other"))
    stranger.load_verify_locations(rig.folder / "root.pem")
    assert asyncio.run(joins(member))
    assert not asyncio.run(joins(stranger))
    assert not asyncio.run(route_answers(member))


def test_status_names_each_server_when_none_runs(rig):
    with Servers(rig) as servers:
        rig.ctl("config", "set", "cluster", servers.setting)
        rig.add("a", listens=False)
        reason = rig.status()["a"]["reason"]
    assert all(f"{address}: nothing listens there" in reason for address in servers.folders)


@pytest.mark.parametrize(
    ("servers", "advice"),
    [("a b a", "Name three"), ("a:1 a:2 b", "also needs port 2"), ("a b c/d", "HOST:PORT")],
)
def test_servers_that_cannot_form_a_cluster_are_refused(rig, servers, advice):
    out = rig.scratch / "cluster"
    assert advice in rig.ctl("cluster", *servers.split(), "--out", out, status=2).stderr
    assert not out.exists()

import time

import pytest

from agent_neo.mesh.joining import SEARCH_S
from agent_neo.mesh.settings import MDNS
from agent_neo.mesh.transports.discovery import FIRST_ANSWER_S
from tests.mesh.transports.lan import HOST, Lan
from tests.rig import eventually

pytestmark = pytest.mark.slow


@pytest.fixture
def lan(tmp_path):
    with Lan(tmp_path) as made:
        yield made


def links(lan):
    return {name: node["links"] for name, node in lan.status().items()}


def test_m6_node_that_lost_power_returns_at_another_address_and_is_listed_once(lan):
    lan.add_at("a", "10.77.0.1")
    lan.add_at("b", "10.77.0.2")
    lan.start("a", "b")
    eventually(lambda: links(lan) == {"a": ["b"], "b": ["a"]})
    lan.ctl("config", "set", "peers", "b", "--node", "b")  # so that `a` has to find it

    lan.move("b", None)  # first, so that nothing says goodbye
    lan.kill("b")
    eventually(lambda: "Lost the link to b" in lan.log("a"), 60)
    assert lan.status()["b"]["reason"] == "not in reach (no answer by mDNS)"
    job = (lan.skill("def run(data): return len(data)"), lan.inputs({f"{n}": b"x" * n for n in range(1, 7)}))
    assert {result["node"] for result in lan.run(*job).values()} == {"a"}

    lan.move("b", "10.77.0.99")
    lan.start("b")
    eventually(lambda: links(lan) == {"a": ["b"], "b": ["a"]}, 15)
    assert [node["name"] for node in lan.json("status")["nodes"]] == ["a", "b"]


def test_starting_node_waits_for_mdns_before_it_decides_that_it_is_alone(lan):
    lan.add_at("a", "10.77.0.1")
    lan.add_at("b", "10.77.0.2")
    lan.start("a")
    source = f"""
import asyncio
from contextlib import closing
from pathlib import Path
from agent_neo.feature import Services
from agent_neo.identity.credentials import Credentials
from agent_neo.ledger.ledger import Ledger
from agent_neo.ledger.settings import Settings
from agent_neo.mesh import joining
from agent_neo.mesh.transports.attach import attach_transports
from agent_neo.runtime.clock import SystemClock

async def main():
    node, settings, clock = Credentials.load(Path("{lan.state("b")}")), Settings(), SystemClock()
    with closing(Ledger(node.folder, node.founder, clock)) as ledger:
        ledger.attach(settings)
        services = Services(node, ledger, settings, clock, as_guest=False)
        attach_transports(node, services.mesh, settings, services.scheduler)
        asyncio.get_running_loop().call_later(0.2, services.mesh.start)  # as after its broker has started
        await joining.find_nodes(services.mesh)
        print(len(services.mesh.neighbours))
        await services.close()

asyncio.run(main())
"""
    assert lan.python("b", source) == 1


def test_address_that_appears_or_changes_after_the_start_is_followed(lan):
    lan.add_at("a", None)
    lan.start("a", wait=False)
    eventually(lambda: "Listening" in lan.log("a"))
    assert lan.status()["a"]["state"] == "overdue"
    for ip in ("10.77.0.1", "10.77.0.2"):
        lan.move("a", ip)
        eventually(lambda: lan.status()["a"]["state"] == "active", 15)


def test_node_whose_fixed_address_is_out_of_date_is_found_by_the_first_command(lan):
    lan.add_at("a", "10.77.0.1", address="10.77.0.200:9000")
    lan.start("a", wait=False)
    eventually(lambda: "Listening" in lan.log("a"))
    time.sleep(2)
    assert lan.status()["a"]["state"] == "active"


def test_announcements_name_nobody_and_a_whole_fleet_falls_silent(lan):
    packets = lan.listen()
    lan.add_at("ridge", "10.77.0.1")
    lan.add_at("valley", "10.77.0.2")
    lan.start("ridge", "valley")
    eventually(lambda: links(lan) == {"ridge": ["valley"], "valley": ["ridge"]})
    time.sleep(3)
    heard = packets()
    assert any(b"_agent-neo" in packet for packet in heard)
    dids = [lan.owner.did, lan.credentials("ridge").key.did, lan.credentials("valley").key.did]
    for secret in ["ridge", "valley", "did:", *(did[-8:] for did in dids)]:
        assert not any(secret.lower().encode() in packet.lower() for packet in heard)
    time.sleep(20)
    assert packets() == heard


def test_with_mdns_off_none_is_sent_and_fixed_addresses_work(lan):
    packets = lan.listen()
    lan.set_offline(MDNS, "false")
    lan.add_at("a", "10.77.0.1", address="10.77.0.1")
    lan.add_at("b", "10.77.0.2")
    assert "mdns is off" in lan.status()["b"]["reason"]
    lan.start("a")
    lan.start("b")
    assert links(lan) == {"a": ["b"], "b": ["a"]}
    assert packets() == []


def test_fleet_on_loopback_or_without_addresses_sends_no_mdns(lan):
    packets = lan.listen()
    lan.add_at("a", "10.77.0.1", address="127.0.0.1:9000")
    lan.add_at("b", "10.77.0.2", address="")
    lan.start("a", "b", wait=False)
    eventually(lambda: "Listening" in lan.log("a") and "Starting" in lan.log("b"))
    assert "nothing listens" in lan.status()["a"]["reason"]
    time.sleep(1)
    assert packets() == []


def test_host_waits_for_answers_only_while_a_node_is_missing(lan):
    source = f"""
import asyncio, time
from pathlib import Path
from agent_neo.mesh import joining
from neoctl.fleet import open_fleet
from neoctl.session import open_session

async def main():
    with open_fleet(Path("{lan.folder}")) as fleet:
        async with open_session(fleet, offline=True) as session:
            import agent_neo.mesh.transports.mdns
            began_s = time.monotonic()
            session.mesh.start()
            await joining.find_nodes(session.mesh)
            print([time.monotonic() - began_s, len(session.mesh.neighbours)])

asyncio.run(main())
"""
    lan.add_at("a", "10.77.0.1")
    waited_s, found = lan.python(HOST, source)
    assert FIRST_ANSWER_S <= waited_s < SEARCH_S / 3 and not found
    lan.start("a")
    trials = [lan.python(HOST, source) for _ in range(3)]
    print(trials)
    assert min(trials)[0] < FIRST_ANSWER_S / 2 and all(found for _, found in trials)


def test_announced_address_outside_our_networks_is_ignored(lan):
    source = """
import asyncio, json
from ipaddress import IPv4Interface
from agent_neo.mesh.transports.mdns import Mdns, local_networks

async def main():
    heard = set()
    listener = Mdns(local_networks(), lambda alias, address: heard.add(f"{alias} {address}"))
    speaker = Mdns(local_networks(), lambda *_: None)
    speaker._networks = [*local_networks(), IPv4Interface("192.0.2.1/24"), IPv4Interface("127.0.0.1/8")]
    await listener.start()
    await speaker.announce("someone", 9000)
    print(json.dumps(sorted(heard)))

asyncio.run(main())
"""
    assert lan.python(HOST, source) == ["someone 10.77.0.250:9000"]

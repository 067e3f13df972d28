"""Who can reach whom, on both brokers."""

import asyncio
import ssl
from contextlib import closing, suppress
from dataclasses import replace

import pytest

from agent_neo.hardware.simulated import press_simulated_button
from agent_neo.identity import certificates
from agent_neo.identity.credentials import Credentials
from agent_neo.identity.keys import Key
from agent_neo.mesh.settings import Address
from agent_neo.mesh.transports import topics
from agent_neo.mesh.transports.mqtt import MqttConnection
from agent_neo.mesh.transports.tls import connect_tls
from neoctl import enrolment, sample
from tests.rig import PASSPHRASE, eventually, json_lines

CLIENT = "eavesdropp1"


def test_records_jobs_and_journals_cross_nodes_that_are_not_neighbours(rig_on_each_broker):
    rig = rig_on_each_broker
    rig.add("near", peers="middle")
    rig.add("middle", peers="near")
    rig.add("far", peers="middle", listens=False)
    rig.start("near", "middle", "far")
    assert rig.status()["far"]["links"] == ["middle"]
    assert f"with the {rig.broker} broker" in rig.ctl("logs", "middle").stdout

    rig.ctl("pause", "far")
    assert rig.status()["far"]["state"] == "paused"
    rig.ctl("resume", "far")
    results = rig.run(sample.MODEL, sample.IMAGES, "--on", "far")

    assert {result["node"] for result in results.values()} == {"far"}
    receipts = json_lines(rig.ctl("ledger", "export", "--kind", "job.receipt").stdout)
    assert sum(receipt["body"]["inputs"] for receipt in receipts) == 24
    eventually(lambda: rig.records("middle", "job.receipt"))  # its one neighbour keeps its journal
    assert not rig.records("near", "job.receipt")
    rig.ctl("config", "set", "keep_all", "yes", "--node", "near")
    eventually(lambda: rig.records("near", "job.receipt"))


async def eavesdrop(context, address, node, did, key, subscription, stir):
    """What a client hears in a second, while it keeps greeting the node as `did`."""
    heard, hello = [], CLIENT.encode() + b" "
    connection = await connect_tls(context, address, node)
    mqtt = MqttConnection(connection, lambda topic, frame: heard.append(frame), lambda: None, CLIENT)
    try:
        async with asyncio.timeout(10):
            await mqtt.start(subscription)
        await asyncio.to_thread(stir)
        for _ in range(5):
            mqtt.publish(topics.hello(did), hello + b" " + key.sign("hello", node.encode() + hello))
            await asyncio.sleep(0.1)
    finally:
        mqtt.close()
    return heard


def listen_as(rig, context, key, did=None, subscription=None, stir=lambda: None):
    node = rig.credentials("a").key.did
    return asyncio.run(
        eavesdrop(
            context, rig.address("a"), node, did or key.did, key, subscription or topics.down(CLIENT), stir
        )
    )


def test_stranger_cannot_connect_and_a_member_cannot_pass_for_another(rig_on_each_broker):
    rig = rig_on_each_broker
    rig.add("a", "b", "c")
    rig.start("a")
    b, c = rig.credentials("b"), rig.credentials("c")
    assert b"W" in listen_as(rig, b.tls(server=False), b.key)

    enrolment.found_fleet(rig.scratch / "other", "other", PASSPHRASE)
    stranger = Credentials.load(rig.scratch / "other").tls(server=False)
    nobody = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    nobody.check_hostname = False
    for context in (stranger, nobody):
        context.load_verify_locations(b.root_file)
        with pytest.raises((ConnectionError, ssl.SSLError)):
            listen_as(rig, context, b.key)

    assert listen_as(rig, b.tls(server=False), b.key, c.key.did) == []
    assert listen_as(rig, b.tls(server=False), b.key, c.key.did, "#", stir=rig.status) == []


def test_owner_cannot_pass_for_a_member_by_issuing_a_certificate_in_its_name(rig_on_each_broker, monkeypatch):
    rig = rig_on_each_broker
    rig.add("a", "b")
    victim, impostor = (
        rig.credentials("b"),
        replace(rig.credentials("b"), folder=rig.scratch / "x", key=Key.generate()),
    )
    name = certificates._name
    monkeypatch.setattr(
        certificates, "_name", lambda did: name(victim.key.did if did == impostor.key.did else did)
    )
    chain = (
        certificates.machine_certificate(rig.owner, impostor.key.did)
        + (rig.folder / "owner.pem").read_bytes()
    )
    impostor.save(chain, victim.root_file.read_bytes())
    rig.start("a")

    assert listen_as(rig, impostor.tls(server=False), impostor.key, victim.key.did) == []

    async def dial_the_impostor():
        server = await asyncio.start_server(lambda *_: None, "127.0.0.1", 0, ssl=impostor.tls(server=True))
        with closing(server), pytest.raises(ConnectionError, match="another node answers"):
            address = Address(*server.sockets[0].getsockname())
            await connect_tls(rig.credentials("a").tls(server=False), address, victim.key.did)

    asyncio.run(dial_the_impostor())


@pytest.mark.slow
def test_revoked_node_can_neither_publish_nor_receive(rig_on_each_broker):
    rig = rig_on_each_broker
    rig.add("a", "stolen")
    rig.start("a", "stolen")
    rig.run(sample.MODEL, sample.IMAGES, "--on", "stolen")
    stolen = rig.credentials("stolen")

    rig.ctl("revoke", "stolen", NEO_PASSPHRASE=PASSPHRASE)

    rig.ctl("proposals", "add", "a secret")
    press_simulated_button(rig.state("stolen"))
    eventually(lambda: "paused" in [r["body"]["name"] for r in rig.records("stolen", "setting")])
    rig.stop("stolen")
    rig.start("stolen", wait=False)
    eventually(lambda: (rig.state("stolen") / "neod.log").read_text().count("Listening") == 2)
    heard = []
    with suppress(ConnectionError):  # the embedded broker hangs up, and Mosquitto stays silent
        heard = listen_as(rig, stolen.tls(server=False), stolen.key)
    assert heard == []
    assert {name: node["links"] for name, node in rig.status().items()} == {"a": []}
    assert rig.records("a", "proposal") and not rig.records("stolen", "proposal")
    assert "paused" not in [record["body"]["name"] for record in rig.records("a", "setting")]
    earlier = json_lines(rig.ctl("ledger", "export", "--kind", "job.receipt").stdout)
    assert earlier and not any(record["void"] for record in earlier)


def test_node_enrolled_out_of_reach_brings_its_own_enrolment(rig_on_each_broker):
    rig = rig_on_each_broker
    rig.add("old")
    rig.start("old")
    rig.add("new")
    rig.start("new", wait=False)  # and no host connects

    eventually(lambda: "new" in [r["body"]["name"] for r in rig.records("old", "member.enrolled")])
    assert eventually(lambda: rig.status()["new"]["links"]) == ["old"]


def test_owners_share_fleet_records_but_no_journals_jobs_or_settings(rig):
    rig.add("mine")
    theirs = rig.scratch / "ada"
    secrets = {"NEO_PASSPHRASE": PASSPHRASE, "NEO_NEW_PASSPHRASE": "another"}
    rig.ctl("enroll", "ada", "--role", "owner", "--out", theirs, **secrets)
    ada = {"NEO_FLEET": str(theirs), "NEO_PASSPHRASE": "another"}
    rig.ctl("enroll", "hers", "--board", "simulated", "--out", rig.state("hers"), **ada)
    rig.start("mine", "hers", wait=False)
    eventually(lambda: rig.status().get("hers", {}).get("state") == "active")

    assert {result["node"] for result in rig.run(sample.MODEL, sample.IMAGES).values()} == {"mine"}
    proposal = rig.json("proposals", "add", "share a mast", **ada)
    rig.ctl("proposals", "vote", proposal["id"], **ada)

    assert rig.json("proposals", "vote", proposal["id"])["votes"] == 2
    assert "belongs to owner" in rig.ctl("pause", "mine", status=1, **ada).stderr
    assert not rig.ctl("ledger", "export", "--kind", "job", **ada).stdout
    assert not rig.records("hers", "job")
    rig.ctl("revoke", "ada", **secrets)
    assert list(rig.status()) == ["mine"]


@pytest.mark.slow
def test_second_host_fetches_the_results_of_a_detached_job_until_it_is_revoked(rig):
    rig.add("a")
    rig.start("a")
    rig.ctl("enroll", "tablet", "--role", "host", "--out", rig.scratch / "tablet", NEO_PASSPHRASE=PASSPHRASE)
    tablet = {"NEO_FLEET": str(rig.scratch / "tablet")}
    job = rig.json("run", sample.MODEL, sample.IMAGES, "--detach")["job"]

    assert len(json_lines(rig.ctl("jobs", "results", job, "--json", **tablet).stdout)) == 24
    assert "not on this host" in rig.ctl("enroll", "x", status=1, **tablet).stderr
    rig.ctl("revoke", "tablet", NEO_PASSPHRASE=PASSPHRASE)
    rig.ctl("pause", "a", **tablet)
    assert rig.status()["a"]["state"] == "active"

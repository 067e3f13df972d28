"""What a member says of records, blobs and files that it lacks. No node runs here."""

import asyncio
import errno
import os
import shutil
from contextlib import asynccontextmanager, closing

import pytest
from typer.testing import CliRunner

from agent_neo.blobs.cid import block_cid
from agent_neo.blobs.store import BlobStore
from agent_neo.feature import Feature, Services
from agent_neo.hardware.board import SensorSection
from agent_neo.hardware.sensors.file import FileSensor
from agent_neo.hardware.sensors.screened import Screened
from agent_neo.housekeeping.healing import Healing
from agent_neo.housekeeping.records import Incident
from agent_neo.housekeeping.retention import Retention
from agent_neo.identity.credentials import Credentials
from agent_neo.identity.signed import Signed
from agent_neo.jobs.records import Submitted
from agent_neo.jobs.request import Request
from agent_neo.jobs.skill import Limits, Skill
from agent_neo.ledger.ledger import Ledger
from agent_neo.ledger.settings import Settings
from agent_neo.ledger.spans import ALL
from agent_neo.metabolism.readings import Reading, Readings
from agent_neo.runtime.clock import SystemClock
from agent_neo.runtime.errors import DiskTrouble, NeoError
from neoctl.fleet import open_fleet
from neoctl.main import app
from tests.rig import Rig


@pytest.fixture(scope="module")
def enrolled(tmp_path_factory):
    with Rig(tmp_path_factory.mktemp("reports")) as rig:
        rig.add("a", listens=False)
        yield rig


@pytest.fixture
def host(enrolled, tmp_path):
    return shutil.copytree(enrolled.folder, tmp_path / "fleet")


@pytest.fixture
def node(host):
    return host / "nodes" / "a"


@pytest.fixture
def credentials(node):
    return Credentials.load(node)


def ledger_of(credentials):
    return closing(Ledger(credentials.folder, credentials.founder, SystemClock()))


@asynccontextmanager
async def services_of(credentials):
    with ledger_of(credentials) as ledger:
        ledger.attach(settings := Settings())
        services = Services(credentials, ledger, settings, SystemClock(), as_guest=False)
        try:
            yield services
        finally:
            await services.close()


def ctl(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


def damaged_block(folder):
    blobs = BlobStore(folder)
    cid = blobs.put(b"a model")
    (blobs.folder / cid).write_bytes(b"a mode1")
    return cid


def test_export_names_the_ranges_that_it_leaves_out_of_the_chosen_logs(host, credentials):
    with ledger_of(credentials) as ledger:
        for count in (20, 1):
            with ledger.transaction() as transaction:
                transaction.append(credentials.key, *[Reading("soil", 1)] * count)
    with open_fleet(host) as fleet, fleet.ledger.transaction() as change:
        change.receive(transaction.batches[0])

    def remarks(*options):
        return ctl("ledger", "export", "--offline", "--fleet", host, *options).stderr

    assert "records 1 to 20 not held here" in remarks("--node", "a", "--kind", "sensor")
    assert remarks("--node", "owner") == remarks("--kind", "setting") == ""


def test_verify_names_a_damaged_blob(node):
    cid = damaged_block(node)
    done = ctl("ledger", "verify", "--state", node)
    assert done.exit_code == 1 and f"{cid}: the block is damaged" in done.stdout


@pytest.mark.parametrize("name", ["key.pem", "chain.pem", "root.pem", "member.json"])
def test_verify_names_a_lost_credential_and_the_cure(node, name):
    (node / name).unlink()
    done = ctl("ledger", "verify", "--state", node)
    assert done.exit_code == 1 and f"{node / name} is missing. Starting neod" in done.stdout


@pytest.mark.parametrize(
    ("is_needed", "has_copy", "outcome"),
    [(True, True, "fetched again"), (False, False, "only a cache"), (True, False, "It is needed")],
)
def test_repair_says_what_became_of_a_damaged_block(credentials, is_needed, has_copy, outcome):
    cid = damaged_block(credentials.folder)

    async def repair(accept_loss=False):
        async with services_of(credentials) as services:
            services.plug_in(Feature(pins=lambda: [cid] * is_needed))
            if has_copy:
                services.mesh.transfer.fetch = lambda *_: asyncio.to_thread(services.blobs.put, b"a model")
            return await Healing(services).repair(accept_loss)

    first = asyncio.run(repair())
    assert [outcome in incident for incident in first.incidents if cid in incident] == [True]
    assert bool(first.missing) == (is_needed and not has_copy)
    assert asyncio.run(repair()).missing == first.missing
    assert asyncio.run(repair(accept_loss=True)).missing == asyncio.run(repair()).missing == []


@pytest.mark.parametrize(
    ("quota_mb", "is_collected", "advice"),
    [(0, False, "cannot be met"), (5, False, "ledger collect"), (5, True, "would free none")],
)
def test_collecting_is_advised_only_where_it_helps(credentials, monkeypatch, quota_mb, is_collected, advice):
    async def warnings():
        async with services_of(credentials) as services:
            ref = await services.writer.append(*[Reading("soil", 1)] * 10)
            await services.writer.upkeep(lambda scribe: scribe.seal)
            if is_collected:
                services.ledger.store.notes.add("collected", ref.log, ALL)
            monkeypatch.setattr(type(services.ledger.store), "size_bytes", 6 * 2**20)
            monkeypatch.setattr(services.mesh, "setting", lambda _: quota_mb)
            feature = Retention(services).feature()
            await feature.chores[0].run()
            return feature.faults()

    assert advice in asyncio.run(warnings())[0]


def test_vanished_ledger_is_an_incident_once(credentials):
    shutil.rmtree(credentials.folder / "ledger")
    with ledger_of(credentials) as ledger:
        assert "had vanished, and the journal with it" in ledger.incidents[0]
    with ledger_of(credentials) as ledger:
        assert ledger.incidents == []


def test_read_only_fleet_folder_can_be_read_offline(host, monkeypatch):
    (host / "ledger.lock").unlink(missing_ok=True)
    (host / "ledger.lock").mkdir()  # root may write anywhere, but cannot lock this
    monkeypatch.setattr(os, "access", lambda _, mode: mode != os.W_OK)
    for command in (["ledger", "show"], ["members"], ["jobs", "list"], ["proposals", "list"]):
        assert ctl(*command, "--offline", "--fleet", host).exit_code == 0
    with pytest.raises(NeoError, match="is read-only"):
        ctl("ledger", "show", "--fleet", host)


@pytest.mark.parametrize("recovers", [False, True])
def test_stopping_in_an_outage_records_the_held_readings_or_counts_them(
    credentials, node, monkeypatch, caplog, recovers
):
    def refuse(*_):
        raise OSError(errno.EROFS, os.strerror(errno.EROFS))

    async def live():
        (node / "sound").write_text("1")
        os.mkfifo(node / "hung")
        sensors = {
            name: Screened(name, FileSensor(node / name), SensorSection(name), SystemClock())
            for name in ("hung", "sound")
        }
        async with services_of(credentials) as services:
            feature = Readings(services, sensors, 0.4).feature()
            monkeypatch.setattr("agent_neo.runtime.durable._write_all", refuse)
            for _ in range(3):
                await feature.chores[0].run()
            if recovers:
                monkeypatch.undo()
            await feature.close()
        (node / "hung").write_text("1")

    asyncio.run(live())
    assert ("Stopping with 3 unrecorded readings" in caplog.text) != recovers
    assert ctl("ledger", "export", "--state", node, "--kind", "sensor").stdout.count("sound") == 3 * recovers


def test_outage_lasts_while_only_a_peers_records_can_be_stored(host, credentials, monkeypatch):
    def refuse(*_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with open_fleet(host) as fleet, fleet.ledger.transaction() as theirs:
        theirs.append(fleet.credentials.key, Incident("something"))
    with ledger_of(credentials) as ledger:
        monkeypatch.setattr("agent_neo.ledger.epoch.save_state", refuse)
        with pytest.raises(DiskTrouble), ledger.transaction() as transaction:
            transaction.append(credentials.key, Reading("soil", 1))
        ledger.take_fleet_logs(theirs.batches)
        assert ledger.store.held(theirs.batches[0].log).spans and ledger.trouble == "its disk is full"
        monkeypatch.undo()
        with ledger.transaction() as transaction:
            transaction.append(credentials.key, Reading("soil", 1))
        assert ledger.trouble is None


def test_host_needs_the_skill_of_an_unfinished_job(host):
    cid = damaged_block(host)
    with open_fleet(host) as fleet, fleet.ledger.transaction() as transaction:
        key = fleet.credentials.key
        request = Request(b"", Skill("python", "s.py", cid, 1), Limits(), block_cid(b"inputs"), 1, 1)
        transaction.append(key, Submitted(Signed.by(key, "job request", request)))
    with pytest.raises(NeoError, match="--accept-loss"):
        ctl("ledger", "repair", "--fleet", host)

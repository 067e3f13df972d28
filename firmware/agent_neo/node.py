"""The only place where the parts of a node are wired together."""

import asyncio
import logging
from collections.abc import Callable, Coroutine, Iterator
from contextlib import AsyncExitStack, closing
from functools import partial
from pathlib import Path
from typing import Any

from agent_neo.brain.brain import Brain
from agent_neo.carrying.visits import Visits
from agent_neo.feature import Feature, Services
from agent_neo.hardware.board import Board, salvage_board
from agent_neo.hardware.devices import open_devices
from agent_neo.hardware.machine import Machine
from agent_neo.hardware.serial import read_serial
from agent_neo.helper.client import open_machine
from agent_neo.housekeeping import clones
from agent_neo.housekeeping.allowance import Allowance
from agent_neo.housekeeping.continuity import Continuity
from agent_neo.housekeeping.healing import Healing
from agent_neo.housekeeping.link_report import links_feature
from agent_neo.housekeeping.retention import Retention
from agent_neo.housekeeping.time_kept import KeptTime
from agent_neo.housekeeping.timekeeping import Timekeeper
from agent_neo.identity.credentials import Credentials, mend_credentials
from agent_neo.jobs.adoption import Adoption
from agent_neo.jobs.book import JobBook
from agent_neo.jobs.coordinator import Coordination
from agent_neo.jobs.duty_jobs import duty_jobs
from agent_neo.jobs.inference import infer
from agent_neo.jobs.path import JobPath
from agent_neo.jobs.reputation import EqualReputation
from agent_neo.jobs.sandbox.pool import Sandbox
from agent_neo.jobs.worker import Worker
from agent_neo.ledger.ledger import Ledger
from agent_neo.ledger.settings import Settings
from agent_neo.logs import RecentLines, logs_feature
from agent_neo.mesh.transports.attach import attach_transports
from agent_neo.mesh.transports.broker import BrokerKeeper
from agent_neo.metabolism.conditions import Senses
from agent_neo.metabolism.duties.feature import Duties
from agent_neo.metabolism.metabolism import BOARD_FILE, Metabolism
from agent_neo.metabolism.notebook import Notebook, recall
from agent_neo.metabolism.readings import Readings
from agent_neo.metabolism.settings import BOARD
from agent_neo.metabolism.statement import budget_feature
from agent_neo.runtime.clock import Clock
from agent_neo.runtime.errors import BadInput
from agent_neo.runtime.scheduler import Chore
from agent_neo.update.feature import Updates
from agent_neo.update.readiness import Readiness
from agent_neo.update.running import Running
from agent_neo.update.tools import Tools

log = logging.getLogger(__name__)


async def run_node(
    folder: Path,
    clock: Clock,
    recent: RecentLines,
    stop: asyncio.Event,
    on_ready: Callable[[], None] = lambda: None,
) -> None:
    """The node sets `stop` itself when it has switched releases."""
    incidents = mend_credentials(folder)
    credentials = Credentials.load(folder)
    if credentials.role != "node":
        raise BadInput(f"{folder} is a host's fleet folder. Give the folder that `neoctl enroll` made.")
    while not stop.is_set():
        async with AsyncExitStack() as powered:
            with closing(Ledger(folder, credentials.founder, clock)) as ledger:
                ledger.report(incidents)
                incidents = []
                machine = await _run_in_one_role(credentials, ledger, clock, recent, stop, on_ready, powered)
            await _first_of(stop.wait(), machine.until_on())
    log.info("Stopped")


async def _run_in_one_role(
    credentials: Credentials,
    ledger: Ledger,
    clock: Clock,
    recent: RecentLines,
    stop: asyncio.Event,
    on_ready: Callable[[], None],
    powered: AsyncExitStack,
) -> Machine:
    """As the node, or as a clone of it, until it is stopped, that changes, or a simulated board halts."""
    credentials.require_enrolment(ledger.membership.members)
    settings = Settings()
    ledger.attach(settings)
    me = ledger.membership.members[credentials.key.did]
    board, board_faults = salvage_board(settings.get(BOARD, me), ledger.folder / BOARD_FILE)
    for fault in board_faults:
        log.error("%s", fault)
    machine = open_machine(board, ledger.folder)
    powered.push_async_callback(machine.close)
    past = await recall(ledger.folder, machine)
    serial = read_serial(board, ledger.folder)
    is_clone = partial(clones.is_clone, ledger, settings, me, serial)
    services = Services(credentials, ledger, settings, clock, as_guest=(was_clone := is_clone()))
    log.info("Starting %s, %s", me.name, me.did)

    direct = attach_transports(credentials, services.mesh, settings, services.scheduler).direct
    broker = BrokerKeeper(credentials, services.mesh, direct)
    services.mesh.watchers.append(broker.apply_revocations)
    try:
        services.plug_in(
            Feature(chores=[Chore("The broker", 2.0, broker.ensure, mends=True)], close=broker.stop)
        )
        if was_clone and serial:
            log.error("Stalled: %s.", clones.explain_clash(me.name, serial))
            clones.be_a_guest(services, serial)
        else:
            services.plug_in(
                Feature(faults=lambda: board_faults),
                *_features(services, board, machine, past, serial, recent, stop.set),
            )
        with services.scheduler.contained("The broker"):
            await broker.ensure()  # without it the node can still dial out, and say what is wrong
        services.mesh.start()
        on_ready()
        role_changes = services.mesh.until(lambda: is_clone() != was_clone, None)
        await _first_of(stop.wait(), role_changes, machine.until_off())
    finally:
        await services.close()
    return machine


async def _first_of(*waits: Coroutine[Any, Any, object]) -> None:
    tasks = map(asyncio.create_task, waits)
    for unmet in (await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED))[1]:
        unmet.cancel()


def _features(
    services: Services,
    board: Board,
    machine: Machine,
    past: tuple[Notebook, KeptTime | None],
    serial: str | None,
    recent: RecentLines,
    restart: Callable[[], None],
) -> Iterator[Feature]:
    (notebook, kept_time), folder = past, services.ledger.folder
    soon = asyncio.get_running_loop().call_soon_threadsafe

    def pressed() -> None:
        soon(lambda: metabolism.pausing.toggle())

    def held() -> None:
        soon(lambda: metabolism.sleeping.halt_by_button())

    async def close_devices() -> None:
        devices.close()

    devices = open_devices(board, folder, pressed, held, notebook.battery_pct)
    timekeeper = Timekeeper(services, devices.clock.read, kept_time)
    duties = Duties(services, machine)
    metabolism = Metabolism(services, board, Senses(devices, folder), machine, duties, timekeeper, notebook)
    clashes = clones.Clashes(services)
    sandbox = Sandbox()
    brain = Brain(services, partial(infer, services, sandbox))
    reputation = EqualReputation()
    services.mesh.linking.choosing.standing = reputation.standing
    coordination = Coordination(services, JobBook(journal_of=services.key.did), reputation)
    allowance = Allowance(services)
    adoption = Adoption(services, coordination, metabolism.disk_shortage)
    tools, readiness = Tools(folder, Running.here(), restart), Readiness(services, metabolism, duties)
    updates = Updates(
        services, tools, readiness, duties, lambda: duties.is_busy or metabolism.sleeping.has_work()
    )
    metabolism.news = lambda: {"clashes": tuple(clashes.current()), "update": updates.report()}
    metabolism.sleeping.has_jobs = lambda: (
        updates.is_fetching or not all(job.is_over for job in coordination.book.jobs.values())
    )

    yield Feature(close=sandbox.close)
    yield Continuity(services, serial).feature()
    yield Healing(services).feature()
    yield Retention(services).feature()
    yield timekeeper.feature()
    yield allowance.feature()
    yield links_feature(services, allowance)
    yield metabolism.feature()
    yield Feature(close=close_devices)
    yield budget_feature(services, metabolism)
    yield Readings(services, devices.sensors, board.read_every_s).feature()
    yield brain.feature()
    yield Worker(services, JobPath(services, metabolism, brain, sandbox).serve).feature()
    yield coordination.feature()
    yield adoption.feature()
    yield duties.feature()
    yield duty_jobs(services, duties, coordination, adoption)
    yield updates.feature()
    yield Visits(services).feature()
    yield logs_feature(services, recent)

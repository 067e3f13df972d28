"""The only place where the parts of a node are wired together."""

import asyncio
import logging
from contextlib import closing
from functools import partial
from pathlib import Path

from agent_neo.brain.brain import Brain
from agent_neo.feature import Feature, Services
from agent_neo.identity.credentials import Credentials
from agent_neo.jobs.adoption import Adoption
from agent_neo.jobs.book import JobBook
from agent_neo.jobs.coordinator import Coordination
from agent_neo.jobs.inference import infer
from agent_neo.jobs.path import JobPath
from agent_neo.jobs.reputation import EqualReputation
from agent_neo.jobs.sandbox.pool import Sandbox
from agent_neo.jobs.worker import Worker
from agent_neo.ledger.ledger import Ledger
from agent_neo.ledger.settings import Settings
from agent_neo.logs import RecentLines, logs_feature
from agent_neo.mesh.broker import BrokerKeeper
from agent_neo.metabolism.metabolism import Metabolism
from agent_neo.runtime.clock import SystemClock
from agent_neo.runtime.errors import BadInput
from agent_neo.runtime.scheduler import Chore

log = logging.getLogger(__name__)


async def run_node(folder: Path, recent: RecentLines, stop: asyncio.Event) -> None:
    clock = SystemClock()
    credentials = Credentials.load(folder)
    if credentials.role != "node":
        raise BadInput(f"{folder} is a host's fleet folder. Give the folder that `neoctl enroll` made.")
    with closing(Ledger(folder, credentials.founder, clock)) as ledger:
        credentials.require_enrolment(ledger.membership.members)
        settings = Settings()
        ledger.attach(settings)
        services = Services(credentials, ledger, settings, clock)
        me = services.mesh.member
        log.info("Starting %s, %s", me.name, me.did)

        metabolism = Metabolism(services, folder)
        services.scheduler.affords = metabolism.affords
        sandbox = Sandbox()
        brain = Brain(services, partial(infer, services, sandbox))
        coordination = Coordination(services, JobBook(only_by=me.did), EqualReputation())
        broker = BrokerKeeper(credentials, services.mesh)
        services.mesh.watchers.append(broker.apply_revocations)
        try:
            services.plug_in(
                Feature(chores=[Chore("The broker", 2.0, broker.ensure)], close=broker.stop),
                Feature(close=sandbox.close),
                metabolism.feature(),
                brain.feature(),
                Worker(services, JobPath(services, metabolism, brain, sandbox)).feature(),
                coordination.feature(),
                Adoption(services, coordination, metabolism).feature(),
                logs_feature(services, recent),
            )
            with services.scheduler.contained("The broker"):
                await broker.ensure()  # without it the node can still dial out, and say what is wrong
            services.mesh.start()
            await stop.wait()
            log.info("Stopping")
        finally:
            await services.close()

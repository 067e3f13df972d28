"""Simulated members: a real ledger in a folder and a real mesh, which can be started, stopped and cut off."""

import asyncio
import hashlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

from agent_neo.catalogue import KINDS
from agent_neo.feature import Feature, Services
from agent_neo.identity.credentials import Credentials, Machine
from agent_neo.identity.keys import Key
from agent_neo.ledger.kinds import Role
from agent_neo.ledger.ledger import Ledger
from agent_neo.ledger.membership import Enrolled
from agent_neo.ledger.record import Batch, LogId, Record, empty_head, sign_batch
from agent_neo.ledger.settings import Settings
from agent_neo.metabolism.report import Report
from agent_neo.runtime.codec import encode
from neoctl.sim.radio import Antenna, Radio

FOUNDER = "founder"
START_MS = 1_800_000_000_000


def key_of(name: str) -> Key:
    return Key(hashlib.sha256(name.encode()).digest())


def enrolments(members: Mapping[str, tuple[Role, str]]) -> list[Batch]:
    """From the role and the owner of each name."""
    by_owner = defaultdict[str, list[Record]](list)
    for name, (role, owner) in members.items():
        body = Enrolled.of(key_of(name), role, name, key_of(owner).did)
        by_owner[owner].append(Record(body.kind, START_MS, (), encode(body)))
    heads = {owner: LogId(key_of(owner).did, "fleet", "0" * 16) for owner in by_owner}
    founder = key_of(FOUNDER).did
    return [sign_batch(key_of(o), empty_head(founder, heads[o]), records) for o, records in by_owner.items()]


class SimulatedClock:
    def __init__(self) -> None:
        self.error_ms = 0
        self.now_s = asyncio.get_running_loop().time

    def wall_ms(self) -> int:
        return START_MS + round(self.now_s() * 1000) + self.error_ms


class Member:
    def __init__(
        self,
        name: str,
        role: Machine,
        folder: Path,
        radio: Radio,
        briefing: list[Batch],
        is_mains: bool = False,
    ) -> None:
        self.name = name
        self.is_mains = is_mains
        self.clock = SimulatedClock()
        self.credentials = Credentials(folder / name, key_of(FOUNDER).did, role, key_of(name))
        self.did = self.credentials.key.did
        #: What it runs besides the mesh.
        self.features: Callable[[Services], Iterable[Feature]] = lambda services: ()
        #: The fields of its report that those fill in. None: they publish it themselves.
        self.describe: Callable[[], Mapping[str, Any]] | None = dict
        self._reported: Report | None = None
        self._radio = radio
        self._briefing = briefing
        self._running: tuple[Services, Antenna] | None = None

    @property
    def is_up(self) -> bool:
        return self._running is not None

    @property
    def services(self) -> Services:
        assert self._running, f"{self.name} is off"
        return self._running[0]

    def start(self) -> None:
        credentials, settings = self.credentials, Settings()
        ledger = Ledger(credentials.folder, credentials.founder, self.clock)
        if not ledger.store.logs:
            ledger.take_fleet_logs(self._briefing)
        ledger.attach(settings, kinds=KINDS)
        services = Services(credentials, ledger, settings, self.clock, as_guest=credentials.role == "host")
        antenna = Antenna(self._radio, services.mesh.me, services.mesh.links)
        self._running = (services, antenna)
        services.mesh.linking.transports.append(antenna)
        services.plug_in(*self.features(services))
        if credentials.role == "node":
            self._reported = None
            self.report()
        services.mesh.start()

    def report(self) -> None:
        if self.describe is None:
            return
        report = Report("active", battery_pct=None if self.is_mains else 80.0, **self.describe())
        if self._running and report != self._reported:
            self._reported = report
            self.services.mesh.statuses.publish(encode(report), is_mains=self.is_mains)

    async def stop(self) -> None:
        services, self._running = self.services, None
        await services.close()
        services.ledger.close()

    async def lose_power(self) -> None:
        """No goodbye is sent, and what was waiting for the card is lost."""
        assert self._running
        (services, antenna), self._running = self._running, None
        antenna.close()
        services.mesh.close()
        services.writer.abandon()
        await services.scheduler.close()

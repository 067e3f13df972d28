"""Why a node that could sleep stays up a little longer. Each reason is bounded in time."""

import math

from agent_neo.feature import Services
from agent_neo.ledger.record import LogId
from agent_neo.mesh.signal import is_guest
from agent_neo.metabolism.notebook import Notebook
from agent_neo.metabolism.schedule import DAY_S
from agent_neo.metabolism.settings import LINGER_S

PATIENCE = 5  # times `linger_s`
PARTING_S = 3.0  # for its latest records to reach their keepers
PASSING_ON = "it is passing on its latest records"


class Lingering:
    def __init__(self, services: Services, notebook: Notebook, *, was_planned: bool) -> None:
        self._services = services
        self._notebook = notebook
        self._asked_s = now_s = services.clock.now_s()
        self._surprised_s = -math.inf if was_planned else now_s
        self._visited_s = -math.inf
        self._has_host = False
        self._free_since_s: float | None = None
        self._wrote_s = -math.inf
        services.ledger.listeners.append(self._note_written)

    def watch(self) -> None:
        had_host, self._has_host = self._has_host, any(map(is_guest, self._services.mesh.neighbours))
        if had_host or self._has_host:
            self._visited_s = self._services.clock.now_s()

    def note_needed(self) -> None:
        self._free_since_s, self._asked_s = None, self._services.clock.now_s()

    def reason(self, *, is_clock_set: bool, has_surplus: bool) -> str | None:
        mesh, now_s = self._services.mesh, self._services.clock.now_s()
        linger_s, passed_s, self._asked_s = mesh.setting(LINGER_S), now_s - self._asked_s, now_s
        self._free_since_s = now_s if self._free_since_s is None else self._free_since_s
        self.watch()
        if is_clock_set:
            self._notebook.listened_s = 0
        elif len(mesh.membership.nodes()) > 1:
            # Its windows no longer match its neighbours', so only a whole day is sure to meet one.
            self._notebook.listened_s += passed_s
            if self._notebook.listened_s < (DAY_S if has_surplus else PATIENCE * linger_s):
                return "it is waiting to be told the time"
        if now_s - self._surprised_s < linger_s:
            return "it has just been started"
        is_fresh = now_s - self._wrote_s < PARTING_S and now_s - self._free_since_s < 10 * PARTING_S
        if is_fresh and mesh.neighbours:
            return PASSING_ON
        if now_s - self._free_since_s >= PATIENCE * linger_s:
            return None
        if now_s - self._visited_s < linger_s:
            return "a host is visiting"
        if any(map(mesh.catch_up.is_behind, mesh.catch_up.partners)):
            return "it is catching up with a neighbour"
        if any(link.backlog_bytes or not link.flow.is_open for link in mesh.neighbours.values()):
            return PASSING_ON
        return None

    def _note_written(self, logs: set[LogId]) -> None:
        if any(log.author == self._services.key.did for log in logs):
            self._wrote_s = self._services.clock.now_s()

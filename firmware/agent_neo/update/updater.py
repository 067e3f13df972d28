"""From a rollout to the switch. Each condition that is not met says why."""

import math
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from agent_neo.runtime.errors import Damaged, Invalid, NeoError
from agent_neo.runtime.limits import ERROR_CHARS_MAX
from agent_neo.update.consent import question, unasked
from agent_neo.update.installer import Installer
from agent_neo.update.mending import Mending
from agent_neo.update.probation import verdict_within_s
from agent_neo.update.records import Trying, Verdict
from agent_neo.update.release import Release
from agent_neo.update.rollouts import Rollout
from agent_neo.update.slots import HANG_S, TRIAL_S, Choice, Trial
from agent_neo.update.station import Station, Step
from agent_neo.update.supply import Supply
from agent_neo.update.vitals import Pulse

TELLING_S = 10.0
HANG_S_MIN, PEERS_S_MIN = 10.0, 60.0
RETRY_S_MIN, RETRY_S_MAX = 30.0, 6 * 3600.0


class _Delay(NamedTuple):
    """After staging has failed. Each try wears the card."""

    until_s: float
    length_s: float
    step: Step


class Updater:
    def __init__(
        self,
        station: Station,
        installer: Installer,
        supply: Supply,
        mending: Mending,
        pulse: Pulse,
        show: Callable[[Step], None],
    ) -> None:
        #: The patch that it lacks, as a set of one.
        self.needs = 0
        #: The release of the rollout that it follows, once that is known to be signed.
        self.vouched: Release | None = None
        self._staged = ""  # the CID of the release that is ready in the spare slot
        self.is_engaged = False
        self._station = station
        self._installer = installer
        self._supply = supply
        self._mending = mending
        self._pulse = pulse
        self._show = show
        self._bad_patches: set[str] = set()
        self._delays: dict[str, _Delay] = {}  # by rollout

    def stand_by(self) -> None:
        self.needs, self.vouched = 0, None

    async def ask_owner(self) -> None:
        station, mesh = self._station, self._station.services.mesh
        for rollout in list(unasked(station.rollouts, mesh.member, station.proposals)):
            claimed, followed = rollout.plan.release, station.followed
            is_known = claimed.cid in (station.running_cid, followed and followed.plan.release.cid)
            if not is_known and isinstance(release := await self._vouch(claimed), Release):
                await station.services.writer.append(
                    question(rollout, release.name, mesh.member, mesh.membership)
                )

    async def advance(self, rollout: Rollout) -> Step:
        station, claimed = self._station, rollout.plan.release
        self.stand_by()
        if claimed.cid == station.running_cid:
            self.vouched = station.tools.running.release
            if station.me not in rollout.verdicts and rollout.is_live_for(station.owner):
                await station.services.writer.append(Verdict(rollout.id, "healthy", "it already ran it"))
            return Step("done")
        if station.me in rollout.failures or not rollout.is_live_for(station.owner):
            return Step("done")
        if isinstance(release := await self._vouch(claimed), Step):
            return release
        self.vouched = release
        spare = station.slots.spare_for(station.boot.active, release.cid)
        try:
            return await self._approach(rollout, release, Choice(spare.slot, spare.cid, rollout.id))
        finally:
            self.is_engaged = False

    async def _vouch(self, claimed: Release) -> Release | Step:
        station, tools = self._station, self._station.tools
        try:
            release = await tools.vouch(station.shelf, claimed.cid, station.services.ledger.stamp())
        except NeoError as refusal:
            return Step("waiting", str(refusal).rstrip("."), is_fault=True)
        if not release.runs_on(tools.platform):
            return Step(
                "waiting", f"it is for {release.platform}, and the node is {tools.platform}", is_fault=True
            )
        if tools.running.release and release.number < tools.running.release.number:
            return Step("waiting", "it is older than what runs; to go back, sign it again")
        return release

    async def _approach(self, rollout: Rollout, release: Release, spare: Choice) -> Step:
        station, slot = self._station, self._station.slots.folder / spare.slot
        place, is_staged = self._patch_for(rollout), station.slots.holds(spare)
        holds_patch = place is not None and bool(self._supply.holds >> place & 1)
        lacks_patch = place is not None and not (is_staged or holds_patch)
        try:
            patch_bytes = rollout.plan.patches[place].size_bytes if place is not None and lacks_patch else 0
            if not is_staged:
                self._installer.require_room(release, slot, patch_bytes)
        except NeoError as shortage:
            return Step("waiting", str(shortage), is_fault=True)
        self.needs = 1 << place if place is not None and lacks_patch else 0
        # Before its turn too, since others may be waiting for it to pass the patch on.
        if lacks_patch and (reason := self._supply.obstacle or station.conditions.shortage(None)):
            return Step("waiting", reason, is_fault=bool(self._supply.obstacle))
        if rollout.wave_of(station.me) > rollout.open_wave:
            return Step("waiting", "for its wave")
        if lacks_patch:
            return Step("fetching", "" if self._supply.is_fetching else "it is waiting for its patch")
        if not (is_staged or holds_patch or self._supply.lenders()):
            why = "its patch did not give the signed release" if self._bad_patches else "no patch suits it"
            return Step(
                "fetching", f"{why}, and no node of its site runs the release; starting again makes a patch"
            )
        if (delay := self._delays.get(rollout.id)) and station.services.clock.now_s() < delay.until_s:
            return delay.step
        if hindrance := self._hindrance(release):
            return hindrance
        self.is_engaged = True
        if self._staged != release.cid:
            if trouble := await self._prepare(rollout, release, slot, place if holds_patch else None):
                return trouble
            self._staged = release.cid
            # That took long, so all is judged again.
            return Step("installing", again_s=0, is_imminent=True)
        return await self._switch(rollout, release, spare)

    def _patch_for(self, rollout: Rollout) -> int | None:
        patches = enumerate(rollout.plan.patches)
        by_base = {patch.base: place for place, patch in patches if patch.cid not in self._bad_patches}
        place = by_base.get(self._station.running_cid, by_base.get(""))
        is_gone = place is not None and rollout.is_through and not self._supply.is_to_be_had(place)
        return None if is_gone and self._supply.lenders() else place

    def _hindrance(self, release: Release) -> Step | None:
        if shortage := self._station.conditions.shortage(release):
            return Step("waiting", shortage)
        if duty := self._station.conditions.clash():
            return Step("waiting", f"for the duty {duty} to leave time", 5, is_imminent=True)
        return None

    async def _prepare(
        self, rollout: Rollout, release: Release, slot: Path, place: int | None
    ) -> Step | None:
        station = self._station
        self._show(Step("installing"))
        try:
            await self._stage(rollout, release, slot, place)
            try:
                await self._installer.preflight(release, slot)
            except Invalid as flaw:
                await station.services.writer.append(
                    Verdict(rollout.id, "failed", str(flaw)[:ERROR_CHARS_MAX])
                )
                return Step("done")
        except NeoError as error:
            if isinstance(error, Damaged):
                self._mending.doubt()
            self._supply.recount()
            step = Step("waiting", str(error).rstrip("."), RETRY_S_MIN, is_fault=True)
            last = self._delays.get(rollout.id)
            length_s = min(2 * last.length_s, RETRY_S_MAX) if last else RETRY_S_MIN
            self._delays = {rollout.id: _Delay(station.services.clock.now_s() + length_s, length_s, step)}
            return step
        return None

    async def _stage(self, rollout: Rollout, release: Release, slot: Path, place: int | None) -> None:
        if await self._installer.holds_sound(release, slot):
            return
        if place is None:
            await self._installer.from_blocks(release, slot, self._supply.lenders())
            return
        patch = rollout.plan.patches[place]
        try:
            await self._installer.from_patch(release, slot, patch.cid, is_whole=not patch.base)
        except Invalid:
            self._bad_patches.add(patch.cid)
            raise

    async def _switch(self, rollout: Rollout, release: Release, spare: Choice) -> Step:
        station, mesh = self._station, self._station.services.mesh
        peers, steady = station.witness.recent_neighbours(), station.witness.steady_neighbours()
        await station.services.writer.append(Trying(rollout.id, peers))
        for peer in mesh.neighbours:
            mesh.catch_up.compare_with(peer)
        await mesh.until(lambda: all(map(mesh.catch_up.has_delivered_to, mesh.neighbours)), TELLING_S)
        latest = station.followed
        if not (latest and latest.id == rollout.id and latest.is_live_for(station.owner)):
            return Step("waiting", again_s=0)
        self._pulse.sample()
        station.diary.vitals = {station.running_cid: self._pulse.vitals}
        length_s = min(rollout.plan.soak_s, TRIAL_S)
        trial = Trial(
            length_s=length_s,
            hang_s=min(max(length_s, HANG_S_MIN), HANG_S),
            peers_s=max(length_s, PEERS_S_MIN),
            verdict_s=verdict_within_s(rollout, may_be_alone=bool(peers and not steady)),
            peers=peers,
            peers_wanted=math.ceil(len(steady) / 2),
        )
        return await station.restart(lambda boot: boot.switched(spare, trial), f"to try {release.name}")

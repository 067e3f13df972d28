"""From the switch to the verdict: keeps a release that has proved healthy, and gives up one that has not."""

from msgspec.structs import replace

from agent_neo.runtime.limits import ERROR_CHARS_MAX
from agent_neo.update import health
from agent_neo.update.records import Verdict, Vitals
from agent_neo.update.rollouts import Rollout
from agent_neo.update.slots import Boot, Setback, Trial
from agent_neo.update.station import Station, Step
from agent_neo.update.vitals import SAMPLE_EVERY_S, Pulse

SAMPLES_A_SOAK = 8
SAVE_EVERY_S = 3600.0  # the most of a soak that a power cut can cost
VERDICT_SLACK_S = 3600.0
LONELY_S = 2 * 86_400.0  # neighbours that sleep are met daily


def verdict_within_s(rollout: Rollout, *, may_be_alone: bool) -> float:
    return 2 * rollout.plan.soak_s + VERDICT_SLACK_S + LONELY_S * may_be_alone


class Probation:
    """Each method gives None if it has nothing to say, so that the next may."""

    def __init__(self, station: Station, pulse: Pulse) -> None:
        self._station = station
        self._pulse = pulse
        self._sampled_s = self._saved_s = station.services.clock.now_s()

    async def report_setback(self) -> Step | None:
        """The old release tells of the new one's failure, since that one may never have started."""
        station, setback = self._station, self._station.boot.setback
        rollout = station.rollout(setback.choice.rollout) if setback else None
        if not (setback and rollout) or rollout is not station.followed:
            return None
        is_news = station.me not in rollout.verdicts or rollout.state_for(station.owner) == "running"
        if is_news and station.me not in rollout.failures:
            if setback.peers and not station.witness.met(setback.peers):
                return Step(
                    "waiting", f"it fell back from {setback.release}, and its neighbours are still away"
                )
            vitals = station.diary.vitals
            before, after = vitals.get(station.running_cid), vitals.get(setback.choice.cid)
            reason = setback.reason[:ERROR_CHARS_MAX]
            await station.services.writer.append(Verdict(rollout.id, "failed", reason, before, after))
        return Step("done", f"it fell back from {setback.release}, because {setback.reason}", is_fault=True)

    async def adopt(self) -> None:
        """An unfinished rollout that is started again takes over what the last one installed."""
        station, latest = self._station, self._station.followed
        brought_by = station.rollout(station.boot.active.rollout)
        is_restarted = latest and latest is not brought_by and latest.plan.release.cid == station.running_cid
        if latest and is_restarted and brought_by and brought_by.state_for(station.owner) != "done":
            active = replace(station.boot.active, rollout=latest.id)
            verdict_s = verdict_within_s(latest, may_be_alone=True)
            await station.change_boot(
                lambda boot: replace(boot, active=active).with_trial(verdict_s=verdict_s)
            )

    async def revert(self) -> Step | None:
        station, boot = self._station, self._station.boot
        rollout = station.rollout(boot.active.rollout)
        is_reverted = rollout and rollout.state_for(station.owner) == "reverted"
        is_overtaken = boot.trial and rollout and rollout is not station.followed
        if not (is_reverted or is_overtaken):
            return None
        has_previous = boot.previous is not None and station.slots.holds(boot.previous)
        if not has_previous and boot.setback and not boot.setback.choice.slot:
            return None  # the base has been tried
        if not boot.trial and (duty := station.conditions.clash()):
            return Step("reverting", f"it goes back once the duty {duty} leaves time", 5, is_imminent=True)
        if has_previous:
            return await station.restart(
                lambda boot: boot.rolled_back(None), "to go back to the last release"
            )
        return await station.restart(lambda boot: boot.on_base(None), "to go back to the base")

    async def soak(self) -> Step | None:
        station = self._station
        if not station.boot.trial:
            return None
        station.boot = station.slots.read()  # the launcher writes it too
        trial, rollout = station.boot.trial, station.rollout(station.boot.active.rollout)
        if not (trial and rollout):
            return Step("trying", "it waits for the records of its rollout")
        if met := station.witness.met(trial.peers).difference(trial.peers_met):
            await station.change_boot(
                lambda boot: boot.with_trial(peers_met=(*trial.peers_met, *sorted(met)))
            )
        return await self._judge(station.boot.trial or trial, rollout)

    async def _judge(self, trial: Trial, rollout: Rollout) -> Step:
        station, now_s = self._station, self._station.services.clock.now_s()
        every_s = min(max(rollout.plan.soak_s / SAMPLES_A_SOAK, 1), SAMPLE_EVERY_S)
        if now_s - self._sampled_s >= every_s:
            self._sampled_s = now_s
            self._pulse.sample()
        if now_s - self._saved_s >= SAVE_EVERY_S:
            self._saved_s = now_s
            await station.save_diary()
        before = next((v for cid, v in station.diary.vitals.items() if cid != station.running_cid), Vitals())
        after = self._pulse.vitals
        soaked_s = after.span_s
        is_due = trial.has_passed and soaked_s >= rollout.plan.soak_s
        if rollout.is_healthy(station.me):  # it had been here before, and only the launcher has yet to agree
            if not trial.has_passed:
                return Step("trying", again_s=every_s)
        else:
            if worse := list((health.regressions if is_due else health.acute)(before, after)):
                return await self._give_up(rollout, " and ".join(worse))
            is_alone = trial.peers and not trial.peers_met
            if is_alone and is_due and soaked_s >= LONELY_S:
                reason = "it never met the neighbours that the node had"
                return await self._give_up(rollout, reason, trial.peers)
            if is_alone or not is_due:
                return Step("trying", "it has yet to meet a neighbour" if is_due else "", every_s)
            await station.services.writer.append(Verdict(rollout.id, "healthy", "", before, after))
        await station.change_boot(lambda boot: replace(boot, trial=None))
        return Step("done", again_s=0)

    async def _give_up(self, rollout: Rollout, reason: str, peers: tuple[str, ...] = ()) -> Step:
        name = rollout.plan.release.name

        def back(boot: Boot) -> Boot:
            setback = Setback(boot.active, name, reason, peers)
            return boot.rolled_back(setback).noting(f"{name} was rolled back, because {reason}.")

        return await self._station.restart(back, f"to roll back, because {reason}")

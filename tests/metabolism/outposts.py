"""Solar nodes on the virtual clock, which starts at 08:00 UTC."""

import asyncio

from agent_neo.metabolism.duties.duty import Duty, Timing
from agent_neo.metabolism.duties.records import DutySet
from agent_neo.metabolism.report import report_of
from agent_neo.runtime.codec import decode
from neoctl.sim.members import FOUNDER, START_MS, key_of
from neoctl.sim.outpost import Outpost
from neoctl.sim.survey import BOARD
from tests.mesh.network import Network, did

HOUR_S = 3600


def at_s(clock, day=0):
    hour, minute = map(int, clock.split(":"))
    return day * 24 * HOUR_S + hour * HOUR_S + minute * 60 - START_MS // 1000 % 86_400


async def until(clock, day=0):
    await asyncio.sleep(at_s(clock, day) - asyncio.get_running_loop().time())


class Field:
    """Nodes a and b are solar. Any others are on mains, and are started by the test."""

    def __init__(self, solar="a", links=("ab",), sun_w=0.0):
        self.network = Network(links)
        self.sun_w = sun_w
        self.outposts = {n: Outpost(self.network.members[n], BOARD, lambda: self.sun_w) for n in solar}
        for outpost in self.outposts.values():
            outpost.member.features = outpost.features
        self._lives = [asyncio.create_task(outpost.live()) for outpost in self.outposts.values()]
        self.a, self.board = self.outposts["a"], self.outposts["a"].hardware

    async def add_duty(self, *windows, name="listen", priority=5, command=("listen",)):
        await asyncio.sleep(1)
        duty = Duty(name, command, Timing(windows), priority, silence_s=None)
        await self.network.write("a", DutySet(duty, (), 1), key=key_of(FOUNDER))

    def is_up(self, name="a"):
        return self.network.members[name].is_up

    def report(self, of="a", at="a"):
        return report_of(self.network[at], did(of))

    def runs(self, name="a"):
        """Start and end of each command, in minutes after the first midnight."""
        commands = self.outposts[name].hardware.commands
        return [tuple(round((s - at_s("00:00")) / 60) for s in (c.began_s, c.ended_s)) for c in commands]

    def journal(self, kind, name="a"):
        ledger = self.network.members[name].services.ledger
        logs = [log for log in ledger.store.logs if (log.author, log.stream) == (did(name), "journal")]
        batches = (batch for log in logs for batch in ledger.store.batches(log, ledger.store.held(log).spans))
        return [
            decode(record.body, kind) for batch in batches for _, record in batch if record.kind == kind.kind
        ]

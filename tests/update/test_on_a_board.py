"""What the updater asks of the real budget and duties, on a simulated solar board."""

import asyncio

from agent_neo.update.readiness import Readiness
from agent_neo.update.release import Release
from tests.mesh.network import virtually
from tests.metabolism.outposts import Field, until

LARGE = Release("b" * 59, "2", "any", 1000 * 2**20, 1)


def parts(field):
    services, metabolism = field.a.member.services, field.a.metabolism
    return services, metabolism, metabolism._duties


@virtually
async def test_installing_needs_more_charge_than_fetching():
    field = Field()
    field.board.pct = 31.5
    await asyncio.sleep(70)
    readiness = Readiness(*parts(field))
    assert readiness.shortage(None) is None
    assert readiness.shortage(LARGE).endswith("% to afford a rollback too")
    field.board.pct = 60
    await asyncio.sleep(70)
    assert readiness.shortage(LARGE) is None


@virtually
async def test_slots_are_counted_as_kept_across_a_halt():
    field = Field(sun_w=5)
    await field.add_duty("09:00-09:30", "11:00-11:30")
    await until("11:10")
    services, _, duties = parts(field)
    assert duties.tally(services.time_s() - 3 * 3600, services.time_s()) == {"listen": (1, 1)}
    readiness = Readiness(*parts(field))
    assert (readiness.clash(), readiness.has_slept) == ("listen", True)
    assert duties.tally(services.time_s(), services.time_s() + 86_400) == {"listen": (2, 1)}

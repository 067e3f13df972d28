"""What a rollout costs the uplink, and how far a bad release gets. See docs/benchmarks-updates.md."""

import argparse
import asyncio
import logging
import random
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

from agent_neo.mesh.settings import METERED
from agent_neo.mesh.transfer import Block
from agent_neo.metabolism.report import report_of
from agent_neo.update.rollouts import Rollouts
from benchmarks.report import Growth, Report, Row, Table, describe_machine, progress
from neoctl.fleet import open_fleet
from neoctl.releases.handing import hand_over
from neoctl.session import Session, in_session
from tests.mesh.network import grid
from tests.rig import PASSPHRASE, Rig
from tests.update.orchard import Orchard, in_an_orchard

NODES = 16
COPIES_MAX = 1.2
UPLINKS = ("From a host to 16 real nodes", "Over a metered link to 16 simulated nodes")
FLAWS = ("crashes", "bricks", "errs", "leaks", "spins", "skips duties")


class Crossed(NamedTuple):
    patch_bytes: int
    block_bytes: int
    all_bytes: int


def from_a_host(scratch: Path, patch_bytes: int) -> Crossed:
    """Real nodes, each of which the host could reach."""
    names = [f"node-{number}" for number in range(NODES)]
    (files := scratch / "files").mkdir()
    (files / "data").write_bytes(random.Random(0).randbytes(patch_bytes))

    async def work(session: Session) -> Crossed:
        mesh, send, blocks = session.mesh, session.mesh.router.send, list[int]()

        def counting(to, message, *rest):
            blocks.append(len(message.data or b"") if isinstance(message, Block) else 0)
            send(to, message, *rest)

        mesh.router.send = counting
        session.ledger.attach(fold := Rollouts())
        [rollout] = fold.newest_first(mesh.membership)
        await hand_over(session, rollout)

        def all_hold_it() -> bool:
            reports = [report_of(mesh, node.did) for node in mesh.membership.nodes()]
            return all(report and report.update and report.update.holds for report in reports)

        assert await mesh.until(all_hold_it, 300), "the patch did not reach every node"
        all_bytes = sum(link.sent_bytes + link.received_bytes for link in mesh.neighbours.values())
        return Crossed(rollout.plan.patches[0].size_bytes, sum(blocks), all_bytes)

    with Rig(scratch) as rig:
        rig.add(*names[1:])
        rig.add(names[0], battery_pct=30.5)  # a canary that can relay, and cannot afford to install
        rig.ctl("release", "build", "--files", files, "--version", "2")
        rig.ctl("release", "sign", NEO_PASSPHRASE=PASSPHRASE)
        rig.ctl("rollout", "start", "--canary", names[0])
        rig.start(*names)
        with open_fleet(rig.folder) as fleet:
            found = in_session(fleet, work)
        for name in names:
            (rig.state(name) / "neod.log").unlink()  # or the rig would print them all
    return found


@in_an_orchard
async def over_a_meter(patch_bytes: int, found: list[Crossed]) -> None:
    """Node z has a thin, lossy, metered link to each corner of a grid, and it drops every five minutes."""
    corners = [f"z{corner}" for corner in "admp"]
    orchard = await Orchard.running([*grid(4, 4), *corners], door="z")
    for one, other in corners:
        orchard.network.connect(one, other, delay_s=0.3, loss=0.05, bytes_a_second=16_000)
    await orchard.network.configure("z", "z", METERED, "a d m p")
    await asyncio.sleep(600)
    release = await orchard.sign(orchard.build("2", new_bytes=patch_bytes))
    before_bytes = orchard["z"].meter.usage().allowance_bytes
    await orchard.roll_out(release, canaries="f", soak_s=60)
    for _ in range(40):
        await asyncio.sleep(300)
        if orchard.state == "done":
            break
        mend = orchard.network.wall(*corners)
        await asyncio.sleep(30)
        mend()
    assert orchard.state == "done", "the rollout did not finish"
    all_bytes = orchard["z"].meter.usage().allowance_bytes - before_bytes
    block_bytes = orchard.block_bytes(lambda sender, _: sender == "z")
    found.append(Crossed(orchard.patches[0].size_bytes, block_bytes, all_bytes))


@in_an_orchard
async def beyond_canaries(seed: int, found: list[int]) -> None:
    """A bad release, on a lossy grid whose nodes reboot and whose links come and go."""
    draw, links = random.Random(seed), grid(3, 3)
    orchard = await Orchard.running(links, loss=0.1)
    canaries = "".join(draw.sample(sorted(orchard.nodes), draw.randint(1, 2)))
    await orchard.roll_out(f"2 {FLAWS[seed % len(FLAWS)]}", canaries, soak_s=1200, silence_s=1200)
    for _ in range(10):
        mend = orchard.network.wall(*draw.sample(links, 3))
        node = draw.choice(list(orchard.nodes.values()))
        if node.member.is_up and not node.updates.station.is_leaving:
            await node.stop()
            await asyncio.sleep(60)
            node.start()
        await asyncio.sleep(300)
        mend()
    await asyncio.sleep(1800)
    assert orchard.ever_ran("2"), "no canary tried it"
    found.append(len(set(orchard.ever_ran("2")) - set(canaries)))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--json", action="store_true")
    parser.add_argument("--quick", action="store_true", help="one size of patch, and few bad releases")
    given = parser.parse_known_args()[0]
    logging.disable(logging.WARNING)
    report, copies, totals, escapes = Report(""), list[Row](), list[Row](), list[int]()
    for patch_bytes in (2_000_000,) if given.quick else (20_000, 2_000_000):
        progress(f"A patch of {patch_bytes:,} bytes")
        with tempfile.TemporaryDirectory() as scratch:
            report.context.setdefault("Machine", describe_machine(Path(scratch)))
            found = [from_a_host(Path(scratch), patch_bytes)]
        over_a_meter(patch_bytes, found)
        for name, crossed in zip(UPLINKS, found, strict=True):
            copies.append(Growth(name, "B", crossed.block_bytes, crossed.patch_bytes, goal=COPIES_MAX))
            totals.append(Growth(name, "B", crossed.all_bytes, crossed.patch_bytes, goal=None))
    progress("Bad releases")
    for seed in range(2 if given.quick else 4 * len(FLAWS)):
        beyond_canaries(seed, escapes)
    report.more_tables = [Table(copies, "Its blocks", "The patch"), Table(totals, "All traffic", "The patch")]
    report.faults += [f"{row.measure}: too many copies" for row in copies if row.verdict != "met"]
    report.context["Bad releases"] = (
        f"{len(escapes)} simulated; they ran on {sum(escapes)} nodes beyond the canaries"
    )
    report.faults += ["a bad release got past the canaries"] * any(escapes)
    print(report.as_json() if given.json else report.as_markdown())
    return bool(report.faults)


if __name__ == "__main__":
    sys.exit(main())

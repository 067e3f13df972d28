"""How a release gets to a node, and what a node does when it cannot."""

import asyncio

import pytest

from agent_neo.housekeeping.allowance import month_of
from agent_neo.mesh.settings import METERED, METERED_EXTRA_MB, METERED_MB
from agent_neo.runtime.errors import Unavailable
from agent_neo.runtime.limits import MIB
from agent_neo.update.release import FILES
from neoctl.releases.diffing import make_patch
from tests.mesh.network import did
from tests.update.orchard import Orchard, in_an_orchard


async def large(orchard, new_bytes=1_000_000):
    return await orchard.sign(orchard.build("2", new_bytes=new_bytes))


async def behind_a_meter():
    """Each of b, c and d has a metered link of its own to a."""
    orchard = await Orchard.running(["ab", "ac", "ad", "bc", "cd"])
    await orchard.network.configure("a", "a", METERED, "b c d")
    return orchard


@in_an_orchard
async def test_one_copy_crosses_to_a_site_however_many_metered_links_it_has():
    orchard = await behind_a_meter()
    await orchard.roll_out(await large(orchard), canaries="c", soak_s=60)
    await asyncio.sleep(1200)
    assert orchard.state == "done"
    assert 1 <= orchard.block_bytes(lambda sender, _: sender == "a") / orchard.patches[0].size_bytes < 1.01


@in_an_orchard
async def test_a_patch_that_would_eat_the_allowance_waits_for_approval():
    orchard = await behind_a_meter()
    await orchard.network.configure("a", "a", METERED_MB, "1.5")
    await orchard.roll_out(await large(orchard), canaries="c", soak_s=60)
    await asyncio.sleep(600)
    assert orchard.ever_ran("2") == "" and orchard.block_bytes(lambda sender, _: sender == "a") < 5000
    assert "`neoctl allow` approves more" in " ".join(orchard[name].says for name in "bcd")
    month = month_of(orchard["a"].member.clock.wall_ms())
    await orchard.network.configure("a", "a", METERED_EXTRA_MB, f"{month} 5")
    await asyncio.sleep(1800)
    assert orchard.state == "done"
    assert orchard.block_bytes(lambda sender, _: sender == "a") / orchard.patches[0].size_bytes < 1.02


@in_an_orchard
async def test_u4_a_fetch_goes_on_from_the_bytes_held_across_drops_and_a_night():
    orchard = await Orchard.running(["ab"])
    orchard.network.connect("a", "b", bytes_a_second=2000)
    await orchard["b"].stop()
    await orchard.roll_out(await large(orchard, 3_000_000), canaries="b")
    orchard["b"].start()
    for turn in range(30):
        await asyncio.sleep(300)
        if "2" in orchard["b"].ran:
            break
        if turn == 2:
            await orchard["b"].stop()
            await asyncio.sleep(8 * 3600)
            orchard["b"].start()
        else:
            mend = orchard.network.wall("ab")
            await asyncio.sleep(100)
            mend()
    assert 3 < turn < 15 and orchard["b"].runs == "2"
    assert orchard.block_bytes(lambda _, receiver: receiver == "b") / orchard.patches[0].size_bytes < 1.01


@in_an_orchard
async def test_u3_a_release_that_does_not_fit_is_refused_before_it_is_fetched():
    orchard = await Orchard.running(["ab"])
    orchard["b"].free_bytes = 65 * MIB
    await orchard.roll_out(await large(orchard), canaries="b")
    await asyncio.sleep(600)
    assert orchard.block_bytes(lambda _, receiver: receiver == "b") == 0
    assert "it needs 66 MiB free on its card" in orchard["b"].says
    orchard["b"].free_bytes = 66 * MIB
    await asyncio.sleep(300)
    assert orchard["b"].runs == "2"


@in_an_orchard
async def test_u6_with_no_files_in_reach_a_node_reboots_into_what_it_had():
    orchard = await Orchard.running(["ab", "bc"])
    orchard["b"].lacks = "it is too hot"
    await orchard.roll_out("2", canaries="c")
    await orchard["a"].stop()
    await asyncio.sleep(300)
    await orchard["c"].stop()
    orchard["c"].start()
    await asyncio.sleep(3600)
    assert orchard["c"].ran == ["1", "1"] and "waiting for its patch" in orchard["c"].says
    assert orchard.network.count("blob.want") == 1  # by a, of the host
    orchard["a"].start()
    await asyncio.sleep(300)
    assert orchard["c"].runs == "2"  # through b, which cannot afford to store it


@in_an_orchard
async def test_a_patch_that_gives_anything_but_the_signed_release_is_never_run():
    orchard = await Orchard.running(["ab"])
    release, forged = await orchard.sign(orchard.build("2")), orchard.build("2", flaw="bricks")
    old, new = (orchard.store.folder_of(one.cid) / FILES for one in (orchard.releases["1"], forged))
    await orchard.roll_out(release, patch=b"".join(make_patch(old, new)))
    await asyncio.sleep(600)
    assert orchard["a"].ran == ["1"] and "did not give the signed release" in orchard["a"].says
    assert not list(orchard["a"].slots.folder.glob("b/files/*"))


@in_an_orchard
async def test_a_node_that_no_patch_suits_takes_the_blocks_from_a_neighbour():
    orchard = await Orchard.running(["ab"], unseeded="b")
    await orchard.roll_out(await large(orchard, 600_000), soak_s=60)
    await asyncio.sleep(900)
    assert (orchard["b"].ran, orchard.state) == (["base", "2"], "done")


@in_an_orchard
async def test_a_node_that_was_installed_by_pip_takes_the_whole_release():
    orchard = await Orchard.running(["ab"], unseeded="a")
    await orchard.roll_out("2", bases=["1", ""], soak_s=60)
    await asyncio.sleep(600)
    assert (orchard["a"].ran, orchard["b"].ran) == (["base", "2"], ["1", "2"])
    await orchard.halt()
    await asyncio.sleep(120)
    assert (orchard["a"].runs, orchard["b"].runs) == ("base", "1")


@in_an_orchard
async def test_damaged_files_of_the_running_release_are_found_and_fetched_again():
    orchard = await Orchard.running(["ab"])
    code = orchard["b"].slots.folder / "a" / FILES / "code.py"
    good = code.read_bytes()
    await orchard["a"].stop()
    code.write_bytes(bytes(len(good)))
    await asyncio.sleep(86_400)
    assert "a damaged file, code.py, and no peer" in " ".join(orchard["b"].member.services.faults())
    orchard["a"].start()
    await asyncio.sleep(900)
    assert code.read_bytes() == good and orchard["b"].member.services.faults() == []
    assert "code.py, now fetched again" in orchard["b"].member.services.ledger.incidents[0]


@in_an_orchard
async def test_other_owners_get_releases_from_us_but_no_other_blob():
    orchard = await Orchard.running(["ab"], others="b")
    await orchard.roll_out("2")
    await asyncio.sleep(120)
    secret = orchard["a"].member.services.blobs.put(b"a recording")
    transfer = orchard.network["b"].transfer
    await transfer.fetch(orchard.patches[0].cid, [did("a")], of_release=True)
    await transfer.fetch(orchard.releases["2"].cid, [did("a")], of_release=True)
    with pytest.raises(Unavailable):
        await transfer.fetch(secret, [did("a")], of_release=True)

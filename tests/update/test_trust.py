"""What a node accepts. `Node` goes through `vouch` and its child process; `accepted` judges in this one."""

import asyncio
import json
import subprocess
import sys
import zlib
from contextlib import suppress
from datetime import UTC, datetime

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace
from securesystemslib.signer import KEY_FOR_TYPE_AND_SCHEME, SSlibKey
from tuf.api.exceptions import DownloadHTTPError
from tuf.ngclient import FetcherInterface, Updater

from agent_neo.ledger.record import Stamp
from agent_neo.runtime.clock import SystemClock
from agent_neo.runtime.codec import decode, encode
from agent_neo.runtime.errors import DiskTrouble, NeoError
from agent_neo.runtime.limits import METADATA_BYTES_MAX, RELEASES_SIGNED_MAX
from agent_neo.update import verifier
from agent_neo.update.roots import UNSOUND
from agent_neo.update.shelf import Documents, Published
from agent_neo.update.trust import COUNT_MAX, TRUST_FILES, Trust, hand_down_trust, load_trust, save_trust
from agent_neo.update.vouching import DAY_MS, vouch
from neoctl.releases.changes import ROOT_MS, TARGETS_MS, TIMESTAMP_MS, first_root, founders_key
from neoctl.releases.drafts import stamped
from tests.update.maintainers import (
    FOUNDER,
    OWNER,
    RELEASES,
    TEAM,
    THIEF,
    Desk,
    shelf_with,
    signing_records,
    team_of,
)

NOW_MS = int(datetime(2027, 1, 1, tzinfo=UTC).timestamp()) * 1000
YEAR_MS = 365 * DAY_MS
A, B, C, EVIL = RELEASES[:4]


class Node:
    def __init__(self, folder):
        self.folder = folder

    def vouch(self, records, release, at_ms=NOW_MS, unset_clock=0):
        shelf = shelf_with(FOUNDER, records)
        return asyncio.run(vouch(shelf, self.folder, release.cid, Stamp(at_ms, unset_clock)))

    def refusal(self, *arguments, **options):
        with pytest.raises(NeoError) as refused:
            self.vouch(*arguments, **options)
        return str(refused.value)


@pytest.fixture
def node(tmp_path):
    return Node(tmp_path)


@pytest.fixture
def desk():
    """The founder has signed A."""
    return Desk(FOUNDER, NOW_MS, signing_records(FOUNDER, [A], NOW_MS))


@pytest.fixture
def team(desk):
    desk.appoint(TEAM, 3, by=[OWNER, *TEAM[:3]])
    return desk


def judged(*offers):
    """By a node that is offered each list of records in turn."""
    trust = Trust()
    for records in offers:
        trust = verifier.judge(shelf_with(FOUNDER, records).offer(), trust)
    return trust


def accepted(*offers):
    return {release.version: release.number for release in judged(*offers).releases(NOW_MS)}


def test_forged_metadata_is_refused(desk, node):
    terms = replace(desk.changes().signing(EVIL), team=team_of([THIEF], 1))
    desk.publish(terms, THIEF)
    assert node.refusal(desk.records, EVIL) == verifier.FORGED
    assert node.vouch(desk.records, A) == replace(A, number=1)
    assert "have not signed" in node.refusal(desk.records, B)


def test_release_swapped_under_good_signatures_is_forged(team):
    genuine = team.documents(team.changes().signing(B), *TEAM[:3])
    team.record(stamped(TEAM[0], genuine.targets.replace(B.cid.encode(), EVIL.cid.encode()), 9, 2 * NOW_MS))
    assert judged(team.records).refusals[EVIL.cid] == verifier.FORGED
    assert accepted(team.records) == {"1.0": 1}


def test_under_signed_metadata_is_refused(team, node):
    terms = team.changes().signing(B)
    team.publish(terms, TEAM[0], TEAM[4], TEAM[4])
    assert node.refusal(team.records, B).startswith("Only 2 of the 3 maintainers")
    team.publish(terms, *TEAM[2:])
    assert accepted(team.records) == {"1.0": 1, "1.1": 2}


@pytest.mark.parametrize("part", ["snapshot", "timestamp"])
def test_mixed_metadata_is_refused(desk, node, part):
    earlier = desk.records[-1][0].unpack()
    desk.record(replace(desk.documents(desk.changes().signing(B)), **{part: getattr(earlier, part)}))
    assert node.refusal(desk.records, B) == verifier.MIXED


@pytest.mark.parametrize("lost", TRUST_FILES)
def test_older_metadata_is_refused_though_a_power_cut_zeroed_a_file(desk, node, lost):
    older = list(desk.records)
    desk.publish(desk.changes().withdrawing(replace(A, number=1)))
    assert node.refusal(desk.records, A) == verifier.WITHDRAWN
    path = node.folder / lost
    path.write_bytes(bytes(path.stat().st_size))
    assert node.refusal(older, A) == verifier.OLDER
    assert len({(node.folder / name).read_bytes() for name in TRUST_FILES}) == 1


def test_node_that_cannot_store_its_floor_takes_nothing(desk, node, monkeypatch):
    def full(descriptor):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr("os.fsync", full)
    with pytest.raises(DiskTrouble, match="No space left"):
        node.vouch(desk.records, A)


def test_metadata_of_another_fleet_with_the_same_maintainers_is_refused(team):
    other = Desk(THIEF, NOW_MS)
    other.appoint(TEAM, 3, by=[founders_key(THIEF), *TEAM])
    other.sign(EVIL, by=TEAM)
    other.appoint([THIEF], 1, by=[*TEAM, THIEF])
    trust = judged([*team.records, *((body, None) for body, _ in other.records[:-1])])
    assert trust.refusals[EVIL.cid] == verifier.FOREIGN
    assert accepted([*team.records, (other.records[-1][0], None)]) == {"1.0": 1}


def test_u1_node_in_1970_waits_for_the_time(desk, node):
    assert "clock is not set" in node.refusal(desk.records, A, at_ms=5000, unset_clock=1)
    assert node.vouch(desk.records, A).number == 1


def test_u1_clock_turned_back_does_not_revive_what_was_seen_to_expire(desk, node):
    assert node.vouch(desk.records, A, NOW_MS + TIMESTAMP_MS - 1)
    assert "expired on 2028-07-04" in node.refusal(desk.records, A, NOW_MS + TIMESTAMP_MS)
    assert "expired on 2028-07-04" in node.refusal(desk.records, A, NOW_MS)


def test_clock_that_was_far_ahead_locks_no_node_out(desk, node):
    assert "correcting that clock" in node.refusal(desk.records, A, NOW_MS + 60 * YEAR_MS)
    assert node.vouch(desk.records, A)

    node.refusal(desk.records, A, NOW_MS + 3 * YEAR_MS)  # this could be true, so it takes a renewal
    desk.now_ms += DAY_MS
    desk.record(*desk.changes().renewed_by(OWNER))
    assert node.vouch(desk.records, A, desk.now_ms)


def test_host_and_node_that_were_both_far_ahead_recover(desk, node):
    desk.now_ms += 60 * YEAR_MS
    desk.sign(B)
    assert "expired" in node.refusal(desk.records, B, desk.now_ms + 2 * YEAR_MS)
    desk.now_ms = NOW_MS
    desk.publish(desk.changes().renewing())
    assert node.vouch(desk.records, B)


def test_u2_node_that_slept_through_rotations_updates(desk, node):
    node.vouch(desk.records, A)
    desk.now_ms += ROOT_MS + DAY_MS  # even the root that it stored has expired
    desk.appoint(TEAM[:2], 2, by=[OWNER, *TEAM[:2]])
    desk.appoint(TEAM[2:], 2, by=TEAM[:4])
    desk.sign(B, by=TEAM[3:])
    assert node.vouch(desk.records, B, desk.now_ms).number == 2
    assert "neoctl release renew" in node.refusal(desk.records, B, desk.now_ms + TIMESTAMP_MS)


def test_one_maintainer_renews_only_as_far_as_the_team_agreed(team):
    team.now_ms += TARGETS_MS - DAY_MS
    team.record(*team.changes().renewed_by(TEAM[4]))
    assert judged(team.records).expires_ms == NOW_MS + TARGETS_MS


def test_root_is_renewed_along_with_a_release_before_it_expires(desk):
    desk.now_ms += ROOT_MS - DAY_MS
    desk.sign(B)
    assert judged(desk.records).expires_ms == desk.now_ms + TIMESTAMP_MS


def test_first_root_counts_only_from_the_founder(desk):
    assert judged([(body, None) for body, _ in desk.records]).obstacle == verifier.NO_ROOT


@pytest.mark.parametrize("signers", [[THIEF], [THIEF, *TEAM[:2]], TEAM])
def test_new_root_needs_both_the_old_threshold_and_its_own(team, signers):
    before = judged(team.records).root
    team.appoint([THIEF], 1, by=signers)
    assert judged(team.records).root == before


def test_stolen_owner_key_cannot_take_a_fleet_back_from_its_team(desk, tmp_path):
    thief = desk.apart()
    desk.appoint(TEAM, 3, by=[OWNER, *TEAM])
    thief.appoint([THIEF], 1, by=[OWNER, THIEF])
    thief.appoint([THIEF], 1, by=[THIEF])
    thief.sign(EVIL, by=[THIEF])
    thief.records.append((Published.of(first_root(FOUNDER, "thief", NOW_MS)), FOUNDER))
    everything = desk.records + thief.records
    assert accepted(desk.records, everything) == {"1.0": 1}
    assert judged(everything).obstacle == verifier.FORKED  # a node that knew neither takes neither

    save_trust(tmp_path / "host", judged(desk.records))
    hand_down_trust(tmp_path / "host", tmp_path / "new")
    trust = verifier.judge(shelf_with(FOUNDER, everything).offer(), load_trust(tmp_path / "new"))
    assert trust.releases() == [replace(A, number=1)]


@pytest.mark.parametrize("version", [COUNT_MAX, 10**30, True])
def test_one_maintainer_cannot_block_the_rest_with_a_huge_version(team, version):
    team.record(stamped(TEAM[0], team.records[-1][0].unpack().targets, version, 2 * NOW_MS))
    poisoned = list(team.records)
    assert decode(encode(judged(poisoned)), Trust).releases()
    team.sign(B, by=TEAM[2:])
    assert accepted(poisoned, team.records) == {"1.0": 1, "1.1": 2}


def test_team_that_was_tricked_into_huge_versions_recovers_with_a_new_root(team):
    terms = team.changes().renewing()
    team.publish(replace(terms, notes=replace(terms.notes, root_version=COUNT_MAX)), *TEAM)
    team.publish(replace(terms, targets_version=COUNT_MAX), *TEAM)
    poisoned = list(team.records)
    team.appoint(TEAM, 3, by=TEAM)
    team.sign(B, by=TEAM)
    assert accepted(poisoned, team.records) == {"1.0": 1, "1.1": 2}


def test_releases_signed_apart_both_count_and_the_next_signing_keeps_both(desk):
    other = desk.apart()
    desk.sign(B)
    other.sign(C)
    heard_first = list(other.records)
    desk.records += other.records
    assert accepted(heard_first, desk.records) == {"1.0": 1, "1.1": 2, "1.2": 2}
    desk.sign(RELEASES[4])
    assert accepted(heard_first, desk.records) == {"1.0": 1, "1.1": 2, "1.2": 2, "1.4": 3}


def test_withdrawal_holds_against_lists_made_apart_until_it_is_signed_again(desk):
    other = desk.apart()
    desk.publish(desk.changes().withdrawing(replace(A, number=1)))
    other.sign(B)
    other.sign(C)
    desk.records += other.records
    assert accepted(desk.records) == {"1.1": 2, "1.2": 3}
    desk.sign(A)
    assert accepted(desk.records)["1.0"] == 4


def test_first_roots_made_apart_by_the_founder_agree(desk):
    other = Desk(FOUNDER, NOW_MS + DAY_MS)
    other.sign(B)
    for first in ([], desk.records, other.records):
        assert accepted(first, desk.records + other.records) == {"1.0": 1, "1.1": 1}


def test_rotation_outranks_longer_lists_made_apart_under_the_old_root(desk):
    other = desk.apart()
    for release in (B, C, EVIL):
        other.sign(release)
    desk.appoint(TEAM[:1], 1, by=[OWNER, TEAM[0]])
    assert accepted(other.records, other.records + desk.records) == {"1.0": 1}


def test_teams_appointed_apart_are_joined_by_a_root_that_both_sign(desk):
    other = desk.apart()
    desk.appoint(TEAM[:1], 1, by=[OWNER, TEAM[0]])
    desk.appoint(TEAM[1:2], 1, by=TEAM[:2])
    other.appoint(TEAM[2:3], 1, by=[OWNER, TEAM[2]])
    sides = [[], list(desk.records), list(other.records)]
    desk.changes()
    desk.records += other.records
    desk.appoint(TEAM[3:], 2, by=TEAM[1:])
    desk.sign(B, by=TEAM[3:])
    for side in sides:
        assert accepted(side, desk.records) == {"1.0": 1, "1.1": 2}


def test_only_the_last_releases_stay_signed_and_the_record_stays_small(team):
    team.sign(*RELEASES[1:], by=TEAM[:3])
    assert list(accepted(team.records).values()) == list(range(1, 13))[-RELEASES_SIGNED_MAX:]
    assert judged(team.records).refusals[A.cid] == verifier.OLDER
    assert len(team.records[-1][0].packed) < 2048


JSON = (
    st.none() | st.booleans() | st.floats() | st.text(max_size=3) | st.sampled_from([0, 10**30, [], {}, [[]]])
)


def garbled(file, draw):
    """With one value, at any depth, replaced."""
    parent = whole = {"": json.loads(file)}
    name = ""
    while parent[name] and isinstance(parent[name], dict | list) and draw(st.integers(0, 5)):
        parent = parent[name]
        name = draw(st.sampled_from(list(parent) if isinstance(parent, dict) else range(len(parent))))
    parent[name] = draw(JSON)
    return json.dumps(whole[""]).encode()


@settings(max_examples=25)
@given(st.data())
def test_no_junk_and_no_order_changes_what_is_accepted(data):
    desk = Desk(FOUNDER, NOW_MS, signing_records(FOUNDER, [A], NOW_MS))
    desk.appoint(TEAM[:2], 2, by=[OWNER, *TEAM[:2]])
    genuine = desk.records[-1][0].unpack()
    desk.record(Documents(roots=tuple(garbled(genuine.roots[0], data.draw) for _ in range(3))))
    desk.record(replace(genuine, timestamp=garbled(genuine.timestamp, data.draw)))
    desk.record(replace(genuine, snapshot=garbled(genuine.snapshot, data.draw)))
    targets = garbled(genuine.targets, data.draw)
    with suppress(*UNSOUND):
        desk.record(stamped(TEAM[0], targets, 7, 2 * NOW_MS))
    desk.record(replace(genuine, targets=targets))
    for junk in (data.draw(st.binary()), zlib.compress(encode(Documents((bytes(9 * METADATA_BYTES_MAX),))))):
        desk.records.append((Published(junk), None))
    records = data.draw(st.permutations(desk.records))
    assert accepted(records[: data.draw(st.integers(0, len(records)))], records) == {"1.0": 1}


def test_stock_tuf_client_reads_the_metadata(tmp_path, monkeypatch):
    monkeypatch.setitem(KEY_FOR_TYPE_AND_SCHEME, ("ed25519", "ed25519"), SSlibKey)
    desk = Desk(FOUNDER, SystemClock().wall_ms())
    desk.appoint(TEAM, 3, by=[OWNER, *TEAM[:3]])
    desk.sign(A, by=TEAM[2:])
    first, second, last = (body.unpack() for body, _ in desk.records)
    files = {"2.root": second.roots[0]} | {n: getattr(last, n) for n in ("timestamp", "snapshot", "targets")}

    class Shelved(FetcherInterface):
        def _fetch(self, url):
            if (name := url.removeprefix("shelf/").removesuffix(".json")) not in files:
                raise DownloadHTTPError(name, 404)
            return iter([files[name]])

    client = Updater(str(tmp_path), "shelf/", fetcher=Shelved(), bootstrap=first.roots[0])
    assert client.get_targetinfo(A.cid).custom["version"] == A.version


def test_verifier_needs_no_cryptography_and_neod_needs_no_tuf(desk):
    program = (
        "import runpy, sys, agent_neo.update.vouching; assert 'tuf' not in sys.modules;"
        "sys.modules['cryptography'] = None;"
        "runpy.run_module('agent_neo.update.verifier', run_name='__main__')"
    )
    request = encode((shelf_with(FOUNDER, desk.records).offer(), Trust()))
    answer = subprocess.run(
        [sys.executable, "-c", program], input=request, stdout=subprocess.PIPE, check=True
    )
    assert decode(answer.stdout, Trust).releases() == [replace(A, number=1)]

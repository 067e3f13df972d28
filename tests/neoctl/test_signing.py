import asyncio
import json
import time

import pytest

from agent_neo.ledger.record import Stamp
from agent_neo.runtime.errors import BadInput, NeoError
from agent_neo.update.shelf import Shelf
from agent_neo.update.vouching import DAY_MS, vouch
from neoctl.fleet import open_fleet, open_ledger
from neoctl.releases.draft_files import load_draft, save_draft
from neoctl.releases.drafts import Draft
from neoctl.releases.signed import expiry_warning, signed_releases
from neoctl.releases.signers import team_from
from neoctl.releases.store import ReleaseStore
from tests.rig import PASSPHRASE, neoctl
from tests.update.maintainers import FOUNDER, OWNER, RELEASES, TEAM, Desk, signing_records


def build(scratch, folder, version, text="pass"):
    files = scratch / f"files {version} {text}"
    files.mkdir(exist_ok=True)
    (files / "code.py").write_text(f"{text}  # {version}")
    return ReleaseStore(folder).add(files, version, "any")


def release(rig, *arguments, **options):
    return rig.ctl("release", *arguments, NEO_PASSPHRASE=PASSPHRASE, **options)


def signed(rig):
    with open_fleet(rig.folder) as fleet:
        return {each.version: each.number for each in signed_releases(fleet)}


def sign_days_ago(rig, days):
    now_ms = int(time.time() * 1000) - days * DAY_MS
    with open_fleet(rig.folder) as fleet, fleet.ledger.transaction() as transaction:
        for body, author in signing_records(rig.owner, RELEASES[:1], now_ms):
            transaction.append(author or fleet.credentials.key, body)


def test_founder_signs_the_last_build_with_no_argument_and_no_node_in_reach(rig):
    rig.add("ridge", listens=False)
    build(rig.scratch, rig.folder, "1.0")
    last = build(rig.scratch, rig.folder, "1.1")
    said = release(rig, "sign").stderr
    assert f"Signed {last.name} as number 1" in said
    assert "No node is in reach" in said
    listed = rig.json("release", "list", "--offline")
    assert [(r["version"], r["signed"]) for r in listed["releases"]] == [("1.1", True), ("1.0", False)]
    assert listed["expires"] > time.strftime("%Y-%m-%d", time.gmtime(time.time() + 400 * 86400))
    assert signed(rig) == {"1.1": 1}


def test_host_warns_a_visit_before_the_metadata_expires(rig):
    sign_days_ago(rig, 360)
    with open_fleet(rig.folder) as fleet:
        assert "Run `neoctl release renew`" in expiry_warning(fleet)
    assert signed(rig) == {"1.0": 1}


@pytest.mark.slow
def test_expired_metadata_is_renewed(rig):
    sign_days_ago(rig, 4000)
    with pytest.raises(NeoError, match="expired on"):
        signed(rig)
    assert "expired on" in release(rig, "list").stderr
    release(rig, "renew")
    assert signed(rig) == {"1.0": 1}
    assert "renew" not in release(rig, "list").stderr


@pytest.mark.slow
def test_signature_reaches_a_running_node_and_is_withdrawn(rig):
    rig.add("ridge")
    rig.start("ridge")
    first, second = (build(rig.scratch, rig.folder, version) for version in ("1.0", "1.1"))
    assert "does not open" in rig.ctl("release", "sign", status=1, NEO_PASSPHRASE="wrong").stderr
    assert "no release called '9'" in release(rig, "sign", "9", status=2).stderr
    release(rig, "sign", "1.0")
    release(rig, "sign")
    assert "already" in release(rig, "sign").stderr
    release(rig, "withdraw", second.name)
    assert "No signed release" in release(rig, "withdraw", second.name, status=2).stderr
    rig.stop("ridge")

    shelf, now = Shelf(rig.owner.did), Stamp(int(time.time() * 1000))
    open_ledger(rig.credentials("ridge"), writable=False).attach(shelf)
    assert asyncio.run(vouch(shelf, rig.state("ridge"), first.cid, now)).number == 1
    with pytest.raises(NeoError, match="withdrawn"):
        asyncio.run(vouch(shelf, rig.state("ridge"), second.cid, now))


@pytest.mark.slow
def test_team_of_five_signs_offline_one_at_a_time(rig):
    def at_home(name, *arguments, **options):
        variables = {"NEO_FLEET": str(rig.scratch / name), "NEO_PASSPHRASE": f"{name}'s secret"}
        return neoctl("release", *arguments, **options, **variables)

    def cosign(name, draft, **options):
        return at_home(name, "cosign", draft, "--key", rig.scratch / f"{name}.key", **options)

    names = ["ana", "ben", "cy", "dee", "eli"]
    dids = {name: at_home(name, "keygen", rig.scratch / f"{name}.key").stdout.strip() for name in names}
    at_home("ana", "keygen", rig.scratch / "ana.key", status=2)
    appointment, signing, stale = (rig.scratch / f"{name}.json" for name in ("team", "signing", "stale"))
    release(rig, "appoint", *(f"{name}={did}" for name, did in dids.items()), "--draft", appointment)
    for name in names[:3]:
        assert dids["eli"] in cosign(name, appointment).stdout
    assert "1 more signature from owner" in release(rig, "publish", appointment, status=1).stderr
    release(rig, "cosign", appointment)
    release(rig, "publish", appointment)
    team = rig.json("release", "maintainers")
    assert (team["threshold"], {m["name"]: m["did"] for m in team["maintainers"]}) == (3, dids)

    built = build(rig.scratch, rig.folder, "2.0")
    assert "--draft FILE" in release(rig, "sign", status=2).stderr
    release(rig, "sign", "--draft", signing)
    assert "never overwritten" in release(rig, "sign", "--draft", signing, status=2).stderr
    assert "no longer a maintainer" in release(rig, "cosign", signing, status=1).stderr
    release(rig, "renew", "--draft", stale)
    build(rig.scratch, rig.scratch / "cy", "2.0")
    build(rig.scratch, rig.scratch / "dee", "2.0", "another")
    for name, comparison in {"cy": "same", "dee": "DIFFERS", "eli": "none"}.items():
        assert json.loads(at_home(name, "review", signing, "--json").stdout)["own_builds"] == {
            built.cid: comparison
        }
        assert comparison in cosign(name, signing).stdout
        cosign(name, stale)
    for _ in range(2):
        rig.ctl("release", "publish", signing)
    assert "Make a new one" in rig.ctl("release", "publish", stale, status=1).stderr
    assert len(rig.ctl("ledger", "export", "--kind", "release.published").stdout.splitlines()) == 3

    before = rig.json("release", "list")["expires"]
    rig.ctl("release", "renew", "--key", rig.scratch / "ben.key", NEO_PASSPHRASE="ben's secret")
    assert rig.json("release", "list")["expires"] > before
    assert signed(rig) == {"2.0": 1}


@pytest.fixture
def draft_file(tmp_path):
    terms = Desk(FOUNDER, 10**12).changes().signing(RELEASES[0])
    save_draft(tmp_path / "draft.json", Draft(terms).signed_by(OWNER))
    return tmp_path / "draft.json"


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_draft_survives_being_saved_on_windows(draft_file, encoding):
    before = load_draft(draft_file)
    draft_file.write_text(draft_file.read_text(), encoding, newline="\r\n")
    assert load_draft(draft_file) == before


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        pytest.param(RELEASES[0].cid, RELEASES[3].cid, "changed since it was signed", id="release"),
        ('"roots": []', '"roots": [""]', "changed since it was signed"),
        ('"version": 1,', '"version": 2,', "Upgrade Agent Neo"),
        ('"threshold": 1', '"threshold": 2', "threshold is more"),
        ('"terms": {', '"terms": {"hidden": 1,', "unknown field"),
        ('"owner"', '"\\u001b[2J"', "not a draft"),
        ("}", "", "not a draft"),
    ],
)
def test_altered_draft_is_refused(draft_file, old, new, cause):
    draft_file.write_text(draft_file.read_text().replace(old, new))
    with pytest.raises(NeoError, match=cause):
        load_draft(draft_file)


@pytest.mark.parametrize(
    ("words", "threshold", "cause"),
    [
        (["ana"], None, "Write ana=DID"),
        ([f"ana={TEAM[0].did[:-1]}"], None, "Copy the whole line"),
        ([f"ana={TEAM[0].did}", f"ben={TEAM[0].did}"], None, "given twice"),
        (["owner", f"Owner={TEAM[0].did}"], None, "given twice"),
        ([TEAM[0].did], None, "cannot be a name"),
        (["owner"], 2, "from 1 to 1"),
        (["owner"], 0, "from 1 to 1"),
        (["owner"] * 17, 1, "at most 16"),
    ],
)
def test_team_that_could_not_work_is_refused(words, threshold, cause):
    with pytest.raises(BadInput, match=cause):
        team_from(words, threshold, {"owner": OWNER.did})

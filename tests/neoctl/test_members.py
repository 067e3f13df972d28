import json
import os
import subprocess

import pytest

from neoctl.fleet import open_fleet
from tests.rig import BIN, PASSPHRASE, Rig, environment, neoctl

DIALS_OUT_ONLY = ("--address", "")


@pytest.fixture(scope="module")
def fleet(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("agent_neo.identity.keystore._SCRYPT_COST", 16)
        rig = Rig(tmp_path_factory.mktemp("members"))
    with rig:
        rig.add("barn", "bob-host", listens=False)
        yield rig


def names(folder):
    with open_fleet(folder) as opened:
        return sorted(m.name for m in opened.ledger.membership.members.values() if not m.revoked)


def race(*arguments):
    """The exit statuses of two copies of one command, started together."""
    variables = environment(NEO_PASSPHRASE=PASSPHRASE)
    commands = [subprocess.Popen([BIN / "neoctl", *arguments], env=variables) for _ in range(2)]
    return sorted(command.wait(60) for command in commands)


def test_init_makes_an_owner_and_a_host_whose_files_are_private(tmp_path):
    folder = tmp_path / os.fsdecode(b"caf\xe9")
    done = neoctl("init", "--owner", "Ada", "--fleet", folder, "--json", NEO_PASSPHRASE=PASSPHRASE)
    assert json.loads(done.stdout)["name"] == "ada"
    assert names(folder) == ["ada", "ada-host"]
    assert {"key.pem", "owner-key.json"} <= {path.name for path in folder.iterdir()}
    assert [path for path in [folder, *folder.rglob("*")] if path.stat().st_mode & 0o077] == []


def test_init_never_replaces_a_fleet(fleet):
    key = (fleet.folder / "owner-key.json").read_bytes()
    assert "already" in fleet.ctl("init", status=1, NEO_PASSPHRASE="other").stderr
    assert (fleet.folder / "owner-key.json").read_bytes() == key


def test_init_with_no_passphrase_and_no_standard_input_says_how_to_give_one(tmp_path):
    command = [BIN / "neoctl", "init", "--fleet", tmp_path / "new"]
    done = subprocess.run(command, env=environment(), preexec_fn=lambda: os.close(0), stderr=subprocess.PIPE)
    assert (done.returncode, done.stderr.endswith(b"Set NEO_PASSPHRASE.\n")) == (2, True)
    assert not (tmp_path / "new").exists()


def test_node_is_enrolled_with_private_files_and_listed_until_and_after_its_revocation(fleet):
    made = fleet.json("enroll", "Ridge", *DIALS_OUT_ONLY, NEO_PASSPHRASE=PASSPHRASE)
    assert made["folder"] == str(fleet.state("ridge"))
    assert (fleet.state("ridge") / "key.pem").stat().st_mode & 0o777 == 0o600
    assert not list(fleet.state("ridge").rglob("owner-key.json"))
    assert "ridge" in names(fleet.folder)

    fleet.ctl("revoke", "ridge", NEO_PASSPHRASE=PASSPHRASE)
    row = {"name": "ridge", "role": "node", "owner": "owner", "revoked": True, "did": made["did"]}
    assert row in fleet.json("members")["members"]


@pytest.mark.parametrize(
    ("arguments", "passphrase", "status", "cause"),
    [
        (["enroll", "pond"], "wrong", 1, "passphrase does not open"),
        (["revoke", "barn"], "", 2, "Set NEO_PASSPHRASE"),
        (["revoke", "owner-host"], PASSPHRASE, 1, "lock this host out"),
        (["enroll", "BARN"], PASSPHRASE, 1, "already has a member called barn"),
        (["enroll", "bob", "--role", "owner"], PASSPHRASE, 1, "already has a member called bob-host"),
        (["enroll", "north/pond"], PASSPHRASE, 2, "cannot be a name"),
        (["enroll", "pond", "--board", ""], "", 2, "pi-zero-2w"),  # before asking for a passphrase
    ],
)
def test_refused_change_says_why_and_leaves_nothing_behind(fleet, arguments, passphrase, status, cause):
    before = names(fleet.folder), sorted(fleet.folder.glob("*s/*"))
    assert cause in fleet.ctl(*arguments, status=status, NEO_PASSPHRASE=passphrase).stderr
    assert (names(fleet.folder), sorted(fleet.folder.glob("*s/*"))) == before


def test_of_two_commands_that_found_one_fleet_or_enroll_one_name_only_one_succeeds(tmp_path):
    folder = tmp_path / "fleet"
    assert race("init", "--fleet", folder) == [0, 1]
    assert race("enroll", "ridge", *DIALS_OUT_ONLY, "--fleet", folder) == [0, 1]
    assert names(folder) == ["owner", "owner-host", "ridge"]

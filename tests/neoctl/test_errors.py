import shutil

import pytest

from tests.rig import Rig, neoctl


@pytest.fixture(scope="module")
def fleet(tmp_path_factory):
    with Rig(tmp_path_factory.mktemp("errors")) as rig:
        rig.add("ridge", listens=False)
        yield rig


def sentence(done):
    (line,) = done.stderr.splitlines()
    assert done.stdout == ""
    assert line.endswith((".", "?"))
    return line


def test_missing_fleet_points_to_init_and_its_name_stays_text(tmp_path):
    said = sentence(neoctl("--fleet", tmp_path / "ty\x1bpo", "members", status=2))
    assert r"ty\x1bpo. Make one with `neoctl init`" in said
    assert list(tmp_path.iterdir()) == []


def test_nodes_folder_is_not_taken_for_the_fleet(fleet):
    assert "a node's folder" in sentence(fleet.ctl("members", "--fleet", fleet.state("ridge"), status=2))


def test_unknown_id_is_bad_input(fleet):
    assert "No proposal starts with 'abc'" in sentence(fleet.ctl("proposals", "accept", "abc", status=2))


def test_unknown_option_is_bad_usage(fleet):
    assert "--json" in fleet.ctl("members", "--jsno", status=2).stderr


@pytest.mark.parametrize(
    ("content", "cause"), [(b"\xff\0", "member.json cannot be read"), (b'{"version": 99}', "Upgrade")]
)
def test_unreadable_fleet_folder_fails_with_the_cause(fleet, tmp_path, content, cause):
    copy = shutil.copytree(fleet.folder, tmp_path / "copy")
    (copy / "member.json").write_bytes(content)
    (copy / "spare" / "identity").unlink()
    assert cause in sentence(neoctl("members", "--fleet", copy, status=1))


def test_folder_that_cannot_be_made_is_named(tmp_path):
    (tmp_path / "file").touch()
    done = neoctl("init", "--fleet", tmp_path / "file" / "fleet", status=1, NEO_PASSPHRASE="secret")
    assert f"{tmp_path / 'file' / 'fleet'} cannot be used: Not a directory" in sentence(done)

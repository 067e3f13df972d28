"""Every install here is a dry run, or goes under a temporary root."""

import os
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from agent_neo.helper import units
from agent_neo.helper.install import find_problems, run_commands, write_files
from agent_neo.runtime.errors import BadInput, NeoError
from tests.needs import missing, program
from tests.rig import BIN


@pytest.fixture
def open_folder():
    with tempfile.TemporaryDirectory(dir="/tmp") as name:
        os.chmod(name, 0o755)
        for folder in ("home", "home/node", "home/node/venv", "venv"):
            Path(name, folder).mkdir()
            Path(name, folder).chmod(0o755)
        yield Path(name)


def test_systemd_takes_the_units_and_odd_paths_stay_text(tmp_path):
    python = tmp_path / "my 100%h $venv"
    python.symlink_to(sys.executable)
    write_files(units.system_files(python, Path("/srv/50%n of ${HOME}")), tmp_path)
    folder = tmp_path / "etc/systemd/system"
    names = ["neod.service", "neod-helper.socket", "neod-helper@.service"]
    command = [program("systemd-analyze"), "verify", *(folder / name for name in names)]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")

    dump = subprocess.run(command, env={"SYSTEMD_LOG_LEVEL": "debug"}, capture_output=True, text=True).stdout
    lines = [line.partition("Command Line: ")[2].replace("\\$", "$") for line in dump.splitlines()]
    expected = [str(python), "-I", "-m", "agent_neo.neod", "run", "--state", "/srv/50%n of ${HOME}"]
    assert expected in map(shlex.split, lines)
    assert "RequiresMountsFor: /srv/50%n of ${HOME} " in dump


def test_users_are_made_and_only_the_node_is_in_the_others_group(tmp_path):
    if os.geteuid() != 0:
        missing("root")
    write_files(units.system_files(Path("/opt/neo/bin/python"), Path("/var/lib/neo")), tmp_path)
    (tmp_path / "etc/passwd").write_text("root:x:0:0::/root:/bin/sh\n")
    subprocess.run([program("systemd-sysusers"), f"--root={tmp_path}"], check=True)
    subprocess.run([program("systemd-tmpfiles"), f"--root={tmp_path}", "--create"], check=True)
    rows = (line.split(":") for line in (tmp_path / "etc/group").read_text().splitlines())
    groups = {name: (int(gid), members) for name, _, gid, members in rows}
    assert [groups[name][1] for name in ("neo", "neo-duty", "i2c")] == ["", "neo", "neo"]
    duties = (tmp_path / "var/lib/neo-duties").stat()
    assert (duties.st_uid, duties.st_gid, duties.st_mode & 0o777) == (0, groups["neo-duty"][0], 0o750)


@pytest.mark.parametrize("name", ["a\nExecStartPre=+b", 'a"b', "a\\", "a\udcff"])
def test_path_that_a_unit_cannot_hold_is_refused(name):
    with pytest.raises(BadInput, match="Rename it"):
        units.system_files(Path("/opt/neo/bin/python"), Path("/srv", name))


@pytest.mark.parametrize(
    ("folder", "mode", "cause"),
    [("home", 0o700, "could not reach"), ("venv", 0o750, "could not run"), ("venv", 0o777, "could change")],
)
def test_folder_with_the_wrong_rights_is_named(open_folder, folder, mode, cause):
    state, code = open_folder / "home/node", [open_folder / "venv"]
    assert find_problems(state, code) == []
    (open_folder / folder).chmod(mode)
    (problem,) = find_problems(state, code)
    assert cause in problem
    assert str(open_folder / folder) in problem


def test_code_inside_the_nodes_folder_is_refused(open_folder):
    (problem,) = find_problems(open_folder / "home/node", [open_folder / "home/node/venv"])
    assert "could change" in problem


def test_install_stops_at_the_first_command_that_fails(tmp_path):
    with pytest.raises(NeoError, match="`false` failed"):
        run_commands([["false"], ["touch", str(tmp_path / "went on")]])
    assert not (tmp_path / "went on").exists()


@pytest.mark.slow
def test_dry_run_writes_nothing_and_a_root_gets_the_same_files(rig, tmp_path):
    def install(*options):
        command = [BIN / "neod", "install", "--state", state, "--root", tmp_path / "image", *options]
        return subprocess.run(command, capture_output=True, text=True)

    rig.add("ridge", listens=False)
    state = rig.state("ridge")
    before = {path: path.lstat().st_ctime_ns for path in state.rglob("*")}
    dry = install("--dry-run")
    assert not (tmp_path / "image").exists()
    assert dry.returncode == 2
    assert f"could not reach {state}" in dry.stderr  # pytest's folders are private

    assert "systemctl enable" in install().stdout
    written = [path for path in (tmp_path / "image").rglob("*") if path.is_file()]
    assert len(written) == 6
    assert all(path.read_text() in dry.stdout for path in written)
    assert {path: path.lstat().st_ctime_ns for path in state.rglob("*")} == before

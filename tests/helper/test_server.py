"""The real helper, as root, with `daemon` for the node and `nobody` for duties, on a made-up machine."""

import asyncio
import codecs
import grp
import os
import pwd
import socket
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agent_neo.hardware.board import Board, WakeSection
from agent_neo.helper import wire
from agent_neo.helper.checks import check_machine
from agent_neo.helper.client import open_machine
from agent_neo.helper.server import DEVICE_GROUPS
from agent_neo.runtime.errors import NeoError
from tests.needs import missing, program
from tests.rig import eventually

BOARD = Board("pi-5", 3, 10, wake=WakeSection("rtc"))
NOW_S = 1_800_000_000


@contextmanager
def acting_as(name):
    """In the duties' group, as the node's user is."""
    user, groups = pwd.getpwnam(name), os.getgroups()
    os.setgroups([pwd.getpwnam("nobody").pw_gid])
    os.setegid(user.pw_gid)
    os.seteuid(user.pw_uid)
    try:
        yield
    finally:
        os.seteuid(0)
        os.setegid(0)
        os.setgroups(groups)


def helper_command(root, duty_user="nobody"):
    return [
        *(sys.executable, "-m", "agent_neo.neod", "helper", "--node-user", "daemon"),
        *("--duty-user", duty_user, "--duties", root / "duties"),
        *("--systemctl", root / "systemctl", "--root", root),
    ]


@pytest.fixture
def root():
    if os.geteuid() != 0:
        missing("root")
    activate = program("systemd-socket-activate")
    codecs.lookup("ascii")  # imported now, since another user may be unable to read this Python
    with tempfile.TemporaryDirectory() as name:  # pytest's own folders are closed to other users
        root = Path(name)
        root.chmod(0o755)
        for folder in ("duties", "sys/class/rtc/rtc0", "watchdog0"):
            (root / folder).mkdir(0o755, parents=True)
        (root / "sys/class/rtc/rtc0/since_epoch").write_text(f"{NOW_S}\n")
        (root / "sys/class/rtc/rtc0/wakealarm").write_text("")
        (root / "systemctl").write_text('#!/bin/sh\necho "$@" > "$0.asked"\n')
        (root / "systemctl").chmod(0o700)
        (root / "state").mkdir(0o700)
        (root / "state/key.pem").write_text("secret")
        (root / "state" / wire.SOCKET_LINK).symlink_to(root / "socket")
        subprocess.run(["chown", "-Rh", "daemon:", root / "state"], check=True)
        listen = [activate, "--accept", "--inetd", "--setenv=PYTHONPATH", "--listen", root / "socket"]
        with subprocess.Popen([*listen, *helper_command(root)], stderr=subprocess.PIPE, text=True) as systemd:
            try:
                assert "Listening" in systemd.stderr.readline()
                (root / "socket").chmod(0o666)  # so that only the helper's own check keeps others out
                yield root
            finally:
                systemd.terminate()
            assert "Traceback" not in systemd.stderr.read()


def as_node(root, action, board=BOARD):
    with acting_as("daemon"):
        return asyncio.run(action(open_machine(board, root / "state")))


def run(root, script):
    async def to_its_end(machine):
        return await (await machine.launch("dawn", ["sh", "-c", script], {})).wait()

    return as_node(root, to_its_end)


def test_duty_has_the_devices_and_not_the_key(root):
    status, output = run(root, f"id -un > /dev/stderr; id -G; cat {root}/state/key.pem")
    user, groups, refusal = output.splitlines()
    devices = {group.gr_gid for group in grp.getgrall() if group.gr_name in DEVICE_GROUPS}
    assert (status, user) == (1, "nobody")
    assert set(map(int, groups.split())) == devices | {pwd.getpwnam("nobody").pw_gid}
    assert "Permission denied" in refusal


def test_node_collects_files_whatever_their_mode_and_links_are_not_followed(root):
    before = (root / "systemctl").stat()
    script = f"umask 077; mkdir a; echo clip > a/b; ln -s {root}/systemctl link; chmod 1500 a; chmod 700 ."
    assert run(root, script) == (0, "")
    with acting_as("daemon"):
        assert (root / "duties/dawn/a/b").read_text() == "clip\n"
        (root / "duties/dawn/a/b").unlink()
        (root / "duties/dawn/a").rmdir()
    assert (root / "systemctl").stat() == before


def test_files_of_a_running_duty_are_opened_on_request_and_it_ends_when_the_node_hangs_up(root):
    launch = wire.Launch("dawn", ["sh", "-c", "umask 077; echo $$ > new; mv new pid; exec sleep 60"], {})
    with socket.socket(socket.AF_UNIX) as node:
        with acting_as("daemon"):
            node.connect(str(root / "socket"))
        node.sendall(wire.as_line(launch))
        eventually((root / "duties/dawn/pid").exists)
        folder = as_node(root, lambda machine: machine.folder_of("dawn"))
        with acting_as("daemon"):
            process = Path("/proc", (folder / "pid").read_text().strip())
        assert process.exists()
    eventually(lambda: not process.exists(), 10)


def test_alarm_is_set_and_the_halt_goes_through_systemd(root):
    async def sleep(machine):
        assert await machine.clock_s() == NOW_S
        assert await machine.arm(3600) == 3600
        await machine.halt()

    as_node(root, sleep)
    assert int((root / "sys/class/rtc/rtc0/wakealarm").read_text()) == NOW_S + 3600
    assert (root / "systemctl.asked").read_text() == "poweroff --no-block\n"


def test_halt_that_systemd_refuses_is_an_error(root):
    (root / "systemctl").write_text("#!/bin/sh\necho Operation inhibited >&2; exit 1\n")
    with pytest.raises(NeoError, match="refused to halt: Operation inhibited"):
        as_node(root, lambda machine: machine.halt())


def test_duties_user_is_not_answered(root):
    with socket.socket(socket.AF_UNIX) as duty:
        with acting_as("nobody"):
            duty.connect(str(root / "socket"))
        duty.sendall(wire.as_line(wire.Halt()))
        assert "only the user daemon" in wire.parse_reply(wire.receive(duty)).why
    assert not (root / "systemctl.asked").exists()


@pytest.mark.parametrize("driver", ["rtc", "witty-pi-4"])
def test_path_is_refused_as_a_wake_device(root, driver):
    board = Board("pi", 1, 2, wake=WakeSection(driver, str(root / "sys/class/rtc/rtc0")))
    with pytest.raises(NeoError, match="is not a device of the wake driver"):
        as_node(root, lambda machine: machine.arm(600), board)


def test_pisugars_socket_is_opened_with_the_nodes_rights_only(root):
    with socket.socket(socket.AF_UNIX) as private:
        private.bind(str(root / "private"))
        private.listen()
        (root / "private").chmod(0o600)
        board = Board("pi", 1, 2, wake=WakeSection("pisugar", str(root / "private")))
        with pytest.raises(NeoError, match="Permission denied"):
            as_node(root, lambda machine: machine.clock_s(), board)


def test_folder_of_duties_that_others_could_change_is_refused(root):
    (root / "duties").chmod(0o777)
    with pytest.raises(NeoError, match="only root can write"):
        run(root, "true")


def test_check_finds_a_key_that_duties_can_read_and_a_watchdog_that_is_off(root):
    def failures():
        checking = check_machine(BOARD, root / "state", is_running=True, watchdog=root / "watchdog0")
        with acting_as("daemon"):
            lines = asyncio.run(checking)
        assert [name for name, _, _ in lines] == ["helper", "wake", "duties", "watchdog"]
        return {name: detail for name, ok, detail in lines if not ok}

    (root / "watchdog0/state").write_text("active\n")
    assert failures() == {}
    (root / "watchdog0/state").write_text("inactive\n")
    (root / "state").chmod(0o755)
    (root / "state/key.pem").chmod(0o644)
    found = failures()
    assert found.keys() == {"duties", "watchdog"}
    assert "chmod 700" in found["duties"]


@pytest.mark.parametrize(
    ("duty_user", "cause"),
    [
        ("root", "can read the node's key"),
        ("daemon", "can read the node's key"),
        ("nobody", "systemd starts"),
    ],
)
def test_helper_that_is_started_wrongly_says_so(tmp_path, duty_user, cause):
    done = subprocess.run(helper_command(tmp_path, duty_user), input="", capture_output=True, text=True)
    assert done.returncode == 2
    assert cause in done.stderr


def test_without_the_helper_each_request_says_how_to_install_it(tmp_path):
    machine = open_machine(BOARD, tmp_path)
    for request in (machine.launch("dawn", ["true"], {}), machine.arm(600), machine.halt()):
        with pytest.raises(NeoError, match=f"sudo neod install --state {tmp_path}"):
            asyncio.run(request)


@pytest.mark.parametrize(("board", "is_well"), [(BOARD, False), (Board("laptop", 5, 20), True)])
def test_missing_helper_fails_the_check_only_of_a_board_that_should_wake(tmp_path, board, is_well):
    ((name, ok, detail),) = asyncio.run(check_machine(board, tmp_path, is_running=False))
    assert (name, ok) == ("helper", is_well)
    assert "sudo neod install" in detail


@given(st.lists(st.sampled_from(["..", *"./\0\n-a é"]), max_size=5).map("".join))
def test_name_that_is_taken_stays_inside_the_folder_of_duties(name):
    try:
        duty = wire.parse_request(wire.as_line(wire.Prepare(name))).duty
    except NeoError as error:
        assert "$.duty" in str(error)
    else:
        assert os.path.split(os.path.normpath(f"/duties/{duty}")) == ("/duties", name)

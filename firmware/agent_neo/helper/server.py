"""The root helper. systemd starts one for each connection, so none is in memory between requests.

Nothing that the node sends becomes a path that root opens or a program that root runs.
"""

import grp
import os
import pwd
import re
import socket
import stat
import struct
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

from agent_neo.hardware.i2c import DEFAULT_BUS, I2cChip
from agent_neo.hardware.pisugar import PiSugarServer
from agent_neo.hardware.wake import witty_pi
from agent_neo.hardware.wake.alarm import Alarm, WakeDevice
from agent_neo.hardware.wake.pisugar import PiSugarAlarm
from agent_neo.hardware.wake.rtc import Rtc, SysfsAttributes
from agent_neo.helper import wire
from agent_neo.helper.shepherd import Account, run_duty
from agent_neo.runtime.errors import BadInput, NeoError

DEVICE_GROUPS = ("audio", "video", "render", "gpio", "i2c", "spi", "dialout", "plugdev")
_REQUEST_WITHIN_S = 30.0
_UCRED = struct.Struct("iII")  # process, user, group


class Helper:
    def __init__(self, node_user: str, duty_user: str, duties: Path, systemctl: Path, root: Path) -> None:
        self._node = _user(node_user)
        self._duty = _user(duty_user)
        self._duties = duties.absolute()
        self._systemctl = systemctl
        self._root = root
        if self._duty.pw_uid in (0, self._node.pw_uid):
            raise BadInput(f"Duties cannot run as {duty_user}, who can read the node's key.")

    def serve_stdin(self) -> None:
        if not stat.S_ISSOCK(os.fstat(sys.stdin.fileno()).st_mode):
            raise BadInput("systemd starts the helper when the node needs it. Run `sudo neod install`.")
        with socket.socket(fileno=os.dup(sys.stdin.fileno())) as node:
            node.settimeout(_REQUEST_WITHIN_S)
            try:
                line = wire.receive(node)
                self._require_node(node)
                reply = self._answer(wire.parse_request(line), node)
            except NeoError as error:
                reply = wire.Refused(str(error))
            except OSError as error:
                reply = wire.Refused(f"The root helper failed: {error}. Run `sudo neod install` again.")
            wire.send(node, reply)

    def _require_node(self, peer: socket.socket) -> None:
        _, uid, _ = _UCRED.unpack(peer.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _UCRED.size))
        if uid != self._node.pw_uid:
            name = self._node.pw_name
            raise NeoError(f"The root helper answers only the user {name}. Run this with `sudo -u {name}`.")

    def _answer(self, request: wire.Request, node: socket.socket) -> wire.Reply:
        match request:
            case wire.ReadClock(driver, device):
                return wire.Done(Alarm(self._wake_device(driver, device)).clock_s())
            case wire.Arm(driver, device, in_s):
                return wire.Done(Alarm(self._wake_device(driver, device)).arm(in_s))
            case wire.Disarm(driver, device):
                Alarm(self._wake_device(driver, device)).disarm()
                return wire.Done()
            case wire.Halt():
                self._halt()
                return wire.Done()
            case wire.Prepare(duty):
                self._hand_over(folder := self._make_folder(duty))
                return wire.Done(folder=str(folder))
            case wire.Launch():
                return self._launch(request, node)

    def _wake_device(self, driver: str, device: str | None) -> WakeDevice:
        if driver == "rtc" and re.fullmatch("rtc[0-9]{1,3}", name := device or "rtc0"):
            return Rtc(name, SysfsAttributes(self._root / "sys/class/rtc" / name))
        if driver == "witty-pi-4" and re.fullmatch("i2c-[0-9]{1,3}", bus := device or DEFAULT_BUS):
            chip = I2cChip(str(self._root.absolute() / "dev" / bus), witty_pi.ADDRESS)
            return witty_pi.WittyPi(chip, self._root / "proc")
        if driver == "pisugar":
            _become(self._node)  # the path is the node's choice, so it gets only the node's rights
            return PiSugarAlarm(PiSugarServer(device))
        raise NeoError(
            f"`{device}` is not a device of the wake driver `{driver}`. "
            "In board.toml, name an RTC like `rtc0`, and a bus like `i2c-1`."
        )

    def _halt(self) -> None:
        command = [str(self._systemctl), "poweroff", "--no-block"]
        done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True)
        if done.returncode:
            raise NeoError(f"systemd refused to halt: {done.stderr.strip().rstrip('.')}.")

    def _launch(self, launch: wire.Launch, node: socket.socket) -> wire.Ended:
        folder = self._make_folder(launch.duty)
        devices = [group.gr_gid for group in grp.getgrall() if group.gr_name in DEVICE_GROUPS]
        ended = run_duty(launch, folder, node, Account(self._duty.pw_uid, self._duty.pw_gid, devices))
        self._hand_over(folder)
        return ended

    def _make_folder(self, duty: str) -> Path:
        """Only root can write to the parent, so neither user can swap the folder for a link."""
        parent = self._duties.lstat()
        if parent.st_uid != 0 or parent.st_mode & 0o022:
            raise NeoError(f"{self._duties} must be a folder that only root can write to.")
        folder = self._duties / duty
        folder.mkdir(0o770, exist_ok=True)
        if folder.lstat().st_uid != self._duty.pw_uid:
            os.chown(folder, self._duty.pw_uid, self._duty.pw_gid, follow_symlinks=False)
        return folder

    def _hand_over(self, folder: Path) -> None:
        """Opens it all to the duties' group, which the node is in. As their user, so no link can mislead."""
        _become(self._duty)
        paths = [folder]
        while paths:
            with suppress(OSError):  # deleted meanwhile, or the node's own
                paths += _share(paths.pop(), self._duty.pw_gid)


def _share(path: Path, group: int) -> list[Path]:
    """Returns what is in it. Changes only what it must, since each change is a write to the card."""
    found = path.lstat()
    if stat.S_ISLNK(found.st_mode):
        return []
    is_folder, mode = stat.S_ISDIR(found.st_mode), stat.S_IMODE(found.st_mode)
    if found.st_gid != group:
        os.chown(path, -1, group)
    if (wanted := mode & ~stat.S_ISVTX | (0o770 if is_folder else 0o040)) != mode:
        path.chmod(wanted)
    return list(path.iterdir()) if is_folder else []


def _become(user: pwd.struct_passwd) -> None:
    """For good, which costs nothing in a process that answers one request."""
    os.initgroups(user.pw_name, user.pw_gid)
    os.setgid(user.pw_gid)
    os.setuid(user.pw_uid)


def _user(name: str) -> pwd.struct_passwd:
    try:
        return pwd.getpwnam(name)
    except KeyError:
        raise BadInput(f"There is no user called {name}. Run `sudo neod install` again.") from None

"""Installs on a running Pi, through the user's own `ssh`."""

import shlex
import shutil
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

from agent_neo.runtime.errors import BadInput, NeoError
from agent_neo.runtime.limits import MIB
from neoctl.flashing.archives import Entry, pack
from neoctl.printing import say

_MARK = "neo:"  # a login may print other lines
_SURVEY = f'echo {_MARK} "$(uname -m)" "$(getconf LONG_BIT)" "$(test -e /var/lib/neo && echo node)"'
_UPLOAD = f'to=$(mktemp -d /var/tmp/neo.XXXXXX) && tar -xzC $to && echo {_MARK} $to || ! rm -rf "$to"'
_INSTALL = (
    'trap \'rm -rf "$1"\' EXIT; trap exit HUP INT; $([ "$(id -u)" = 0 ] || echo sudo) sh "$1/install.sh"'
)


class Survey(NamedTuple):
    is_32_bit: bool
    has_node: bool


class RunningPi:
    def __init__(self, destination: str, config: Path | None) -> None:
        if not destination or destination.startswith("-"):
            raise BadInput(f"{destination!r} is no place to log in. Give USER@HOST, or ssh://USER@HOST:PORT.")
        if not (program := shutil.which("ssh")):
            raise NeoError("This needs the program `ssh`. Install OpenSSH's client.")
        self._ssh = [program, *(["-F", str(config)] if config else [])]
        self.destination = destination

    def survey(self) -> Survey:
        machine, bits, *node = self._ask(_SURVEY, b"")
        if machine.startswith("armv"):
            raise NeoError(
                f"{self.destination} runs a 32-bit kernel. On a Zero 2 W or a Pi 3 or later, "
                "add arm_64bit=1 to /boot/firmware/config.txt, and reboot it."
            )
        if machine != "aarch64":
            raise NeoError(f"{self.destination} is not a Pi: its CPU is {machine}. Use `neod install` there.")
        return Survey(bits == "32", bool(node))

    def install(self, files: dict[str, bytes]) -> None:
        say(f"Sending {sum(map(len, files.values())) / MIB:.0f} MiB to {self.destination}.")
        entries = (Entry(name, data, 0o600) for name, data in files.items())
        (folder,) = self._ask(_UPLOAD, pack(entries, level=0))  # they are compressed already
        terminal = ["-t"] if sys.stdin and sys.stdin.isatty() else []  # sudo may ask for a password
        command = [*self._ssh, *terminal, self.destination, shlex.join(["sh", "-c", _INSTALL, "-", folder])]
        if subprocess.run(command, stdout=sys.stderr).returncode:
            raise NeoError(f"Installing on {self.destination} failed, as it says above. It can be run again.")

    def _ask(self, script: str, given: bytes) -> list[str]:
        command = [*self._ssh, self.destination, shlex.join(["sh", "-c", script])]
        done = subprocess.run(command, input=given, stdout=subprocess.PIPE)
        _, mark, answer = done.stdout.decode(errors="replace").rpartition(_MARK)
        if done.returncode or not mark:
            raise NeoError(f"`ssh {self.destination}` failed, as it says above. Mend that, and try again.")
        return answer.partition("\n")[0].split()

"""`neod install`: the users, folders and units of a node that starts at every boot."""

import os
import shlex
import stat
import subprocess
import sys
from collections.abc import Iterable
from pathlib import Path

import agent_neo
from agent_neo.helper import units
from agent_neo.helper.units import NODE_USER
from agent_neo.helper.wire import SOCKET_LINK
from agent_neo.runtime.durable import sweep, write_file
from agent_neo.runtime.errors import BadInput, NeoError
from agent_neo.runtime.process import AlreadyRunning, sole_user

Command = list[str]


def install(state_dir: Path, root: Path | None, *, is_dry_run: bool) -> None:
    """With a `root`, nothing outside it changes."""
    python = Path(sys.executable)
    # On a flashed Pi the firmware is not inside Python, and `neod` is a script that says where it is.
    search_path = [Path(entry).absolute() for entry in os.environ.get("PYTHONPATH", "").split(":") if entry]
    search_path = [folder for folder in search_path if folder.is_dir()]
    files = units.system_files(python, state_dir, search_path)
    commands = commands_for(state_dir)
    code = [python.parent, python.resolve(), Path(agent_neo.__file__).resolve().parent, *search_path]
    problems = find_problems(state_dir, code)
    if is_dry_run:
        for path, text in files.items():
            print(f"--- {path}\n{text}")
        print("--- Then it would run:", *map(shlex.join, commands), sep="\n")
    elif root:
        write_files(files, root)
        print("Nothing was run. On that system, finish as root with:", *map(shlex.join, commands), sep="\n")
    if problems:
        raise BadInput("\n".join(problems))
    if is_dry_run or root:
        return

    if os.geteuid() != 0:
        raise NeoError("Installing needs root. Run it again with sudo, or see its steps with --dry-run.")
    if not Path("/run/systemd/system").is_dir():
        raise NeoError("systemd is not running here. To prepare another system's files, give --root DIR.")
    _require_not_run_by_hand(state_dir)
    write_files(files, Path("/"))
    run_commands(commands)
    neod = python.with_name("neod")
    check = shlex.join([str(neod) if neod.exists() else "neod", "check", "--state", str(state_dir)])
    print(f"The node runs, and starts at every boot. Test it with: sudo -u {NODE_USER} {check}")


def commands_for(state_dir: Path, *, starts_now: bool = True) -> list[Command]:
    """Each can be run again, so an install that was cut off is mended by the next."""
    services = ["neod-helper.socket", "neod.service"]
    start = [["systemctl", "daemon-reload"], ["systemctl", "restart", *services]]
    return [
        ["systemd-sysusers", units.USERS_FILE],
        ["systemd-tmpfiles", "--create", units.FOLDERS_FILE],
        ["ln", "--symbolic", "--force", "--no-target-directory", units.SOCKET, str(state_dir / SOCKET_LINK)],
        ["chown", "--recursive", "--no-dereference", f"{NODE_USER}:", str(state_dir)],
        ["chmod", "700", str(state_dir)],
        ["systemctl", "enable", "--no-reload", *services],
        ["sync", "--file-system", "/etc", str(state_dir)],
        *(start if starts_now else []),
    ]


def find_problems(state_dir: Path, code: list[Path]) -> list[str]:
    """The node's user must reach both. Root runs the code, so that user must not be able to change it."""
    problems = []
    if closed := _first_closed(state_dir.parents):
        problems.append(
            f"The user {NODE_USER} could not reach {state_dir}, since {closed} is closed to others. "
            "Move the node's folder, for example to /var/lib/neo."
        )
    steps = [step for path in code for step in (*reversed(path.parents), path)]
    elsewhere = "Install Agent Neo as root in a venv such as /opt/neo, with a Python outside any home folder."
    if closed := _first_closed(steps):
        problems.append(
            f"The user {NODE_USER} could not run neod, since {closed} is closed to others. {elsewhere}"
        )
    if loose := next((step for step in steps if step == state_dir or _anyone_can_change(step)), None):
        problems.append(f"Root would run code in {loose}, which {NODE_USER} could change. {elsewhere}")
    return problems


def write_files(files: dict[str, str], root: Path, mode: int = 0o644) -> None:
    for name, text in files.items():
        path = root / name.removeprefix("/")
        path.parent.mkdir(0o755, parents=True, exist_ok=True)
        sweep(path.parent)
        write_file(path, text.encode())
        path.chmod(mode)
        print(f"Wrote {path}")


def run_commands(commands: list[Command]) -> None:
    for command in commands:
        print(shlex.join(command), flush=True)
        if subprocess.run(command, stdin=subprocess.DEVNULL).returncode:
            raise NeoError(f"`{shlex.join(command)}` failed, as it says above. Mend that and install again.")


def _require_not_run_by_hand(state_dir: Path) -> None:
    """Such a node would lose its files to the new user, and keep the service from starting."""
    try:
        with sole_user(state_dir):
            return
    except AlreadyRunning as error:
        if subprocess.run(["systemctl", "is-active", "--quiet", "neod.service"]).returncode:
            raise NeoError(f"{error} Stop it, then install.") from None


def _first_closed(paths: Iterable[Path]) -> Path | None:
    return next((path for path in paths if not path.stat().st_mode & stat.S_IXOTH), None)


def _anyone_can_change(path: Path) -> bool:
    return path.stat().st_mode & (stat.S_IWOTH | stat.S_ISVTX) == stat.S_IWOTH

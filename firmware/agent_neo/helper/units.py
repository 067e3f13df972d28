"""The files that make systemd run a node and its helper."""

from collections.abc import Sequence
from pathlib import Path

from agent_neo.runtime.errors import BadInput
from agent_neo.runtime.limits import DUTIES_MAX

NODE_USER = "neo"
DUTY_USER = "neo-duty"
DUTIES = "/var/lib/neo-duties"
SOCKET = "/run/neod-helper.sock"
USERS_FILE = "/etc/sysusers.d/neod.conf"
FOLDERS_FILE = "/etc/tmpfiles.d/neod.conf"

_HEADER = "# Written by `neod install`, which overwrites it.\n"

_USERS = f"""\
u {NODE_USER} - "Agent Neo node"
u {DUTY_USER} - "Agent Neo duties"
# To collect what duties leave.
m {NODE_USER} {DUTY_USER}
# For its gauges, sensors, LED and button.
m {NODE_USER} dialout
m {NODE_USER} gpio
m {NODE_USER} i2c
m {NODE_USER} video
"""

_FOLDERS = f"d {DUTIES} 0750 root {DUTY_USER}\n"

# SystemCallArchitectures is left out: on a 32-bit system the node is the one foreign program.
# So are PrivateTmp, since a PiSugar's socket is in /tmp, and ProtectClock, which also hides other devices.
_CONFINEMENT = """\
NoNewPrivileges=yes
ProtectKernelModules=yes
ProtectKernelLogs=yes
ProtectControlGroups=yes
ProtectHostname=yes
LockPersonality=yes
RestrictSUIDSGID=yes"""

_NODE = """\
[Unit]
Description=Agent Neo node
Wants=neod-helper.socket
After=neod-helper.socket network.target
RequiresMountsFor={state}
# Nobody is there to start it again.
StartLimitIntervalSec=0

[Service]
Type=notify
{environment}ExecStart=:{python} -m agent_neo.neod run --state {state}
User={user}
Restart=always
RestartSec=10
WatchdogSec=120
# Folding a long ledger again takes a while on a small board.
TimeoutStartSec=30min
TimeoutStopSec=40
KillMode=mixed
# The kernel is told to kill workers first, and the node survives that.
OOMPolicy=continue

{confinement}
CapabilityBoundingSet=
UMask=0077
ProtectSystem=strict
ReadWritePaths={state} {duties} /tmp
ProtectHome=read-only
ProtectKernelTunables=yes
ProtectProc=invisible
RestrictNamespaces=yes
RestrictRealtime=yes
RemoveIPC=yes
# Netlink lists its addresses. The last two are for the commands that read sensors.
RestrictAddressFamilies=AF_UNIX AF_INET AF_INET6 AF_NETLINK AF_BLUETOOTH AF_CAN
# It confines its workers, and asks whether the clock is synchronised.
SystemCallFilter=@system-service seccomp adjtimex clock_adjtime
SystemCallErrorNumber=EPERM

[Install]
WantedBy=multi-user.target
"""

_HELPER_SOCKET = f"""\
[Unit]
Description=Agent Neo root helper

[Socket]
ListenStream={SOCKET}
SocketUser={NODE_USER}
SocketMode=0600
Accept=yes
MaxConnections={3 * DUTIES_MAX}
# A socket that passed the limit would stay shut until the next boot.
TriggerLimitBurst=0

[Install]
WantedBy=sockets.target
"""

_HELPER = """\
[Unit]
Description=Agent Neo root helper, for one request or duty
# At shutdown this order is reversed, so the node ends its duties itself and records them.
Before=neod.service
CollectMode=inactive-or-failed

[Service]
{environment}ExecStart=:{python} -m agent_neo.neod helper --node-user {node_user} --duty-user {duty_user} \\
    --duties {duties} --systemctl /usr/bin/systemctl --root /
StandardInput=socket
StandardOutput=journal
KillMode=mixed
TimeoutStopSec=15
OOMPolicy=continue

# Duties inherit all this, so it leaves them their devices, networks and disks.
{confinement}
CapabilityBoundingSet=CAP_CHOWN CAP_DAC_OVERRIDE CAP_KILL CAP_SETGID CAP_SETUID CAP_SYS_BOOT
ProtectSystem=full
InaccessiblePaths={state}
SystemCallFilter=~@cpu-emulation @module @mount @obsolete @raw-io @reboot @swap
SystemCallErrorNumber=EPERM
"""

_HARDWARE_WATCHDOG = """\
# Older Pi kernels refuse more than 15 s, or take it modulo 16.
# This file sorts early, so that a value which the system ships, such as Trixie's, wins.
[Manager]
RuntimeWatchdogSec=15
"""


def system_files(python: Path, state_dir: Path, search_path: Sequence[Path] = ()) -> dict[str, str]:
    """Their texts, by path. A `search_path` goes in the environment, where a slot's can replace it."""
    variable = _quoted(f"PYTHONPATH={':'.join(map(str, search_path))}")
    fields = {
        "python": f"{_quoted(python)} {'-sP' if search_path else '-I'}",
        "environment": f"Environment={variable}\n" if search_path else "",
        "state": _quoted(state_dir),
        "duties": DUTIES,
        "confinement": _CONFINEMENT,
    }
    texts = {
        USERS_FILE: _USERS,
        FOLDERS_FILE: _FOLDERS,
        "/etc/systemd/system/neod.service": _NODE.format(user=NODE_USER, **fields),
        "/etc/systemd/system/neod-helper.socket": _HELPER_SOCKET,
        "/etc/systemd/system/neod-helper@.service": _HELPER.format(
            node_user=NODE_USER, duty_user=DUTY_USER, **fields
        ),
        "/etc/systemd/system.conf.d/10-neod-watchdog.conf": _HARDWARE_WATCHDOG,
    }
    return {path: _HEADER + text for path, text in texts.items()}


def _quoted(path: Path | str) -> str:
    """`$` needs no care, since a colon before a command turns its expansion off."""
    text = str(path)
    if not text.isprintable() or set(text) & set("\"'\\"):
        raise BadInput(f"systemd cannot take a quote, backslash or control character in {text!r}. Rename it.")
    return '"' + text.replace("%", "%%") + '"'

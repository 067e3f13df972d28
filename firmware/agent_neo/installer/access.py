"""How a new card is reached: its host name, Wi-Fi and SSH."""

import os
import pwd
import re
import uuid
from pathlib import Path

from agent_neo.helper.install import run_commands, write_files
from agent_neo.installer.order import Card, Wifi
from agent_neo.installer.system import BOOT, has_cloud_init_orders
from agent_neo.runtime.durable import remove

FIRST_USER_ID = 1000  # `pi`, unless its owner has it renamed

_CONNECTION = """\
[connection]
id=neo
uuid={uuid}
type=wifi
# Nobody is there to try again.
autoconnect-retries=0
auth-retries=0

[wifi]
mode=infrastructure
ssid={ssid}
# Ask for the network by name, in case it is hidden.
hidden=true
# Off. The built-in radio drops out with it.
powersave=2

[ipv4]
method=auto

[ipv6]
method=auto
"""


def set_up(card: Card, root: Path) -> None:
    set_hostname(card.hostname, root)
    if card.wifi:
        join_wifi(card.wifi, root)
    if card.ssh_keys:
        _admit(card.ssh_keys, root)
    if card.has_i2c:
        write_files({"/etc/modules-load.d/neod.conf": "i2c-dev\n"}, root)


def set_hostname(name: str, root: Path) -> None:
    others = re.sub(r"(?m)^127\.0\.1\.1\s.*\n?", "", (root / "etc/hosts").read_text()).rstrip()
    write_files({"/etc/hostname": f"{name}\n", "/etc/hosts": f"{others}\n127.0.1.1\t{name}\n"}, root)


def join_wifi(wifi: Wifi, root: Path) -> None:
    # As a list of bytes, a name needs no escaping.
    ssid = "".join(f"{byte};" for byte in wifi.ssid)
    text = _CONNECTION.format(uuid=uuid.uuid5(uuid.NAMESPACE_OID, wifi.ssid), ssid=ssid)
    if wifi.key:
        text += f"\n[wifi-security]\nkey-mgmt=wpa-psk\npsk={wifi.key}\n"
    write_files({"/etc/NetworkManager/system-connections/neo.nmconnection": text}, root, 0o600)

    # The radio is off until it has a country, which is in cmdline.txt now. Three places remember that.
    write_files({"/var/lib/NetworkManager/NetworkManager.state": "[main]\nWirelessEnabled=true\n"}, root)
    for radio in root.glob("sys/class/rfkill/*"):
        if (radio / "type").read_text().strip() == "wlan":
            (radio / "soft").write_text("0")
    saved = root.glob("var/lib/systemd/rfkill/*:wlan")
    write_files({str(path.relative_to(root)): "0\n" for path in saved}, root)


def _admit(keys: tuple[str, ...], root: Path) -> None:
    """The first user has no password, so the key is all that it logs in with, and sudo cannot ask for one."""
    user = pwd.getpwuid(FIRST_USER_ID)
    authorized = Path(user.pw_dir, ".ssh/authorized_keys")
    write_files({str(authorized): "".join(f"{key}\n" for key in keys)}, root, 0o600)
    for path in (authorized.parent, authorized):
        os.chown(root / path.relative_to("/"), user.pw_uid, user.pw_gid)
    write_files({"/etc/ssh/sshd_config.d/10-neod.conf": "PasswordAuthentication no\n"}, root)
    write_files({"/etc/sudoers.d/010_neod": f"#{user.pw_uid} ALL=(ALL) NOPASSWD: ALL\n"}, root, 0o440)
    commands = [
        ["usermod", "--shell", "/bin/bash", user.pw_name],
        ["ssh-keygen", "-A"],
        ["systemctl", "enable", "--no-reload", "ssh"],
    ]
    is_user_described = any((root / BOOT).glob("userconf*")) or has_cloud_init_orders(root)
    if (root / "usr/lib/systemd/system/userconfig.service").exists() and not is_user_described:
        remove(root / "etc/ssh/sshd_config.d/rename_user.conf")  # a banner that says no user is set up
        commands += [
            ["systemctl", "disable", "--no-reload", "userconfig"],
            ["systemctl", "enable", "--no-reload", "getty@tty1"],
        ]
    run_commands(commands)

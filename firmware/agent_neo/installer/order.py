"""What `neoctl flash` asks of the installer. It travels beside the node's folder, in the secret archive."""

from typing import Final, Literal

from msgspec import Struct

ORDER_FILE: Final = "order.json"
STATE_FOLDER: Final = "state"

#: A link to the folder that holds `python` and `base`. install.sh fills another, and the link is switched.
CURRENT: Final = "/opt/neo/current"

#: While cmdline.txt has these, every boot runs the installer and nothing else.
#: None may hold `firstboot`, on which Bookworm's initramfs resizes the root.
FIRST_BOOT_WORDS: Final = (
    "systemd.run=/boot/firmware/neo/first-boot.sh",
    "systemd.run_success_action=reboot",
    "systemd.run_failure_action=none",
    "systemd.unit=kernel-command-line.target",
)


class Wifi(Struct, frozen=True):
    ssid: bytes
    key: str  # 64 hex digits, derived from the password; empty for an open network


class Card(Struct, frozen=True):
    """For a system that has never booted. One that runs already keeps its owner's choices."""

    hostname: str
    wifi: Wifi | None
    ssh_keys: tuple[str, ...]
    has_i2c: bool


class Order(Struct, frozen=True):
    version: Literal[1]
    name: str
    did: str
    made_s: int
    board_toml: bytes | None
    card: Card | None

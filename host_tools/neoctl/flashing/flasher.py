"""Enrols a node and puts it on its card. What is likely to fail comes before the name is taken."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from filelock import FileLock

from agent_neo.identity.keys import Key
from agent_neo.installer.order import Card, Order, Wifi
from agent_neo.ledger.membership import Member
from agent_neo.ledger.settings import Setting
from agent_neo.mesh.settings import ADDRESS
from agent_neo.runtime.durable import remove, write_file
from agent_neo.runtime.errors import NeoError
from neoctl import enrolment
from neoctl.flashing import boot
from neoctl.flashing.image import new_image
from neoctl.flashing.payload import Files, Software, personal_files
from neoctl.flashing.roster import Plan
from neoctl.flashing.ssh import RunningPi, Survey
from neoctl.fleet import Fleet

_I2C_DRIVERS = ("ina219", "max17040", "max17048", "pisugar", "witty-pi-4")


@dataclass(frozen=True)
class CardOptions:
    wifi: Wifi | None = None
    country: str | None = None
    ssh_keys: tuple[str, ...] = ()
    config_lines: tuple[str, ...] = ()


class Flasher:
    def __init__(self, fleet: Fleet, passphrase: Callable[[], str], *, may_rebuild: bool) -> None:
        self._fleet = fleet
        self._passphrase = passphrase
        self._may_rebuild = may_rebuild
        self._owner: Key | None = None
        self.software = Software(fleet)

    def unlock(self) -> Key:
        """Asks once. Call it before the slow work, while the user is still there."""
        self._owner = self._owner or enrolment.unlock(self._fleet, self._passphrase)
        return self._owner

    def is_finished(self, name: str) -> bool:
        """Whether a node of this name may be running somewhere."""
        members = self._fleet.ledger.membership.members.values()
        is_member = any(member.name == name and not member.revoked for member in members)
        return is_member and not self._unfinished(self._fleet.own_node(name)).exists()

    def require_allowed(self, name: str) -> None:
        if self._may_rebuild:
            self._fleet.own_node(name)
        elif self.is_finished(name):
            raise NeoError(
                f"The fleet already has a node called {name}. Choose another name, or if its card is dead "
                "or was never made, give --rebuild."
            )

    def is_enrolled(self, name: str) -> bool:
        return any(node.name == name for node in self._fleet.own_nodes())

    def to_image(self, plan: Plan, options: CardOptions, stock: Path, image: Path) -> Member:
        with new_image(stock, image) as partition:
            node = self._prepare(plan, options, partition, stock)
        remove(self._unfinished(node))
        return node

    def to_mounted(self, plan: Plan, options: CardOptions, folder: Path) -> Member:
        node = self._prepare(plan, options, boot.Mounted(folder), folder)
        remove(self._unfinished(node))
        return node

    def to_running(self, plan: Plan, pi: RunningPi, survey: Survey) -> Member:
        software = self.software.files(is_32_bit=survey.is_32_bit)
        if survey.has_node:
            node = self._fleet.own_node(plan.name)
            pi.install(software | personal_files(software, _order(plan, node, None), None))
            enrolment.change_settings(self._fleet, node, plan.settings)
        else:
            node, personal = self._enrol(plan, None, software)
            pi.install(software | personal)
        remove(self._unfinished(node))
        return node

    def _prepare(self, plan: Plan, options: CardOptions, partition: boot.Partition, where: Path) -> Member:
        boot.require_fit(partition, where, plan.name)
        software = self.software.files(is_32_bit=boot.is_32_bit(partition))
        boot.write_payload(partition, software)

        devices = (plan.hardware.battery, plan.hardware.wake)
        needs_i2c = any(device and device.driver in _I2C_DRIVERS for device in devices)
        lines = [*(["dtparam=i2c_arm=on"] if needs_i2c else []), *options.config_lines]
        has_i2c = any("i2c" in line for line in lines)
        card = Card(plan.hostname or plan.name, options.wifi, options.ssh_keys, has_i2c)
        node, personal = self._enrol(plan, card, software)
        boot.write_payload(partition, personal)
        boot.arm(partition, node.name, lines, options.country)
        return node

    def _enrol(self, plan: Plan, card: Card | None, software: Files) -> tuple[Member, Files]:
        fleet, owner = self._fleet, self.unlock()
        with (
            TemporaryDirectory(dir=fleet.folder) as scratch,
            FileLock(fleet.folder / enrolment.LOCK, mode=0o600),
        ):
            state = Path(scratch, plan.name)
            found_by_mdns: dict[Setting[Any], str] = {ADDRESS: "auto"}
            fleet.ledger.refresh()  # another command may have taken the name since we looked
            self.require_allowed(plan.name)
            if self.is_enrolled(plan.name):
                node = fleet.own_node(plan.name)
                # `enroll` gives a node on trial an address at which no Pi could be reached.
                is_trial = (address := fleet.settings.get(ADDRESS, node)) and address.is_loopback
                enrolment.change_settings(fleet, node, (found_by_mdns if is_trial else {}) | plan.settings)
                enrolment.rebuild_node(fleet, owner, node, state)
            else:
                settings = found_by_mdns | plan.settings
                key = enrolment.enroll_machine(fleet, owner, "node", plan.name, state, settings)
                node = fleet.member(key.did)
                write_file(self._unfinished(node), b"")
            return node, personal_files(software, _order(plan, node, card), state)

    def _unfinished(self, node: Member) -> Path:
        """While this exists, the node has no card, and so the same command may try again."""
        return self._fleet.folder / "unflashed" / node.salt.hex()


def _order(plan: Plan, node: Member, card: Card | None) -> Order:
    board_toml = plan.board_file.read_bytes() if plan.board_file else None
    return Order(1, node.name, node.did, int(time.time()), board_toml, card)

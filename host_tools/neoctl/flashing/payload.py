"""The files that install a node, the same for a card and over SSH."""

import hashlib
from collections.abc import Iterator
from importlib import resources
from pathlib import Path
from tempfile import TemporaryDirectory

import msgspec

from agent_neo.installer.order import ORDER_FILE, STATE_FOLDER, Order
from agent_neo.runtime.errors import NeoError
from agent_neo.update.release import FILES, TREE, Release, release_in, write_label
from agent_neo.update.rollouts import Rollouts
from agent_neo.update.tree import damaged_files, tree_in
from neoctl.flashing.archives import Entry, entries_in, pack, with_bytecode
from neoctl.flashing.interpreter import python_archive
from neoctl.fleet import Fleet
from neoctl.printing import say
from neoctl.releases.building import PI_PLATFORM, build_release
from neoctl.releases.signed import signed_releases
from neoctl.releases.store import ReleaseStore

Files = dict[str, bytes]


class Software:
    """What is the same for every node of a batch. It is gathered at the first need."""

    def __init__(self, fleet: Fleet) -> None:
        self._fleet = fleet
        self._store = ReleaseStore(fleet.folder)
        self._files: dict[bool, Files] = {}
        self.release: Release | None = None

    def files(self, *, is_32_bit: bool) -> Files:
        if is_32_bit not in self._files:
            self.release = self._choose_release()
            self._files[is_32_bit] = scripts() | {
                "python.tar.gz": python_archive(self._store.folder / "python", is_32_bit=is_32_bit),
                "release.tar.gz": pack(
                    with_bytecode(_base(self._store.folder_of(self.release.cid), self.release))
                ),
            }
        return self._files[is_32_bit]

    def _choose_release(self) -> Release:
        signed = _most_trusted(self._fleet)
        if signed and release_in(self._store.folder_of(signed.cid)):
            say(f"The firmware is {signed.name}.")
            return signed
        say("Building the firmware for the Pi.")
        built = build_release(self._store, None)
        if signed and built.cid != signed.cid:
            raise NeoError(
                f"The signed release {signed.name} is not on this host. "
                "Build it from its source with `neoctl release build`."
            )
        return signed or built


def _most_trusted(fleet: Fleet) -> Release | None:
    """The base is for good, so a release that has been through the fleet comes before a newer one."""
    fleet.ledger.attach(fold := Rollouts())
    own = fold.started_by(fleet.me.owner, fleet.ledger.membership)
    last = {one.plan.release.cid: one for one in reversed(own)}
    failed = {cid for cid, one in last.items() if not one.is_live_for(one.owner)}
    proven = {cid for cid, one in last.items() if one.is_through}
    fit = (one for one in signed_releases(fleet) if one.runs_on(PI_PLATFORM) and one.cid not in failed)
    return max(fit, key=lambda one: (one.cid in proven, one.number), default=None)


def scripts() -> Files:
    # As text, since git may have given them Windows' line ends.
    folder = resources.files(__package__)
    return {name: (folder / name).read_text("utf-8").encode() for name in ("install.sh", "first-boot.sh")}


def personal_files(software: Files, order: Order, state: Path | None) -> Files:
    """What goes with `software` for one node. With no `state`, the Pi must have that node's folder."""
    folder = entries_in(state, STATE_FOLDER, 0o600) if state else ()
    files = {"secrets.tar.gz": pack([Entry(ORDER_FILE, msgspec.json.encode(order), 0o600), *folder])}
    sums = (f"{hashlib.sha256(data).hexdigest()}  {name}\n" for name, data in (software | files).items())
    return files | {"SHA256SUMS": "".join(sums).encode()}


def _base(folder: Path, release: Release) -> Iterator[Entry]:
    tree = tree_in(folder)
    if damaged := next(damaged_files(folder, tree), None):
        raise NeoError(f"{folder / FILES / damaged.path} is damaged. Delete {folder}, and build it again.")
    for file in tree.files:
        content = (folder / FILES / file.path).read_bytes()
        yield Entry(f"base/{FILES}/{file.path}", content, 0o755 if file.is_executable else 0o644)
    yield Entry(f"base/{TREE}", (folder / TREE).read_bytes())
    with TemporaryDirectory() as scratch:
        write_label(Path(scratch), release)  # the store's own label lacks the number that it was signed with
        yield from entries_in(Path(scratch), "base")

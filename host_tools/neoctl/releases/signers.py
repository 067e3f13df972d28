"""Maintainers' keys: the founder's, which is derived, and those in files of their own."""

from collections.abc import Collection
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from msgspec import Struct

from agent_neo.identity.keys import Key, public_key_of
from agent_neo.identity.keystore import OWNER_KEY_VERSION, load_owner_key, save_owner_key
from agent_neo.runtime.durable import read_json
from agent_neo.runtime.errors import BadInput, Invalid, NeoError
from agent_neo.runtime.limits import MAINTAINERS_MAX, METADATA_BYTES_MAX
from agent_neo.update.metadata import Team
from neoctl.enrolment import OWNER_KEY, checked_name
from neoctl.passphrase import PASSPHRASE_VARIABLE, existing_passphrase, new_passphrase
from neoctl.releases.changes import founders_key


class _KeyFile(Struct):
    did: str


class Signer:
    """Whoever is at the keyboard. They are asked for their passphrase once, and only if it can be of use."""

    def __init__(self, key_file: Path | None, fleet_folder: Path, founder: str) -> None:
        self._key_file, self._owner_file, self._founder = key_file, fleet_folder / OWNER_KEY, founder

    @property
    def is_founder(self) -> bool:
        return self._owner_file.exists() and did_in(self._owner_file) == self._founder

    @cached_property
    def founder(self) -> Key:
        return load_owner_key(self._owner_file, existing_passphrase())

    def key_among(self, maintainers: Collection[str]) -> Key:
        if self._key_file:
            if did_in(self._key_file) not in maintainers:
                raise NeoError(
                    f"{self._key_file} is not a maintainer's key. Give the one that was appointed."
                )
            return load_owner_key(self._key_file, existing_passphrase("The maintainer's"))
        if not self.is_founder:
            raise BadInput("The founder's key is not on this computer. Give a maintainer's, with --key FILE.")
        if (key := founders_key(self.founder)).did not in maintainers:
            raise NeoError("The founder is no longer a maintainer. Give a maintainer's key, with --key FILE.")
        return key


def did_in(key_file: Path) -> str:
    with suppress(NeoError):
        if key_file.is_file() and key_file.stat().st_size <= METADATA_BYTES_MAX:
            return read_json(key_file, OWNER_KEY_VERSION, _KeyFile).did
    raise BadInput(f"{key_file} is not a key, or is damaged. Use the file that neoctl made, or a copy of it.")


def make_key(path: Path) -> Key:
    require_new(path)
    key, passphrase = Key.generate(), new_passphrase("the maintainer", PASSPHRASE_VARIABLE)
    require_new(path)  # again, since that may have taken a while
    save_owner_key(path, key, passphrase)
    return key


def require_new(path: Path) -> None:
    if path.exists(follow_symlinks=False):
        raise BadInput(f"{path} exists, and is never overwritten. Choose another name.")


def team_from(words: list[str], threshold: int | None, present: dict[str, str]) -> Team:
    """Each word is NAME=DID, or a name among the `present` maintainers, which are DIDs by name."""
    if len(words) > MAINTAINERS_MAX:
        raise BadInput(f"A fleet has at most {MAINTAINERS_MAX} maintainers. Name fewer.")
    names: dict[str, str] = {}
    for word in words:
        name, _, did = (part.strip() for part in word.partition("="))
        name = checked_name(name)
        if not (did := did or present.get(name, "")):
            raise BadInput(
                f"{name} is not a maintainer now. Write {name}=DID, with the DID from their keygen."
            )
        try:
            public_key_of(did)
        except Invalid as error:
            raise BadInput(f"{error}. Copy the whole line that `neoctl release keygen` printed.") from None
        if did in names or name in names.values():
            raise BadInput(f"{name}, or that key, is given twice. Each maintainer needs their own of both.")
        names[did] = name
    threshold = len(names) // 2 + 1 if threshold is None else threshold
    if not 1 <= threshold <= len(names):
        raise BadInput(f"With these maintainers, give a threshold from 1 to {len(names)}.")
    return Team.named(names, threshold)

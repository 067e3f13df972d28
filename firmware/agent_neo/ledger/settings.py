"""Settings: what an owner has chosen for one node, or for all of its nodes."""

import difflib
import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Annotated, Any

from msgspec import Meta

from agent_neo.ledger.folding import Entry
from agent_neo.ledger.kinds import Body
from agent_neo.ledger.membership import NAME_PATTERN, Member
from agent_neo.ledger.record import Ref
from agent_neo.ledger.spans import Seq
from agent_neo.runtime.errors import BadInput

SERIAL_PATTERN = r"\A[0-9a-z]{1,64}\Z"


@dataclass(frozen=True)
class Setting[T]:
    """Values are stored as text, so a release that does not know a setting still carries it."""

    name: str
    default: str
    parse: Callable[[str], T]  # raises ValueError, saying what it expected
    help: str
    one_node_only: bool = False

    def checked(self, text: str) -> str:
        """What a person typed, as it is to be stored."""
        text = text.strip()
        try:
            if len(text) > 4096:
                raise ValueError("at most 4096 characters")
            self.parse(text)
        except ValueError as expected:
            raise BadInput(f"{self.name} cannot be {text[:80]!r}: it takes {expected}.") from None
        return text


def number(low: float, high: float) -> Callable[[str], float]:
    def parse(text: str) -> float:
        value = float(text) if re.fullmatch(r"[-+]?(\d+\.?\d*|\.\d+)", text) else math.nan
        if not low <= value <= high:
            raise ValueError(f"a number from {low:g} to {high:.10g}")
        return value

    return parse


def switch(text: str) -> bool:
    if text.lower() not in ("true", "yes", "on", "1", "false", "no", "off", "0"):
        raise ValueError("true or false")
    return text.lower() in ("true", "yes", "on", "1")


def choice(options: Callable[[], Sequence[str]]) -> Callable[[str], str]:
    def parse(text: str) -> str:
        if text.lower() not in options():
            raise ValueError(f"one of {', '.join(options())}")
        return text.lower()

    return parse


def names(text: str) -> tuple[str, ...]:
    found = tuple(text.lower().replace(",", " ").split())
    if not all(re.match(NAME_PATTERN, name) for name in found):
        raise ValueError("node names, separated by commas")
    return found


def _serial(text: str) -> str:
    if text and not re.match(SERIAL_PATTERN, text.lower()):
        raise ValueError("a board's serial number, such as 10000000a1b2c3d4")
    return text.lower()


def find_setting(name: str, known: Sequence[Setting[Any]]) -> Setting[Any]:
    by_name = {setting.name: setting for setting in known}
    spelled = name.lower().replace("-", "_")
    if spelled in by_name:
        return by_name[spelled]
    nearest = difflib.get_close_matches(spelled, by_name, n=1, cutoff=0.5)
    hint = f"Did you mean {nearest[0]}?" if nearest else "`neoctl config list` shows them all."
    raise BadInput(f"There is no setting {name!r}. {hint}")


PAUSED = Setting("paused", "false", switch, "Run no job or duty. The button and `neoctl pause` set it.")
SERIAL = Setting("serial", "", _serial, "The one board that may run the node. Its first board sets it.", True)


class SettingChanged(Body, frozen=True):
    kind = "setting.changed"
    stream = "fleet"
    authors = ("host", "node")

    target: str  # a node, or an owner for all of its nodes
    name: Annotated[str, Meta(max_length=64)]
    value: Annotated[str, Meta(max_length=4096)] | None  # None: unset
    version: Seq  # one more than the change it replaces, since clocks cannot order them

    def is_urgent(self) -> bool:
        return self.name == PAUSED.name


class Settings:
    kinds = (SettingChanged,)

    def __init__(self) -> None:
        #: Goes up at every change, so that what is worked out from settings can be kept until then.
        self.revision = 0
        self.reset()

    def reset(self) -> None:
        self.revision += 1
        # Filed under the author's owner and read under the node's, so other owners' changes go unread.
        self._latest: dict[tuple[str, str, str], tuple[int, Ref, str | None]] = {}

    def apply(self, entry: Entry[SettingChanged]) -> None:
        change, author = entry.body, entry.author
        is_its_own = change.target == author.did and change.name in (PAUSED.name, SERIAL.name)
        if author.role == "node" and not is_its_own:
            return  # a stolen node must not steer the others
        self.revision += 1
        key = (author.owner, change.target, change.name)
        candidate = (change.version, entry.ref, change.value)
        self._latest[key] = max(candidate, self._latest.get(key, candidate), key=lambda known: known[:2])

    def lookup(self, setting: Setting[Any], member: Member) -> tuple[str, str]:
        """The text that applies to `member`, and its source: node, owner or default."""
        for target in (member.did, member.owner):
            _, _, text = self._latest.get((member.owner, target, setting.name), (0, None, None))
            if text is not None:
                return text, "owner" if target == member.owner else "node"
        return setting.default, "default"

    def origin(self, setting: Setting[Any], member: Member) -> Ref | None:
        """The record that last changed it for this very member."""
        return self._latest.get((member.owner, member.did, setting.name), (0, None, None))[1]

    def get[T](self, setting: Setting[T], member: Member) -> T:
        try:
            return setting.parse(self.lookup(setting, member)[0])
        except ValueError:
            return setting.parse(setting.default)  # written by a release that allows more than this one

    def change(self, setting: Setting[Any], target: Member, text: str | None) -> SettingChanged:
        """The record that gives `setting` a new value, once that is checked."""
        text = None if text is None else setting.checked(text)
        version, _, _ = self._latest.get((target.owner, target.did, setting.name), (0, None, None))
        return SettingChanged(target.did, setting.name, text, version + 1)

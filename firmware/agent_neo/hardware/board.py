"""Board profiles, and a node's own additions to one. Hosts import this, so it touches no device."""

import tomllib
from collections.abc import Iterator
from importlib import resources
from pathlib import Path
from typing import Annotated

import msgspec
from msgspec import Meta, Struct

from agent_neo.hardware.mistakes import Mistake, dotted, nearest, unknown_keys, wrong_value
from agent_neo.hardware.sections import BatterySection as BatterySection
from agent_neo.hardware.sections import PinSection as PinSection
from agent_neo.hardware.sections import SensorSection as SensorSection
from agent_neo.hardware.sections import ThermalSection as ThermalSection
from agent_neo.hardware.sections import WakeSection as WakeSection
from agent_neo.hardware.toml_lines import Document, Key, Table
from agent_neo.runtime.errors import BadInput
from agent_neo.runtime.limits import BOARD_FILE_BYTES_MAX, KIB, SENSORS_MAX

Positive = Annotated[float, Meta(gt=0, le=1_000_000)]  # TOML can spell infinity

_SENSOR_NAME_CHARS_MAX = 64
_MISTAKES_TOLD_MAX = 20  # the wrong file altogether has one on each line


class Board(Struct, frozen=True):
    name: str
    idle_w: Positive
    busy_w: Positive  # the whole board, with every core busy
    halted_w: Annotated[float, Meta(ge=0, le=1_000_000)] = 0.02  # behind a power board
    boot_s: Annotated[float, Meta(ge=0, le=3600)] = 45.0  # from the alarm until a duty can start
    battery_wh: Positive | None = None
    simulated: bool = False
    battery: BatterySection | None = None
    thermal: ThermalSection | None = None
    led: PinSection | None = None
    button: PinSection | None = None
    wake: WakeSection | None = None
    sensors: dict[str, SensorSection] = {}
    read_every_s: Annotated[float, Meta(ge=0.01, le=86_400)] = 60.0
    is_battery_unknown: bool = False  # the file may describe one, in words that cannot be used

    def __post_init__(self) -> None:
        if self.busy_w < self.idle_w:
            raise ValueError(f"`busy_w` ({self.busy_w:g}) is less than `idle_w` ({self.idle_w:g})")
        if self.halted_w > self.idle_w:
            raise ValueError(f"`halted_w` ({self.halted_w:g}) is more than `idle_w` ({self.idle_w:g})")
        if self.led and self.led == self.button:
            raise ValueError(f"`led.gpio` and `button.gpio` are both {self.led.gpio}")


_PROFILES = resources.files("agent_neo_boards")
_SECTIONS: dict[str, type[Struct]] = {
    "battery": BatterySection,
    "thermal": ThermalSection,
    "led": PinSection,
    "button": PinSection,
    "wake": WakeSection,
}
_KEYS = [key for key in Board.__struct_fields__ if key not in ("name", "is_battery_unknown")]


def board_names() -> list[str]:
    files = (entry.name for entry in _PROFILES.iterdir())
    return sorted(file.removesuffix(".toml") for file in files if file.endswith(".toml"))


def load_board(name: str, overrides: Path | None = None) -> Board:
    """The profile called `name`, extended by the file `overrides` if that exists. Any mistake is refused."""
    board, mistakes = salvage_board(name, overrides)
    if mistakes:
        raise BadInput(" ".join(mistakes))
    return board


def salvage_board(name: str, overrides: Path | None) -> tuple[Board, list[str]]:
    """The same for a node, which must run: what is sound in the file, and a sentence for each mistake."""
    if name not in (names := board_names()):
        guess = f"Did you mean `{near}`? " if (near := nearest(name, names)) else ""
        raise BadInput(f"There is no board called `{name}`. {guess}The boards are {', '.join(names)}.")
    profile = {"name": name, **tomllib.loads((_PROFILES / f"{name}.toml").read_text("utf-8"))}
    if overrides is None or not overrides.exists():
        return msgspec.convert(profile, Board), []
    try:
        salvage = _Salvage(profile, Document(_read(overrides)))
    except BadInput as error:
        return msgspec.convert(profile | {"is_battery_unknown": True}, Board), [str(error)]
    first = sorted(salvage.mistakes)[:_MISTAKES_TOLD_MAX]
    return salvage.board, [f"{overrides.name} line {line}: {text}" for line, text in first]


def _read(path: Path) -> str:
    try:
        if path.stat().st_size > BOARD_FILE_BYTES_MAX:
            raise BadInput(f"{path} is over {BOARD_FILE_BYTES_MAX // KIB} KiB. Is it the right file?")
        text = path.read_text("utf-8-sig", errors="replace")  # a Latin-1 ° in a comment does no harm
    except OSError as error:
        raise BadInput(f"{path} cannot be read: {error.strerror}. Mend or remove it.") from None
    if "\0" in text:
        raise BadInput(f"{path} is not UTF-8 text. Save it again as UTF-8.")
    return text


class _Salvage:
    """Leaves out each part that holds a mistake: a plain key, a section or a sensor.

    Never half a section, since a default in place of a mistyped key could give wrong readings.
    """

    def __init__(self, profile: Table, document: Document) -> None:
        self.mistakes: list[tuple[int, str]] = []
        self._profile = profile
        self._document = document
        self._left_out: set[Key] = set()
        for key, line, cause in document.slips:
            self._leave_out(Mistake(key, f"This is not valid TOML: {cause}."), line)
        for mistake in unknown_keys(document.table, _KEYS):
            self._leave_out(mistake)
        for key, section, shape in self._sections():
            self._check_section(key, section, shape)
        while wrong := wrong_value(self._extended(document.table), Board):
            self._leave_out(self._blamed(wrong))
        self.board = msgspec.convert(self._extended(document.table), Board)

    def _sections(self) -> Iterator[tuple[Key, object, type[Struct]]]:
        table = self._document.table
        for name, shape in _SECTIONS.items():
            if table.get(name, False) is not False:
                yield (name,), table[name], shape
        sensors = table.get("sensors")
        for count, (name, sensor) in enumerate(sensors.items() if isinstance(sensors, dict) else (), 1):
            if count > SENSORS_MAX:
                self._leave_out(Mistake(("sensors", name), f"A node reads at most {SENSORS_MAX} sensors."))
            elif not 1 <= len(name) <= _SENSOR_NAME_CHARS_MAX:
                self._leave_out(
                    Mistake(("sensors", name), f"A name has 1 to {_SENSOR_NAME_CHARS_MAX} characters.")
                )
            else:
                yield ("sensors", name), sensor, SensorSection

    def _check_section(self, key: Key, section: object, shape: type[Struct]) -> None:
        if key in self._left_out:
            return
        if isinstance(section, dict):
            for unknown in unknown_keys(section, shape.__struct_fields__, key):
                if (name := unknown.key[-1]) in _KEYS:  # added at the end of the file; the section is sound
                    line = self._document.line_of(unknown.key)
                    self.mistakes.append((line, f"Move `{name}` above the first [section]. It is ignored."))
                else:
                    self._leave_out(unknown)
            section = self._profile.get(key[0], {}) | section
        if key not in self._left_out and (wrong := wrong_value(section, shape, key)):
            self._leave_out(wrong)

    def _blamed(self, wrong: Mistake) -> Mistake:
        """Of two keys that disagree, the one that the file sets."""
        in_use = [name for name in self._document.table if (name,) not in self._left_out]
        if wrong.key[0] in in_use:
            return wrong
        return wrong._replace(key=(next(name for name in in_use if f"`{name}" in wrong.sentence),))

    def _leave_out(self, mistake: Mistake, line: int | None = None) -> None:
        part = mistake.key[:2] if mistake.key[:1] == ("sensors",) else mistake.key[:1]
        self._left_out.add(part)
        outcome = f" The node runs without this `{dotted(*part)}`." if part and part[0] in _KEYS else ""
        self.mistakes.append((line or self._document.line_of(mistake.key), mistake.sentence + outcome))

    def _extended(self, additions: Table) -> Table:
        extended = dict(self._profile)
        for name, value in additions.items():
            if (name,) in self._left_out:
                continue
            if name in _SECTIONS:  # TOML has no null, so `button = false` says that there is none
                value = None if value is False else self._profile.get(name, {}) | value
            elif name == "sensors" and isinstance(value, dict):
                value = {one: value[one] for one in value if (name, one) not in self._left_out}
            extended[name] = value
        meant = {nearest(part[0], _KEYS) for part in self._left_out if part}
        # The file may have moved a pin because the profile's is wired to something else.
        extended |= {pin: None for pin in ("led", "button") if pin in meant}
        return extended | {"is_battery_unknown": "battery" in meant}

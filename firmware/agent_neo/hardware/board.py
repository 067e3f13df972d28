"""Board profiles, and a node's own additions to one. Hosts import this, so it touches no device."""

import tomllib
from difflib import get_close_matches
from importlib import resources
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct

from agent_neo.runtime.errors import BadInput
from agent_neo.runtime.limits import BOARD_FILE_BYTES_MAX, KIB, SENSORS_MAX

Table = dict[str, Any]
Positive = Annotated[float, Meta(gt=0, le=1_000_000)]  # TOML can spell infinity


class BatterySection(Struct, frozen=True):
    supply: str | None = None  # its name under /sys/class/power_supply; by default the first battery
    ignore_mains: bool = False  # for a solar charger that the kernel calls mains


class ThermalSection(Struct, frozen=True):
    zone: Annotated[int, Meta(ge=0)] = 0


class PinSection(Struct, frozen=True):
    gpio: Annotated[int, Meta(ge=0, le=27)]  # Broadcom's number, not the place on the header


class WakeSection(Struct, frozen=True):
    driver: Literal["rtc", "witty-pi-4", "pisugar"]
    device: str | None = None  # rtc0, an I2C bus such as i2c-1, or a socket's path; each driver has a default


class SensorSection(Struct, frozen=True):
    path: Annotated[str, Meta(pattern=r"\A[^\x00]+\Z")]  # of a file that holds one number
    divide_by: Annotated[float, Meta(ge=1e-12, le=1e12)] = 1.0


SensorName = Annotated[str, Meta(min_length=1, max_length=64)]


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
    sensors: Annotated[dict[SensorName, SensorSection], Meta(max_length=SENSORS_MAX)] = {}
    read_every_s: Annotated[float, Meta(ge=0.01, le=86_400)] = 60.0

    def __post_init__(self) -> None:
        if self.busy_w < self.idle_w:
            raise ValueError(f"`busy_w` ({self.busy_w:g}) is less than `idle_w` ({self.idle_w:g})")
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
#: What a file may set, as dotted keys. A board's name is that of its profile.
_KEYS = [key for key in Board.__struct_fields__ if key != "name"] + [
    f"{name}.{key}" for name, section in _SECTIONS.items() for key in section.__struct_fields__
]
_KEYS += [f"sensors.NAME.{key}" for key in SensorSection.__struct_fields__]


def board_names() -> list[str]:
    files = (entry.name for entry in _PROFILES.iterdir())
    return sorted(file.removesuffix(".toml") for file in files if file.endswith(".toml"))


def load_board(name: str, overrides: Path | None = None) -> Board:
    """The profile called `name`, extended by the file `overrides` if that exists."""
    if name not in (names := board_names()):
        guess = "".join(f"Did you mean `{near}`? " for near in get_close_matches(name.lower(), names, n=1))
        raise BadInput(f"There is no board called `{name}`. {guess}The boards are {', '.join(names)}.")
    profile = {"name": name, **tomllib.loads((_PROFILES / f"{name}.toml").read_text("utf-8"))}
    if overrides is None or not overrides.exists():
        return msgspec.convert(profile, Board)

    try:
        additions = _read(overrides)
        _check_keys(additions, overrides)
        _check_sensors(additions.get("sensors"), overrides)
        _check_values(extended := _extend(profile, additions), Board, overrides)
    except BadInput as error:
        # The consequence comes first, since a status cuts a long fault short.
        raise BadInput(
            f"No sensor is recorded until neod is restarted with a correct {overrides.name}. {error}"
        ) from None
    return msgspec.convert(extended, Board)


def _read(path: Path) -> Table:
    try:
        if path.stat().st_size > BOARD_FILE_BYTES_MAX:
            raise BadInput(f"{path} is over {BOARD_FILE_BYTES_MAX // KIB} KiB. Is it the right file?")
        return tomllib.loads(path.read_text("utf-8-sig"))
    except OSError as error:
        raise BadInput(f"{path} cannot be read: {error.strerror}. Mend or remove it.") from None
    except UnicodeDecodeError:
        raise BadInput(f"{path} is not UTF-8 text. Save it again as UTF-8.") from None
    except tomllib.TOMLDecodeError as error:
        raise BadInput(f"{path} is not valid TOML: {error}. Correct it; see docs/boards.md.") from None


def _check_keys(table: Table, path: Path, prefix: str = "", keys: list[str] = _KEYS) -> None:
    for key, value in table.items():
        key = f'"{key}"' if "." in key else key  # in quotes, a dot is part of the name
        if prefix + key not in keys:
            raise BadInput(f"{path} has an unknown key, `{prefix}{key}`. {_advice(prefix, key, keys)}")
        if key in _SECTIONS and isinstance(value, dict):
            _check_keys(value, path, f"{key}.")


def _check_sensors(sensors: object, path: Path) -> None:
    """One at a time, so that a mistake is shown under its sensor's name."""
    for name, sensor in sensors.items() if isinstance(sensors, dict) else ():
        prefix = f"sensors.{name}."
        if isinstance(sensor, dict):
            _check_keys(sensor, path, prefix, [prefix + key for key in SensorSection.__struct_fields__])
        _check_values(sensor, SensorSection, path, prefix)


def _check_values(table: object, shape: type[Struct], path: Path, prefix: str = "") -> None:
    try:
        msgspec.convert(table, shape)
    except msgspec.ValidationError as error:
        cause = str(error).replace(" | null", "").replace("`object`", "a section")
        if prefix and "- at `$." not in cause:
            cause += f" at `{prefix[:-1]}`"
        cause = cause.replace("- at `$.", f"at `{prefix}")
        raise BadInput(f"{path} has a wrong value: {cause}. Correct it; see docs/boards.md.") from None


def _advice(prefix: str, key: str, keys: list[str]) -> str:
    if prefix and key in _KEYS:
        return f"Move `{key}` above the first [section]."
    siblings = [known for known in keys if known.startswith(prefix)]
    if nearest := get_close_matches(prefix + key.lower(), siblings, n=1):
        return f"Did you mean `{nearest[0]}`?"
    return f"The keys are {', '.join(siblings)}."


def _extend(profile: Table, additions: Table) -> Table:
    extended = profile | additions
    for name in _SECTIONS.keys() & additions.keys():
        if additions[name] is False:  # TOML has no null, so `button = false` says that there is none
            del extended[name]
        elif isinstance(additions[name], dict):
            extended[name] = profile.get(name, {}) | additions[name]
    return extended

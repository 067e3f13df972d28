import pytest

from agent_neo.hardware.interfaces import SupplyReading
from agent_neo.hardware.supply import find_supply
from tests.hardware.wires import HandClock


def test_a_dip_is_found_among_the_monitors_and_remembered_for_five_minutes(tmp_path):
    for number, name in enumerate(("cpu_thermal", "rpi_volt")):
        assert find_supply(tmp_path, tmp_path, HandClock()) is None
        (monitor := tmp_path / f"hwmon/hwmon{number}").mkdir(parents=True)
        (monitor / "name").write_text(f"{name}\n")
    supply, seen = find_supply(tmp_path, tmp_path, clock := HandClock()), []
    for clock.at_s, alarm in ((0, 0), (2, 1), (4, 0), (301, 0), (303, 0)):
        (monitor / "in0_lcrit_alarm").write_text(f"{alarm}\n")
        seen.append(supply.read().is_under_voltage)
    assert seen == [False, True, True, True, False]


@pytest.mark.parametrize(
    ("flags", "dipped", "slowed"),
    [
        (["50005"], True, True),
        (["20002"], False, True),
        (["80008"], False, False),
        (["50000", "50000"], False, False),
        (["0", "10000"], True, False),
    ],
    ids=["now", "capped", "soft limit", "before the start", "between reads"],
)
def test_the_firmwares_flags(tmp_path, flags, dipped, slowed):
    (file := tmp_path / "get_throttled").touch()
    supply = find_supply(tmp_path, tmp_path, HandClock())
    for text in flags:
        file.write_text(f"{text}\n")
        reading = supply.read()
    assert reading == SupplyReading(dipped, slowed)

import shutil

import pytest

from agent_neo.hardware.board import BatterySection, Board, ThermalSection
from agent_neo.hardware.devices import open_devices
from agent_neo.hardware.interfaces import BatteryReading
from tests.needs import shared_data


@pytest.fixture(autouse=True)
def sys_class(tmp_path, monkeypatch):
    monkeypatch.setattr("agent_neo.hardware.devices.SYS_CLASS", tmp_path)
    return tmp_path


@pytest.fixture
def supply(sys_class):
    def write(name, **attributes):
        folder = sys_class / "power_supply" / name
        folder.mkdir(parents=True, exist_ok=True)
        for attribute, value in attributes.items():
            (folder / attribute).write_text(f"{value}\n")
        return folder

    return write


@pytest.fixture
def laptop(supply):
    """Each line of a captured uevent is also a file of its own. The captures leave out `type`."""
    for name, kind in (("AC", "Mains"), ("BAT0", "Battery")):
        lines = shared_data(f"sysfs/laptop_{name}.uevent").read_text().splitlines()
        pairs = (line.removeprefix("POWER_SUPPLY_").split("=") for line in lines)
        folder = supply(name, type=kind, **{key.lower(): value for key, value in pairs if key != "NAME"})
    return folder


@pytest.fixture
def with_battery(tmp_path):
    return lambda **keys: open_devices(Board("test", 1, 2, battery=BatterySection(**keys)), tmp_path, print)


def test_a_real_laptop_battery_is_read(laptop, with_battery):
    devices = with_battery()
    assert devices.battery.read() == BatteryReading(85, charging=False, volts=11.75)
    assert devices.faults == []


def test_without_a_capacity_the_level_comes_from_energy(laptop, with_battery):
    (laptop / "capacity").unlink()
    assert with_battery().battery.read().pct == 85.9


def test_mains_counts_only_while_it_carries_the_load(laptop, supply, with_battery):
    supply("AC", online=1)
    assert not with_battery().battery.read().on_mains
    supply("BAT0", status="Charging")
    assert with_battery().battery.read() == BatteryReading(85, True, on_mains=True, volts=11.75)
    assert with_battery(ignore_mains=True).battery.read() == BatteryReading(85, charging=True, volts=11.75)


@pytest.mark.parametrize(
    ("attributes", "pct"),
    [
        ({"type": "Battery", "capacity": 101}, 100),
        ({"type": "Battery", "capacity": 0}, 0),
        ({"type": "UPS", "charge_now": 500_000, "charge_full": 2_000_000}, 25),
    ],
)
def test_a_gauge_is_found_by_its_type_whatever_its_name(supply, with_battery, attributes, pct):
    supply("bq27441-0", **attributes)
    assert with_battery().battery.read().pct == pct


@pytest.mark.parametrize(
    "attributes",
    [
        {"type": "Mains", "online": 1},
        {"type": "Battery", "present": 0, "capacity": 100},
        {"type": "Battery", "scope": "Device", "capacity": 5},
    ],
    ids=["mains only", "empty holder", "wireless mouse"],
)
def test_having_no_battery_is_not_a_fault(supply, with_battery, attributes):
    supply("something", **attributes)
    devices = with_battery()
    assert (devices.battery.read(), devices.faults) == (None, [])


def test_a_gauge_whose_driver_loads_late_is_found(supply, with_battery):
    devices = with_battery()
    assert (devices.battery.read(), devices.faults) == (None, [])
    supply("battery", type="Battery", capacity=60)
    assert devices.battery.read().pct == 60


def test_a_named_supply_is_used_or_missed(laptop, supply, with_battery):
    devices = with_battery(supply="BAT1")
    assert "BAT1 does not exist" in devices.faults[0]
    assert devices.battery.lost
    supply("BAT1", capacity=12)
    assert devices.battery.read().pct == 12


def test_naming_the_driver_makes_a_missing_battery_a_fault(with_battery):
    devices = with_battery(driver="power_supply")
    assert devices.battery.lost and "holds no battery" in devices.faults[0]


def test_a_supply_with_only_a_voltage_needs_its_chemistry(supply, with_battery):
    supply("adc", type="Battery", voltage_now=3_700_000)
    assert "needs `chemistry` and `cells`" in with_battery().faults[0]
    assert with_battery(chemistry="li-ion", cells=1).battery.read().pct == 50


@pytest.mark.parametrize("junk", ["", "255", "-1", "nan", "full"])
def test_a_gauge_that_talks_nonsense_is_lost_until_it_recovers(laptop, supply, with_battery, junk):
    devices = with_battery()
    supply("BAT0", capacity=junk)
    assert (devices.battery.read(), devices.battery.lost) == (None, True)
    assert f"capacity holds {junk!r}" in devices.faults[0]
    supply("BAT0", capacity=84)
    assert (devices.battery.read().pct, devices.battery.lost, devices.faults) == (84, False, [])


def test_a_gauge_that_vanishes_is_lost(laptop, with_battery):
    devices = with_battery()
    shutil.rmtree(laptop)
    assert (devices.battery.read(), devices.battery.lost) == (None, True)


def test_a_battery_that_goes_absent_is_lost_unless_mains_explains_it(laptop, supply, with_battery):
    devices = with_battery()
    supply("BAT0", present=0, status="Unknown")
    assert (devices.battery.read(), devices.battery.lost) == (None, True)
    supply("AC", online=1)
    assert (devices.battery.read(), devices.battery.lost) == (None, False)


@pytest.mark.parametrize(("text", "temp_c"), [("48312", 48.3), ("-12500", -12.5), ("-273000", None)])
def test_the_boards_thermal_zone_is_read_in_degrees(sys_class, text, temp_c):
    devices = open_devices(Board("test", 1, 2, thermal=ThermalSection(zone=1)), sys_class, print)
    assert "thermometer cannot be read" in devices.faults[0]
    (zone := sys_class / "thermal/thermal_zone1").mkdir(parents=True)
    (zone / "temp").write_text(f"{text}\n")
    assert devices.thermometer.read() == temp_c
    assert bool(devices.faults) == (temp_c is None)

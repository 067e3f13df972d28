import shutil
from contextlib import closing

import pytest

from agent_neo.hardware.board import load_board
from agent_neo.hardware.devices import open_devices
from agent_neo.hardware.simulated import set_simulated
from agent_neo.metabolism.budget import Budget, Thresholds
from agent_neo.metabolism.conditions import Senses


@pytest.fixture
def senses(tmp_path):
    with closing(open_devices(load_board("simulated"), tmp_path, print)) as devices:
        yield Senses(devices, tmp_path)


def test_battery_and_heat_come_from_the_board_and_the_rest_from_the_machine(senses, tmp_path):
    set_simulated(tmp_path, battery_pct=14, temp_c=61)
    (tmp_path / "sim/power_supply/battery/status").write_text("Charging\n")
    now = senses.read()
    assert (now.battery_pct, now.charging, now.on_mains, now.temp_c) == (14, True, False, 61)
    assert 0 < now.memory_free_bytes < now.memory_total_bytes
    assert 0 < now.disk_free_bytes < shutil.disk_usage(tmp_path).total


def test_a_node_whose_gauge_fails_conserves_until_it_is_back(senses, tmp_path):
    budget = Budget()
    (tmp_path / "sim/power_supply/battery/capacity").unlink()
    budget.update(senses.read(), Thresholds(), None)
    assert (budget.state, budget.conditions.battery_pct) == ("conserving", None)
    assert "gauge has stopped answering" in budget.reason
    set_simulated(tmp_path, battery_pct=80)
    budget.update(senses.read(), Thresholds(), None)
    assert budget.state == "active"

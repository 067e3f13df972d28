import json

import pytest

from agent_neo.mesh.catchup import CatchUp
from neoctl.commands.sim import simulate
from neoctl.sim import trial
from neoctl.sim.loop import run_virtually
from neoctl.sim.scenario import Scenario
from tests.rig import neoctl

SMALL = ("--nodes", 6, "--loss", 0.2, "--partitions", 2, "--records", 30)


def sim(*arguments):
    return json.loads(neoctl("sim", *arguments, "--json").stdout)


def test_one_seed_gives_one_run_and_another_seed_another():
    first, again, other = (sim(*SMALL, "--seed", seed) for seed in (1, 1, 2))
    assert first == again and first["fingerprint"] != other["fingerprint"]
    assert (first["converged"], first["records_lost"], first["jobs_done"]) == (True, 0, 2)
    assert first["deliveries"] >= 29 * 5 and first["bytes_per_delivery"] > 200


def test_mesh_that_repairs_nothing_is_caught(monkeypatch, tmp_path):
    async def run():
        return await trial.Trial(Scenario(5, 1, partitions=2, records=30), tmp_path).run()

    monkeypatch.setattr(CatchUp, "on_pull", lambda *_: None)
    monkeypatch.setattr(trial, "SETTLING_S_MAX", 60)
    found = run_virtually(1, run())
    assert not found.converged and found.records_lost > 0


@pytest.mark.parametrize(
    ("option", "value"), [("--loss", 20), ("--loss", "nan"), ("--days", 0), ("--nodes", 0)]
)
def test_bad_option_is_named(option, value):
    assert option in neoctl("sim", option, value, status=2).stderr


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(6))
def test_rough_hours_lose_nothing(seed):
    faults = ("--loss", 0.25, "--partitions", 5, "--crashes", 12, "--sleeps", 12, "--jobs", 5)
    found = sim("--nodes", 16, "--seed", seed, "--days", 0.05, *faults)
    assert (found["converged"], found["records_lost"], found["faults"]) == (True, 0, [])


def test_solar_nodes_keep_their_duty_between_halts_and_lose_no_record():
    found = simulate(Scenario(3, 1, days=0.5, sleeps=0, crashes=0, records=5, solar=2))
    assert (found.converged, found.records_lost, found.brownouts, found.faults) == (True, 0, 0, [])
    assert found.halts >= 4 and found.duty_coverage > 0.99

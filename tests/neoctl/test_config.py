"""No command here is given a passphrase: settings need only the host's own key."""

import pytest

from agent_neo.catalogue import SETTINGS
from agent_neo.mesh.settings import ADDRESS, MDNS
from agent_neo.runtime.errors import BadInput
from neoctl.fleet import open_fleet
from neoctl.link_checks import check_change
from tests.rig import Rig


@pytest.fixture(scope="module")
def fleet(tmp_path_factory):
    with Rig(tmp_path_factory.mktemp("config")) as rig:
        rig.add("ridge", "barn", listens=False)
        yield rig


def values(rig):
    with open_fleet(rig.folder) as fleet:
        return [fleet.settings.lookup(setting, node) for setting in SETTINGS for node in fleet.own_nodes()]


def test_node_keeps_its_own_value_until_that_is_unset(fleet):
    assert (
        "No node is in reach"
        in fleet.ctl("config", "set", "battery_floor_pct", "50", "--node", "ridge").stderr
    )
    assert "of their own: ridge." in fleet.ctl("config", "set", "Battery-Floor-Pct", "40").stderr
    assert fleet.ctl("config", "get", "battery_floor_pct", "--node", "ridge").stdout == "50\n"

    fleet.ctl("config", "unset", "battery_floor_pct", "--node", "ridge")
    listed = fleet.json("config", "list", "--node", "ridge")["settings"]
    assert [row["name"] for row in listed] == [setting.name for setting in SETTINGS]
    assert {"name": "battery_floor_pct", "value": "40", "source": "owner"} in listed
    assert {"name": "board", "value": "simulated", "source": "node"} in listed
    assert {"name": "paused", "value": "false", "source": "default"} in listed


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["batery_floor", "40"], "Did you mean battery_floor_pct?"),
        (["temp_ceiling_c", "-5"], "a number from 0 to 110"),
        (["paused", "true", "--node", "rigde"], "Did you mean ridge?"),
        (["paused", "true", "--node", ""], "no member called ''"),  # as from a script's unset variable
        (["address", "localhost"], "Add --node NAME"),
        (["peers", "ridge,bran"], "Did you mean barn?"),
        (["peers", "owner-host"], "not a node"),
        (["metered", "barn", "--node", "barn"], "the node itself"),
        (["metered", "cluster,bran"], "Did you mean barn?"),
        (["metered", "owner"], "is an owner"),
        (["metered_extra_mb", "2027-13 5", "--node", "barn"], "a month and a number"),
    ],
)
def test_mistake_is_named_and_changes_nothing(fleet, arguments, cause):
    before = values(fleet)
    assert cause in fleet.ctl("config", "set", *arguments, status=2).stderr
    assert values(fleet) == before


def test_no_change_may_leave_a_node_that_nothing_can_find(rig):
    rig.add("ridge", listens=False)
    with open_fleet(rig.folder) as fleet:
        ridge = fleet.member("ridge")

        def change(setting, target, text):
            check_change(fleet, setting, target, text)
            with fleet.ledger.transaction() as transaction:
                transaction.append(fleet.credentials.key, fleet.settings.change(setting, target, text))

        change(ADDRESS, ridge, "auto")
        for target in (ridge, fleet.owner):
            with pytest.raises(BadInput, match="Nothing could find ridge"):
                change(MDNS, target, "false")
        change(ADDRESS, ridge, "127.0.0.1")
        change(MDNS, fleet.owner, "false")
        with pytest.raises(BadInput, match="Nothing could find ridge"):
            change(ADDRESS, ridge, "auto")

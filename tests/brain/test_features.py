import io
import subprocess
import sys

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from agent_neo.brain.features import FEATURE_MAX, Situation, as_npy, vector
from agent_neo.runtime.limits import MIB

USUAL = Situation("skill", False, 2000, 50_000, 10.0, 256, 80.0, 45.0, 10.0, 300 * MIB)

sizes, readings = st.integers(0, 2**63), st.none() | st.floats()
situations = st.builds(
    Situation,
    st.text(),
    st.booleans(),
    sizes,
    sizes,
    st.floats(),
    sizes,
    readings,
    readings,
    st.floats(),
    sizes,
)


@given(situations)
def test_any_situation_gives_the_file_numpy_would_write_with_bounded_values(situation):
    row = np.array([vector(situation)], np.float32)
    np.save(expected := io.BytesIO(), row)
    assert as_npy(situation) == expected.getvalue()
    assert row.shape == (1, len(vector(USUAL)))
    assert (np.abs(row) <= FEATURE_MAX).all()


def test_every_field_reaches_the_network():
    other = Situation("other", True, 9000, 70_000, 5.0, 128, 30.0, 70.0, 90.0, 100 * MIB)
    for field in Situation.__struct_fields__:
        assert vector(replace(USUAL, **{field: getattr(other, field)})) != vector(USUAL), field


def test_a_missing_battery_is_no_level_of_charge():
    levels = [vector(replace(USUAL, battery_pct=pct)) for pct in range(101)]
    assert vector(replace(USUAL, battery_pct=None)) not in levels


def test_a_thousand_skills_all_look_different():
    assert len({tuple(vector(replace(USUAL, skill=f"skill-{n}"))) for n in range(1000)}) == 1000


def test_what_the_daemon_imports_leaves_numpy_unloaded():
    script = "import sys, agent_neo.brain.features, agent_neo.brain.gate; print('numpy' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "False\n"

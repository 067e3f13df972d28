import pytest
from hypothesis import settings

pytest.register_assert_rewrite("tests.rig")

from tests.rig import Rig  # noqa: E402

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")


@pytest.fixture
def rig(tmp_path):
    with Rig(tmp_path) as made:
        yield made


@pytest.fixture(params=["mosquitto", "embedded"])
def rig_on_each_broker(request, tmp_path):
    with Rig(tmp_path, request.param) as made:
        yield made

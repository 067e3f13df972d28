import pytest

from tests.update.folders import workshop


@pytest.fixture
def shop():
    with workshop() as made:
        yield made

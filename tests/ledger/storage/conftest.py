from random import Random

import pytest

from benchmarks.power_cuts.member import Member, enrolment, in_miniature


@pytest.fixture
def root():
    with in_miniature() as scratch:
        (scratch / "card").mkdir()
        yield scratch / "card"


@pytest.fixture
def member(root):
    """Enrolled, with a ring of 16 pages that it has not yet written to."""
    made = Member(root, Random(0))
    made.start()
    made.receive(enrolment())
    made.seal()
    return made

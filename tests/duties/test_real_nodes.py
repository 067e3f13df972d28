"""Duties from the command line, on real nodes."""

import pytest

from tests.rig import PASSPHRASE, Rig, eventually


@pytest.fixture
def rig(tmp_path):
    with Rig(tmp_path) as rig:
        yield rig


def add(rig, *arguments, status=0):
    return rig.ctl("duty", "add", *arguments, status=status, NEO_PASSPHRASE=PASSPHRASE)


def test_a_cron_duty_runs_until_it_is_removed(rig):
    rig.add("ridge")
    rig.start("ridge")
    add(rig, "tick", "--cron", "* * * * * *", "--", "sh", "-c", "echo $NEO_DUTY $NEO_NODE > $NEO_STARTED.txt")
    eventually(lambda: len(rig.records("ridge", "duty.ran")) > 1)
    assert next(rig.state("ridge").rglob("*Z.txt")).read_text() == "tick ridge\n"
    rig.ctl("duty", "remove", "tick")
    eventually(lambda: rig.records("ridge", "duty.taken")[-1]["body"]["terms"] is None)

import json
import subprocess
import sys

import pytest

from tests.needs import REPO


@pytest.mark.slow
@pytest.mark.timeout(600)
def test_one_copy_crosses_each_uplink_and_no_bad_release_escapes():
    command = [sys.executable, "-m", "benchmarks.rollouts", "--quick", "--json"]
    report = json.loads(subprocess.run(command, cwd=REPO, stdout=subprocess.PIPE, check=True).stdout)
    assert [1 <= row["ratio"] <= 1.2 for row in report["more_tables"][0]["rows"]] == [True, True]
    assert "on 0 nodes beyond" in report["context"]["Bad releases"]

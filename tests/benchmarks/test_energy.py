import json
import subprocess
import sys
from dataclasses import replace

from benchmarks import energy
from neoctl.planning.policies import Thresholds
from tests.needs import REPO


def test_each_site_and_board_is_measured(tmp_path):
    (tmp_path / "sites.csv").write_text("name,latitude,longitude,utc_offset_h\nheath,52,0,0\n")
    rows = (f"{hour},{500 * (9 <= hour % 24 < 15 and hour < 240)},5\n" for hour in range(26 * 24))
    (tmp_path / "heath.csv").write_text("hour,ghi_w_m2,air_c\n" + "".join(rows))
    command = [sys.executable, "-m", "benchmarks.energy", "--quick", "--json", "--other", "--data", tmp_path]
    report = json.loads(subprocess.run(command, cwd=REPO, capture_output=True, check=True).stdout)
    shares = {row["measure"]: row["ratio"] for row in report["more_tables"][0]["rows"]}
    assert len(shares) == 4 and 0.5 < shares["Coverage, heath, pi-4"] < 1
    assert report["context"]["Brown-outs, 15 points of gauge error"].startswith("0 (met)")


def test_missed_targets_are_reported_and_a_beaten_optimum_voids_the_figures():
    best = energy.Total(coverage=0.9, missed_hours=100, work_wh=1000, brownouts=0, dark_hours=0)
    ours, peer = replace(best, coverage=0.88, missed_hours=120, work_wh=960), replace(best, missed_hours=130)
    trial = energy.Trial(
        best, ours, replace(ours, brownouts=1), {"tuned": energy.Peer(Thresholds(), peer)}, 1.0
    )
    report = energy.as_report({"heath": trial})
    verdicts = [row.verdict for table in report.more_tables for row in table.rows]
    assert verdicts == ["behind", "met", "over", "met"] and not report.faults
    assert report.context["Brown-outs, 15 points of gauge error"].startswith("1 (over)")
    assert energy.as_report({"heath": replace(trial, planner=replace(ours, coverage=0.95))}).faults

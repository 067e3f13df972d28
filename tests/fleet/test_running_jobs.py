"""`neoctl run` on one fleet that all these tests share: two nodes with charge, and one without."""

import csv
import hashlib
import io
import os
import pty
import shutil
import subprocess
import zlib
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from neoctl import sample
from tests.needs import shared_data
from tests.rig import BIN, Rig, json_lines

HASH = "import hashlib\ndef run(data):\n    return hashlib.sha256(data).hexdigest()\n"


@pytest.fixture(scope="module")
def shared_rig(tmp_path_factory):
    with Rig(tmp_path_factory.mktemp("fleet")) as rig:
        rig.add("sunny", "bright")
        rig.add("shaded", battery_pct=14)
        rig.start("sunny", "bright", "shaded")
        yield rig
        assert all(daemon.poll() is None for daemon in rig.daemons.values())


@pytest.fixture
def fleet(shared_rig, tmp_path):
    shared_rig.scratch = tmp_path
    return shared_rig


def raw(result):
    return [round(score * 256) - 128 for score in result["output"]]


def test_keyword_model_gives_its_published_results(fleet):
    folder = shared_data("models/kws")
    results = fleet.run(folder / "micro_speech_quantized.tflite", folder)

    assert {name: result["label"] for name, result in results.items()} == {
        f"{word}_features.npy": word for word in ("yes", "no", "silence")
    }
    assert raw(results["no_features.npy"]) == pytest.approx([-128, -114, -128, 114], abs=3)
    assert raw(results["silence_features.npy"]) == pytest.approx([-42, -68, -68, -78], abs=3)


def test_person_model_gives_its_published_results(fleet):
    folder = shared_data("models/vww")
    results = fleet.run(folder / "vww_96_int8.tflite", folder)

    assert [results[name]["label"] for name in ("person.png", "no_person.png")] == ["person", "notperson"]
    assert raw(results["person.png"]) == pytest.approx([-93, 93], abs=3)
    assert raw(results["no_person.png"]) == pytest.approx([57, -57], abs=3)


def test_digit_model_carries_no_state_from_image_to_image(fleet):
    folder = shared_data("models/mnist")
    results = fleet.run(folder / "trained_lstm_int8.tflite", folder, "--on", "sunny")

    assert [results[f"sample{digit}.png"]["label"] for digit in range(10)] == list("0123456789")
    assert results["sample3.png"]["output"][3] == pytest.approx(0.895, abs=0.012)


def test_model_that_does_not_load_is_named_with_the_cause(fleet):
    model = shared_data("models/rejected/person_detect.tflite")
    (result,) = fleet.run(model, sample.IMAGES / "sun-01.png", status=2).values()

    assert not result["ok"]
    assert "person_detect.tflite does not load" in result["error"]
    assert result["error"].count("quantized_dimension") == 1


def test_each_bad_file_gets_its_own_sentence_and_the_rest_finish(fleet):
    folder = fleet.inputs({"empty.png": b"", "noise.png": b"not a picture", ".hidden.png": b"x"})
    np.save(folder / "shape.npy", np.zeros((3, 5), np.int8))
    (folder / "dangling.png").symlink_to("nowhere")
    os.mkfifo(folder / "pipe.png")
    (folder / "deep").mkdir()
    shutil.copy(sample.IMAGES / "sun-01.png", folder / "deep" / "GOOD.PNG")
    with open(folder / "huge.npy", "wb") as huge:
        huge.truncate(33 << 20)

    results = fleet.run(sample.MODEL, folder, folder / "absent.png", status=1)

    assert results.pop("GOOD.PNG")["label"] == "sun"
    causes = {
        "empty.png": "empty",
        "noise.png": "image",
        "shape.npy": "[3, 5]",
        "dangling.png": "no such file",
        "absent.png": "no such file",
        "pipe.png": "not an ordinary file",
        "huge.npy": "over the limit of 32 MiB",
    }
    assert results.keys() == causes.keys()
    for name, cause in causes.items():
        assert name in results[name]["error"] and cause in results[name]["error"]


def test_skill_that_crashes_hangs_or_eats_memory_fails_only_those_inputs(fleet):
    skill = fleet.skill(
        "import time\n"
        "def run(data):\n"
        "    if data == b'crash': raise KeyError('boom')\n"
        "    if data == b'sleep': time.sleep(1000)\n"
        "    if data == b'eat': return len(bytearray(1 << 30))\n"
        "    if data == b'peek': return open('key.pem').read()\n"
        "    while data == b'spin': pass\n"
        "    return data.decode()\n"
    )
    words = ("crash", "eat", "fine", "peek", "sleep", "spin", "well")
    results = fleet.run(skill, fleet.inputs({w: w.encode() for w in words}), "--cpu-seconds", 0.2, status=1)

    assert {name: result["output"] for name, result in results.items() if result["ok"]} == {
        "fine": "fine",
        "well": "well",
    }
    for name, cause in {"crash": "boom", "eat": "memory", "spin": "CPU", "sleep": " s"}.items():
        assert name in results[name]["error"] and cause in results[name]["error"]
    assert {node["state"] for node in fleet.status().values()} == {"active", "conserving"}


def test_inputs_spread_over_the_nodes_that_can_afford_them_with_a_receipt_for_each(fleet):
    contents = {f"{n}.bin": b"%d" % n for n in range(300)}
    done = fleet.ctl("run", fleet.skill(HASH), fleet.inputs(contents), "--json")

    results = json_lines(done.stdout)
    assert {Path(r["input"]).name: r["output"] for r in results} == {
        name: hashlib.sha256(data).hexdigest() for name, data in contents.items()
    }
    assert {result["node"] for result in results} == {"sunny", "bright"}
    assert "shaded declined: battery is at 14%, under its floor of 30%" in done.stderr
    job = fleet.json("jobs")["jobs"][-1]["id"]
    records = json_lines(fleet.ctl("ledger", "export", "--kind", "job.receipt").stdout)
    receipts = [record["body"] for record in records if record["body"]["job"] == job]
    assert sum(receipt["inputs"] for receipt in receipts) == 300
    assert all(r["cpu_s"] > 0 and r["peak_bytes"] > 0 and r["energy_j"] > 0 for r in receipts)


def test_inputs_of_many_blocks_and_outputs_of_many_receipts_arrive_whole(fleet):
    contents = {f"{n}": bytes([n]) * (3 << 20) for n in range(2)} | {f"s{n}": b"%d" % n for n in range(6)}
    skill = fleet.skill("import zlib\ndef run(data):\n    return [zlib.crc32(data), 'x' * 900_000]\n")
    results = fleet.run(skill, fleet.inputs(contents))

    assert {name: r["output"] for name, r in results.items()} == {
        name: [zlib.crc32(data), "x" * 900_000] for name, data in contents.items()
    }


def test_pixel_range_changes_what_the_model_sees(fleet):
    Image.open(sample.IMAGES / "sun-01.png").resize((640, 480)).save(fleet.scratch / "sun.jpg")
    usual, inverted = (
        fleet.run(sample.MODEL, fleet.scratch / "sun.jpg", f"--pixel-range={given}")["sun.jpg"]
        for given in ("0,1", "1,0")
    )
    assert usual["label"] == "sun"
    assert inverted["output"] != usual["output"]


def test_names_and_outputs_stay_text_in_csv_and_in_the_table(fleet, monkeypatch):
    skill = fleet.skill("def run(data):\n    return data.decode()\n")
    monkeypatch.chdir(fleet.inputs({"=1+1": b"=cmd()", "\x1b[2Jx": b"\x1b[2J", os.fsdecode(b"\xff"): b"a"}))

    rows = list(csv.reader(io.StringIO(fleet.ctl("run", skill, "=1+1", "--csv").stdout)))
    assert rows[0] == ["input", "ok", "node", "output", "label", "error"]
    assert (rows[1][0], rows[1][3]) == ("'=1+1", '"=cmd()"')
    table = fleet.ctl("run", skill, ".").stdout
    assert "\x1b" not in table and "\\x1b[2Jx" in table and "\\xff" in table


def test_a_terminal_shows_a_progress_bar(fleet):
    screen, terminal = pty.openpty()
    command = [BIN / "neoctl", "run", sample.MODEL, sample.IMAGES, "--fleet", fleet.folder]
    shown = b""
    with subprocess.Popen(command, stdout=terminal, stderr=terminal, env={"TERM": "xterm"}):
        os.close(terminal)
        with suppress(OSError):
            while chunk := os.read(screen, 4096):
                shown += chunk
    os.close(screen)
    assert b"24/24" in shown


@pytest.mark.parametrize("option", ["--cpu-seconds=inf", "--cpu-seconds=nan", "--memory-mb=0"])
def test_constitution_refuses_an_unbounded_job(fleet, option):
    assert "homeostasis" in fleet.ctl("run", sample.MODEL, sample.IMAGES, option, status=1).stderr


def test_constitution_stops_a_job_once_its_measured_cost_is_out_of_proportion(fleet):
    skill = fleet.skill("def run(data):\n    return sum(range(200_000))\n")
    folder = fleet.inputs({str(n): b"x" for n in range(200)})
    fleet.ctl("config", "set", "job_energy_wh", "0.000001")
    try:
        results = fleet.run(skill, folder, status=1).values()
    finally:
        fleet.ctl("config", "unset", "job_energy_wh")

    refused = [result for result in results if not result["ok"]]
    assert len(results) == 200 and 150 < len(refused) < 200
    assert "article on energy" in refused[0]["error"] and "job_energy_wh" in refused[0]["error"]


def test_job_for_a_low_node_alone_is_refused_with_its_reason(fleet):
    (result,) = fleet.run(sample.MODEL, sample.IMAGES / "sun-01.png", "--on", "shaded", status=1).values()
    assert "shaded declined: battery is at 14%" in result["error"]


def test_several_commands_share_one_fleet_folder(fleet):
    skill, folder = fleet.skill(HASH), fleet.inputs({str(n): b"%d" % n for n in range(50)})
    commands = [fleet.ctl_in_background("run", skill, folder, "--json") for _ in range(3)]
    commands += [fleet.ctl_in_background("proposals", "add", f"idea {n}") for n in range(2)]

    outputs = [command.communicate()[0] for command in commands]

    assert [command.returncode for command in commands] == [0] * 5
    assert [len(json_lines(output)) for output in outputs[:3]] == [50] * 3
    assert fleet.json("ledger", "verify")["ok"]


def test_daemon_keeps_numpy_out_of_its_own_process(fleet):
    fleet.run(sample.MODEL, sample.IMAGES)
    assert "numpy" not in Path(f"/proc/{fleet.daemons['sunny'].pid}/maps").read_text()

"""From a stock image to an updated node: the real `neoctl`, an ARM kernel and systemd, and no internet."""

import json
import shutil
import time

import pytest

from agent_neo.installer.order import CURRENT
from agent_neo.update.release import FILES
from neoctl import sample
from neoctl.releases.store import ReleaseStore
from tests.flashing.emulated_pi import PATIENCE_S, EmulatedPi
from tests.flashing.stock import arm_system, fat_in, read_boot, run
from tests.rig import PASSPHRASE, eventually, neoctl, window

pytestmark = [pytest.mark.slow, pytest.mark.timeout(3 * 3600)]

OWNER = {"NEO_PASSPHRASE": PASSPHRASE}
CRASH = "\n\nasync def run_node(*_, **__):\n    raise SystemExit(3)\n"
HALT = f"""
import asyncio, pathlib, sys
sys.path.append('{CURRENT}/base/files')
from agent_neo.helper.client import RealMachine
asyncio.run(RealMachine(None, pathlib.Path('/var/lib/neo')).halt())
"""
# Limits alone would let it look at a file. Only the filter forbids that.
CURIOUS = "import os\ndef run(data): return os.stat(data).st_mode if data[:1] == b'/' else os.getpid() > 1"


class Story:
    def __init__(self, rig, pi):
        self.rig, self.pi, self._began_s = rig, pi, time.monotonic()

    def reached(self, stage):
        print(f"{time.monotonic() - self._began_s:5.0f} s  {stage}", flush=True)

    def ctl(self, *arguments, **variables):
        variables |= OWNER | {"NEO_FLEET": str(self.rig.folder)}
        return neoctl(*arguments, timeout_s=2 * PATIENCE_S, **variables)

    def until(self, condition):
        """Slowly, since each look takes time from the emulator."""
        return eventually(lambda: condition() or time.sleep(10), PATIENCE_S)

    def flash(self):
        pi, out = self.pi, self.rig.scratch
        (out / "board.toml").write_text('thermal = false\n[wake]\ndriver = "rtc"\n')
        options = [
            "--address",
            pi.address,
            "--ssh-key",
            f"{pi.key}.pub",
            "--wifi",
            "på tur; 2",
            "--country",
            "NO",
        ]
        options += ["--board-file", out / "board.toml"]
        self.ctl("flash", "ridge", "--image", pi.stock, "--out", out, *options, NEO_WIFI_PASSWORD="12345678")
        pi.insert(out / "ridge.img")
        self.reached("flashed")

    def boot(self):
        self.pi.power_on()
        self.pi.wait_until_off()

    def join(self):
        self.pi.power_on()
        self.pi.wait_for("ridge login:")
        node = self.wait_for_node("ridge")
        assert "00000000" not in self.pi.shell("cut -f2 /proc/net/route")  # no way out
        assert "lazytime" in self.pi.shell("findmnt -no OPTIONS /")
        left = {"SHA256SUMS", "firstboot.log", "first-boot.sh", "install.sh", "name.txt"}
        assert set(self.pi.shell("ls /boot/firmware/neo").split()) == left
        assert (
            self.pi.shell("LC_ALL=C.UTF-8 nmcli -g 802-11-wireless.ssid connection show neo") == "på tur; 2"
        )
        self.reached("joined")
        return node

    def wait_for_node(self, name):
        return self.until(lambda: (node := self.rig.status()[name])["state"] != "overdue" and node)

    def run_jobs(self):
        def results(*arguments):
            return list(
                map(json.loads, self.ctl("run", *arguments, "--json", status=None).stdout.splitlines())
            )

        (moon,) = results(sample.MODEL, sample.MODEL.parent / "images/moon-01.png")
        assert (moon["node"], moon["label"]) == ("ridge", "moon"), moon
        inputs = self.rig.inputs({"allowed": b"pid", "forbidden": b"/etc/passwd"})
        allowed, forbidden = sorted(results(self.rig.skill(CURIOUS), inputs), key=lambda one: one["input"])
        assert allowed["output"] is True, allowed
        assert "not permitted" in forbidden["error"], forbidden
        self.reached("ran a model and a skill")

    def run_duty(self):
        script = "{ id -un; ls /var/lib/neo/key.pem || echo shut out; } > new && mv new told && sleep 3600"
        self.ctl("duty", "add", "tell", "--window", window(0, 3600), "--", "sh", "-c", script)
        told = self.until(lambda: self.pi.shell("sudo cat /var/lib/neo-duties/tell/told", check=False))
        assert told == "neo-duty\nshut out"
        self.ctl("duty", "remove", "tell")
        self.reached("ran a duty")

    def check_and_halt(self):
        """With the node stopped, the check has the confined helper set a real alarm."""
        self.pi.shell("sudo systemctl stop neod && sudo -u neo neod check --state /var/lib/neo")
        self.pi.shell(f'sudo -u neo {CURRENT}/python/bin/python3 -c "{HALT}"', check=False)
        self.pi.wait_until_off()
        self.reached("halted")

    def sign(self, *arguments):
        self.ctl("release", "build", *arguments)
        self.ctl("release", "sign", "--offline")
        return ReleaseStore(self.rig.folder).releases()[-1]

    def roll_out(self, last, version, added_code):
        files = self.rig.scratch / version
        shutil.copytree(ReleaseStore(self.rig.folder).folder_of(last.cid) / FILES, files)
        with (files / "agent_neo/node.py").open("a") as source:
            source.write(added_code)
        release = self.sign("--files", files, "--version", version)
        self.ctl("rollout", "start", "--canary", "ridge", "--soak", "120s")
        outcome = self.until(
            lambda: (now := self.rig.json("rollout", "status"))["state"] != "running" and now
        )
        self.reached(f"{version}: {outcome}")
        return release, outcome


def test_trixie_joins_works_takes_a_good_release_and_rolls_back_a_bad_one(rig, tmp_path):
    with EmulatedPi(arm_system("trixie", "arm64"), tmp_path) as pi:
        story = Story(rig, pi)
        first = story.sign()
        story.flash()
        pi.power_on()
        pi.wait_for("Unpacking Python")
        pi.cut_power()  # the secrets are on the root alone by now
        assert b"secrets" not in run("mdir", "-i", fat_in(pi.card), "::neo")
        story.boot()
        assert b"ridge is installed" in read_boot(pi.card, "neo/firstboot.log")
        story.reached("installed")
        assert story.join()["release"] == first.name
        assert "neod.service" in pi.shell("systemd-analyze security --threshold=35 neod.service")
        story.run_jobs()
        story.run_duty()

        good, outcome = story.roll_out(first, "0.2.0", "\n# Harmless.\n")
        assert outcome["state"] == "done"
        assert story.wait_for_node("ridge")["release"] == good.name
        _, outcome = story.roll_out(good, "0.3.0", CRASH)
        assert outcome["state"] == "reverted"
        assert "status 3" in outcome["nodes"][0]["reason"]
        assert story.wait_for_node("ridge")["release"] == good.name
        assert pi.shell("systemctl show --value -p NRestarts neod") == "0"
        story.check_and_halt()


def test_32_bit_bookworm_survives_a_failed_first_boot_and_installs_over_ssh_too(rig, tmp_path):
    with EmulatedPi(arm_system("bookworm", "armhf"), tmp_path) as pi:
        story = Story(rig, pi)
        story.flash()
        story.boot()  # Bookworm's own, which grows the root
        run("mren", "-i", fat_in(pi.card), "::neo/python.tar.gz", "::neo/aside")
        pi.power_on()
        pi.wait_for("raspberrypi login:")
        assert b"python.tar.gz is damaged" in read_boot(pi.card, "neo/firstboot.log")
        pi.cut_power()
        run("mren", "-i", fat_in(pi.card), "::neo/aside", "::neo/python.tar.gz")
        story.boot()
        story.reached("installed")
        story.join()
        assert pi.shell("getconf LONG_BIT") == "32"
        story.run_jobs()

        over_ssh = ["--ssh", "board", "--ssh-config", pi.ssh_config, "--yes"]
        identity = "sudo cat /var/lib/neo/key.pem; sudo stat -c %i /var/lib/neo/ledger"
        before = pi.shell(identity)
        story.ctl("flash", "ridge", *over_ssh)
        assert (pi.shell(identity), pi.shell("ls /opt/neo /var/tmp/neo.*", check=False).split()[1:]) == (
            before,
            ["b", "current"],
        )
        story.reached("renewed over SSH")

        pi.shell("sudo systemctl disable --now neod neod-helper.socket")
        pi.shell("sudo rm -r /opt/neo /var/lib/neo /etc/systemd/system/neod* /usr/local/bin/neod")
        story.ctl("revoke", "ridge")
        story.ctl(
            "flash", "creek", "--address", pi.address, "--board-file", tmp_path / "board.toml", *over_ssh
        )
        story.wait_for_node("creek")
        story.reached("installed over SSH")
        story.check_and_halt()

"""A fleet of real `neod` processes on loopback, driven through the real `neoctl`."""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil

from agent_neo.hardware.simulated import set_simulated
from agent_neo.identity.credentials import Credentials
from agent_neo.mesh.settings import ADDRESS, BROKER, PEERS
from agent_neo.metabolism.settings import BOARD
from neoctl import enrolment
from neoctl.fleet import open_fleet
from tests.needs import program

BIN = Path(sys.executable).parent
PASSPHRASE = "correct horse"
# A range for each test process, since a port is free only until some other rig's node starts.
PORTS = range(10000, 20000)[int(os.environ.get("PYTEST_XDIST_WORKER", "gw0")[2:]) :: 8]


def eventually(condition, timeout_s=30):
    deadline = time.monotonic() + timeout_s
    while not (value := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.1)
    return value


def window(in_s, length_s):
    return f"{time.strftime('%H:%M:%S', time.gmtime(time.time() + in_s))}/{length_s}s"


def json_lines(text):
    return [json.loads(line) for line in text.splitlines()]


def environment(**extra):
    return {name: value for name, value in os.environ.items() if not name.startswith("NEO_")} | extra


def neoctl(*arguments, status=0, timeout_s=100, **variables):
    done = subprocess.run(
        [BIN / "neoctl", *map(str, arguments)],
        env=environment(**variables),
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=timeout_s,
    )
    assert "Traceback" not in done.stderr, done.stderr
    assert status is None or done.returncode == status, done.stdout[-2000:] + done.stderr
    return done


class Rig:
    def __init__(self, folder, broker="auto"):
        if broker == "mosquitto":
            program("mosquitto")
        self.scratch = folder
        self.folder = folder / "the fleet"
        self.broker = broker
        self.owner = enrolment.found_fleet(self.folder, "owner", PASSPHRASE)
        self.daemons = {}
        self._processes = []

    def state(self, name):
        return self.folder / "nodes" / name

    def add(self, *names, battery_pct=90, peers=None, listens=True):
        with open_fleet(self.folder) as fleet:
            for name in names:
                address = enrolment.trial_address(fleet, PORTS) if listens else ""
                settings = {BOARD: "simulated", BROKER: self.broker, ADDRESS: address, PEERS: peers or ""}
                enrolment.enroll_machine(fleet, self.owner, "node", name, self.state(name), settings)
                set_simulated(self.state(name), battery_pct=battery_pct)

    def address(self, name):
        with open_fleet(self.folder) as fleet:
            return fleet.settings.get(ADDRESS, fleet.member(name))

    def credentials(self, name):
        return Credentials.load(self.state(name))

    def start(self, *names, wait=True):
        for name in names:
            with (self.state(name) / "neod.log").open("ab") as log:
                command = [BIN / "neod", "run", "--state", self.state(name)]
                self.daemons[name] = self._popen(command, stdout=log, stderr=log)
        if wait:
            eventually(lambda: all(s["state"] != "overdue" for n, s in self.status().items() if n in names))

    def kill(self, name, number=signal.SIGKILL):
        os.kill(int((self.state(name) / "neod.pid").read_text()), number)
        return self.daemons.pop(name).wait(20)

    def stop(self, name):
        assert self.kill(name, signal.SIGTERM) == 0

    def descendants(self, name):
        return psutil.Process(self.daemons[name].pid).children(recursive=True)

    def ctl(self, *arguments, status=0, **variables):
        return neoctl(*arguments, status=status, **{"NEO_FLEET": str(self.folder)} | variables)

    def ctl_in_background(self, *arguments):
        command = [BIN / "neoctl", *map(str, arguments), "--fleet", self.folder]
        return self._popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)

    def json(self, *arguments, **options):
        return json.loads(self.ctl(*arguments, "--json", **options).stdout)

    def run(self, *arguments, status=0):
        """Results by the name of the input."""
        results = json_lines(self.ctl("run", *arguments, "--json", status=status).stdout)
        by_name = {Path(result["input"]).name: result for result in results}
        assert len(by_name) == len(results), "an input got two results"
        return by_name

    def status(self):
        return {node["name"]: node for node in self.json("status")["nodes"]}

    def add_duty(self, *arguments, status=0):
        return self.ctl("duty", "add", *arguments, status=status, NEO_PASSPHRASE=PASSPHRASE)

    def records(self, name, kind=""):
        """What a node holds, read from its card."""
        return json_lines(self.ctl("ledger", "export", "--state", self.state(name), "--kind", kind).stdout)

    def skill(self, source, name="skill.py"):
        (self.scratch / name).write_text(source)
        return self.scratch / name

    def inputs(self, contents, folder="inputs"):
        (self.scratch / folder).mkdir()
        for name, data in contents.items():
            (self.scratch / folder / name).write_bytes(data)
        return self.scratch / folder

    def _popen(self, command, **options):
        process = subprocess.Popen(command, env=environment(), stdin=subprocess.DEVNULL, **options)
        self._processes.append(process)
        return process

    def __enter__(self):
        return self

    def __exit__(self, *failure):
        for process in self._processes:
            process.kill()
            process.communicate()
        for log in sorted(self.folder.glob("nodes/*/neod.log")):
            print(f"--- {log.parent.name}\n{log.read_text()}")  # pytest shows this when a test fails
            assert "Traceback" not in log.read_text()

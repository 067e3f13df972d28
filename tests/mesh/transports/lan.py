"""A fleet on a switch of its own. Every process runs in a network namespace, so no mDNS leaves it."""

import json
import os
import secrets
import subprocess
import sys

from agent_neo.mesh.settings import ADDRESS
from agent_neo.metabolism.settings import BOARD
from neoctl import enrolment
from neoctl.fleet import open_fleet
from tests.needs import missing, program
from tests.rig import BIN, Rig, environment

HOST = "laptop"
HOST_IP = "10.77.0.250"

_LISTEN = f"""
import socket
listener = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
listener.bind(("224.0.0.251", 5353))
group = socket.inet_aton("224.0.0.251") + socket.inet_aton("{HOST_IP}")
listener.setsockopt(socket.IPPROTO_IP, socket.IP_ADD_MEMBERSHIP, group)
print(flush=True)
while True:
    print(listener.recv(9000).hex(), flush=True)
"""


class Lan(Rig):
    def __init__(self, folder):
        self._ip = program("ip")
        self._prefix, self._machines = f"neo-{secrets.token_hex(4)}-", []
        if os.geteuid() or subprocess.run([self._ip, "netns", "add", self._prefix + "switch"]).returncode:
            missing("the right to make network namespaces (root)")
        self._machines.append("switch")
        super().__init__(folder)

    def __enter__(self):
        try:
            self.ip("switch", "link add switch up type bridge mcast_snooping 0")
            self.plug_in(HOST, HOST_IP)
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *failure):
        try:
            super().__exit__(*failure)
        finally:
            for machine in self._machines:
                subprocess.run([self._ip, "netns", "delete", self._prefix + machine], check=True)

    def ip(self, machine, command):
        subprocess.run([self._ip, "-n", self._prefix + machine, *command.split()], check=True)

    def plug_in(self, machine, ip):
        subprocess.run([self._ip, "netns", "add", self._prefix + machine], check=True)
        self._machines.append(machine)
        peer = f"peer name eth0 netns {self._prefix}{machine}"
        self.ip("switch", f"link add to-{machine} up master switch type veth {peer}")
        self.ip(machine, "link set lo up")
        self.ip(machine, "link set eth0 up")
        self.move(machine, ip)

    def move(self, machine, ip):
        self.ip(machine, "-4 address flush dev eth0")
        if ip:
            self.ip(machine, f"address add {ip}/24 dev eth0")

    def add_at(self, name, ip, address="auto"):
        self.plug_in(name, ip)
        with open_fleet(self.folder) as fleet:
            settings = {BOARD: "simulated", ADDRESS: address}
            enrolment.enroll_machine(fleet, self.owner, "node", name, self.state(name), settings)

    def set_offline(self, setting, text):
        with open_fleet(self.folder) as fleet, fleet.ledger.transaction() as transaction:
            transaction.append(fleet.credentials.key, fleet.settings.change(setting, fleet.owner, text))

    def log(self, name):
        return (self.state(name) / "neod.log").read_text()

    def python(self, machine, source):
        command = self._on(machine, sys.executable, "-c", source)
        return json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True, timeout=60).stdout)

    def listen(self):
        """Returns a function that gives the mDNS packets multicast so far."""
        path = self.scratch / "mdns.hex"
        with path.open("w") as out:
            listener = super()._popen(self._on(HOST, sys.executable, "-c", _LISTEN), stdout=out)
        while not path.read_text():
            assert listener.poll() is None
        return lambda: [bytes.fromhex(line) for line in path.read_text().split()]

    def ctl(self, *arguments, status=0):
        command = self._on(HOST, BIN / "neoctl", *arguments, "--fleet", self.folder)
        done = subprocess.run(command, env=environment(), capture_output=True, text=True, timeout=100)
        assert done.returncode == status and "Traceback" not in done.stderr, done.stderr
        return done

    def _popen(self, command, **options):
        machine = command[-1].name if command[0].name == "neod" else HOST
        return super()._popen(self._on(machine, *command), **options)

    def _on(self, machine, *command):
        return [self._ip, "netns", "exec", self._prefix + machine, *map(str, command)]

"""Three real NATS servers on loopback, run from the folders that `neoctl cluster` writes."""

import random
import socket
import subprocess
from contextlib import suppress
from pathlib import Path

from tests.needs import program
from tests.rig import PASSPHRASE, eventually

PORTS = range(30000, 32700, 2)  # above the rigs' ports, and below those for outgoing connections


def free_addresses(count):
    for port in random.sample(PORTS, 100):
        with suppress(OSError):
            for one in (port, port + 1):
                socket.create_server(("127.0.0.1", one)).close()
            yield f"127.0.0.1:{port}"
            if not (count := count - 1):
                return


class Servers:
    def __init__(self, rig):
        self._program = program("nats-server")
        out = rig.scratch / "cluster"
        made = rig.json("cluster", *free_addresses(3), "--out", out, NEO_PASSPHRASE=PASSPHRASE)
        self.setting = made["cluster"]
        self.folders = {server["address"]: Path(server["folder"]) for server in made["servers"]}
        self.processes = {}

    def start(self, *addresses):
        for address in addresses:
            with (self.folders[address] / "log").open("wb") as log:
                command = [self._program, "-c", "nats.conf"]
                self.processes[address] = subprocess.Popen(command, cwd=self.folders[address], stderr=log)
        eventually(lambda: all("Server is ready" in self.log(address) for address in addresses))

    def kill(self, address):
        process = self.processes.pop(address)
        process.kill()
        process.wait()

    def log(self, address):
        return (self.folders[address] / "log").read_text()

    def __enter__(self):
        return self

    def __exit__(self, *failure):
        for address in list(self.processes):
            self.kill(address)
        for address, folder in self.folders.items():
            if (folder / "log").exists():
                print(f"--- {address}\n{self.log(address)[-3000:]}")

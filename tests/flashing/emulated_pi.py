"""A board like a Zero 2 W, under QEMU. It has no route out: two ports on loopback lead in."""

import os
import random
import re
import socket
import subprocess
import time
from contextlib import suppress

from tests.flashing.stock import read_boot, run
from tests.needs import program
from tests.rig import PORTS, eventually

PATIENCE_S = 1500  # on a loaded machine, emulation crawls


def free_port():
    while True:
        with suppress(OSError), socket.create_server(("127.0.0.1", port := random.choice(PORTS))):
            return port


class EmulatedPi:
    def __init__(self, system, folder):
        self.stock, self._kernel = system / "stock.img", system / "kernel"
        self._console, self._qemu = folder / "console.txt", None
        self._node_port, self._ssh_port = free_port(), free_port()
        # To a host this is loopback. A node that was given 127.0.0.1 would listen on its own only.
        self.address = f"0.0.0.0:{self._node_port}"
        self.key, self.ssh_config = folder / "key", folder / "ssh_config"
        run("ssh-keygen", "-q", "-ted25519", "-N", "", "-f", self.key)
        self.ssh_config.write_text(
            f"Host board\nHostName 127.0.0.1\nPort {self._ssh_port}\nUser pi\nIdentityFile {self.key}\n"
            f"UserKnownHostsFile {folder}/known_hosts\nStrictHostKeyChecking accept-new\nBatchMode yes\n"
            "IdentitiesOnly yes\nIdentityAgent none\nConnectTimeout 60\nLogLevel error\n"
        )

    def insert(self, image):
        """The card is larger than the image, and a Pi's initramfs grows the last partition to fill it."""
        self.card = image
        os.truncate(image, 4 * 2**30)
        run("sfdisk", "--no-tell-kernel", "--no-reread", "-N2", image, input=b",+")

    def power_on(self):
        """As the Pi's firmware would, with the card's own command line. A reboot or a halt ends QEMU."""
        words = read_boot(self.card, "cmdline.txt").decode().replace("serial0", "ttyAMA0").split()
        words.remove("console=tty1")
        words += [f"systemd.default_{wait}_sec={PATIENCE_S}" for wait in ("device_timeout", "timeout_start")]
        forwards = {self._node_port: self._node_port, self._ssh_port: 22}
        network = ",".join(f"hostfwd=tcp:127.0.0.1:{ours}-:{its}" for ours, its in forwards.items())
        self._console.write_text("")
        self._qemu = subprocess.Popen(
            [
                *(program("qemu-system-aarch64"), "-nodefaults", "-display", "none", "-no-reboot"),
                *("-machine", "virt", "-cpu", "cortex-a53", "-smp", "2", "-m", "512"),
                *("-kernel", self._kernel, "-append", " ".join(words), "-serial", f"file:{self._console}"),
                *("-drive", f"id=card,if=none,format=raw,cache=unsafe,file={self.card}"),
                *("-device", "nvme,drive=card,serial=card"),
                *("-netdev", f"user,id=net,restrict=on,{network}"),
                *("-device", "virtio-net-pci,netdev=net,romfile="),
            ],
            stdin=subprocess.DEVNULL,
        )

    @property
    def console(self):
        text = self._console.read_text(errors="replace") if self._console.exists() else ""
        return re.sub(
            r"(?m)^.*start running.*\n|\x1b\[[\d;]*\w", "", text
        )  # less systemd's spinner and colours

    def wait_for(self, words):
        self._watch(words)
        assert words in self.console

    def wait_until_off(self):
        self._watch("Failed to start kernel-command-line")
        assert self._qemu.poll() == 0

    def _watch(self, words):
        eventually(
            lambda: words in self.console or self._qemu.poll() is not None or time.sleep(1), PATIENCE_S
        )

    def cut_power(self):
        if self._qemu:
            self._qemu.kill()
            self._qemu.wait()

    def shell(self, command, check=True):
        ssh = [program("ssh"), "-F", self.ssh_config, "board", command]
        done = subprocess.run(
            ssh, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=PATIENCE_S
        )
        assert not (check and done.returncode), done.stdout + done.stderr
        return done.stdout.strip()

    def __enter__(self):
        return self

    def __exit__(self, *failure):
        print(self.console[-4000:])  # pytest shows this when a test fails
        if self._qemu and self._qemu.poll() is None:
            print(self.shell("sudo journalctl -n 80 -u 'neod*'", check=False))
        self.cut_power()

"""A network namespace for each node, joined to its grid neighbours' by veth pairs and to nothing else.

The namespaces have no names. Each lasts as long as the processes in it, so no crash can leave one behind.
"""

import os
import shutil
import subprocess
from collections.abc import Iterable
from pathlib import Path

from benchmarks.mesh.grid import Grid, Link, address_of
from benchmarks.processes import BenchmarkError, Command

PATH = os.pathsep.join([*os.get_exec_path(), "/usr/sbin", "/sbin"])
_TOOLS = ("ip", "nft", "unshare", "nsenter", "mosquitto")
_SENT_BYTES_COLUMN = 8

# Packets are dropped as they arrive. Dropped on the way out, they would go uncounted and TCP would know.
_FILTER = """
flush ruleset
table ip bench {{
    chain arriving {{
        type filter hook prerouting priority 0
        iifname "lo" accept
        {drops}
    }}
}}
"""


def what_is_missing() -> str | None:
    if absent := [tool for tool in _TOOLS if not shutil.which(tool, path=PATH)]:
        return f"{', '.join(absent)} (`make tools`)"
    if os.geteuid() or subprocess.run(["unshare", "--net", "true"], capture_output=True).returncode:
        return "root, with the right to make network namespaces"
    return None


def sent_bytes_in(statistics: str) -> int:
    """`statistics` is a /proc/net/dev. What a node says to its own broker is not on the wire."""
    interfaces = (line.partition(":") for line in statistics.splitlines())
    return sum(
        int(counters.split()[_SENT_BYTES_COLUMN])
        for name, _, counters in interfaces
        if name.strip().startswith("to")
    )


class _Namespace:
    def __init__(self) -> None:
        # `cat` ends when its pipe does, however we die. Its echo shows that it has left our namespace.
        self._holder = subprocess.Popen(
            ["unshare", "--net", "cat"], stdin=subprocess.PIPE, stdout=subprocess.PIPE, start_new_session=True
        )
        assert self._holder.stdin and self._holder.stdout
        os.write(self._holder.stdin.fileno(), b"\n")
        if not self._holder.stdout.readline():
            raise BenchmarkError("A network namespace could not be made.")
        self.pid = self._holder.pid
        self.entering = ["nsenter", f"--net=/proc/{self.pid}/ns/net"]

    def run(self, command: str, lines: Iterable[str]) -> None:
        script, environment = "\n".join(lines) + "\n", {"PATH": PATH}
        done = subprocess.run(
            [*self.entering, *command.split()], input=script, text=True, capture_output=True, env=environment
        )
        if done.returncode:
            raise BenchmarkError(f"`{command}` failed in a node's namespace: {done.stderr.strip()}")

    def close(self) -> None:
        self._holder.kill()
        self._holder.communicate()


class Network:
    def __init__(self, grid: Grid) -> None:
        self._grid = grid
        self._namespaces: dict[int, _Namespace] = {}
        self._loss_pct = 0
        self._cut: set[Link] = set()

    def build(self) -> None:
        for node in self._grid.nodes:
            self._namespaces[node] = _Namespace()
        self._wire(self._grid.links)

    def close(self) -> None:
        while self._namespaces:
            self._namespaces.popitem()[1].close()

    def inside(self, node: int, command: Command) -> Command:
        return [*self._namespaces[node].entering, *command]

    def sent_bytes(self) -> int:
        """Whole Ethernet frames, lost or not."""
        files = (Path(f"/proc/{namespace.pid}/net/dev") for namespace in self._namespaces.values())
        return sum(sent_bytes_in(file.read_text()) for file in files)

    def set_loss(self, loss_pct: int) -> None:
        self._loss_pct = loss_pct
        self._filter(self._grid.nodes)

    def cut(self, links: Iterable[Link]) -> None:
        """Silences these links, and mends all others. Neither end is told."""
        before, self._cut = self._cut, set(links)
        self._filter({node for link in before ^ self._cut for node in link})

    def renew(self, node: int) -> None:
        """As after a boot: the node's kernel knows nothing of its old connections. Its counters restart."""
        old = self._namespaces[node]
        old.run("ip -batch -", [f"link delete to{other}" for other in self._grid.neighbours(node)])
        old.close()
        self._namespaces[node] = _Namespace()
        self._wire(self._grid.links_of(node))
        self._filter([node])

    def _wire(self, links: list[Link]) -> None:
        # One segment a packet, or a burst would be counted with one header, and lost as one.
        for a, b in links:
            near, far = (f"to{y} address {_mac_of(x)} gso_max_segs 1" for x, y in ((a, b), (b, a)))
            pair = f"link add {near} type veth peer name {far} netns {self._namespaces[b].pid}"
            self._namespaces[a].run("ip -batch -", [pair])
        for node in {node for link in links for node in link}:
            others = [b if a == node else a for a, b in links if node in (a, b)]
            lines = [line for other in others for line in _interface(node, other)]
            self._namespaces[node].run("ip -batch -", ["link set lo up", *lines])

    def _filter(self, nodes: Iterable[int]) -> None:
        for node in nodes:
            silent = [b if a == node else a for a, b in self._cut if node in (a, b)]
            drops = [f'iifname "to{other}" drop' for other in silent]
            if self._loss_pct:
                drops.append(f"numgen random mod 100 <= {self._loss_pct - 1} drop")
            self._namespaces[node].run("nft -f -", [_FILTER.format(drops="\n".join(drops))])


def _mac_of(node: int) -> str:
    return f"02:00:00:00:00:{node + 1:02x}"


def _interface(node: int, other: int) -> list[str]:
    """With no IPv6 address and no ARP, the kernel sends nothing of its own. CUBIC is what a Pi uses."""
    device = f"dev to{other}"
    return [
        f"link set {device} addrgenmode none",
        f"address add {address_of(node)}/32 {device}",
        f"link set {device} up",
        f"neighbour add {address_of(other)} lladdr {_mac_of(other)} {device} nud permanent",
        f"route add {address_of(other)}/32 {device} congctl cubic",
    ]

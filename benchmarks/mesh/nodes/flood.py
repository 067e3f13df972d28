"""A signed flood over MQTT: what is new is verified, and sent to every neighbour but the one it came from."""

import sys
import threading
from pathlib import Path

from nacl.signing import SigningKey

from benchmarks.mesh.grid import Grid, address_of
from benchmarks.mesh.mailbox import NodeEnd
from benchmarks.mesh.nodes.mqtt import HOME, connect


class Flood:
    """A frame is its author's number, a signature and the payload. A topic is `receiver/sender`."""

    def __init__(self, mailbox: NodeEnd, grid: Grid, me: int) -> None:
        self._mailbox = mailbox
        self._me = me
        self._keys = [SigningKey(bytes([node]) * 32) for node in grid.nodes]  # only their cost matters
        self._seen: set[bytes] = set()
        self._turn = threading.Lock()
        # One connection a link, used both ways: to the broker of the node with the higher number.
        hosts = {other: address_of(other) if other > me else HOME for other in grid.neighbours(me)}
        clients = {host: connect(host, str(me), f"{me}/+", 0, self._heard) for host in set(hosts.values())}
        self._ways = {other: clients[host] for other, host in hosts.items()}
        for client in clients.values():
            client.loop_start()

    def publish(self, payloads: list[bytes]) -> None:
        for payload in payloads:
            with self._turn:
                self._pass_on(bytes([self._me]) + self._keys[self._me].sign(payload), self._me)

    def _heard(self, topic: str, frame: bytes) -> None:
        with self._turn:
            if frame not in self._seen:
                self._mailbox.received(self._keys[frame[0]].verify_key.verify(frame[1:]))
                self._pass_on(frame, int(topic.partition("/")[2]))

    def _pass_on(self, frame: bytes, source: int) -> None:
        self._seen.add(frame)
        for other, client in self._ways.items():
            if other not in (source, frame[0]):
                client.publish(f"{other}/{self._me}", frame)


if __name__ == "__main__":
    mailbox = NodeEnd(Path(sys.argv[1]))
    mailbox.obey(Flood(mailbox, Grid.parse(sys.argv[2]), int(sys.argv[3])).publish)

"""A client of the node's own Mosquitto, whose bridges do the rest."""

import sys
from pathlib import Path

from benchmarks.mesh.mailbox import NodeEnd
from benchmarks.mesh.nodes.mqtt import HOME, connect


def main(folder: Path, me: int) -> None:
    mailbox = NodeEnd(folder)
    client = connect(HOME, "application", "m/+", 1, lambda _, payload: mailbox.received(payload))
    client.loop_start()
    mailbox.obey(lambda payloads: [client.publish(f"m/{me}", payload, qos=1) for payload in payloads])


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[3]))

"""The program that runs one duty of a simulated board: in the folder given, for the socket on stdin."""

import socket
import sys
from pathlib import Path

from agent_neo.helper.shepherd import run_duty
from agent_neo.helper.wire import Launch, Refused, parse_request, receive, send
from agent_neo.runtime.errors import NeoError

if __name__ == "__main__":
    with socket.socket(fileno=sys.stdin.fileno()) as node:
        try:
            launch = parse_request(receive(node))
            assert isinstance(launch, Launch)
            send(node, run_duty(launch, Path(sys.argv[1]), node))
        except NeoError as error:
            send(node, Refused(str(error)))

"""Keeps a node's latest log lines in memory, off the card, and gives them to its owner's hosts."""

import logging
from collections import deque

from agent_neo.feature import Feature, Services
from agent_neo.mesh.signal import Message, Peer
from agent_neo.runtime.limits import LOG_LINE_CHARS_MAX, LOG_LINES_MAX

LOG_FORMAT = logging.Formatter("%(asctime)s %(levelname)s %(message)s", "%Y-%m-%d %H:%M:%S")


class LogsWanted(Message, frozen=True):
    kind = "logs.wanted"


class LogLines(Message, frozen=True):
    kind = "logs.lines"

    lines: list[str]


class RecentLines(logging.Handler):
    def __init__(self) -> None:
        super().__init__()
        self.setFormatter(LOG_FORMAT)
        self.lines: deque[str] = deque(maxlen=LOG_LINES_MAX)

    def emit(self, record: logging.LogRecord) -> None:
        self.lines.append(self.format(record)[:LOG_LINE_CHARS_MAX].encode(errors="replace").decode())


def logs_feature(services: Services, recent: RecentLines) -> Feature:
    def answer(host: Peer, _: LogsWanted) -> None:
        services.mesh.send(host, LogLines(list(recent.lines)))

    return Feature(signals={LogsWanted: answer})

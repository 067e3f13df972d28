"""The line protocol of pisugar-server, which owns a PiSugar's battery gauge and clock."""

import socket
import time
from collections.abc import Iterator

DEFAULT_SOCKET = "/tmp/pisugar-server.sock"
ANSWER_WITHIN_S = 3.0
_ANSWER_BYTES_MAX = 4096
_BUTTON_EVENTS = ("single", "double", "long")  # sent unasked, so they may come before an answer


class PiSugarServer:
    """Raises OSError if the server is away or silent, and ValueError if it refuses. Calls block."""

    def __init__(self, path: str | None = None) -> None:
        self._path = path or DEFAULT_SOCKET

    def get(self, name: str) -> str:
        """`get("battery")` gives `"87.5"`. Error text can stand in for the value."""
        return self._exchange(f"get {name}", name)

    def command(self, name: str, *arguments: str) -> None:
        """Such as `command("rtc_alarm_disable")`."""
        if (answer := self._exchange(" ".join((name, *arguments)), name)) != "done":
            raise ValueError(f"pisugar-server answered `{name}` with {answer[:80]!r}")

    def _exchange(self, request: str, label: str) -> str:
        # A connection for each request, so that a late answer is never taken for the next one.
        try:
            with socket.socket(socket.AF_UNIX) as server:
                server.settimeout(ANSWER_WITHIN_S)
                server.connect(self._path)
                server.sendall(f"{request}\n".encode())
                line = next(filter(None, map(_without_events, _lines(server))))
        except OSError as error:
            raise OSError(
                f"{self._path}: {error.strerror or error}; see `systemctl status pisugar-server`"
            ) from None
        name, _, value = line.partition(":")
        if name != label:
            raise ValueError(f"pisugar-server answered `{request}` with {line[:80]!r}")
        return value.strip()


def _lines(server: socket.socket) -> Iterator[str]:
    due_s = time.monotonic() + ANSWER_WITHIN_S
    pending = b""
    while time.monotonic() < due_s and len(pending) < _ANSWER_BYTES_MAX:
        if not (received := server.recv(_ANSWER_BYTES_MAX)):
            break
        *lines, pending = (pending + received).split(b"\n")
        yield from (line.decode(errors="replace").strip() for line in lines)
    raise OSError("it gave no answer")


def _without_events(line: str) -> str:
    while event := next((event for event in _BUTTON_EVENTS if line.startswith(event)), None):
        line = line.removeprefix(event)
    return line

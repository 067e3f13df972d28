"""All that `neod` may ask. A connection carries one request and its replies, each a line of JSON."""

import socket
from contextlib import suppress
from typing import Annotated, Final

import msgspec
from msgspec import Meta, Struct

from agent_neo.runtime.errors import NeoError
from agent_neo.runtime.limits import HELPER_LINE_BYTES_MAX

SOCKET_LINK: Final = "helper.sock"  # in the node's folder

DutyName = Annotated[str, Meta(pattern=r"\A\w[\w .-]{0,63}\Z")]  # it names a folder
_Text = Annotated[str, Meta(pattern=r"\A[^\x00]*\Z")]
_Variable = Annotated[str, Meta(pattern=r"\A[^\x00=]+\Z")]


class _Message(Struct, frozen=True, tag=str.lower, forbid_unknown_fields=True):
    pass


class _ToWakeDevice(_Message, frozen=True):
    driver: str
    device: _Text | None


class ReadClock(_ToWakeDevice, frozen=True):
    pass


class Arm(_ToWakeDevice, frozen=True):
    in_s: float


class Disarm(_ToWakeDevice, frozen=True):
    pass


class Halt(_Message, frozen=True):
    pass


class Prepare(_Message, frozen=True):
    """Makes a duty's folder, and opens what is in it to the node."""

    duty: DutyName


class Launch(_Message, frozen=True):
    """`Done` once it runs, then `Ended`. It is stopped as soon as the asker's end of the line closes."""

    duty: DutyName
    command: Annotated[list[_Text], Meta(min_length=1)]
    environment: dict[_Variable, _Text]


class Done(_Message, frozen=True):
    seconds: float = 0.0
    folder: str = ""


class Ended(_Message, frozen=True):
    status: int
    output: str


class Refused(_Message, frozen=True):
    why: str


Request = ReadClock | Arm | Disarm | Halt | Prepare | Launch
Reply = Done | Ended | Refused


def as_line(message: Request | Reply) -> bytes:
    return msgspec.json.encode(message) + b"\n"


def parse_request(line: bytes) -> Request:
    try:
        request: Request = msgspec.json.decode(line, type=Request)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise NeoError(f"The request is not one that the helper takes: {error}.") from None
    return request


def parse_reply(line: bytes) -> Reply:
    try:
        reply: Reply = msgspec.json.decode(line, type=Reply)
    except msgspec.DecodeError, UnicodeDecodeError:
        return Refused("The helper ended without an answer. See `journalctl -u 'neod-helper@*'`.")
    return reply


def receive(connection: socket.socket) -> bytes:
    with connection.makefile("rb") as stream:
        return stream.readline(HELPER_LINE_BYTES_MAX)


def send(connection: socket.socket, reply: Reply) -> None:
    with suppress(OSError):  # the node may be gone, and there is still tidying to do
        connection.sendall(as_line(reply))

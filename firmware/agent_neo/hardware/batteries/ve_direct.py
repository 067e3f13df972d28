"""Victron's VE.Direct text protocol, from a battery monitor or a solar charger."""

import errno
import time
from collections.abc import Iterator
from pathlib import Path

from agent_neo.hardware.batteries.sample import Sample

ANSWER_WITHIN_S = 4.0  # a block comes each second; the first may be cut short, and the next be history
_BAUD = 19_200
_BLOCK_BYTES_MAX = 1024
_BLOCK_END = b"\r\nChecksum\t"
_CHARGING_STATES = ("3", "4", "5", "7")  # bulk, absorption, float, equalise
_FLOAT_STATE = "5"
_REMEDIES = {
    errno.ENOENT: "does not exist; look for the cable under /dev/serial/by-id",
    errno.EACCES: "is closed to neod's user, so add it to the group `dialout`",
}

Block = dict[str, str]


class Blocks:
    """Finds the blocks in a stream. It goes byte by byte, since a checksum can look like any delimiter."""

    def __init__(self) -> None:
        self._block = bytearray()
        self._in_hex_frame = False

    def feed(self, data: bytes) -> Iterator[Block]:
        """Those whose checksum is right."""
        for byte in data:
            if self._block.endswith(_BLOCK_END):
                block, self._block = self._block, bytearray()
                if (sum(block) + byte) % 256 == 0:
                    fields = (line.partition("\t") for line in block.decode("latin-1").split("\r\n")[1:-1])
                    yield {label: value for label, _, value in fields}
            elif self._in_hex_frame or byte == ord(":"):
                self._in_hex_frame = byte != ord("\n")
            elif len(self._block) >= _BLOCK_BYTES_MAX:
                self._block.clear()
            elif self._block or byte == ord("\r"):
                self._block.append(byte)


def sample_of(block: Block) -> Sample:
    volts, milliamps = int(block["V"]) / 1000, int(block.get("I", 0))
    if "CS" in block:  # a charger, whose current leaves out any load wired straight to the battery
        charging = block["CS"] in _CHARGING_STATES and milliamps > 0
        return Sample(volts=volts, charging=charging, is_full=block["CS"] == _FLOAT_STATE)
    per_mille = block.get("SOC", "---")  # dashes until the monitor has seen a full charge
    pct = None if per_mille == "---" else int(per_mille) / 10
    return Sample(
        pct,
        volts,
        milliamps / 1000 if "I" in block else None,
        milliamps > 0,
        is_full=pct == 100 and milliamps >= 0,
    )


class VeDirect:
    """The port is open only for a reading, so a cable that was pulled and put back just works."""

    def __init__(self, device: str) -> None:
        self._path = Path("/dev") / device

    def read(self) -> Sample:
        from serial import Serial

        blocks, has_heard = Blocks(), False
        due_s = time.monotonic() + ANSWER_WITHIN_S
        try:
            with Serial(str(self._path), _BAUD, timeout=0.25) as port:
                while time.monotonic() < due_s:
                    data = port.read(_BLOCK_BYTES_MAX)
                    has_heard |= bool(data)
                    if live := [block for block in blocks.feed(data) if "V" in block]:
                        return sample_of(live[-1])
        except OSError as error:
            raise OSError(f"{self._path} {_REMEDIES.get(error.errno or 0, f'failed: {error}')}") from None
        if has_heard:
            raise ValueError(f"{self._path} sends no sound block; is a console or another program using it?")
        raise OSError(f"{self._path} is silent; the device's TX must reach the board's RX")

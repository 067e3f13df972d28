"""Copies a stock image, and opens the copy's boot partition with no mount and no root."""

import lzma
import os
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

import fatfs

from agent_neo.runtime.durable import UNFINISHED_SUFFIX, make_folder, remove, sync_folder
from agent_neo.runtime.errors import BadInput, NeoError
from agent_neo.runtime.limits import MIB
from neoctl.flashing.boot import no_room

_SECTOR_BYTES = 512
_XZ_MAGIC = b"\xfd7zXZ\0"
_PARTITION = struct.Struct("<4xB3xII")  # its type, first sector and length
_FAT_TYPES, _LINUX_TYPE = (0x0B, 0x0C, 0x0E), 0x83


@contextmanager
def new_image(stock: Path, path: Path) -> Iterator[BootInImage]:
    """`path` appears only once it is whole. Only this user can read it, from its first byte."""
    make_folder(path.parent)
    for stale in path.parent.glob(f"{path.name}.*{UNFINISHED_SUFFIX}"):
        remove(stale)  # of a run that was killed; it may hold the key
    scratch = path.with_name(f"{path.name}.{os.urandom(4).hex()}{UNFINISHED_SUFFIX}")
    try:
        scratch.touch(0o600, exist_ok=False)
        with scratch.open("r+b") as file:
            _copy(stock, file)
            with _boot_partition(file, stock) as boot:
                yield boot
            file.flush()
            os.fsync(file.fileno())
        require_absent(path)
        scratch.rename(path)
        sync_folder(path.parent)
    finally:
        remove(scratch)


def require_absent(path: Path) -> None:
    if os.path.lexists(path):
        raise NeoError(f"{path} exists, and is never overwritten. Delete it, or give another --out.")


def _copy(stock: Path, copy: BinaryIO) -> None:
    if not stock.is_file():
        raise BadInput(f"{stock} is not a file. Give an .img or .img.xz, or for a mounted card, --boot.")
    with stock.open("rb") as file:
        source = lzma.open(file) if file.peek().startswith(_XZ_MAGIC) else file  # noqa: SIM115
        try:
            piece = source.read(MIB)
            promised_bytes = _promised_bytes(piece, stock)
            while piece:
                if piece.count(0) == len(piece):
                    copy.seek(len(piece), os.SEEK_CUR)  # a hole takes no room
                else:
                    copy.write(piece)
                piece = source.read(MIB)
        except lzma.LZMAError, EOFError:
            raise BadInput(f"{stock} is damaged or cut short. Download it again.") from None
    if copy.truncate() < promised_bytes:
        raise BadInput(f"{stock} is cut short. Download it again.")


def _promised_bytes(start: bytes, stock: Path) -> int:
    if start[510:512] == b"\x55\xaa":
        boot, root, *_ = _PARTITION.iter_unpack(start[446:510])
        if boot[0] in _FAT_TYPES and root[0] == _LINUX_TYPE:
            return int(root[1] + root[2]) * _SECTOR_BYTES
    raise BadInput(f"{stock} is not an image of Raspberry Pi OS. Give its .img or .img.xz.")


@contextmanager
def _boot_partition(image: BinaryIO, stock: Path) -> Iterator[BootInImage]:
    disk = _Disk(image)
    partition = fatfs.create_extended_partition(disk)  # it finds the first partition itself
    try:
        partition.mount()
        yield BootInImage(partition)
    except fatfs.FatFSException:
        raise disk.error or BadInput(
            f"The boot partition in {stock} is damaged. Download it again."
        ) from None
    finally:
        partition.unmount()
    if disk.error:
        raise disk.error


class BootInImage:
    def __init__(self, partition: fatfs.PartitionExtended) -> None:
        self._partition = partition

    def has(self, name: str) -> bool:
        return bool(self._partition.isfile(f"/{name}"))

    def read(self, name: str) -> bytes:
        return bytes(self._partition.read_file(f"/{name}"))

    def write(self, name: str, data: bytes) -> None:
        self._partition.makedirs(name.rpartition("/")[0], exist_ok=True)
        with self._partition.open(f"/{name}", "w") as file:
            if file.write(data) != len(data):
                raise no_room(name, data)


class _Disk:
    """FatFs calls this from C, which would lose an exception. So the error is kept for later."""

    def __init__(self, image: BinaryIO) -> None:
        self._image = image
        self.error: OSError | None = None

    def ioctl_get_sector_size(self) -> int:
        return _SECTOR_BYTES

    def ioctl_sync(self) -> None:
        """The image is synced once, when it is whole."""

    def read(self, sector: int, size_bytes: int) -> bytes:
        data = b""
        with self._keeping_error():
            self._image.seek(sector * _SECTOR_BYTES)
            data = self._image.read(size_bytes)
        return data.ljust(size_bytes, b"\0")

    def write(self, sector: int, size_bytes: int, data: bytes) -> None:
        with self._keeping_error():
            self._image.seek(sector * _SECTOR_BYTES)
            self._image.write(data)

    @contextmanager
    def _keeping_error(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            self.error = error

"""A card that keeps no more than POSIX promises: a file's data by its own sync, a name by its folder's."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from random import Random
from typing import Literal, NamedTuple, get_args

PAGE_BYTES = 4096
SECTOR_BYTES = 512

#: What becomes of the writes that were not synced.
Fate = Literal["dropped", "landed", "reordered", "torn", "noise", "zeros", "hollow"]
FATES: tuple[Fate, ...] = get_args(Fate)

#: Each path's bytes, or None for a folder. Parents come first.
Image = dict[str, bytes | None]
#: A file's number, or a folder's path. Folders are never moved.
Node = int | str


class Write(NamedTuple):
    file: int
    offset: int
    data: bytes


class Naming(NamedTuple):
    """A create, mkdir, rename or unlink. It lands whole or not at all."""

    folder: str
    names: dict[str, Node | None]


class Sync(NamedTuple):
    node: Node


Operation = Write | Naming | Sync


class _File(NamedTuple):
    data: bytes = b""
    unsynced: tuple[Write, ...] = ()


class _Folder(NamedTuple):
    names: dict[str, Node | None]
    unsynced: tuple[Naming, ...] = ()


@dataclass(frozen=True)
class Card:
    """Never changed, so that a recording can keep the card of every moment."""

    files: dict[int, _File] = field(default_factory=dict)
    folders: dict[str, _Folder] = field(default_factory=lambda: {".": _Folder({})})

    @classmethod
    def holding(cls, image: Image) -> Card:
        card = cls()
        for number, (path, data) in enumerate(image.items()):
            folder, _, name = path.rpartition("/")
            card.folders[folder or "."].names[name] = path if data is None else number
            if data is None:
                card.folders[path] = _Folder({})
            else:
                card.files[number] = _File(data)
        return card

    def after(self, operation: Operation) -> Card:
        match operation:
            case Write(number):
                file = self._file(number)
                return replace(
                    self, files=self.files | {number: _File(file.data, (*file.unsynced, operation))}
                )
            case Naming(path, names):
                folder = self._folder(path)
                made = {node: self._file(node) for node in names.values() if isinstance(node, int)}
                changed = {path: _Folder(folder.names, (*folder.unsynced, operation))}
                return Card(self.files | made, self.folders | changed)
            case Sync(int(number)):
                return replace(self, files=self.files | {number: _File(_data(self._file(number), "landed"))})
            case Sync(str(path)):
                synced = _Folder(_names(self._folder(path), "landed"))
                return replace(self, folders=self.folders | {path: synced})
        raise AssertionError(operation)

    def nodes(self, fate: Fate = "landed", random: Random | None = None, top: str = ".") -> dict[str, Node]:
        found: dict[str, Node] = {}
        for name, node in _names(self._folder(top), fate, random).items():
            if node is not None:
                found[name if top == "." else f"{top}/{name}"] = node
                if isinstance(node, str):
                    found |= self.nodes(fate, random, node)
        return found

    def image(self, fate: Fate = "landed", random: Random | None = None) -> Image:
        """What is there after a power cut. `landed` is also what a running system sees."""
        return {
            path: None if isinstance(node, str) else _data(self._file(node), fate, random)
            for path, node in self.nodes(fate, random).items()
        }

    def _file(self, number: int) -> _File:
        return self.files.get(number, _File())

    def _folder(self, path: str) -> _Folder:
        return self.folders.get(path, _Folder({}))


def _names(folder: _Folder, fate: Fate, random: Random | None = None) -> dict[str, Node | None]:
    names = dict(folder.names)
    for naming in folder.unsynced:
        if fate == "landed" or (fate != "dropped" and random and random.random() < 0.6):
            names |= naming.names
    return names


def _data(file: _File, fate: Fate, random: Random | None = None) -> bytes:
    if not file.unsynced or fate == "dropped":
        return file.data
    data = bytearray(file.data)
    for write in file.unsynced:
        end = write.offset + len(write.data)
        if fate == "landed":
            pieces = [(write.offset, write.data)]
        elif fate == "hollow":  # the length was recorded, and the data was not
            pieces = [(end, b"")]
        else:
            assert random
            pieces = list(_pieces(write, fate, random, max(end, len(data))))
        for offset, piece in pieces:
            data += bytes(max(0, offset - len(data)))
            data[offset : offset + len(piece)] = piece
    return bytes(data)


def _pieces(write: Write, fate: Fate, random: Random, size_bytes: int) -> Iterator[tuple[int, bytes]]:
    """Any subset of a write's pages or sectors lands. A garbled page takes its old bytes with it."""
    unit, end = SECTOR_BYTES if fate == "torn" else PAGE_BYTES, write.offset + len(write.data)
    starts = range(write.offset - write.offset % unit, end, unit)
    in_flight, share = random.choice(starts), random.choice([0.2, 0.5, 0.9])
    for start in starts:
        if start == in_flight and fate in ("noise", "zeros"):
            length = min(unit, size_bytes - start)
            yield start, random.randbytes(length) if fate == "noise" else bytes(length)
        elif random.random() < share:
            first = max(start, write.offset)
            yield first, write.data[first - write.offset : start + unit - write.offset]


def image_of(root: Path) -> Image:
    paths = sorted(root.rglob("*"))
    return {path.relative_to(root).as_posix(): None if path.is_dir() else path.read_bytes() for path in paths}


def lay_out(image: Image, root: Path) -> None:
    root.mkdir()
    for path, data in image.items():
        if data is None:
            (root / path).mkdir()
        else:
            (root / path).write_bytes(data)

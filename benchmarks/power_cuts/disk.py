"""Stands in for `os` in `runtime.durable`: passes each call on to a real folder, and logs what it changed."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal
from unittest import mock

from agent_neo.runtime import durable
from benchmarks.power_cuts.card import Card, Naming, Node, Operation, Sync, Write, image_of

SyncKind = Literal["ring", "file", "folder"]


class Disk:
    def __init__(self, root: Path, card: Card | None = None, ignored: SyncKind | None = None) -> None:
        """`card` may have unsynced writes, as after a process was killed. `ignored` syncs do nothing."""
        self.root = root
        self.card = card or Card.holding(image_of(root))
        self.log: list[Operation] = []
        #: Called with the name of each call that changes something. It may raise, as a failing disk does.
        self.before: Callable[[str], None] = lambda call: None
        self._ignored = ignored
        self._nodes: dict[str, Node] = {".": ".", **self.card.nodes()}
        self._open: dict[int, Node] = {}

    @contextmanager
    def mounted(self) -> Iterator[Disk]:
        with mock.patch.object(durable, "os", self):
            yield self
        replayed, real = self.card.image(), image_of(self.root)
        differing = {path for path, _ in replayed.items() ^ real.items()}
        assert not differing, f"written behind the test disk's back: {sorted(differing)}"

    def __getattr__(self, name: str) -> Any:
        return getattr(os, name)

    def open(self, path: Path, flags: int, mode: int = 0o777) -> int:
        name = self._relative(path)
        is_new = flags & os.O_CREAT and name not in self._nodes
        if is_new:
            self.before("create")
        descriptor = os.open(path, flags, mode)
        if is_new:
            self._name({name: max(self.card.files, default=0) + 1})
        self._open[descriptor] = self._nodes.get(name, name)
        return descriptor

    def write(self, descriptor: int, data: memoryview) -> int:
        self.before("write")
        file, offset = self._open[descriptor], os.lseek(descriptor, 0, os.SEEK_CUR)
        assert isinstance(file, int)
        count = os.write(descriptor, data)
        self._record(Write(file, offset, bytes(data[:count])))
        return count

    def fsync(self, descriptor: int) -> None:
        node = self._open[descriptor]
        self._sync(node, "folder" if isinstance(node, str) else "file")

    def fdatasync(self, descriptor: int) -> None:
        self._sync(self._open[descriptor], "ring")

    def replace(self, old: Path, new: Path) -> None:
        self.before("rename")
        os.replace(old, new)
        self._name({self._relative(old): None, self._relative(new): self._nodes[self._relative(old)]})

    def link(self, old: Path, new: Path) -> None:
        self.before("link")
        os.link(old, new)
        self._name({self._relative(new): self._nodes[self._relative(old)]})

    def unlink(self, path: Path) -> None:
        self.before("unlink")
        os.unlink(path)
        self._name({self._relative(path): None})

    def mkdir(self, path: Path, mode: int = 0o777) -> None:
        self.before("mkdir")
        os.mkdir(path, mode)
        self._name({self._relative(path): self._relative(path)})

    def _sync(self, node: Node, kind: SyncKind) -> None:
        self.before(f"{kind} sync")
        if kind != self._ignored:
            self._record(Sync(node))  # the real folder need not outlive a real cut

    def _name(self, changes: dict[str, Node | None]) -> None:
        (folder,) = {path.rpartition("/")[0] or "." for path in changes}
        for path, node in changes.items():
            if node is None:
                del self._nodes[path]
            else:
                self._nodes[path] = node
        self._record(Naming(folder, {path.rpartition("/")[2]: node for path, node in changes.items()}))

    def _record(self, operation: Operation) -> None:
        self.log.append(operation)
        self.card = self.card.after(operation)

    def _relative(self, path: Path) -> str:
        return os.path.relpath(path, self.root)

"""Fills a slot with a release. These block, and so belong in another process or a thread.

Each leaves `slot` whole, durable and labelled, or else without a label. A file that is already right is not
written again, so a second try goes on from the first. `base` is the folder of the release that runs.
"""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from agent_neo.blobs.store import BlobStore
from agent_neo.runtime.codec import decode, encode
from agent_neo.runtime.durable import forget_cached, make_folder, write_file, writing
from agent_neo.runtime.errors import Damaged, DiskTrouble, Invalid, Unavailable
from agent_neo.runtime.limits import BLOCK_BYTES
from agent_neo.update.filling import Filling, empty, remove_bytecode_of, remove_strays
from agent_neo.update.flat import Flat, read_listing
from agent_neo.update.lending import Lender, block_at
from agent_neo.update.patch import Patch
from agent_neo.update.release import FILES, TREE, Release, release_in, write_label
from agent_neo.update.tree import File, Tree, check_listing, damaged_files, tree_in


def stage_from_patch(release: Release, slot: Path, base: Path | None, patch: Iterable[bytes]) -> None:
    """Raises `Invalid` if the result is not `release`, `Damaged` if the base is, and `DiskTrouble`.

    After `Invalid` or `DiskTrouble` the slot is emptied.
    """
    assert not _is_same(slot, base), "a patch cannot be applied in place"
    source = None
    with _emptied_on_failure(slot):
        try:
            opened = Patch(patch)
            if opened.needs_base and base is None:
                raise Invalid("it builds on a release, and this node has none")
            source = base if opened.needs_base else None
            old = Flat(source / FILES, tree_in(source)) if source else None
            _unpack(opened.applied_to(old), release, slot)
        except Invalid as error:
            if source:
                for file in damaged_files(source, tree_in(source)):
                    raise Damaged(f"{source / FILES / file.path} is damaged") from None
            raise Invalid(f"The patch does not give {release.name}: {error}.") from None


def _unpack(flat: BinaryIO, release: Release, slot: Path) -> None:
    files = read_listing(flat, release)
    filling = Filling(slot, files)
    for index, file in enumerate(files):
        files[index] = filling.put(file, _read_blocks(flat, file.size_bytes))
    tree = Tree(1, tuple(files))
    if flat.read(1) or tree.cid != release.cid:
        raise Invalid("its result is not what was signed")
    filling.finish(release, tree)


def _read_blocks(flat: BinaryIO, size_bytes: int) -> Iterator[bytes]:
    for start in range(0, size_bytes, BLOCK_BYTES):
        length = min(BLOCK_BYTES, size_bytes - start)
        if len(block := flat.read(length)) < length:
            raise Invalid("it is cut short")
        yield block


def lacking_blocks(release: Release, slot: Path, base: Path | None, blobs: BlobStore) -> list[str]:
    """What `stage_from_blocks` would miss. The release's tree must be in `blobs`."""
    supply = _Supply(slot, base, blobs)
    wanted = (pair for file in _signed_tree(release, slot, blobs).files for pair in supply.blocks_of(file))
    return list(dict.fromkeys(cid for cid, block in wanted if block is None))


def stage_from_blocks(release: Release, slot: Path, base: Path | None, blobs: BlobStore) -> None:
    """With no patch: from what is sound in `slot` and `base`, and from `blobs`. May raise `Unavailable`.

    With `slot` as its own `base` this mends a release while it runs: the label stays, each damaged file is
    replaced atomically, and nothing is emptied on failure.
    """
    tree, supply = _signed_tree(release, slot, blobs), _Supply(slot, base, blobs)
    if _is_same(slot, base):
        with _as_disk_trouble(slot):
            _mend(release, slot, tree, supply)
        return
    with _emptied_on_failure(slot):
        filling = Filling(slot, tree.files)
        for file in tree.files:
            filling.put(file, supply.content_of(file))
        filling.finish(release, tree)


def _mend(release: Release, slot: Path, tree: Tree, supply: _Supply) -> None:
    label = release_in(slot)
    assert label is None or label.cid == release.cid, "mending cannot change which release runs"
    make_folder(slot / FILES)
    remove_strays(slot / FILES, tree.files, keep_bytecode=True)
    lacking = None
    for file in damaged_files(slot, tree):
        path = slot / FILES / file.path
        try:
            with writing(path) as write:
                for block in supply.content_of(file):
                    write(block)
        except Unavailable as error:
            lacking = error  # the other files may yet be mended
            continue
        path.chmod(file.mode)
        remove_bytecode_of(path)
    if lacking:
        raise lacking
    forget_cached(slot / TREE)
    if _tree_held(release, slot) is None:
        write_file(slot / TREE, encode(tree))
        write_label(slot, label or release)


class _Supply:
    """In the slot, a block counts only where it belongs: anywhere else, it may be overwritten first."""

    def __init__(self, slot: Path, base: Path | None, blobs: BlobStore) -> None:
        self._files, self._blobs = slot / FILES, blobs
        self._base = Lender(lambda: [base] if base else [])

    def blocks_of(self, file: File) -> Iterator[tuple[str, bytes | None]]:
        path = self._files / file.path
        forget_cached(path)
        for number, cid in enumerate(file.blocks):
            yield cid, block_at(path, number, cid) or self._base.block(cid) or self._blobs.block(cid)

    def content_of(self, file: File) -> Iterator[bytes]:
        for cid, block in self.blocks_of(file):
            if block is None:
                raise Unavailable(f"the block {cid} of {file.path} is missing or damaged")
            yield block


def _signed_tree(release: Release, slot: Path, blobs: BlobStore) -> Tree:
    tree = _tree_held(release, slot) or decode(blobs.read(release.cid), Tree)
    check_listing(tree.files, release)
    return tree


def _tree_held(release: Release, slot: Path) -> Tree | None:
    with suppress(Damaged):
        if (tree := tree_in(slot)).cid == release.cid:
            return tree
    return None


def _is_same(slot: Path, base: Path | None) -> bool:
    return base is not None and base.resolve() == slot.resolve()


@contextmanager
def _as_disk_trouble(slot: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise DiskTrouble(f"{slot} cannot be written: {error.strerror}.") from None


@contextmanager
def _emptied_on_failure(slot: Path) -> Iterator[None]:
    try:
        with _as_disk_trouble(slot):
            yield
    except Invalid, DiskTrouble:
        empty(slot)
        raise

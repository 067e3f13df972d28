"""Finds a job's input files, and packs them into blobs."""

import os
import stat
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from agent_neo.blobs.store import BlobStore
from agent_neo.jobs.request import InputList, Pack, in_packs
from agent_neo.runtime.codec import encode
from agent_neo.runtime.errors import BadInput
from agent_neo.runtime.limits import INPUT_BYTES_MAX, JOB_INPUTS_MAX, MIB

MODEL_SUFFIXES = (".npy", ".png", ".jpg", ".jpeg", ".jfif", ".bmp", ".gif", ".webp", ".tif", ".tiff")


@dataclass
class Found:
    files: list[str] = field(default_factory=list)
    total_bytes: int = 0
    unusable: list[tuple[str, str]] = field(default_factory=list)
    passed_over: list[str] = field(default_factory=list)  # in a folder, and of no kind that a model reads


def shown(path: str | Path) -> str:
    """A name that is not valid Unicode still has to go into JSON."""
    return os.fsencode(path).decode(errors="backslashreplace")


def size_problem(path: str, bytes_max: int) -> tuple[int, str | None]:
    """The file's size, and what keeps it from being used."""
    try:
        status = os.stat(path)
    except OSError as error:
        return 0, _unreadable(error)
    if not stat.S_ISREG(status.st_mode):
        return 0, "it is not an ordinary file."
    if status.st_size > bytes_max:
        return 0, f"its {status.st_size:,} bytes are over the limit of {bytes_max // MIB} MiB."
    return status.st_size, None if status.st_size else "the file is empty."


def find_inputs(given: Sequence[str], *, for_model: bool, own_files: Sequence[Path]) -> Found:
    """Folders are searched in depth, leaving out hidden files and the skill's `own_files`."""
    found, seen = Found(), set[str]()
    own_names = {path.name for path in own_files}
    for argument in given:
        is_folder = os.path.isdir(argument)
        for path in _walk(argument, found, set()) if is_folder else [argument]:
            if path in seen:
                continue
            seen.add(path)
            if len(seen) > JOB_INPUTS_MAX:
                raise BadInput(
                    f"A job takes at most {JOB_INPUTS_MAX:,} inputs. Split them into several jobs."
                )
            if (
                is_folder
                and os.path.basename(path) in own_names
                and any(_same(path, own) for own in own_files)
            ):
                continue
            if is_folder and for_model and not path.lower().endswith(MODEL_SUFFIXES):
                if not path.lower().endswith((".tflite", "labels.txt")):
                    found.passed_over.append(shown(path))
                continue
            size, problem = size_problem(path, INPUT_BYTES_MAX)
            if problem:
                found.unusable.append((shown(path), problem))
            else:
                found.files.append(path)
                found.total_bytes += size
    return found


def pack_inputs(blobs: BlobStore, found: Found) -> InputList:
    """Copies the inputs into the store, so that the job no longer depends on the files."""
    inputs = InputList(1, [], [], list(found.unusable))

    def contents() -> Iterator[bytes]:
        for path in found.files:
            try:
                with open(path, "rb", buffering=0) as file:
                    data = file.readall()
            except OSError as error:
                inputs.unusable.append((shown(path), _unreadable(error)))
            else:
                inputs.names.append(shown(path))
                yield data

    inputs.packs.extend(Pack(blobs.put(encode(pack)), len(pack)) for pack in in_packs(contents(), len))
    return inputs


def _walk(folder: str, found: Found, above: set[str]) -> Iterator[str]:
    real = os.path.realpath(folder)
    if real in above:
        return  # a link that leads back up
    try:
        with os.scandir(folder) as listing:
            entries = sorted(listing, key=lambda entry: entry.name)
    except OSError as error:
        found.unusable.append((shown(folder), _unreadable(error)))
        return
    for entry in entries:
        if entry.name.startswith("."):
            continue
        if os.path.isdir(entry) if entry.is_symlink() else entry.is_dir():
            yield from _walk(entry.path, found, above | {real})
        else:
            yield entry.path


def _same(path: str, other: Path) -> bool:
    return os.path.realpath(path) == os.path.realpath(other)


def _unreadable(error: OSError) -> str:
    return f"it cannot be read: {(error.strerror or str(error)).lower()}."

"""Makes patches. `agent_neo.update.patch` has their format, and applies them."""

import os
from collections.abc import Iterable, Iterator
from compression import zstd
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from itertools import pairwise
from pathlib import Path

import numpy as np

from agent_neo.runtime.limits import MIB
from agent_neo.update import patch
from agent_neo.update.patch import Step
from neoctl.releases.anchors import Match
from neoctl.releases.matching import Side, copies
from neoctl.releases.store import tree_of_folder

# zstd's best level takes a core half a second for each MiB, so it is kept for patches that are mostly copies.
_BEST_LEVEL, _QUICK_LEVEL = 19, 12
_BEST_LEVEL_BYTES_MAX = 16 * MIB


@dataclass
class _Stretch:
    origin: int  # where the last copy before it ended
    steps: list[Step] = field(default_factory=list)
    literals: bytearray = field(default_factory=bytearray)
    change_places: list[int] = field(default_factory=list)
    change_digits: bytearray = field(default_factory=bytearray)
    copied_bytes: int = 0
    copied_at_last_literal: int = 0
    context_bytes: int = 0  # an estimate

    @property
    def is_full(self) -> bool:
        return len(self.literals) + self.copied_bytes >= patch.STRETCH_BYTES_MIN and (
            len(self.steps) == patch.STEPS_MAX
            or len(self.literals) == patch.LITERAL_BYTES_MAX
            or self._has_changes_enough
            or self.context_bytes >= patch.CONTEXT_BYTES_MAX
        )

    @property
    def _has_changes_enough(self) -> bool:
        return len(self.change_digits) > patch.CHANGES_MAX - patch.PIECE_BYTES

    def add_literal(self, new: memoryview) -> int:
        """Returns how many of the bytes there was room for, as does `add_copy`."""
        new = new[: patch.LITERAL_BYTES_MAX - len(self.literals)]
        self.literals += new
        if new:
            since_last_bytes = self.copied_bytes - self.copied_at_last_literal
            self.context_bytes += len(new) + min(since_last_bytes, 2 * patch.CONTEXT_REACH_BYTES)
            self.copied_at_last_literal = self.copied_bytes
        return len(new)

    def add_copy(self, old: memoryview, new: memoryview) -> int:
        done = 0
        while done < len(new) and not self._has_changes_enough:
            piece = bytes(new[done : done + patch.PIECE_BYTES])
            if (source := bytes(old[done : done + len(piece)])) != piece:
                digits = np.frombuffer(patch.changes_between(source, piece), np.uint8)
                places = np.flatnonzero(digits != patch.UNCHANGED)
                self.change_places += (places + self.copied_bytes + done).tolist()
                self.change_digits += digits[places].tobytes()
            done += len(piece)
        self.copied_bytes += done
        return done


def make_patch(old_files: Path | None, new_files: Path) -> Iterator[bytes]:
    """Between two folders of files. From nothing, it is the whole release, compressed."""
    new = Side(new_files, tree_of_folder(new_files))
    old = Side(old_files, tree_of_folder(old_files)) if old_files else None
    found = list(copies(old, new)) if old else []
    literal_bytes = len(new.data) - sum(copy.end - copy.start for copy in found)
    level = _BEST_LEVEL if literal_bytes <= _BEST_LEVEL_BYTES_MAX else _QUICK_LEVEL
    yield _encode_numbers([patch.PATCH_VERSION * 2 + bool(old)])
    cores = os.process_cpu_count() or 1
    with ThreadPoolExecutor(cores) as threads:
        stretches = _stretches(found, old.data if old else b"", new.data)
        yield from threads.map(partial(_encode, old=old, level=level), stretches, buffersize=2 * cores)


def _stretches(found: list[Match], old: bytes, new: bytes) -> Iterator[_Stretch]:
    stretch, made, position = _Stretch(0), 0, 0
    for start, end, shift in [*found, Match(len(new), len(new), 0)]:
        while made < end:
            literal_bytes = stretch.add_literal(memoryview(new)[made:start])
            made, copy_bytes = made + literal_bytes, 0
            if start <= made < end:
                position = made + shift
                copy_bytes = stretch.add_copy(memoryview(old)[position:], memoryview(new)[made:end])
            stretch.steps.append(Step(literal_bytes, position, copy_bytes))
            made, position = made + copy_bytes, position + copy_bytes
            if stretch.is_full or made == len(new):
                yield stretch
                stretch = _Stretch(position)


def _encode(stretch: _Stretch, old: Side | None, level: int) -> bytes:
    literal_sizes, starts, copy_sizes = zip(*stretch.steps, strict=True)
    ends = [stretch.origin, *(step.copy_end for step in stretch.steps[:-1])]
    jumps = (start - end for start, end in zip(starts, ends, strict=True))
    zigzags = (2 * jump if jump >= 0 else -2 * jump - 1 for jump in jumps)
    gaps = (place - last for last, place in pairwise([0, *stretch.change_places]))
    context = patch.context_of(stretch.steps, stretch.origin, old.flat if old else None)
    sections = [
        _section(_encode_numbers([*literal_sizes, *copy_sizes, *zigzags]), level),
        _section(stretch.literals, level, context),
        _section(_encode_numbers(gaps), level),
        _section(stretch.change_digits, level),
    ]
    return b"".join(sections)


def _section(content: bytes | bytearray, level: int, context: zstd.ZstdDict | None = None) -> bytes:
    options: dict[int, int] = {
        zstd.CompressionParameter.compression_level: level,
        zstd.CompressionParameter.window_log: patch.WINDOW_LOG_MAX,
        zstd.CompressionParameter.content_size_flag: False,
    }
    frame = zstd.compress(content, options=options, zstd_dict=context.as_prefix if context else None)
    frame = frame.removeprefix(patch.ZSTD_MAGIC)
    is_compressed = len(frame) < len(content)
    section = frame if is_compressed else content
    return _encode_numbers([len(section) * 2 + is_compressed]) + section


def _encode_numbers(numbers: Iterable[int]) -> bytes:
    encoded = bytearray()
    for number in numbers:
        while number > 0x7F:
            encoded.append(number & 0x7F | 0x80)
            number >>= 7
        encoded.append(number)
    return bytes(encoded)

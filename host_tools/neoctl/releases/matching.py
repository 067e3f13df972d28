"""Chooses what to copy from an old release. As in bsdiff, a copy need only be mostly right."""

from collections.abc import Iterable, Iterator
from itertools import pairwise
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from agent_neo.update.flat import Flat
from agent_neo.update.patch import COPY_BYTES_MIN
from agent_neo.update.tree import File, Tree
from neoctl.releases.anchors import Match, Span, likely_matches

_MATCH_BYTES_MIN = 20  # zstd says anything shorter more cheaply
_JUMP_COST_BYTES = 8  # how many more a match must get right than the copy under way, to be worth a step
_BREAK_COST_BYTES = 12  # how many more a copy must get wrong than right, to be worth interrupting
_UNCHANGED_BYTES_MAX = 4 << 20  # searched too, since a new file often starts as a copy of an old one
_REACH_BYTES = 1 << 20  # how far a copy may grow beyond its anchors


class Side:
    """One of the two releases, in memory."""

    def __init__(self, files: Path, tree: Tree) -> None:
        self.flat = Flat(files, tree)
        self.data = self.flat.read(0, self.flat.size_bytes)
        self.array = np.frombuffer(self.data, np.uint8)
        self.listing = (0, self.flat.starts[0])
        self.spans = dict(zip(tree.files, pairwise(self.flat.starts), strict=True))


def copies(old: Side, new: Side) -> Iterator[Match]:
    """In order, and never overlapping."""
    grown = _Comparison(old.array, new.array).grow(_matches(old, new))
    return (copy for copy in grown if copy.end - copy.start >= COPY_BYTES_MIN)


def _matches(old: Side, new: Side) -> list[Match]:
    """Whole files by their hashes. The rest is sought by content, so names do not matter."""
    by_content = {file.blocks: span for file, span in old.spans.items()}
    by_path = {file.path: span for file, span in old.spans.items()}
    matches, changed = [], [new.listing]
    for file, (start, end) in new.spans.items():
        if twin := old.spans.get(file) or by_content.get(file.blocks):
            matches.append(Match(start, end, twin[0] - start))
        else:
            changed.append((start, end))
            matches += _common_ends(old, by_path.get(file.path, (0, 0)), new, (start, end))
    return sorted(matches + likely_matches(old.data, _sources(old, new), new.data, changed, _MATCH_BYTES_MIN))


def _common_ends(old: Side, old_span: Span, new: Side, new_span: Span) -> Iterator[Match]:
    """Anchors can miss these, in a file that repeats itself."""
    before, after = old.array[slice(*old_span)], new.array[slice(*new_span)]
    start, end = new_span
    if (head_bytes := _common_start_bytes(before, after)) >= _MATCH_BYTES_MIN:
        yield Match(start, start + head_bytes, old_span[0] - start)
    if (tail_bytes := _common_start_bytes(before[::-1], after[::-1])) >= _MATCH_BYTES_MIN:
        yield Match(end - tail_bytes, end, old_span[1] - end)


def _common_start_bytes(one: NDArray[np.uint8], other: NDArray[np.uint8]) -> int:
    length = min(len(one), len(other))
    return int(np.append(one[:length] != other[:length], True).argmax())


def _sources(old: Side, new: Side) -> list[Span]:
    """The files that changed or went, and some that stayed in the same packages, smallest first."""
    sources, spare_bytes = [old.listing], _UNCHANGED_BYTES_MAX
    packages = {_package_of(file) for file in new.spans.keys() - old.spans.keys()}
    for file in sorted(old.spans, key=lambda file: file.size_bytes):
        if file not in new.spans:
            sources.append(old.spans[file])
        elif _package_of(file) in packages and file.size_bytes <= spare_bytes:
            sources.append(old.spans[file])
            spare_bytes -= file.size_bytes
    return sources


def _package_of(file: File) -> str:
    return "".join(file.path.split("/")[:-1][:1])


class _Comparison:
    def __init__(self, old: NDArray[np.uint8], new: NDArray[np.uint8]) -> None:
        self._old, self._new = old, new

    def grow(self, matches: Iterable[Match]) -> Iterator[Match]:
        copy = Match(0, 0, 0)
        for start, end, shift in matches:
            match = Match(max(start, copy.end), end, shift)
            if match.start >= end:
                continue
            if shift != copy.shift and self._gain(match, copy.shift) < _JUMP_COST_BYTES:
                # The copy under way does as well. It will grow over this, unless that is too far.
                match = Match(match.start, min(end, len(self._old) - copy.shift), copy.shift)
                if match.end - match.start < _REACH_BYTES:
                    continue
            if match.shift == copy.shift and self._is_bridged(copy, match):
                copy = copy._replace(end=match.end)
            else:
                finished, copy = self._share_gap(copy, match)
                yield finished
        yield self._share_gap(copy, Match(len(self._new), len(self._new), -len(self._new)))[0]

    def _is_bridged(self, copy: Match, match: Match) -> bool:
        agreed = self._agreement(copy.end, match.start, copy.shift)
        return 2 * int(np.count_nonzero(agreed)) - len(agreed) > -_BREAK_COST_BYTES

    def _gain(self, match: Match, shift: int) -> int:
        with_it, without = self._agreement(*match), self._agreement(match.start, match.end, shift)
        return int(np.count_nonzero(with_it)) - int(np.count_nonzero(without))

    def _share_gap(self, left: Match, right: Match) -> tuple[Match, Match]:
        """Grows each towards the other, for as long as it gets more right than wrong."""
        furthest = min(right.start, left.end + _REACH_BYTES)
        earliest = max(left.end, -right.shift, right.start - _REACH_BYTES)
        forward = _scores(self._agreement(left.end, furthest, left.shift))
        backward = _scores(self._agreement(earliest, right.start, right.shift)[::-1])[::-1]
        end, start = left.end + int(forward.argmax()), right.start - int(backward[::-1].argmax())
        if end > start:
            both = forward[start - left.end : end - left.end + 1]
            both += backward[start - earliest : end - earliest + 1]
            end = start = start + int(both.argmax())
        return left._replace(end=end), right._replace(start=start)

    def _agreement(self, start: int, end: int, shift: int) -> NDArray[np.bool_]:
        """Nothing agrees with what lies past the old release's end."""
        old = self._old[start + shift : end + shift]
        agreed = np.zeros(end - start, np.bool_)
        np.equal(old, self._new[start : start + len(old)], out=agreed[: len(old)])
        return agreed


def _scores(agreed: NDArray[np.bool_]) -> NDArray[np.int64]:
    """Right less wrong, over the first none, one, two and so on."""
    scores = np.zeros(len(agreed) + 1, np.int64)
    np.cumsum(agreed.view(np.int8) * 2 - 1, out=scores[1:])
    return scores

"""Finds where pieces of a new release occur in an old one, by hashing short windows of both."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

_WINDOW_BYTES = 12
_SPARSITY_MIN = 4
_ANCHORS_MAX = 1 << 22  # beyond which they get sparser, to bound the memory
_BATCH_BYTES = 1 << 20
_GAP_BYTES_MAX = 24  # between the anchors of one match
_POSITION_BITS = 31
_POSITION = np.uint64((1 << _POSITION_BITS) - 1)

type Span = tuple[int, int]


class Match(NamedTuple):
    """`new[start:end]` is much like the old bytes that lie `shift` further on."""

    start: int
    end: int
    shift: int


def likely_matches(
    old: bytes, old_spans: Sequence[Span], new: bytes, new_spans: Sequence[Span], bytes_min: int
) -> list[Match]:
    most_bytes = max(sum(end - start for start, end in spans) for spans in (old_spans, new_spans))
    sparsity = max(_SPARSITY_MIN, 1 << (most_bytes // _ANCHORS_MAX).bit_length())
    index = np.sort(_anchors(old, old_spans, sparsity))
    positions, shifts = _locate(_anchors(new, new_spans, sparsity), index, len(old))
    if not len(positions):
        return []
    breaks = np.flatnonzero((np.diff(shifts) != 0) | (np.diff(positions) > _GAP_BYTES_MAX * sparsity // 4))
    first, last = np.r_[0, breaks + 1], np.r_[breaks, len(positions) - 1]
    matches = np.column_stack([positions[first], positions[last] + _WINDOW_BYTES, shifts[first]])
    return list(map(Match._make, matches[matches[:, 1] - matches[:, 0] >= bytes_min].tolist()))


def _anchors(data: bytes, spans: Sequence[Span], sparsity: int) -> NDArray[np.uint64]:
    """A hash above a position. Windows are picked by their hash, so both releases pick the same ones."""
    anchors = [np.empty(0, np.uint64)]
    picking = np.uint64(sparsity - 1 << _POSITION_BITS)
    for start, end in spans:
        for first in range(start, end - _WINDOW_BYTES + 1, _BATCH_BYTES):
            count = min(_BATCH_BYTES, end - _WINDOW_BYTES + 1 - first)
            words = np.ndarray(count + _WINDOW_BYTES - 8, "<u8", data, first, strides=(1,))
            hashes = words[:count] * np.uint64(0x9E3779B97F4A7C15)
            hashes ^= hashes >> np.uint64(29)
            hashes += words[-count:]
            hashes *= np.uint64(0xC2B2AE3D27D4EB4F)
            picked = np.flatnonzero(hashes & picking == picking)
            anchors.append(hashes[picked] & ~_POSITION | (picked + first).astype(np.uint64))
    return np.concatenate(anchors)


def _locate(
    anchors: NDArray[np.uint64], index: NDArray[np.uint64], old_bytes: int
) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """The position and shift of each that is in the index.

    Of several places, it takes the nearest to where the last anchors with only one place would put it.
    """
    order = np.argsort(anchors)

    def rank(keys: NDArray[np.uint64]) -> NDArray[np.int64]:
        ranks = np.empty(len(keys), np.int64)
        ranks[order] = np.searchsorted(index, keys[order])  # in order, it is several times as fast
        return ranks

    hashes, positions = anchors & ~_POSITION, (anchors & _POSITION).astype(np.int64)
    places = np.r_[(index & _POSITION).astype(np.int64), 0]
    first, last = rank(hashes), rank(hashes | _POSITION) - 1
    shifts = places[first] - positions
    unique = np.flatnonzero(first == last)
    sure = unique[1:][np.diff(shifts[unique]) == 0]
    guides = np.zeros(len(anchors), np.int64)
    guides[sure] = sure
    expected = np.clip(positions + shifts[np.maximum.accumulate(guides)], 0, old_bytes)
    after = rank(hashes | expected.astype(np.uint64))
    below, above = places[np.clip(after - 1, first, last)], places[np.clip(after, first, last)]
    nearest = np.where(above - expected <= expected - below, above, below)
    is_found = first <= last
    return positions[is_found], (nearest - positions)[is_found]

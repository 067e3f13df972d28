from contextlib import closing
from itertools import combinations
from random import Random

import pytest

from agent_neo.runtime.errors import Damaged, NeoError
from agent_neo.runtime.guarded import (
    PAGE_BYTES,
    GuardedFile,
    damaged_pages,
    guard,
    load_state,
    page_of,
    read_guarded,
    save_state,
)

ROOM, HEADER = PAGE_BYTES - 4, 20


@pytest.fixture
def path(tmp_path):
    return tmp_path / "file"


def filling(pages):
    return Random(pages).randbytes(pages * ROOM - HEADER)


def zeroed(data, pages):
    data = bytearray(data)
    for page in pages:
        data[page * PAGE_BYTES : (page + 1) * PAGE_BYTES] = bytes(PAGE_BYTES)
    return data


@pytest.mark.parametrize("size", [0, 1, ROOM - HEADER, ROOM - HEADER + 1, 32 * ROOM - HEADER + 1])
def test_content_comes_back_whole_or_in_part(path, size):
    content = Random(0).randbytes(size)
    path.write_bytes(guard(content))
    with closing(GuardedFile(path)) as file:
        assert file.read() == content
        assert file.read(size // 3, size // 2) == content[size // 3 :][: size // 2]
        assert not file.has_repaired
    assert damaged_pages(path) == []


@pytest.mark.parametrize("pages", [1, 2, 32, 33, 65])
def test_any_one_page_is_named_and_rebuilt(path, pages):
    content = filling(pages)
    whole = guard(content)
    for page in range(len(whole) // PAGE_BYTES):
        path.write_bytes(zeroed(whole, [page]))
        assert read_guarded(path) == content
        assert damaged_pages(path) == [page]


def test_as_many_pages_in_a_row_as_there_are_stripes_are_rebuilt(path):
    content = filling(70)
    for first in (0, 31, 67):
        path.write_bytes(zeroed(guard(content), range(first, first + 3)))
        assert read_guarded(path) == content


def test_parity_never_rebuilds_a_page_wrongly(path):
    """If a CRC started from the page's bare number, some sets of lost pages would cancel out."""
    content = filling(8)
    whole = guard(content)
    for lost in (lost for count in range(2, 9) for lost in combinations(range(1, 9), count)):
        path.write_bytes(zeroed(whole, lost))
        with closing(GuardedFile(path)) as file:
            for page in set(lost) - {8}:
                with pytest.raises(Damaged):
                    file.read(page * ROOM, 1)


@pytest.mark.parametrize("pages", range(1, 9))
def test_a_file_cut_short_of_its_content_is_damaged(path, pages):
    for kept in range(pages):
        path.write_bytes(guard(filling(pages))[: kept * PAGE_BYTES])
        with pytest.raises(Damaged):
            read_guarded(path)
        assert damaged_pages(path)


def test_a_page_in_the_wrong_place_is_not_believed(path):
    data = bytearray(guard(filling(3)))
    data[2 * PAGE_BYTES : 3 * PAGE_BYTES] = data[PAGE_BYTES : 2 * PAGE_BYTES]
    path.write_bytes(data)
    assert (read_guarded(path), damaged_pages(path)) == (filling(3), [2])


def test_state_that_is_missing_ruined_or_of_another_shape_is_none(path):
    assert load_state(path, list[int]) is None
    save_state(path, [1, 2])
    assert (load_state(path, list[int]), load_state(path, str)) == ([1, 2], None)
    path.write_bytes(bytes(path.stat().st_size))
    assert load_state(path, list[int]) is None


def test_a_newer_version_is_refused_rather_than_taken_for_damage(path):
    path.write_bytes(2 * page_of(0, b"NEOGUARD" + (2).to_bytes(4, "little")))
    with pytest.raises(NeoError, match=r"version 2\. Upgrade"):
        load_state(path, str)

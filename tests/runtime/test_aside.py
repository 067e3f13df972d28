import os

from agent_neo.runtime import aside
from agent_neo.runtime.aside import set_aside


def test_the_same_damage_is_kept_once_and_other_damage_beside_it(tmp_path):
    copies = [set_aside(tmp_path, "ring", data) for data in (b"one", b"one", b"two")]
    assert [copy.read_bytes() for copy in copies] == [b"one", b"one", b"two"]
    assert len(list((tmp_path / "damaged").iterdir())) == 2


def test_the_oldest_copies_make_room(tmp_path, monkeypatch):
    monkeypatch.setattr(aside, "DAMAGED_BYTES_MAX", 25)
    copies = []
    for second in range(4):
        copies.append(set_aside(tmp_path, "ring", bytes([second]) * 10))
        os.utime(copies[-1], (second, second))
    assert [copy.exists() for copy in copies] == [False, False, True, True]


def test_the_newest_copy_is_kept_even_if_it_is_too_big(tmp_path, monkeypatch):
    monkeypatch.setattr(aside, "DAMAGED_BYTES_MAX", 5)
    small, big = set_aside(tmp_path, "a", b"1"), set_aside(tmp_path, "b", bytes(10))
    assert big.exists() and not small.exists()


def test_a_copy_that_another_writer_takes_away_meanwhile_is_passed_over(tmp_path):
    (tmp_path / "damaged").mkdir()
    (tmp_path / "damaged" / "listed").symlink_to("gone")
    assert set_aside(tmp_path, "ring", b"bytes").read_bytes() == b"bytes"

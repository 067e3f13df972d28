import errno
import stat
from random import Random

import pytest

from agent_neo.runtime import durable
from benchmarks.power_cuts.card import FATES, Naming, Sync, image_of
from benchmarks.power_cuts.disk import Disk


class Killed(BaseException):
    pass


def fail_at(disk, failing, error):
    def before(call):
        if call == failing:
            disk.before = lambda call: None
            raise error

    disk.before = before


def test_a_cut_leaves_the_old_file_or_the_new_and_afterwards_only_the_new(tmp_path):
    old, new = b"old" * 3000, b"new" * 5000
    (tmp_path / "file").write_bytes(old)
    cards, random = [], Random(0)
    with Disk(tmp_path).mounted() as disk:
        disk.before = lambda call: cards.append(disk.card)
        durable.write_file(tmp_path / "file", new)
    found = {card.image(fate, random)["file"] for card in cards for fate in FATES for _ in range(10)}
    assert found == {old, new}
    assert disk.card.image("dropped") == {"file": new}


def test_new_folders_are_durable_and_private(tmp_path):
    with Disk(tmp_path).mounted() as disk:
        durable.write_file(tmp_path / "a" / "b" / "key", b"secret")
    assert disk.card.image("dropped") == {"a": None, "a/b": None, "a/b/key": b"secret"}
    modes = [stat.S_IMODE((tmp_path / name).stat().st_mode) for name in ("a", "a/b", "a/b/key")]
    assert modes == [0o700, 0o700, 0o600]


def test_a_folder_whose_maker_was_killed_is_made_durable_by_its_first_file(tmp_path):
    with Disk(tmp_path).mounted() as disk:
        fail_at(disk, "folder sync", Killed())
        with pytest.raises(Killed):
            durable.write_file(tmp_path / "a" / "b" / "file", b"data")
        durable.write_file(tmp_path / "a" / "b" / "file", b"data")
    assert disk.card.image("dropped")["a/b/file"] == b"data"


def test_a_folder_in_use_costs_no_sync_of_its_parent(tmp_path):
    durable.write_file(tmp_path / "a" / "first", b"")
    with Disk(tmp_path).mounted() as disk:
        durable.write_file(tmp_path / "a" / "second", b"data")
    assert [one.node for one in disk.log if isinstance(one, Sync) and isinstance(one.node, str)] == ["a"]


@pytest.mark.parametrize("call", ["create", "write", "file sync", "rename"])
def test_a_failed_write_keeps_the_old_file_and_leaves_nothing_behind(tmp_path, call):
    (tmp_path / "file").write_bytes(b"old")
    with Disk(tmp_path).mounted() as disk, pytest.raises(OSError, match="full"):
        fail_at(disk, call, OSError(errno.ENOSPC, "full"))
        durable.write_file(tmp_path / "file", b"new")
    assert image_of(tmp_path) == {"file": b"old"}


def test_short_writes_are_finished(tmp_path):
    class Slow(Disk):
        def write(self, descriptor, data):
            return super().write(descriptor, data[:3])

    with Slow(tmp_path).mounted() as disk:
        durable.write_file(tmp_path / "file", b"0123456789")
        durable.write_at(tmp_path / "file", 2, b"abcdefg")
    assert disk.card.image("dropped") == {"file": b"01abcdefg9"}


def test_sweeping_takes_only_unfinished_files(tmp_path):
    for name in ("kept", "unfinished", "half.unfinished"):
        (tmp_path / name).touch()
    with Disk(tmp_path).mounted() as disk:
        durable.sweep(tmp_path)
    assert disk.log == [Naming(".", {"half.unfinished": None})]

from dataclasses import dataclass, replace

import pytest

from agent_neo.runtime.limits import MIB
from benchmarks.updates.peers import Delta
from benchmarks.updates.suite import Sending, Trial, as_report, measure
from tests.needs import program
from tests.update.folders import noise, write_files


@dataclass
class Edit:
    name = "an edit"
    bytes_max = 60

    def add_to(self, store):
        for content in noise(99_000), noise(99_000) + b"one more line\n":
            with store.scratch() as files:
                yield store.add(write_files(files, {"a": content}), "1", "any")


@pytest.mark.slow
def test_a_pair_is_patched_and_applied_beside_its_peers(tmp_path):
    program("xdelta3")
    report = measure([Edit()], tmp_path, with_largest=False)
    (row,), shares, memory = report.rows, report.more_tables[0], report.more_tables[-1]
    assert not report.faults and 14 < row.ours < row.peer <= max(row.peers.values()) < 200
    assert shares.rows[0].peer > 99_000 and all(0 < one.ours < 32 for one in memory.rows)


def test_a_patch_that_has_grown_or_takes_too_much_memory_fails_the_run():
    patch = Sending(size_bytes=100, make_s=1, apply_s=1, memory_bytes=MIB)
    good = Trial("pair", 105, patch, replace(patch, size_bytes=5000), Delta(150, 1, 1), zstd_bytes=120)
    assert not as_report([good], {}).faults and as_report([good], {}).rows[0].ratio == 1.2
    for trial, others, fault in (
        (replace(good, bytes_max=99), {}, "has grown"),
        (replace(good, xdelta3=Delta(99, 1, 1)), {}, "larger than xdelta3's"),
        (good, {"large": replace(patch, memory_bytes=33 * MIB)}, "too much memory"),
    ):
        (found,) = as_report([trial], others).faults
        assert fault in found

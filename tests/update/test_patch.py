import struct
import tracemalloc
from compression import zstd
from random import Random

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from agent_neo.runtime.errors import Invalid
from agent_neo.runtime.limits import MIB
from agent_neo.update import patch as form
from agent_neo.update.release import FILES
from agent_neo.update.staging import stage_from_patch
from neoctl.releases.diffing import _encode_numbers as numbers
from tests.update.folders import files_in, is_whole, noise, workshop

TEXT = b"".join(b"def f%d(x):\n    return x * %d\n" % (n, Random(n).getrandbits(40)) for n in range(400))
LIBRARY = noise(300_000)
OLD = {"app/main.py": TEXT, "app/empty": b"", "lib-1.0/core-1a2b.so": LIBRARY, "run.sh": b"true\n"}


def round_trip(shop, old_files, new_files):
    old, new = old_files and shop.release(old_files), shop.release(new_files)
    patch = shop.patch(old, new)
    chunks = (patch[start : start + 1001] for start in range(0, len(patch), 1001))
    stage_from_patch(new, shop.slot, old and shop.folder(old), chunks)
    assert files_in(shop.slot / FILES) == new_files and is_whole(shop.slot, new)
    return len(patch)


def without(*names):
    return {name: content for name, content in OLD.items() if name not in names}


@pytest.mark.parametrize(
    ("new", "bytes_max"),
    [
        (OLD, 12),
        (OLD | {"app/main.py": TEXT[:5000] + b"    x = max(x, 0)\n" + TEXT[5000:]}, 50),
        (without("app/main.py"), 40),
        (OLD | {"app/added": b""}, 50),
        (OLD | {"app/copy.py": TEXT + b"# and more\n"}, 70),
        (without("lib-1.0/core-1a2b.so") | {"lib-1.1/core-9f8e.so": LIBRARY[:99] + b"!" + LIBRARY[99:]}, 70),
        (without("app/empty", "run.sh") | {"app/empty/now a földer": b"", "run": b"true\n"}, 100),
    ],
    ids=["same", "one line", "removed", "empty", "copied", "renamed", "kind and mode"],
)
def test_a_patch_is_about_the_size_of_the_change(shop, new, bytes_max):
    assert round_trip(shop, OLD, new) <= bytes_max


@pytest.mark.parametrize("line", [b"\0", b"x = 1\n"])
def test_an_edit_to_a_file_that_repeats_itself_costs_little(shop, line):
    half = line * (2 * MIB // len(line))
    assert round_trip(shop, {"a": half + half}, {"a": half + b"y\n" + half}) < 40


def test_addresses_that_all_shift_cost_little(shop):
    def program(shift):
        random = Random(1)
        return b"".join(
            random.randbytes(28) + struct.pack("<I", random.getrandbits(31) + shift) for _ in range(9999)
        )

    assert round_trip(shop, {"a.so": program(999)}, {"a.so": program(0)}) < 200


_pieces = st.builds(noise, st.sampled_from([0, 1, 15, 16, 17, 40, 300, 70_000]), st.integers(0, 2))
_contents = st.lists(_pieces | st.sampled_from([bytes(100), b"\xff" * 99, TEXT[:900]]), max_size=5).map(
    b"".join
)
_folders = st.dictionaries(st.sampled_from(["a", "b/c", "b/d.sh", "e/f/g", "é"]), _contents, min_size=1)


@given(st.none() | _folders, _folders)
def test_any_folder_becomes_any_other(old, new):
    with workshop() as shop:
        round_trip(shop, old, new)


@pytest.mark.slow
@pytest.mark.parametrize("limit", ["literals", "changes", "steps", "context"])
def test_a_change_past_the_limits_of_one_stretch_takes_several(shop, limit):
    old = noise(6 * MIB)
    new = bytearray(old)
    match limit:
        case "literals":
            new[MIB : 5 * MIB + 7] = noise(4 * MIB + 9, seed=1)
        case "changes":
            for offset in range(8):
                new[offset::32] = noise(len(new) // 32, seed=offset + 1)
        case "steps":
            starts = Random(1).sample(range(0, MIB, 50), 20_000)
            new = b"".join(old[start : start + 50] for start in starts)
        case "context":
            new = b"new".join(old[start : start + 9000] for start in range(0, len(old), 9000))
    assert round_trip(shop, {"a": old}, {"a": bytes(new)}) < len(new) * 0.7


def assert_refused(shop, release, base, patch, reason=None):
    outside = set(shop.slot.parent.iterdir()) | {shop.slot}
    with pytest.raises(Invalid, match=reason):
        stage_from_patch(release, shop.slot, base and shop.folder(base), [patch])
    assert not list(shop.slot.glob("*")) and set(shop.slot.parent.iterdir()) <= outside


@pytest.fixture(scope="module")
def sample():
    with workshop() as shop:
        old = shop.release({"a": TEXT, "b": b"old"})
        new = shop.release(
            {"a": TEXT[:700] + TEXT[:300].upper() + TEXT[700:].replace(b"f7", b"f8"), "c": b""}
        )
        yield shop, old, new, shop.patch(old, new)


def test_a_patch_cut_short_anywhere_or_with_more_after_it_is_refused(sample):
    shop, old, new, patch = sample
    for wrong in (*(patch[:length] for length in range(len(patch))), patch + b"\0", patch + patch[1:]):
        assert_refused(shop, new, old, wrong)


@given(st.data())
def test_a_garbled_patch_gives_the_signed_release_or_nothing(sample, data):
    shop, old, new, patch = sample
    start = data.draw(st.integers(0, len(patch)))
    garbled = patch[:start] + data.draw(st.binary(max_size=6)) + patch[start + data.draw(st.integers(0, 6)) :]
    try:
        stage_from_patch(new, shop.slot, shop.folder(old), [garbled])
    except Invalid:
        assert not list(shop.slot.glob("*"))
    else:
        assert is_whole(shop.slot, new)


def test_a_patch_for_another_base_or_result_or_format_is_refused(sample):
    shop, old, new, patch = sample
    assert_refused(shop, new, None, patch, "has none")
    assert_refused(shop, new, shop.release({"a": TEXT[::-1], "b": b"old"}), patch)
    assert_refused(shop, replace(new, cid=old.cid), old, patch, "not what was signed")
    assert_refused(shop, new, old, b"\5" + patch[1:], "format version 2")


def section(content, compressed=False):
    content = zstd.compress(content).removeprefix(form.ZSTD_MAGIC) if compressed else content
    return numbers([len(content) * 2 + compressed]) + content


def stretch(steps, literals=b""):
    return section(numbers(steps), True) + section(literals, True) + section(b"") * 2


def listing_only(paths, size_bytes=0):
    flat = b"".join(struct.pack("<I?", size_bytes, False) + path + b"\n" for path in paths)
    return b"\2" + stretch([len(flat), 0, 0], flat)


@pytest.mark.parametrize(
    ("paths", "reason"),
    [
        *(
            ([path], "all systems")
            for path in (b"../out", b"a/../../out", b"/out", b"", b"a//b", b"a/", b".")
        ),
        *(([path], "all systems") for path in (b"a\0", b"a\\b", b"\xff", b"__pycache__/a.cpython-314.pyc")),
        ([b"a" * 256], "too long"),
        ([b"%0250d" % number for number in range(7000)], "too long"),
        ([b"%03d" % number + b"/a" * 100 for number in range(100)], "folders"),
        ([b"a", b"a"], "twice"),
        ([b"b", b"a"], "order"),
        ([b"a", b"a.py", b"a/b"], "both a file and a folder"),
    ],
)
def test_paths_that_escape_collide_or_swell_are_refused(sample, paths, reason):
    shop, _, new, _ = sample
    assert_refused(shop, replace(new, size_bytes=0, file_count=len(paths)), None, listing_only(paths), reason)


@pytest.mark.parametrize(
    ("patch", "reason"),
    [
        (listing_only([b"a", b"c"], 2**32 - 1), "other files than were signed"),
        (b"\3" + numbers([2**34]), "too long"),
        (b"\3" + b"\xff" * 99, "too long"),
        (b"\3" + stretch([64 * MIB, 0, 0], bytes(64 * MIB)), "allowed size"),
        (b"\3" + stretch([0, 2**30, 0]), "beyond"),
        (b"\3" + stretch([0, 16, 1]), "beyond"),
        (b"\3" + stretch([0] * 300), "too small"),
        (b"\3" + stretch([0] * 3 * (form.STEPS_MAX + 1)), "too many"),
        (b"\3" + stretch([0, 0, 0]) * 999, "after its last"),
        (b"\3" + stretch([9, 0, 0], b"few"), "do not fit"),
    ],
    ids=range(10),
)
def test_a_bomb_is_refused_in_little_memory(sample, patch, reason):
    shop, old, new, _ = sample
    tracemalloc.start()
    try:
        assert_refused(shop, new, old, patch, reason)
        assert tracemalloc.get_traced_memory()[1] < 8 * MIB
    finally:
        tracemalloc.stop()

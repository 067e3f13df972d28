"""Things to do to a member's files, and to ask of them."""

from random import Random
from tempfile import mkdtemp

from agent_neo.ledger.ledger import Ledger
from agent_neo.ledger.verify import verify_ledger
from agent_neo.runtime.clock import SystemClock
from benchmarks.power_cuts.card import PAGE_BYTES, lay_out
from benchmarks.power_cuts.member import OWNER, Member, records_of


def overwrite(path, offset, data):
    with path.open("r+b") as file:
        file.seek(offset)
        file.write(data)


def flip(path, offset):
    overwrite(path, offset, bytes([path.read_bytes()[offset] ^ 0x10]))


def zero_page(path, page):
    overwrite(path, page * PAGE_BYTES, bytes(PAGE_BYTES))


def zero_fill(path):
    path.write_bytes(bytes(path.stat().st_size))


def segments(member):
    return sorted(member.ledger.store.archive.folder.glob("*.seg"))


def reader(member, **options):
    return Ledger(member.folder, OWNER.did, SystemClock(), writable=False, **options)


def problems(member):
    return verify_ledger(reader(member)).problems


def on_card(image, member):
    """The member, not yet started, on another folder that holds `image`."""
    beside = member.folder.parent.parent
    root = beside / mkdtemp(dir=beside) / "card"
    lay_out(image, root)
    return Member(root, Random(1), member.promises)


def assert_intact(member):
    assert records_of(reader(member)) == member.promises.acknowledged
    assert problems(member) == []
    assert member.signed_twice == []

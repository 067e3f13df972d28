import re
from pathlib import Path
from typing import get_args

import pytest
from msgspec.structs import astuple
from nacl.exceptions import BadSignatureError

from agent_neo.ledger.record import Batch
from agent_neo.ledger.storage.notes import Note
from benchmarks.power_cuts.member import enrolment
from tests.ledger.storage import by_the_book
from tests.ledger.storage.cards import segments, zero_page


def test_a_reader_written_from_the_specification_reads_and_verifies_a_folder(member):
    member.save_identity()
    old = member.from_peer("gate", 2)
    member.receive(old)
    member.seal()
    superseded = {path: path.read_bytes() for path in segments(member)}
    member.prune({old.log: old.spans})
    for _ in range(4):
        member.commit(member.readings(20), [member.from_peer("gate"), member.from_peer("barn")])
        member.seal()
    member.append(50, size_bytes=4000)
    zero_page(segments(member)[-1], 0)
    for _ in range(18):  # so that the ring ends in pages of the lap before
        member.append()
    late, early = member.from_peer("well"), member.from_peer("well", 3, 3000)
    member.receive(early)
    member.receive(late)
    own = member.append()
    member.checkpoint()
    for path, data in superseded.items():
        path.write_bytes(data)
    zero_page(member.ledger.store.ring.path, member.ledger.store.tail)

    promises = member.promises
    kept = {
        (astuple(r.log), r.seq): data for r, data in promises.acknowledged.items() if r not in promises.pruned
    }
    assert by_the_book.read(member.folder) == kept
    assert ["dropped", list(astuple(old.log)), [[[1, 2]]]] in by_the_book.state(
        member.folder / "ledger/notes"
    )
    assert by_the_book.state(member.folder / "ledger/epoch")[0] == own.log.epoch
    assert by_the_book.state(member.folder / "spare/fleet")[0][3] == list(enrolment().records)
    key = by_the_book.state(member.folder / "spare/identity")["key.pem"]
    assert key == (member.folder / "key.pem").read_bytes()


def test_that_reader_refuses_a_wrong_signature(member):
    member.save_identity()
    with member.ledger.writing() as scribe:
        scribe.commit([Batch(*astuple(member.from_peer("barn"))[:-1], bytes(64))])
    with pytest.raises(BadSignatureError):
        by_the_book.read(member.folder)


def test_the_specification_names_every_note():
    text = (Path(__file__).parents[3] / "docs" / "format.md").read_text().partition("| note |")[2]
    assert set(re.findall(r"^\| `(\w+)`", text, re.M)) == set(get_args(Note))

"""Who has which duty, whatever order the records come in."""

from hypothesis import given
from hypothesis import strategies as st

from agent_neo.ledger.folding import Entry
from agent_neo.ledger.membership import Member
from agent_neo.ledger.record import LogId, Ref
from agent_neo.metabolism.duties.duty import Duty, Timing
from agent_neo.metabolism.duties.records import DutyRemoved, DutySet
from agent_neo.metabolism.duties.roster import Roster
from agent_neo.metabolism.schedule import Site

A, B = (Member(name, "node", name, "ours") for name in "ab")


def entry(seq, body, owner="ours"):
    author = Member(owner, "owner" if isinstance(body, DutySet) else "host", owner, owner)
    return Entry(Ref(LogId(owner, "fleet", "0" * 16), seq), author, 0, body)


def setting(seq, command, nodes="", version=None, owner="ours"):
    duty = Duty("listen", (command,), Timing(("06:00-08:00",)))
    return entry(seq, DutySet(duty, tuple(nodes), version or seq), owner)


def removal(seq, *sets, nodes="", owner="ours"):
    return entry(seq, DutyRemoved("listen", tuple(one.ref for one in sets), tuple(nodes)), owner)


def commands(*entries):
    roster = Roster()
    for each in entries:
        roster.apply(each)
    return ["".join(order.body.duty.command[0] for order in roster.of(node).values()) for node in (A, B)]


def test_the_latest_order_for_a_node_stands_and_removing_it_uncovers_no_earlier_one():
    for_all, for_a = setting(1, "old"), setting(2, "new", "a")
    assert commands(for_all, for_a) == ["new", "old"]
    assert commands(for_all, for_a, removal(3, for_a)) == ["", "old"]
    assert commands(for_all, removal(3, for_all, nodes="b")) == ["old", ""]
    assert commands(for_all, removal(3, for_all), setting(4, "again")) == ["again", "again"]


def test_only_a_nodes_owner_sets_or_removes_its_duties():
    ours = setting(1, "ours")
    assert (
        commands(ours, setting(9, "theirs", "a", owner="other"), removal(2, ours, owner="other"))
        == ["ours"] * 2
    )
    assert not any(DutySet.is_allowed("fleet", role) for role in ("host", "node"))


@given(st.data())
def test_the_fold_is_the_same_in_any_order(data):
    nodes = st.sampled_from(["", "a", "b", "ab"])
    sets = [setting(seq, str(seq), data.draw(nodes), data.draw(st.integers(1, 3))) for seq in range(1, 6)]
    removed = data.draw(st.lists(st.sampled_from(sets), max_size=3))
    entries = sets + [removal(10 + n, one, nodes=data.draw(nodes)) for n, one in enumerate(removed)]
    assert commands(*data.draw(st.permutations(entries))) == commands(*entries)


def test_windows_that_overlap_share_no_time_whenever_they_are_asked_about():
    schedule = Timing(("06:00-08:00", "07:00-09:00", "07:15-07:30")).schedule()
    assert list(schedule.slots(Site(), 0, 86_400)) == [(6 * 3600, 8 * 3600), (8 * 3600, 9 * 3600)]
    assert list(schedule.slots(Site(), 8.5 * 3600, 86_400)) == [(8 * 3600, 9 * 3600)]

"""Ada has the host `laptop` and the node `ridge`, and Bob has `desktop` and `barn`."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec import structs

from agent_neo.identity.sealing import Opened, SealedKey, seal
from agent_neo.mail.letters import Letter, checked_text, compose, context_of
from agent_neo.mail.mailbox import Mailbox
from agent_neo.mail.records import Post, Read, ReadMarks, Sent, Shared
from agent_neo.runtime.codec import encode
from agent_neo.runtime.errors import BadInput, Invalid, NeoError
from agent_neo.runtime.limits import MESSAGE_BYTES_MAX, READERS_MAX
from tests.ledger.history import History, did, key

MACHINES = ("laptop", "ridge", "desktop", "phone", "barn", "kiosk")


class Mail(History):
    """Bob also has a `phone`, and a third owner has a `kiosk`."""

    def __init__(self):
        super().__init__()
        self.enroll("bob", phone="host")
        self.enroll("ada", cy="owner")
        self.enroll("cy", kiosk="host")

    def send(self, sender, to, text, time_ms=0, reply_to=None, membership=None):
        membership = membership or self.membership()
        sender_member, to_member = membership.members[did(sender)], membership.members[did(to)]
        letter = Letter(text, time_ms, reply_to and reply_to.id)
        self.write(sender, sent := compose(membership, sender_member, to_member, letter))
        return sent

    def mailboxes(self, *names, batches=None):
        with self.replica(post := Post(), batches=batches) as ledger:
            return [Mailbox(post, ledger.membership, key(name)) for name in names]

    def mailbox(self, name, batches=None):
        return self.mailboxes(name, batches=batches)[0]

    def texts(self, name):
        return [message.letter.text for message in self.mailbox(name).messages]


@pytest.fixture
def mail():
    return Mail()


@pytest.mark.parametrize(
    ("to", "readers"),
    [
        ("bob", {"laptop", "desktop", "phone"}),
        ("phone", {"laptop", "phone"}),
        ("barn", {"laptop", "barn", "desktop", "phone"}),
        ("ridge", {"laptop", "ridge"}),
        ("ada", {"laptop"}),
    ],
)
def test_it_is_sealed_for_the_recipient_and_the_senders_hosts_only(mail, to, readers):
    sent = mail.send("laptop", to, "hello")
    assert {one.reader for one in sent.envelope.keys} == set(map(did, readers))
    boxes = mail.mailboxes(*MACHINES)
    assert {box.me.name for box in boxes if box.messages} == readers
    assert not any(box.awaiting_keys or list(box.shares()) for box in boxes)


def test_repeat_shows_nothing_new(mail):
    sent = mail.send("laptop", "bob", "open the gate", time_ms=5)
    before = mail.mailbox("desktop").messages
    mail.write("laptop", sent, time_ms=99)
    assert mail.mailbox("desktop").messages == before and len(before) == 1


def test_same_words_sent_twice_are_two_messages(mail):
    for _ in range(2):
        mail.send("laptop", "bob", "again")
    assert mail.texts("desktop") == ["again", "again"]


def test_copy_in_another_members_log_shows_nothing(mail):
    sent = mail.send("laptop", "bob", "hello")
    mail.write("kiosk", structs.replace(sent, sender=did("kiosk")))
    mail.write("laptop", structs.replace(sent, to=did("desktop")))
    assert [(m.sender.name, m.to.name) for m in mail.mailbox("desktop").messages] == [("laptop", "bob")]
    assert mail.texts("kiosk") == []


def test_message_that_only_another_member_signed_is_not_folded(mail):
    mail.write("kiosk", Mail().send("laptop", "bob", "forged"))
    assert mail.fold(Post()).sent == {}


def test_message_does_not_open_in_another_fleet(mail):
    envelope = mail.send("laptop", "ada", "hello").envelope
    with pytest.raises(Invalid):
        Opened(envelope, context_of(did("cy"), did("laptop"), did("ada")), key("laptop"), envelope.keys[0])


def test_malformed_oversized_or_misaddressed_message_hides_no_other(mail):
    context = context_of(did("ada"), did("laptop"), did("bob"))
    for plaintext in (b"\xc1", encode(Letter("x" * 2 * MESSAGE_BYTES_MAX, 0))):
        mail.write("laptop", Sent(did("laptop"), did("bob"), seal(plaintext, context, [did("desktop")])))
    mail.write("laptop", Sent(did("laptop"), "nobody", seal(b"", context, [did("desktop")])))
    mail.send("laptop", "bob", "sound")
    assert mail.texts("desktop") == ["sound"]


def test_longest_reply_is_delivered(mail):
    text = checked_text("é".encode() * (MESSAGE_BYTES_MAX // 2))
    mail.send("desktop", "ada", text, time_ms=2**62, reply_to=mail.send("laptop", "bob", "?"))
    assert mail.texts("laptop") == ["?", text]


@pytest.mark.parametrize("data", [b"", b" \n", b"\xff", b"x" * (MESSAGE_BYTES_MAX + 1)])
def test_empty_binary_or_long_text_is_refused(data):
    with pytest.raises(BadInput):
        checked_text(data)


@pytest.mark.parametrize("older", ["laptop", "desktop"])
def test_later_host_gets_its_key_from_either_side_once(mail, older):
    sent = mail.send("laptop", "bob", "hello")
    mail.send("laptop", "phone", "not for the tablet")
    mail.enroll("bob", tablet="host")
    mail.write("kiosk", Shared(sent.id, (SealedKey(did("tablet"), bytes(80)),)))  # a stranger's is ignored
    assert (mail.texts("tablet"), mail.mailbox("tablet").awaiting_keys) == ([], 1)

    mail.write(older, *mail.mailbox(older).shares())

    assert (mail.texts("tablet"), mail.mailbox("tablet").awaiting_keys) == (["hello"], 0)
    assert not any(list(box.shares()) for box in mail.mailboxes(*MACHINES))


def test_revoked_host_gets_no_key_and_its_later_messages_are_void(mail):
    mail.send("phone", "ada", "before")
    mail.enroll("bob", tablet="host")
    unaware = mail.membership()
    mail.write("bob", mail.revocation("phone"), mail.revocation("tablet"))
    mail.send("phone", "ada", "stolen", membership=unaware)

    sent = mail.send("laptop", "bob", "after", time_ms=1)

    assert {one.reader for one in sent.envelope.keys} == {did("laptop"), did("desktop")}
    assert mail.texts("laptop") == ["before", "after"]
    assert not list(mail.mailbox("desktop").shares())
    with pytest.raises(NeoError, match="has been revoked"):
        mail.send("laptop", "phone", "hello?")


def test_too_many_hosts_are_refused_and_get_no_more_keys_than_the_limit(mail):
    mail.send("laptop", "bob", "hello")
    mail.enroll("bob", **{f"host-{number}": "host" for number in range(READERS_MAX)})
    with pytest.raises(NeoError, match="Revoke the hosts"):
        mail.send("laptop", "bob", "hello")
    (share,) = mail.mailbox("laptop").shares()
    assert len(share.keys) == READERS_MAX - 3


def test_third_owner_cannot_join_a_thread(mail):
    first = mail.send("laptop", "bob", "question")
    mail.send("desktop", "ada", "answer", reply_to=first)
    mail.send("kiosk", "ada", "me too", time_ms=1, reply_to=first)
    box = mail.mailbox("laptop")
    assert [message.letter.text for message in box.thread(box.messages[0])] == ["question", "answer"]


@settings(max_examples=15)
@given(st.lists(st.tuples(st.integers(-3, 3), st.integers(0, 9)), min_size=1, max_size=6), st.randoms())
def test_replies_follow_what_they_answer_for_any_clocks_and_arrival_order(steps, random):
    mail, sent, answers = Mail(), [], {}
    membership = mail.membership()
    for number, (time_ms, choice) in enumerate(steps):
        answered = sent[choice] if choice < number else None
        sender, to = (("laptop", "bob"), ("desktop", "ada"))[number % 2]
        sent.append(mail.send(sender, to, str(number), time_ms, answered, membership))
        answers[sent[-1].id] = answered and answered.id

    messages = mail.mailbox("laptop").messages

    assert mail.mailbox("phone", mail.shuffled(random)).messages == messages
    threads = {}
    for message in messages:
        assert message.thread == (threads[answers[message.id]] if answers[message.id] else message.id)
        threads[message.id] = message.thread
    assert threads.keys() == answers.keys()


def test_read_marks_are_one_hosts_own_and_survive_a_checkpoint(mail):
    mail.write("desktop", Read("a" * 32))
    mail.write("phone", Read("b" * 32))
    resumed = ReadMarks(did("desktop"))
    resumed.load(mail.fold(ReadMarks(did("desktop"))).save())
    assert resumed.ids == {"a" * 32}

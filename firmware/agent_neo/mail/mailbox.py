"""The messages that one machine can open, in their threads."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace

from agent_neo.identity.keys import Key
from agent_neo.identity.sealing import Opened, SealedKey
from agent_neo.ledger.membership import Member, Membership
from agent_neo.mail.letters import Letter, context_of, may_read, readers
from agent_neo.mail.records import Post, Shared
from agent_neo.runtime.codec import decode
from agent_neo.runtime.errors import Invalid
from agent_neo.runtime.limits import READERS_MAX


@dataclass(frozen=True)
class Message:
    id: str
    sender: Member  # a host
    to: Member
    letter: Letter
    thread: str  # the id of its conversation's first message

    @property
    def owners(self) -> set[str]:
        return {self.sender.owner, self.to.owner}


class Mailbox:
    def __init__(self, post: Post, membership: Membership, key: Key) -> None:
        self.me = membership.members[key.did]
        self.membership = membership
        #: How many messages are meant for this machine, but have no key for it yet.
        self.awaiting_keys = 0
        self._post = post
        self._key = key
        self._opened: dict[str, Opened] = {}
        #: Oldest first.
        self.messages = _threaded([message for id in post.sent if (message := self._open(id))])

    def thread(self, message: Message) -> list[Message]:
        return [one for one in self.messages if one.thread == message.thread]

    def shares(self) -> Iterator[Shared]:
        """What this host owes to those that may read a message of its own, and have no key to it."""
        for message in self.messages:
            served = {key.reader for key in self._post.keys(message.id, message.owners)}
            keys: list[SealedKey] = []
            for reader in readers(self.membership, message.sender, message.to):
                if reader.did not in served and len(served) + len(keys) < READERS_MAX:
                    with suppress(Invalid):  # another owner's unusable key must not close our inbox
                        keys.append(self._opened[message.id].key_for(reader.did))
            if keys:
                yield Shared(message.id, tuple(keys))

    def _open(self, id: str) -> Message | None:
        sent, members = self._post.sent[id], self.membership.members
        sender, to = members[sent.sender], members.get(sent.to)
        if to is None or not may_read(self.me, sender, to):
            return None
        mine = [key for key in self._post.keys(id, {sender.owner, to.owner}) if key.reader == self.me.did]
        self.awaiting_keys += not mine
        context = context_of(self.membership.founder, sent.sender, sent.to)
        for sealed_key in mine:
            with suppress(Invalid):
                self._opened[id] = Opened(sent.envelope, context, self._key, sealed_key)
                return Message(id, sender, to, decode(self._opened[id].plaintext, Letter), id)
        return None


def _threaded(found: list[Message]) -> list[Message]:
    """By time, except that a reply comes after what it answers, whatever its sender's clock said.

    An id is a hash over the id that it answers, so there are no cycles.
    """
    by_id = {message.id: message for message in found}
    replies: dict[str, list[Message]] = defaultdict(list)
    placed: list[tuple[int, int, Message]] = []
    for message in found:
        answered = by_id.get(message.letter.reply_to or "")
        if answered and message.owners == answered.owners:  # ids are public, and no third owner may cut in
            replies[answered.id].append(message)
        else:
            placed.append((message.letter.time_ms, 0, message))
    for time_ms, depth, message in placed:  # it grows as we go
        for reply in replies[message.id]:
            placed.append(
                (max(time_ms, reply.letter.time_ms), depth + 1, replace(reply, thread=message.thread))
            )
    return [message for _, _, message in sorted(placed, key=lambda place: (*place[:2], place[2].id))]

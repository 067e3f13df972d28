"""`neoctl send` and `neoctl inbox`."""

import os
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from pathlib import Path
from typing import Annotated, Any

import typer

from agent_neo.identity.credentials import Credentials, is_members
from agent_neo.identity.keys import Key
from agent_neo.ledger.ledger import Ledger
from agent_neo.ledger.membership import Member
from agent_neo.mail.letters import Letter, checked_text, compose, is_addressed, readers
from agent_neo.mail.mailbox import Mailbox, Message
from agent_neo.mail.records import Post, Read, ReadMarks
from agent_neo.runtime.clock import SystemClock
from agent_neo.runtime.errors import BadInput, DiskTrouble
from agent_neo.runtime.limits import MESSAGE_BYTES_MAX
from neoctl.fleet import Fleet, open_fleet
from neoctl.options import FleetOption, JsonOption, OfflineOption, pass_fleet_down
from neoctl.printing import count_of, plain, print_json, print_table, say, timestamp
from neoctl.session import Session, in_session

app = typer.Typer()
inbox = typer.Typer(help="List, read and answer private messages.")
app.add_typer(inbox, name="inbox")

IdArgument = Annotated[str, typer.Argument(metavar="ID", help="A message's id, or the start of it.")]
TextArgument = Annotated[str, typer.Argument(metavar="TEXT", help="By default, read from standard input.")]
StateOption = Annotated[Path | None, typer.Option(metavar="DIR", help="Read this node's folder instead.")]
UnreadOption = Annotated[bool, typer.Option("--unread", help="Only what this host has not read.")]

_ID_CHARS_SHOWN = 12
_PREVIEW_CHARS = 48


class _Inbox:
    """One machine's messages, as people see them."""

    def __init__(self, ledger: Ledger, key: Key) -> None:
        post, self._marks = Post(), ReadMarks(key.did)
        ledger.attach(post, self._marks)
        self.mailbox = Mailbox(post, ledger.membership, key)
        me = self.mailbox.me
        self.is_writable = me.role == "host" and not me.revoked

    def find(self, prefix: str) -> Message:
        found = [one for one in self.mailbox.messages if prefix and one.id.startswith(prefix.lower())]
        if len(found) > 1:
            raise BadInput(f"Several messages start with {prefix!r}. Give more of the id.")
        if not found:
            raise BadInput(f"No message here starts with {prefix[:40]!r}. `neoctl inbox` lists them.")
        return found[0]

    def state(self, message: Message) -> str:
        me = self.mailbox.me
        if message.sender.did == me.did or not is_addressed(me, message.to):
            return "sent"
        if me.role == "node":
            return "received"
        return "read" if message.id in self._marks.ids else "unread"

    async def mark_read(self, session: Session, messages: Sequence[Message]) -> None:
        unread = [message for message in messages if self.state(message) == "unread"]
        try:
            for message in unread if self.is_writable else ():
                await session.writer.append(Read(message.id))
        except DiskTrouble as trouble:
            say(f"{trouble} So the message stays unread.")

    def fields(self, message: Message) -> dict[str, Any]:
        return {
            "id": message.id,
            "time": timestamp(message.letter.time_ms),
            "from": self.writer_of(message).name,
            "from_host": message.sender.name,
            "from_did": message.sender.did,
            "from_revoked": message.sender.revoked,
            "to": message.to.name,
            "to_did": message.to.did,
            "state": self.state(message),
            "reply_to": message.letter.reply_to,
            "thread": message.thread,
            "text": message.letter.text,
        }

    def writer_of(self, message: Message) -> Member:
        return self.mailbox.membership.members[message.sender.owner]


@app.command()
def send(
    name: Annotated[str, typer.Argument(metavar="NAME", help="An owner, a host or a node.")],
    text: TextArgument = "-",
    as_json: JsonOption = False,
    offline: OfflineOption = False,
    fleet: FleetOption = None,
) -> None:
    """Send a private message. It waits in the fleet for as long as its recipient is away.

    Example: neoctl send ben "The gate code is now 4711"
    """
    _send(fleet, text, as_json, offline, lambda opened, box: (opened.member(name), None))


@inbox.callback(invoke_without_command=True)
def bare(
    context: typer.Context,
    unread: UnreadOption = False,
    state: StateOption = None,
    as_json: JsonOption = False,
    offline: OfflineOption = False,
    fleet: FleetOption = None,
) -> None:
    pass_fleet_down(fleet)
    if context.invoked_subcommand is None:
        list_messages(unread, state, as_json, offline, fleet)
    elif unread or state or as_json or offline:
        raise BadInput(f"Put the options after `{context.invoked_subcommand}`.")


@inbox.command("list")
def list_messages(
    unread: UnreadOption = False,
    state: StateOption = None,
    as_json: JsonOption = False,
    offline: OfflineOption = False,
    fleet: FleetOption = None,
) -> None:
    """Show the messages received and sent, oldest first."""
    if unread and state:
        raise BadInput("A node does not record what has been read. Leave out --unread.")
    box = _node_inbox(state) if state else _host_inbox(fleet, offline)
    messages = [one for one in box.mailbox.messages if not unread or box.state(one) == "unread"]
    if as_json:
        print_json([box.fields(message) for message in messages])
    elif messages:
        print_table(("ID", "TIME", "FROM", "TO", "STATE", "TEXT"), (_row(box, one) for one in messages))
    elif unread:
        say("There are no unread messages.")
    elif not box.mailbox.awaiting_keys:
        say("There are no messages. Send one with `neoctl send NAME TEXT`.")


@inbox.command()
def read(
    id: IdArgument,
    thread: Annotated[bool, typer.Option("--thread", help="Show the whole conversation.")] = False,
    state: StateOption = None,
    as_json: JsonOption = False,
    offline: OfflineOption = False,
    fleet: FleetOption = None,
) -> None:
    """Show a message, and mark it as read on this host."""

    def chosen(box: _Inbox) -> list[Message]:
        return box.mailbox.thread(box.find(id)) if thread else [box.find(id)]

    box = _node_inbox(state) if state else _host_inbox(fleet, offline, chosen)
    messages = chosen(box)
    if as_json:
        print_json([box.fields(one) for one in messages] if thread else box.fields(messages[0]))
    else:
        print("\n\n".join("\n".join(_page(box, one)) for one in messages))


@inbox.command()
def reply(
    id: IdArgument,
    text: TextArgument = "-",
    as_json: JsonOption = False,
    offline: OfflineOption = False,
    fleet: FleetOption = None,
) -> None:
    """Answer whoever wrote a message. An answer to your own goes to its recipient."""

    def address(opened: Fleet, box: _Inbox) -> tuple[Member, Message]:
        message = box.find(id)
        return message.to if box.state(message) == "sent" else box.writer_of(message), message

    _send(fleet, text, as_json, offline, address)


def _send(
    fleet: Path | None,
    given: str,
    as_json: bool,
    offline: bool,
    address: Callable[[Fleet, _Inbox], tuple[Member, Message | None]],
) -> None:
    async def work(session: Session) -> tuple[_Inbox, Message]:
        # Only now, having caught up, do we know which hosts are new and which revoked.
        box = await _open_and_share(session)
        to, answered = address(opened, box)
        letter = Letter(text, session.clock.wall_ms(), answered.id if answered else None)
        sent = compose(opened.ledger.membership, opened.me, to, letter)
        await session.record(sent)
        if answered:
            await box.mark_read(session, [answered])
        return box, Message(sent.id, opened.me, to, letter, answered.thread if answered else sent.id)

    with open_fleet(fleet) as opened:
        text = _text_of(given)
        box, message = in_session(opened, work, offline=offline)
    to = message.to
    if as_json:
        print_json(box.fields(message))
    else:
        print(f"Sent {message.id[:_ID_CHARS_SHOWN]} to {to.name}.")
    if not any(is_addressed(one, to) for one in readers(opened.ledger.membership, opened.me, to)):
        say(
            f"No host of {to.name} is known here yet, so none can open it. When {to.name} has connected to "
            "a node, run `neoctl inbox` here to pass the key on."
        )


def _text_of(given: str) -> str:
    if given != "-":
        return checked_text(os.fsencode(given))
    if sys.stdin is None:
        return checked_text(b"")
    if sys.stdin.isatty():
        say(f"Type the message, then {'Ctrl-Z' if os.name == 'nt' else 'Ctrl-D'} on a line of its own.")
    data = sys.stdin.buffer.read(MESSAGE_BYTES_MAX + len(b"\r\n") + 1)
    return checked_text(data.removesuffix(b"\n").removesuffix(b"\r"))


async def _open_and_share(session: Session) -> _Inbox:
    """Keys are passed on only with a node in reach, which would have told of a revocation."""
    async with session.writer.turn:
        box = _Inbox(session.ledger, session.key)
    if box.is_writable and session.mesh.neighbours and (shares := list(box.mailbox.shares())):
        for share in shares:
            await session.writer.append(share)
        await session.deliver()
        names = {session.ledger.membership.name_of(key.reader) for share in shares for key in share.keys}
        say(
            f"Passed the keys to {count_of(len(shares), 'earlier message')} on to {', '.join(sorted(names))}."
        )
    return box


def _node_inbox(folder: Path) -> _Inbox:
    if not is_members(folder) or (node := Credentials.load(folder)).role != "node":
        raise BadInput(f"{folder} is not a node's folder. For a host's, give --fleet instead.")
    with closing(Ledger(folder, node.founder, SystemClock(), writable=False)) as ledger:
        node.require_enrolment(ledger.membership.members)
        return _Inbox(ledger, node.key)


def _host_inbox(
    fleet: Path | None, offline: bool, to_mark: Callable[[_Inbox], list[Message]] = lambda box: []
) -> _Inbox:
    async def work(session: Session) -> _Inbox:
        box = await _open_and_share(session)
        if (count := box.mailbox.awaiting_keys) and box.is_writable:
            say(
                f"This host has no key yet to {count_of(count, 'message')} sent before it was known. "
                "Run `neoctl inbox` on an older host of yours or the sender's, and then here again."
            )
        await box.mark_read(session, to_mark(box))
        return box

    with open_fleet(fleet, offline=offline) as opened:
        if not os.access(opened.folder, os.W_OK):
            return _Inbox(opened.ledger, opened.credentials.key)  # so nothing is marked as read
        return in_session(opened, work, offline=offline)


def _label(member: Member) -> str:
    return f"{member.name} (revoked)" if member.revoked else member.name


def _row(box: _Inbox, message: Message) -> tuple[str, ...]:
    gist = ("Re: " if message.letter.reply_to else "") + " ".join(message.letter.text.split())
    writer = box.writer_of(message)
    return (
        message.id[:_ID_CHARS_SHOWN],
        timestamp(message.letter.time_ms),
        f"{writer.name} (revoked host)" if message.sender.revoked and not writer.revoked else _label(writer),
        _label(message.to),
        box.state(message),
        gist if len(gist) <= _PREVIEW_CHARS else f"{gist[: _PREVIEW_CHARS - 3]}...",
    )


def _page(box: _Inbox, message: Message) -> Iterator[str]:
    yield f"Message:   {message.id[:_ID_CHARS_SHOWN]}"
    yield f"From:      {_label(box.writer_of(message))}, on {_label(message.sender)}"
    yield f"To:        {_label(message.to)}"
    yield f"Time:      {timestamp(message.letter.time_ms)}"
    if answered := message.letter.reply_to:
        yield f"Reply to:  {answered[:_ID_CHARS_SHOWN]}"
    yield ""
    # Indented, so that no text can pass for the heading of another message.
    for line in message.letter.text.replace("\r\n", "\n").split("\n"):
        yield f"    {plain(line.expandtabs(4))}".rstrip()

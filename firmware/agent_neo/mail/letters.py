"""What is sealed in a message, and for whom."""

from msgspec import Struct

from agent_neo.identity.sealing import seal
from agent_neo.ledger.membership import Member, Membership
from agent_neo.mail.records import MessageId, Sent
from agent_neo.runtime.codec import encode
from agent_neo.runtime.errors import BadInput, NeoError
from agent_neo.runtime.limits import MESSAGE_BYTES_MAX, READERS_MAX


class Letter(Struct, frozen=True, array_like=True):
    text: str
    time_ms: int  # sealed, so that a repeat cannot pass for a later message
    reply_to: MessageId | None = None


def checked_text(data: bytes) -> str:
    if len(data) > MESSAGE_BYTES_MAX:
        raise BadInput(
            f"The message is over {MESSAGE_BYTES_MAX:,} bytes, and every node keeps it for ever. Shorten it."
        )
    try:
        text = data.decode()
    except UnicodeDecodeError:
        raise BadInput("The message is not UTF-8 text. Convert it, or set the terminal to UTF-8.") from None
    if not text.strip():
        raise BadInput("The message is empty. Give its text as an argument, or on standard input.")
    return text


def is_addressed(machine: Member, to: Member) -> bool:
    """A node's messages are its owner's too: the owner can derive its key, and nobody sits at a node."""
    return machine.did == to.did or (to.role != "host" and _is_host_of(machine, to.owner))


def may_read(machine: Member, sender: Member, to: Member) -> bool:
    return (machine.role != "owner" and is_addressed(machine, to)) or _is_host_of(machine, sender.owner)


def readers(membership: Membership, sender: Member, to: Member) -> list[Member]:
    return [one for one in membership.members.values() if not one.revoked and may_read(one, sender, to)]


def context_of(founder: str, sender: str, to: str) -> bytes:
    return encode((Sent.kind, founder, sender, to))


def compose(membership: Membership, sender: Member, to: Member, letter: Letter) -> Sent:
    if to.revoked:
        raise NeoError(
            f"{to.name} has been revoked, and gets no more messages. `neoctl members` shows who does."
        )
    dids = [reader.did for reader in readers(membership, sender, to)]
    if len(dids) > READERS_MAX:
        raise NeoError(
            f"A message is sealed for at most {READERS_MAX} machines, and this one would need {len(dids)}. "
            "Revoke the hosts that are no longer used."
        )
    context = context_of(membership.founder, sender.did, to.did)
    return Sent(sender.did, to.did, seal(encode(letter), context, dids))


def _is_host_of(machine: Member, owner: str) -> bool:
    return machine.role == "host" and machine.owner == owner

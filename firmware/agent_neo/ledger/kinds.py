"""What a record can say, and who may say it."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any, ClassVar, Literal

from msgspec import Struct, structs, to_builtins

from agent_neo.ledger.record import Batch, Record, Stream
from agent_neo.runtime.codec import decode, decoder
from agent_neo.runtime.errors import Invalid

Role = Literal["owner", "host", "node"]


class Body(Struct, frozen=True, omit_defaults=True):
    """The content of one kind of record. Subclasses fill in the three class attributes."""

    kind: ClassVar[str]
    stream: ClassVar[Stream]
    authors: ClassVar[tuple[Role, ...]]

    @classmethod
    def is_allowed(cls, stream: Stream, role: Role) -> bool:
        return cls.stream == stream and role in cls.authors

    def is_urgent(self) -> bool:
        """Whether to flood it, ahead of all other traffic."""
        return False

    def describe(self) -> dict[str, Any]:
        """The fields as a person should see them."""
        return structs.asdict(self)

    def audit(self) -> None:
        """Raise `Invalid` if a signature carried inside the body is wrong."""


class NestedBody(Body, frozen=True):
    """One whose fields hold structures."""

    def describe(self) -> dict[str, Any]:
        return {name: to_builtins(value) for name, value in super().describe().items()}


class KindTable:
    """The one table of who may author each kind, and in which log."""

    def __init__(self) -> None:
        self.kinds: dict[str, type[Body]] = {}

    def add(self, kinds: Iterable[type[Body]]) -> None:
        for kind in kinds:
            known = self.kinds.setdefault(kind.kind, kind)
            assert known is kind, f"two record kinds are named {kind.kind}"

    @property
    def audited(self) -> list[str]:
        """The kinds that carry signatures of their own."""
        return [name for name, kind in self.kinds.items() if kind.audit is not Body.audit]

    def is_urgent(self, batch: Batch) -> bool:
        names = [name for name, kind in self.kinds.items() if kind.is_urgent is not Body.is_urgent]
        for _, record in batch if batch.may_hold(names) else ():
            with suppress(Invalid):
                if record.kind in names and decode(record.body, self.kinds[record.kind]).is_urgent():
                    return True
        return False

    def body_of(self, record: Record, stream: Stream, role: Role) -> Body | None:
        """None if the kind is unknown to this release, malformed, or not this author's to write."""
        kind = self.kinds.get(record.kind)
        try:
            return decode(record.body, kind) if kind and kind.is_allowed(stream, role) else None
        except Invalid:
            return None

    def readers(self, stream: Stream, role: Role) -> dict[str, Callable[[bytes], Body]]:
        """`body_of` for tight loops: the decoder of each kind that this author may write."""
        return {name: decoder(kind) for name, kind in self.kinds.items() if kind.is_allowed(stream, role)}

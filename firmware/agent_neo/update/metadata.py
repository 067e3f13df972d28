"""What Agent Neo puts in TUF's files. Importing this costs memory that `neod` itself must not spend."""

from typing import Annotated, Any, Final

import msgspec
from msgspec import Meta, Struct
from nacl.exceptions import CryptoError
from nacl.signing import VerifyKey
from securesystemslib.exceptions import UnverifiedSignatureError
from securesystemslib.signer import KEY_FOR_TYPE_AND_SCHEME, Signature, SSlibKey
from tuf.api.metadata import Metadata, Root, Signed, Targets

from agent_neo.identity.keys import public_key_of
from agent_neo.ledger.membership import NAME_PATTERN
from agent_neo.runtime.errors import Invalid
from agent_neo.runtime.limits import MAINTAINERS_MAX, RELEASES_SIGNED_MAX
from agent_neo.update.release import Release
from agent_neo.update.trust import Count

OUR_FIELD: Final = "x-agent-neo"
_ED25519: Final = "ed25519"


class NaclKey(SSlibKey):
    """Without `cryptography`, which nodes lack, the library would fall back on slow Python."""

    def verify_signature(self, signature: Signature, data: bytes) -> None:
        try:
            VerifyKey(bytes.fromhex(self.keyval["public"])).verify(data, bytes.fromhex(signature.signature))
        except CryptoError, ValueError, TypeError:
            raise UnverifiedSignatureError(self.keyid) from None


KEY_FOR_TYPE_AND_SCHEME[_ED25519, _ED25519] = NaclKey


class Maintainer(Struct, frozen=True):
    name: Annotated[str, Meta(pattern=NAME_PATTERN)]
    did: str

    def __post_init__(self) -> None:
        try:
            public_key_of(self.did)
        except Invalid as error:
            raise ValueError(error) from None

    @property
    def key(self) -> NaclKey:
        public = {"public": public_key_of(self.did).hex()}
        return NaclKey(self.did, _ED25519, _ED25519, public, {OUR_FIELD: self.name})


class Team(Struct, frozen=True):
    """Whom a root trusts."""

    maintainers: Annotated[tuple[Maintainer, ...], Meta(min_length=1, max_length=MAINTAINERS_MAX)]
    threshold: Annotated[int, Meta(ge=1, le=MAINTAINERS_MAX)]

    def __post_init__(self) -> None:
        if not len(self.dids) == len({m.name for m in self.maintainers}) == len(self.maintainers):
            raise ValueError("each maintainer needs a name and a key of their own")
        if self.threshold > len(self.maintainers):
            raise ValueError("the threshold is more than the number of maintainers")

    @classmethod
    def of(cls, root: Root) -> Team:
        role = root.roles[Root.type]
        names = {did: root.keys[did].unrecognized_fields[OUR_FIELD] for did in role.keyids}
        return cls.named(names, role.threshold)

    @classmethod
    def named(cls, names: dict[str, str], threshold: int) -> Team:
        """From names by DID. Raises `ValueError`."""
        maintainers = [{"name": names[did], "did": did} for did in sorted(names, key=names.__getitem__)]
        return msgspec.convert({"maintainers": maintainers, "threshold": threshold}, cls)

    @property
    def dids(self) -> set[str]:
        return {maintainer.did for maintainer in self.maintainers}


class RootNotes(Struct, frozen=True):
    fleet: str  # its founder, since the same maintainers may serve several


class TargetsNotes(Struct, frozen=True):
    fleet: str
    root_version: Count
    last_number: Count  # so that a withdrawn release's number is not given again
    #: Leaving a release out would not do: a list that was made apart may still have it.
    withdrawn: Annotated[tuple[Release, ...], Meta(max_length=RELEASES_SIGNED_MAX)] = ()


def notes_in[T](signed: Signed, shape: type[T]) -> T:
    """Raises `ValueError`, as does `releases_in`."""
    return msgspec.convert(signed.unrecognized_fields.get(OUR_FIELD), shape)


def releases_in(targets: Targets) -> tuple[Release, ...]:
    return tuple(msgspec.convert(target.custom, Release) for target in targets.targets.values())


def read[T: Signed](data: bytes, role: type[T]) -> T:
    """Unverified. Raises the library's `RepositoryError`, or `ValueError`."""
    metadata: Metadata[Any] = Metadata.from_bytes(data)
    if not isinstance(metadata.signed, role):
        raise ValueError(f"it is not {role.type} metadata")
    return metadata.signed


def expiry_ms(*files: Signed) -> int:
    return min(int(file.expires.timestamp()) for file in files) * 1000

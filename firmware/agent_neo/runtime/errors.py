"""Errors meant for people. Each message is a sentence with the cause and the next step."""


class NeoError(Exception):
    """Something failed or was refused."""

    exit_status = 1


class BadInput(NeoError):
    """What the user typed or supplied cannot be used."""

    exit_status = 2


class Invalid(NeoError):
    """A record, signal or blob is malformed, forged or not its author's to write."""


class Malformed(Invalid):
    """It cannot be decoded, or its signature is wrong. No sound peer would have passed it on."""


class Excessive(Malformed):
    """A peer has gone past a limit that every sound one keeps."""


class Unavailable(NeoError):
    """A peer or blob is out of reach for now."""


class Damaged(NeoError):
    """Stored bytes are not what was written."""


class DiskTrouble(NeoError):
    """The disk is full, read-only or failing."""

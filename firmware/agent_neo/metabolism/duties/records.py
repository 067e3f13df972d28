"""The record kinds of duties."""

from agent_neo.ledger.kinds import Body

DUTY_KINDS: tuple[type[Body], ...] = ()

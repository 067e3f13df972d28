"""What an owner may choose about updates."""

from agent_neo.ledger.settings import Setting, switch

CANARY = Setting("canary", "false", switch, "Try each release first, if a rollout names no canaries.")

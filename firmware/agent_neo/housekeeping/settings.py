"""The settings of housekeeping."""

from agent_neo.ledger.settings import SERIAL, Setting, number

LEDGER_QUOTA_MB = Setting(
    "ledger_quota_mb", "512", number(0, 1e7), "Past this, old records that are held elsewhere are dropped."
)

HOUSEKEEPING_SETTINGS = (LEDGER_QUOTA_MB, SERIAL)

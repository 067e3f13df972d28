"""The settings of a node's hardware and budget."""

from agent_neo.hardware.board import board_names
from agent_neo.ledger.settings import PAUSED, Setting, choice, number

BOARD = Setting("board", "generic", choice(board_names), "The node's hardware profile. Read at start.")
BATTERY_FLOOR_PCT = Setting("battery_floor_pct", "30", number(0, 100), "Decline jobs below this charge.")
TEMP_CEILING_C = Setting("temp_ceiling_c", "75", number(0, 110), "Decline jobs above this temperature.")
BLOB_QUOTA_MB = Setting("blob_quota_mb", "512", number(0, 1e7), "Disk for blobs that no job needs now.")

METABOLISM_SETTINGS = (PAUSED, BOARD, BATTERY_FLOOR_PCT, TEMP_CEILING_C, BLOB_QUOTA_MB)

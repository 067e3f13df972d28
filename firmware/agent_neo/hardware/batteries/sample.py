"""What a battery driver reports: whatever its device knows, and nothing that it does not."""

from msgspec import Struct

PLAUSIBLE_PCT_MAX = 120  # a full gauge overshoots a little; a broken one says 255


class Sample(Struct, frozen=True):
    pct: float | None = None
    volts: float | None = None
    amps: float | None = None  # all that enters the battery, less all that leaves it
    charging: bool = False
    is_full: bool = False  # the charger has finished, and is holding it there
    on_mains: bool = False

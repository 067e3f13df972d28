"""What a simulation is asked to do, and what it found."""

from msgspec import Struct

DEFAULT_DAYS = 5 / 24 / 60


class Scenario(Struct, frozen=True):
    nodes: int
    seed: int
    loss: float = 0.0
    partitions: int = 0
    days: float = DEFAULT_DAYS
    sleeps: int = 4
    crashes: int = 2
    clock_jumps: int = 2
    records: int = 100
    jobs: int = 2
    solar: int = 0


class Findings(Struct):
    converged: bool
    records_lost: int
    bytes_per_delivery: float
    deliveries: int
    duplicates: int
    jobs_accepted: int  # a crash may come before a job is recorded
    jobs_done: int
    duty_coverage: float | None
    halts: int
    brownouts: int
    links_max: int
    joining_bytes_per_node: int
    settled_after_s: float | None  # from the end of the last fault
    faults: list[str]
    fingerprint: str  # of every frame sent: equal runs have equal ones

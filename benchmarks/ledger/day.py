"""What a whole node writes in a day: the real `run_node`, on simulated time."""

import asyncio
import logging
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from itertools import count, cycle, islice, pairwise
from pathlib import Path

from agent_neo.identity.credentials import Credentials
from agent_neo.ledger.ledger import Ledger
from agent_neo.logs import RecentLines
from agent_neo.metabolism.metabolism import BOARD_FILE
from agent_neo.metabolism.readings import Reading
from agent_neo.node import run_node
from agent_neo.runtime.clock import SystemClock
from agent_neo.runtime.limits import KIB
from benchmarks.ledger.comparing import Findings
from benchmarks.ledger.device import Device, Devices
from benchmarks.ledger.ours import NeoStore, enroll
from benchmarks.ledger.readings import MINUTE_MS, DataSet
from benchmarks.ledger.simulated_time import LoopClock, SimulatedLoop
from benchmarks.report import Row

DAY_MINUTES = 24 * 60
SETTLING_MINUTES = 3
_MINUTE_S = 60
# Nodes boot at different times. Were they to read together, their records would share commits.
_BOOTS_APART_S = 17
_QUIET_S = 5  # past the minute, when no node is reading its sensors


@dataclass(frozen=True)
class Scene:
    title: str
    nodes: int
    sensors: int
    minutes_max: int = DAY_MINUTES


SCENES = (
    Scene("Idle, alone", 1, 0),
    Scene("Ten sensors each minute, alone", 1, 10),
    # Three nodes and their brokers are slow to simulate, and fill a lap of the ring in six hours.
    Scene("The same, and keeping two neighbours' journals", 3, 10, minutes_max=6 * 60),
)


def measure_day(devices: Devices, data: DataSet, scene: Scene, minutes: int) -> Findings:
    """Only the first node is on the device. A shorter run is scaled up to a day."""
    minutes = min(minutes, scene.minutes_max)
    with devices.fresh() as device, tempfile.TemporaryDirectory(dir=devices.home) as name:
        elsewhere = Path(name)
        nodes = [device.folder / "node", *(elsewhere / f"node-{n}" for n in range(1, scene.nodes))]
        enroll(elsewhere / "host", nodes, broker="embedded")
        sensors = _sensors(data, scene.sensors, elsewhere)
        for node in nodes:
            with closing(NeoStore(node)) as store:
                store.start_afresh()
            sections = (f"[sensors.{path.name}]\npath = '{path}'\n" for path in sensors)
            (node / BOARD_FILE).write_text("".join(sections))
        complaints = RecentLines()
        complaints.setLevel(logging.WARNING)
        logging.getLogger("agent_neo").addHandler(complaints)
        try:
            with asyncio.Runner(loop_factory=SimulatedLoop) as runner:
                written = runner.run(_live(nodes, sensors, device, minutes))
        finally:
            logging.getLogger("agent_neo").removeHandler(complaints)
        faults = [*islice(complaints.lines, 3), *_faults_in(nodes, scene.sensors, minutes)]
    daily_kib = None if written is None else written * DAY_MINUTES / minutes / KIB
    return Findings([day_row(scene, daily_kib)], [f"{scene.title}: {fault}" for fault in faults])


def day_row(scene: Scene, daily_kib: float | None) -> Row:
    return Row(scene.title, "KiB", daily_kib, goal=None)


def _sensors(data: DataSet, wanted: int, folder: Path) -> dict[Path, list[float]]:
    """Each sensor's file and values. Where a series is used again, it starts further on."""
    sensors = {}
    for number, (name, values) in enumerate(islice(cycle(data.series().items()), wanted)):
        start = len(values) * number // wanted
        sensors[folder / f"{name}_{number}"] = values[start:] + values[:start]
    return sensors


async def _live(
    nodes: Sequence[Path], sensors: Mapping[Path, Sequence[float]], device: Device, minutes: int
) -> int | None:
    async def change_sensors() -> None:
        for minute in count():
            for path, values in sensors.items():
                path.write_text(f"{values[minute % len(values)]}\n")
            await asyncio.sleep(_MINUTE_S + _QUIET_S - loop.time() % _MINUTE_S)

    loop, stop = asyncio.get_running_loop(), asyncio.Event()
    assert isinstance(loop, SimulatedLoop)
    with loop.setting_other_clocks():
        async with asyncio.TaskGroup() as tasks:
            changing = tasks.create_task(change_sensors())
            for number, node in enumerate(nodes):
                clock = LoopClock(loop, number * _BOOTS_APART_S)
                tasks.create_task(run_node(node, clock, RecentLines(), stop))
            await asyncio.sleep(SETTLING_MINUTES * _MINUTE_S + _QUIET_S)
            before = device.written_bytes()
            await asyncio.sleep(minutes * _MINUTE_S)
            written = device.written_since(before)
            changing.cancel()
            stop.set()
    return written


def _faults_in(nodes: Sequence[Path], sensors: int, minutes: int) -> list[str]:
    """The first node must hold every node's readings, stamped a minute apart."""
    first, faults = Credentials.load(nodes[0]), []
    store = Ledger(first.folder, first.founder, SystemClock(), writable=False).store
    for node in nodes:
        author = Credentials.load(node).key.did
        batches = (batch for log in store.logs if log.author == author for batch in store.batches(log))
        times_ms = [record.time_ms for batch in batches for _, record in batch if record.kind == Reading.kind]
        if len(times_ms) != (due := sensors * (SETTLING_MINUTES + minutes)):
            faults.append(f"it holds {len(times_ms):,} readings of {node.name}, not {due:,}")
        if any(abs(later - then - MINUTE_MS) > 1000 for then, later in pairwise(sorted(set(times_ms)))):
            faults.append(f"the readings of {node.name} are not a minute apart")
    return faults

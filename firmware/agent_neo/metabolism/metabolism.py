"""Reads the board into the budget, and shows the result: on the LED, and to the fleet."""

import asyncio
import logging
import os
import platform
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from agent_neo import __version__
from agent_neo.feature import Feature, Services
from agent_neo.hardware.board import Board, load_board
from agent_neo.hardware.devices import open_devices
from agent_neo.ledger.settings import PAUSED
from agent_neo.metabolism.budget import Budget, Thresholds
from agent_neo.metabolism.conditions import Conditions, Senses
from agent_neo.metabolism.report import Report
from agent_neo.metabolism.settings import BATTERY_FLOOR_PCT, BLOB_QUOTA_MB, TEMP_CEILING_C
from agent_neo.runtime.codec import encode
from agent_neo.runtime.errors import BadInput
from agent_neo.runtime.limits import ERROR_CHARS_MAX, FAULTS_REPORTED_MAX, MIB
from agent_neo.runtime.scheduler import Chore, Priority

log = logging.getLogger(__name__)

BOARD_FILE = "board.toml"
SENSE_EVERY_S = 2.0
READING_FRESH_S = 0.1
BLOB_GRACE_MS = 60_000

# Every report crosses the whole fleet, so one is sent only when it says something new.
BATTERY_NEWS_PCT = 1.0
HEAT_NEWS_C = 3.0
COUNTS_NEWS_S = 60.0
SENSORS_TOLD = 8


def board_of(name: str, folder: Path) -> tuple[Board, list[str]]:
    """The node's board, and what is wrong with its board.toml."""
    try:
        return load_board(name, folder / BOARD_FILE), []
    except BadInput as error:
        log.error("%s", error)
        # A node that stayed down over a typing mistake could not even say so.
        return load_board(name), [str(error)]


class Metabolism:
    def __init__(self, services: Services, board: Board) -> None:
        self._services = services
        self.board = board
        #: The fields of the node's report that other features fill in.
        self.news: Callable[[], Mapping[str, Any]] = dict
        folder = services.ledger.folder
        #: What one busy core adds to the board's draw.
        self.core_w = (self.board.busy_w - self.board.idle_w) / (os.cpu_count() or 1)
        self.budget = Budget()
        loop = asyncio.get_running_loop()

        def pressed() -> None:
            loop.call_soon_threadsafe(lambda: services.scheduler.spawn("The button", self._toggle_pause()))

        self.devices = open_devices(self.board, folder, pressed)
        self._senses = Senses(self.devices, folder)
        self._conditions = self._senses.read()
        self._read_s = services.clock.now_s()
        self._reported: Report | None = None
        self._reported_s = self._read_s
        self._abilities = _abilities(board, self._conditions)
        self._toggling = asyncio.Lock()

    def feature(self) -> Feature:
        self._services.mesh.watchers.append(self.sense)  # a new setting takes effect at once
        chores = [Chore("senses", SENSE_EVERY_S, self.sense), Chore("blob quota", 60.0, self._evict_blobs)]
        return Feature(chores=chores, start=self.sense, close=self._close)

    def affords(self, priority: Priority) -> bool:
        return priority == Priority.SURVIVAL or self.budget.state == "active"

    def disk_shortage(self, needed_bytes: int) -> str | None:
        self.sense()
        return self.budget.disk_shortage(needed_bytes)

    def sense(self) -> None:
        setting, now_s = self._services.mesh.setting, self._services.clock.now_s()
        if now_s - self._read_s >= READING_FRESH_S:
            self._conditions, self._read_s = self._senses.read(), now_s
        thresholds = Thresholds(setting(BATTERY_FLOOR_PCT), setting(TEMP_CEILING_C))
        self.budget.update(self._conditions, thresholds, setting(PAUSED), self._services.stall())
        self.devices.led.show(self.budget.state)
        self._report()

    def _report(self) -> None:
        mesh, now, now_s = self._services.mesh, self._conditions, self._services.clock.now_s()
        faults = [*self._services.faults(), *self.devices.faults]
        if len(faults) > FAULTS_REPORTED_MAX:
            faults[FAULTS_REPORTED_MAX - 1 :] = [
                f"It has {len(faults) - FAULTS_REPORTED_MAX + 1} more faults."
            ]
        is_mains = now.on_mains or (now.battery_pct is None and not now.battery_gauge_lost)
        report = Report(
            self.budget.state,
            self.budget.reason,
            self._conditions.battery_pct,
            self._conditions.temp_c,
            __version__,
            tuple(fault[:ERROR_CHARS_MAX] for fault in faults),
            can=(*self._abilities, "mains") if is_mains else self._abilities,
            duplicates=mesh.duplicates,
            dropped=mesh.links.dropped,
            **self.news(),
        )
        if self._reported is None or self._reported.state != report.state:
            log.info("Now %s%s", report.state, f": {report.reason}" if report.reason else "")
        last = self._reported
        is_routine = last is not None and not _is_news(report, last)
        may_count = now_s - self._reported_s >= COUNTS_NEWS_S
        if (
            last is None
            or not is_routine
            or _has_moved(report, last)
            or (may_count and _has_doubled(report, last))
        ):
            self._reported, self._reported_s = report, now_s
            mesh.statuses.publish(encode(report), is_mains=is_mains, is_routine=is_routine)

    async def _toggle_pause(self) -> None:
        services = self._services
        async with self._toggling:
            paused = "false" if services.mesh.setting(PAUSED) else "true"
            await services.writer.append(services.settings.change(PAUSED, services.mesh.member, paused))

    async def _evict_blobs(self) -> None:
        services = self._services
        is_short = self.budget.disk_shortage(0) is not None
        quota_bytes = 0 if is_short else services.mesh.setting(BLOB_QUOTA_MB) * MIB
        now_ms = services.clock.wall_ms()
        await asyncio.to_thread(
            services.blobs.evict, services.pinned(), quota_bytes, now_ms - BLOB_GRACE_MS, now_ms
        )

    async def _close(self) -> None:
        self.devices.close()


def _abilities(board: Board, conditions: Conditions) -> tuple[str, ...]:
    hardware = f"{platform.machine()} {os.cpu_count()} cores {conditions.memory_total_bytes // MIB} MiB"
    return hardware, "model", "python", *(f"sensor {name}" for name in list(board.sensors)[:SENSORS_TOLD])


def _is_news(report: Report, last: Report) -> bool:
    """Whether more than its figures has changed."""
    same_readings = (report.battery_pct, report.temp_c) == (last.battery_pct, last.temp_c)
    figures = {name: getattr(last, name) for name in ("battery_pct", "temp_c", "duplicates", "dropped")}
    # With other readings, the reason merely quotes them.
    return replace(report, reason=report.reason if same_readings else last.reason, **figures) != last


def _has_moved(report: Report, last: Report) -> bool:
    def moved(now: float | None, then: float | None, step: float) -> bool:
        return now != then and (now is None or then is None or abs(now - then) >= step)

    return moved(report.battery_pct, last.battery_pct, BATTERY_NEWS_PCT) or moved(
        report.temp_c, last.temp_c, HEAT_NEWS_C
    )


def _has_doubled(report: Report, last: Report) -> bool:
    return report.duplicates > 2 * last.duplicates + 100 or report.dropped > 2 * last.dropped

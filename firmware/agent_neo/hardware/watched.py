"""Reads a device so that neither its errors nor its silence can stop the node.

A read on a hung bus cannot be interrupted. So each runs in a thread that the process does not wait for, and
a device gets no new thread until its last has ended.
"""

import time
from threading import Event, Thread
from typing import Generic

from agent_neo.hardware.interfaces import Reading, Sensor

ANSWER_WITHIN_S = 10.0  # some gas sensors take five seconds
GLANCE_S = 0.25  # how long the event loop may be kept waiting


class _Attempt(Generic[Reading]):
    def __init__(self, sensor: Sensor[Reading]) -> None:
        self.reading: Reading | None = None
        self.error: Exception | None = None
        self._done_s: float | None = None
        self.wake = Event()
        self._due_s = time.monotonic() + ANSWER_WITHIN_S
        self._thread = Thread(target=self._run, args=(sensor,), name="device read", daemon=True)
        self._thread.start()

    @property
    def is_done(self) -> bool:
        return self._done_s is not None

    @property
    def is_stale(self) -> bool:
        """Its answer has lain too long to pass for the present."""
        return self._done_s is not None and time.monotonic() - self._done_s > ANSWER_WITHIN_S

    @property
    def is_overdue(self) -> bool:
        return time.monotonic() >= self._due_s

    def wait(self, patience_s: float) -> None:
        if self.wake.wait(min(patience_s, self._due_s - time.monotonic())) and self.is_done:
            self._thread.join()

    def _run(self, sensor: Sensor[Reading]) -> None:
        try:
            reading = sensor.read()
            if self.is_overdue:
                raise _silence()
            self.reading = reading
        except Exception as error:  # nobody else would hear of it
            self.error = error
        self._done_s = time.monotonic()
        self.wake.set()


class Watched(Generic[Reading]):
    """A sensor whose failures are noted instead of raised."""

    def __init__(self, name: str, section: str | None, sensor: Sensor[Reading] | None) -> None:
        self._name = name
        self._section = section
        self._sensor = sensor
        self._has_worked = False
        self._is_closed = False
        self._attempt: _Attempt[Reading] | None = None
        self._latest: Reading | None = None
        self._error: Exception | None = None

    @property
    def fault(self) -> str | None:
        attempt, error = self._attempt, self._error
        if attempt and attempt.is_done:
            error = attempt.error
        elif attempt and attempt.is_overdue:
            error = _silence()
        return describe_fault(f"The {self._name} cannot be read", error, self._section) if error else None

    @property
    def lost(self) -> bool:
        """It gave readings before, and the latest attempt failed."""
        return self._has_worked and self.fault is not None

    def read(self) -> Reading | None:
        """For the event loop: while a slow device is still answering, its last reading stands."""
        self.take(GLANCE_S)
        return None if self.fault else self._latest

    def take(self, patience_s: float) -> Reading | None:
        """A reading not given before. One that takes longer than `patience_s` goes to a later call."""
        attempt = self._attempt
        if attempt and attempt.is_stale:
            self._error, attempt = attempt.error, None
        if attempt is None:
            if self._sensor is None or self._is_closed:
                return None
            attempt = self._attempt = _Attempt(self._sensor)
            if not self._is_closed:  # `close` may have come just too early to see this attempt
                attempt.wait(patience_s)
        if not attempt.is_done:
            return None
        self._latest, self._error, self._attempt = attempt.reading, attempt.error, None
        self._has_worked |= attempt.reading is not None
        return attempt.reading

    def settle(self) -> None:
        """Waits until the read under way has ended, or is a fault."""
        if attempt := self._attempt:
            attempt.wait(ANSWER_WITHIN_S)

    def close(self) -> None:
        """Releases whoever is waiting."""
        self._is_closed = True
        if attempt := self._attempt:
            attempt.wake.set()


def describe_fault(what: str, error: Exception, section: str | None) -> str:
    cause = str(error).rstrip(".!")
    remedy = f"put `{section} = false` in" if section else "take it out of"
    return f"{what}: {cause}. Check it, or {remedy} board.toml if there is none."


def _silence() -> TimeoutError:
    return TimeoutError(f"it gave no answer in {ANSWER_WITHIN_S:g} s")

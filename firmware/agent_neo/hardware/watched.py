"""Reads a device so that neither its errors nor its silence can stop the node.

A read on a hung bus cannot be interrupted. So each runs in a thread that the process does not wait for, and
a device gets no new thread until its last has ended.
"""

import math
import time
from threading import Event, Thread

from agent_neo.hardware.interfaces import Sensor

ANSWER_WITHIN_S = 10.0  # some gas sensors take five seconds
GLANCE_S = 0.25  # how long the event loop may be kept waiting


class _Attempt[Reading]:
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
    def is_silent(self) -> bool:
        """It took too long, whether or not it has answered since."""
        return (self._done_s or time.monotonic()) >= self._due_s

    def wait(self, patience_s: float) -> None:
        if self.wake.wait(min(patience_s, self._due_s - time.monotonic())) and self.is_done:
            self._thread.join()

    def _run(self, sensor: Sensor[Reading]) -> None:
        try:
            reading = sensor.read()
            if self.is_silent:
                raise _silence()
            self.reading = reading
        except Exception as error:  # nobody else would hear of it
            self.error = error
        self._done_s = time.monotonic()
        self.wake.set()


class Watched[Reading]:
    """A sensor whose failures are noted instead of raised.

    With `every_s` it is a slow one at the end of a wire: `read` asks it only so often and never waits for
    it, and one failure between good answers is let pass.
    """

    def __init__(
        self,
        name: str,
        section: str | None,
        sensor: Sensor[Reading] | None,
        *,
        is_expected: bool = False,
        every_s: float | None = None,
    ) -> None:
        self._name = name
        self._section = section
        self._sensor = sensor
        self._is_expected = is_expected
        self._every_s = every_s
        self._asked_s = -math.inf
        self._may_slip = False
        self._is_closed = False
        self._attempt: _Attempt[Reading] | None = None
        self.latest: Reading | None = None
        self._error: Exception | None = None

    @property
    def fault(self) -> str | None:
        attempt, error = self._attempt, self._error
        if attempt and attempt.is_silent:
            error = _silence()
        elif attempt and attempt.is_done:
            error = None if self._may_slip else attempt.error
        return describe_fault(f"The {self._name} cannot be read", error, self._section) if error else None

    @property
    def lost(self) -> bool:
        """The board names it or it gave readings before, and the latest attempt failed."""
        return self._is_expected and self.fault is not None

    def read(self) -> Reading | None:
        """For the event loop: while a slow device is still answering, its last reading stands."""
        if self._every_s is None:
            self.take(GLANCE_S)
        elif self._attempt or time.monotonic() - self._asked_s >= self._every_s:
            self.take(0)
        return None if self.fault else self.latest

    def take(self, patience_s: float) -> Reading | None:
        """A reading not given before. One that takes longer than `patience_s` goes to a later call."""
        attempt = self._attempt
        if attempt and attempt.is_stale:
            self._error, attempt = attempt.error, None
        if attempt is None:
            if self._sensor is None or self._is_closed:
                return None
            attempt = self._attempt = _Attempt(self._sensor)
            self._asked_s = time.monotonic()
            if not self._is_closed:  # `close` may have come just too early to see this attempt
                attempt.wait(patience_s)
        if not attempt.is_done:
            return None
        self._note(attempt)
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

    def _note(self, attempt: _Attempt[Reading]) -> None:
        if not (attempt.error and self._may_slip and not attempt.is_silent):
            self.latest, self._error = attempt.reading, attempt.error
        self._may_slip = self._every_s is not None and attempt.reading is not None
        self._is_expected |= attempt.reading is not None
        self._attempt = None


def describe_fault(what: str, error: Exception, section: str | None) -> str:
    """`section` is None for a sensor, and empty for a device that board.toml has no say in."""
    cause = str(error).rstrip(".!")
    sentence = f"{what}: {cause}" if cause.endswith("?") else f"{what}: {cause}."
    if section == "":
        return sentence
    if section == "battery":  # taking it out would leave the battery unprotected
        return f"{sentence} Check it, and [battery] in board.toml."
    remedy = f"put `{section} = false` in" if section else "take it out of"
    return f"{sentence} Check it, or {remedy} board.toml if there is none."


def _silence() -> TimeoutError:
    return TimeoutError(f"it gave no answer in {ANSWER_WITHIN_S:g} s")

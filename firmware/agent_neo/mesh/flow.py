"""How much a link may have under way, and how good it is. Both follow from acknowledgements.

What has been handed to TCP or a broker can no longer be overtaken. So the window holds only about half a
second's worth, whatever the link's speed.
"""

import math
from collections import deque

from agent_neo.runtime.limits import FRAME_BYTES, KIB, WINDOW_BYTES_MAX

NUMBERS = 2**16
WINDOW_BYTES_MIN = 8 * KIB
QUEUEING_S = 0.25
_RESEND_S = 0.18  # Linux waits at least 200 ms before it sends a segment again
_WEIGHT = 0.15  # of the latest sample


class Flow:
    def __init__(self) -> None:
        self.window_bytes = 2 * WINDOW_BYTES_MIN
        self.rtt_s: float | None = None
        #: TCP hides loss, so this is the share of round trips that took long enough for a resend.
        self.loss = 0.0
        self._under_way: deque[tuple[int, int, float | None, bool]] = deque()
        self._under_way_bytes = 0
        self._unasked_bytes = 0
        self._least_rtt_s = math.inf

    @property
    def is_open(self) -> bool:
        return self._under_way_bytes < self.window_bytes

    @property
    def frame_bytes(self) -> int:
        return min(self.window_bytes // 4, FRAME_BYTES)

    def sending(self, number: int, size_bytes: int, now_s: float, must_ask: bool) -> bool:
        """Whether this frame should ask to be acknowledged at once."""
        self._under_way_bytes += size_bytes
        self._unasked_bytes += size_bytes
        asks = must_ask or self._unasked_bytes >= self.window_bytes // 2
        if asks:
            self._unasked_bytes = 0
        if asks or size_bytes:
            is_loaded = self._under_way_bytes >= self.window_bytes // 2
            self._under_way.append((number, size_bytes, now_s if asks else None, is_loaded))
        return asks

    def acknowledged(self, latest: int, now_s: float) -> None:
        while self._under_way and (latest - self._under_way[0][0]) % NUMBERS < NUMBERS // 2:
            _, size_bytes, asked_s, is_loaded = self._under_way.popleft()
            self._under_way_bytes -= size_bytes
            if asked_s is not None:
                self._least_rtt_s = min(self._least_rtt_s, now_s - asked_s)
                (self._resize if is_loaded else self._judge)(now_s - asked_s)
        self._unasked_bytes = min(self._unasked_bytes, self._under_way_bytes)

    def _resize(self, rtt_s: float) -> None:
        queueing_s = rtt_s - self._least_rtt_s
        factor = 1.5 if queueing_s < QUEUEING_S else 0.75 if queueing_s > 2 * QUEUEING_S else 1
        self.window_bytes = min(max(int(self.window_bytes * factor), WINDOW_BYTES_MIN), WINDOW_BYTES_MAX)

    def _judge(self, rtt_s: float) -> None:
        self.rtt_s = rtt_s if self.rtt_s is None else self.rtt_s + _WEIGHT * (rtt_s - self.rtt_s)
        self.loss += _WEIGHT * ((rtt_s > 2 * self._least_rtt_s + _RESEND_S) - self.loss)

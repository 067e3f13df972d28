"""A token bucket: a steady rate, and room for a burst."""


class Bucket:
    def __init__(self, a_second: float, burst: float, now_s: float) -> None:
        self._a_second = a_second
        self._burst = self._tokens = burst
        self._filled_s = now_s

    def has_any(self, now_s: float) -> bool:
        self._tokens = min(self._tokens + (now_s - self._filled_s) * self._a_second, self._burst)
        self._filled_s = now_s
        return self._tokens >= 1

    def take(self, now_s: float) -> bool:
        has_any = self.has_any(now_s)
        self._tokens -= has_any
        return has_any

    def borrow(self, tokens: float) -> None:
        self._tokens -= tokens

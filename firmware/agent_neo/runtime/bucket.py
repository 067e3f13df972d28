"""A token bucket: a steady rate, and room for a burst."""


class Bucket:
    def __init__(self, a_second: float, burst: float, now_s: float) -> None:
        self._a_second = a_second
        self._burst = self._tokens = burst
        self._filled_s = now_s

    def tokens(self, now_s: float) -> float:
        self._tokens = min(self._tokens + (now_s - self._filled_s) * self._a_second, self._burst)
        self._filled_s = now_s
        return self._tokens

    def take(self, now_s: float) -> bool:
        has_any = self.tokens(now_s) >= 1
        self._tokens -= has_any
        return has_any

    def borrow(self, tokens: float) -> None:
        self._tokens -= tokens

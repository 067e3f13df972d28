"""So much in each period, on average. Once it is spent, a part must return before work resumes."""

RESUME_SHARE = 0.25


class Ration:
    def __init__(self, period_s: float, now_s: float, owed: float = 0.0) -> None:
        self.owed = owed
        self.allowed = 0.0
        self.is_spent = False
        self.period_s = period_s
        self._repaid_s = now_s

    def update(self, allowed: float, now_s: float) -> None:
        self.owed = max(self.owed - allowed * (now_s - self._repaid_s) / self.period_s, 0)
        self.allowed, self._repaid_s = allowed, now_s
        self.is_spent = self.owed >= allowed * (1 - RESUME_SHARE * self.is_spent)

"""What each skill has been measured to cost on this node."""

from agent_neo.metabolism.notebook import Cost
from agent_neo.runtime.limits import SKILLS_REMEMBERED_MAX

_INPUTS_REMEMBERED = 100  # so that the average follows a change in the inputs


class Costs:
    def __init__(self, by_skill: dict[str, Cost]) -> None:
        self.by_skill = by_skill

    def of(self, skill: str) -> Cost:
        return self.by_skill.get(skill) or Cost("")

    def learn(self, skill: str, name: str, inputs: int, cpu_s: float, peak_bytes: int) -> None:
        known = self.of(skill)
        weight = min(known.inputs, _INPUTS_REMEMBERED)
        each_s = (known.cpu_s * weight + cpu_s) / (weight + inputs)
        self._put(skill, Cost(name, known.inputs + inputs, each_s, peak_bytes))

    def learn_at_least(self, skill: str, name: str, cpu_s: float, peak_bytes: int) -> None:
        """From a run that was stopped. Admitted on the same terms, it would be stopped again."""
        known = self.of(skill)
        self._put(skill, Cost(name, known.inputs, max(known.cpu_s, cpu_s), max(known.peak_bytes, peak_bytes)))

    def _put(self, skill: str, cost: Cost) -> None:
        self.by_skill.pop(skill, None)
        self.by_skill[skill] = cost
        if len(self.by_skill) > SKILLS_REMEMBERED_MAX:
            del self.by_skill[next(iter(self.by_skill))]

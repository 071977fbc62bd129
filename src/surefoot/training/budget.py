"""How long a run lasts."""

import math
from dataclasses import dataclass


@dataclass(frozen=True)
class Budget:
    size: int
    in_updates: bool
    """Or else in env steps."""

    def share_spent(self, steps: int, updates: int) -> float:
        return min((updates if self.in_updates else steps) / self.size, 1)

    def planned_updates(self, steps: int, updates: int) -> float:
        """Updates in the whole run, at the pace of the first `updates`."""
        return float(self.size if self.in_updates else max(updates * self.size / steps, 1))

    def steps_left_each(self, steps: int, num_envs: int) -> int | None:
        """What each copy may still take, rounded up. None if steps are not limited."""
        return None if self.in_updates else math.ceil((self.size - steps) / num_envs)

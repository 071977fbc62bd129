"""An env that is not a game: how much stock to order each week.

surefoot train examples/warehouse.py:Warehouse --steps 200k
python examples/warehouse.py
"""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

PALLET, CAPACITY, WEEKS = 20, 400, 52
PRICE, COST, DELIVERY, STORAGE = 90.0, 50.0, 900.0, 4.0


class Warehouse(gym.Env[dict[str, Any], int]):
    """Demand follows the season, orders take two weeks to arrive, and each delivery has a fee."""

    observation_space = spaces.Dict(
        stock=spaces.Box(0, CAPACITY, ()),
        on_order=spaces.Box(0, CAPACITY, (2,)),
        week=spaces.Box(0, WEEKS, ()),
    )
    action_space = spaces.Discrete(11)  # pallets

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self.stock, self.on_order, self.week = 100, [0, 0], 0
        return self._observation(), {}

    def step(self, action: int) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        ordered = PALLET * int(action)
        self.stock += self.on_order.pop(0)
        self.on_order.append(ordered)
        demand = self.np_random.poisson(40 - 25 * np.cos(2 * np.pi * self.week / WEEKS))
        sold = min(demand, self.stock)
        self.stock, self.week = self.stock - sold, self.week + 1
        profit = PRICE * sold - COST * ordered - DELIVERY * bool(ordered) - STORAGE * self.stock
        # The year's end is part of the problem, so it terminates and the week is observed.
        return self._observation(), profit, self.week == WEEKS, False, {"lost": demand - sold}

    def action_masks(self) -> np.ndarray:
        return PALLET * np.arange(11) <= CAPACITY - self.stock - sum(self.on_order)

    def _observation(self) -> dict[str, Any]:
        values = {"stock": self.stock, "on_order": self.on_order, "week": self.week}
        return {name: np.array(value, np.float32) for name, value in values.items()}


def rule_of_thumb(low: int, high: int, last_week: int, years: int = 20) -> float:
    """The mean profit of ordering up to `high` whenever less than `low` is held or on its way."""
    env, total = Warehouse(), 0.0
    for year in range(years):
        env.reset(seed=year)
        for week in range(WEEKS):
            held = env.stock + sum(env.on_order)
            wanted = (high - held) // PALLET if held < low and week <= last_week else 0
            total += env.step(min(wanted, 10))[1]
    return total / years


if __name__ == "__main__":
    import surefoot

    grid = [(s, s + q, w) for s in range(80, 201, 20) for q in (80, 120, 160) for w in (38, 42, 46)]
    best = max(grid, key=lambda rule: rule_of_thumb(*rule))
    print(f"The best fixed rule {best} earns {rule_of_thumb(*best, years=200):,.0f} a year.")
    run = surefoot.train(Warehouse, steps=200_000, eval_episodes=200)
    print(f"The trained policy earns {run.evaluation.mean:,.0f}.")

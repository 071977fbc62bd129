"""From the rule that a shop uses today to a better policy that keeps a limit, as an ONNX model.

python examples/from_rule_to_export.py
"""

from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box

import surefoot

DAYS, LEAD_TIME, MOST_LOST = 100, 3, 20


class Shop(gym.Env[Any, Any]):
    """Stock costs 1 a unit for each night. Sales are lost while there is none."""

    observation_space = Box(0, np.inf, (LEAD_TIME,))  # the stock, then what is on its way
    action_space = Box(0, 50, (1,), np.int64)

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        super().reset(seed=seed)
        self.goods, self.day = np.full(LEAD_TIME, 8, np.float32), 0
        return self.goods, {}

    def step(self, action: Any) -> Any:
        surplus = float(self.goods[0] - self.np_random.poisson(6))
        left, lost = max(surplus, 0), max(-surplus, 0)
        self.goods = np.float32([left + self.goods[1], *self.goods[2:], action[0]])
        self.day += 1
        return self.goods, -left, False, self.day == DAYS, {"lost": lost}


def top_up(goods: Any) -> Any:
    """Order what brings the goods in stock and on their way to 32."""
    return [max(32 - goods.sum(), 0)]


def main(steps: int = 60_000, file: Path = Path("shop.onnx")) -> surefoot.Run:
    run = surefoot.train(Shop, steps=steps, start_from=top_up, constraints={"lost": MOST_LOST})
    for name, policy in {"The rule": top_up, "The policy": run.policy}.items():
        found = surefoot.evaluate(policy, Shop, episodes=200, log_info=["lost"])
        print(f"{name} pays {-found.mean:.0f} and loses {found.info_sums['lost'][0]:.1f} sales.")
    surefoot.export(run.policy, file)
    return run


if __name__ == "__main__":
    main()

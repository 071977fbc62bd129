"""Tasks that have no id of their own."""

from typing import Any

import gymnasium as gym
import numpy as np


def cartpole_without_velocities() -> gym.Env[Any, Any]:
    space = gym.spaces.Box(-np.inf, np.inf, (2,))
    return gym.wrappers.TransformObservation(gym.make("CartPole-v1"), lambda obs: obs[::2], space)


def door_key() -> gym.Env[Any, Any]:
    from minigrid.wrappers import ImgObsWrapper

    return ImgObsWrapper(gym.make("MiniGrid-DoorKey-6x6-v0"))


def minigrid_from_pixels() -> gym.Env[Any, Any]:
    from minigrid.wrappers import ImgObsWrapper, RGBImgPartialObsWrapper

    return ImgObsWrapper(RGBImgPartialObsWrapper(gym.make("MiniGrid-Empty-8x8-v0")))


class _LostSales(gym.Env[Any, Any]):
    """Zipkin's (2008) inventory problem, with bounds far wider than any good order.

    Demand is Poisson with mean 5, and an order takes four periods to arrive. A unit costs 1 to hold
    and 9 to lack. Ordering up to 28 in all earns −1461 in the 200 periods.
    """

    observation_space = gym.spaces.Box(0, np.inf, (4,))

    def __init__(self, orders: gym.Space[Any]) -> None:
        self.action_space = orders

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        super().reset(seed=seed)
        self._due, self._periods_left = np.full(4, 5, np.float32), 200
        return self._due, {}

    def step(self, action: Any) -> Any:
        surplus = float(self._due[0] - self.np_random.poisson(5))
        self._due = np.float32([*self._due[1:], round(np.asarray(action).item())])
        self._due[0] += max(surplus, 0)
        self._periods_left, info = self._periods_left - 1, {"lost": max(-surplus, 0)}
        return self._due, -max(surplus, -9 * surplus), False, not self._periods_left, info


def inventory(dtype: Any = "float32") -> gym.Env[Any, Any]:
    return _LostSales(gym.spaces.Box(0, 100, (1,), dtype))


def base_stock(due: Any) -> Any:
    return [max(28 - due.sum(), 0)]


def inventory_of_choices() -> gym.Env[Any, Any]:
    return _LostSales(gym.spaces.Discrete(101))

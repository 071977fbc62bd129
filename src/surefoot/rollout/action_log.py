"""The actions of an unfinished episode, which a new env can replay to reach the same state.

Gymnasium has no way to save an env, but most envs follow from their generator and their actions.
"""

from collections import deque
from typing import Any

import numpy as np
from jax import Array

from surefoot.envs.actions import Actions
from surefoot.envs.sources import GymEnv

_MAX_STEPS = 30_000  # so that an env that never ends does not fill the memory


class ActionLog:
    def __init__(self) -> None:
        self.steps: deque[tuple[tuple[Array, ...], int]] = deque(maxlen=_MAX_STEPS)
        """Decoded actions for several envs, and the row that was this one's."""
        self._seed: int | None = None
        self._generator: dict[str, Any] | None = None

    def begin(self, env: GymEnv, seed: int | None) -> None:
        """Call it before each reset. The first must have a seed."""
        self.steps.clear()
        if seed is None:
            self._generator = getattr(_bit_generator(env), "state", None)
        else:
            self._seed, self._generator = seed, None

    def snapshot(self) -> dict[str, Any]:
        actions = None
        if len(self.steps) < _MAX_STEPS:
            rows = ([leaf[row] for leaf in action] for action, row in self.steps)
            actions = list(map(np.array, zip(*rows, strict=True)))
        return {"seed": self._seed, "generator": self._generator, "actions": actions}

    def replay(
        self, env: GymEnv, actions: Actions, saved: dict[str, Any]
    ) -> tuple[Any, dict[str, Any]] | None:
        """The observation and info that it leads to, or None if the episode ends early."""
        self.begin(env, saved["seed"])
        reached = env.reset(seed=saved["seed"])
        if saved["generator"] is not None:
            _bit_generator(env).state = saved["generator"]
            self.begin(env, None)
            reached = env.reset()
        if saved["actions"] is None:
            return None
        taken = tuple(saved["actions"])
        for row, action in enumerate(actions.members(taken) if taken else ()):
            obs, _, terminated, truncated, info = env.step(action)
            if terminated or truncated:
                return None
            self.steps.append((taken, row))
            reached = obs, info
        return reached


def _bit_generator(env: GymEnv) -> Any:
    return getattr(env.unwrapped.np_random, "bit_generator", None)

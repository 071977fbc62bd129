"""How an episode came to be where it is, so that a new copy of the env can get there too.

Gymnasium has no way to save an env, but most envs follow from their generator and their actions.
"""

from collections import deque
from typing import Any

import gymnasium as gym
import numpy as np

from surefoot.parts.spaces.actions import Actions

_LONGEST_EPISODE = 30_000  # so that an env that never ends does not fill the memory


class Journal:
    def __init__(self) -> None:
        self.steps: deque[tuple[tuple[Any, ...], int]] = deque(maxlen=_LONGEST_EPISODE)
        """Decoded actions for several copies, and the row that was this one's."""
        self._seed: int | None = None
        self._generator: Any = None

    def begin(self, env: gym.Env[Any, Any], seed: int | None) -> None:
        """Call it before each reset. The first must have a seed."""
        self.steps.clear()
        if seed is None:
            self._generator = getattr(_bits(env), "state", None)
        else:
            self._seed, self._generator = seed, None

    def snapshot(self) -> dict[str, Any]:
        actions = None
        if len(self.steps) < _LONGEST_EPISODE:
            rows = ([leaf[row] for leaf in action] for action, row in self.steps)
            actions = list(map(np.array, zip(*rows, strict=True)))
        return {"seed": self._seed, "generator": self._generator, "actions": actions}

    def replay(self, env: gym.Env[Any, Any], actions: Actions, saved: dict[str, Any]) -> Any:
        """The observation and info that it leads to, or None if it leads nowhere."""
        self.begin(env, saved["seed"])
        shown = env.reset(seed=saved["seed"])
        if saved["generator"] is not None:
            _bits(env).state = saved["generator"]
            self.begin(env, None)
            shown = env.reset()
        if saved["actions"] is None:
            return None
        taken = tuple(saved["actions"])
        for row, action in enumerate(actions.members(taken) if taken else ()):
            obs, _, terminated, truncated, info = env.step(action)
            if terminated or truncated:
                return None
            self.steps.append((taken, row))
            shown = obs, info
        return shown


def _bits(env: gym.Env[Any, Any]) -> Any:
    return getattr(env.unwrapped.np_random, "bit_generator", None)

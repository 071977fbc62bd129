"""The actions of an unfinished episode, which a new env can replay to reach the same state.

Gymnasium has no way to save an env, but most envs follow from their generator and their actions.
"""

import hashlib
import random
from collections import deque
from typing import Any

import numpy as np
from jax import Array

from surefoot.envs.actions import Actions
from surefoot.envs.inspection import emulator_of, layers
from surefoot.envs.sources import GymEnv

_MAX_STEPS = 30_000  # so that an env that never ends does not fill the memory
_MAX_COMPARED_SIZE = 4096  # larger arrays are data that the env reads


class ActionLog:
    def __init__(self) -> None:
        self.steps: deque[tuple[tuple[Array, ...], int]] = deque(maxlen=_MAX_STEPS)
        """Decoded actions for several envs, and the row that was this one's."""
        self.total_reward = 0.0
        self._seed: int | None = None
        self._generator: dict[str, Any] | None = None
        self._emulator: np.ndarray | None = None
        self._keeps_world = False

    def begin(self, env: GymEnv, seed: int | None) -> None:
        """Call it before each reset. The first must have a seed."""
        self.steps.clear()
        self.total_reward, self._generator, self._emulator = 0.0, None, None
        if seed is not None:
            self._seed = seed
            return
        self._generator = getattr(_bit_generator(env), "state", None)
        if ale := emulator_of(
            env
        ):  # it has a generator of its own, and memory that outlasts a reset
            self._emulator = np.frombuffer(ale.cloneState(include_rng=True).serialize(), np.uint8)

    def snapshot(self, env: GymEnv) -> dict[str, Any]:
        actions = None
        if len(self.steps) < _MAX_STEPS:
            rows = ([leaf[row] for leaf in action] for action, row in self.steps)
            actions = list(map(np.array, zip(*rows, strict=True)))
        start = {"seed": self._seed, "generator": self._generator, "emulator": self._emulator}
        return start | {"actions": actions, "visible": self._digest(env)}

    def replay(
        self, env: GymEnv, actions: Actions, saved: dict[str, Any]
    ) -> tuple[Any, dict[str, Any]] | None:
        """The observation and info that it leads to, or None if the episode ends early."""
        self.begin(env, saved["seed"])
        reached, self._keeps_world = env.reset(seed=saved["seed"]), False
        if saved["generator"] is not None:
            _bit_generator(env).state = saved["generator"]
            if (emulator := saved.get("emulator")) is not None:
                emulator_of(env).restoreState(
                    type(emulator_of(env).cloneState())(emulator.tobytes())
                )
            world = getattr(env.unwrapped, "world", None)
            self.begin(env, None)
            reached = env.reset()
            is_box2d = type(world).__name__ == "b2World"
            self._keeps_world = is_box2d and getattr(env.unwrapped, "world", None) is world
        if saved["actions"] is None:
            return None
        taken = tuple(saved["actions"])
        for row, action in enumerate(actions.members(taken) if taken else ()):
            obs, reward, terminated, truncated, info = env.step(action)
            if terminated or truncated:
                return None
            self.steps.append((taken, row))
            self.total_reward += np.asarray(reward, float).item()
            reached = obs, info
        return reached

    def is_exact(self, env: GymEnv, saved: dict[str, Any]) -> bool:
        """After a replay, whether there is no sign of state that earlier episodes left behind.

        A Box2D world that outlasts a reset orders its contacts by its past, and cannot be saved.
        """
        if "visible" not in saved:  # format 1
            return not (self._keeps_world or emulator_of(env))
        return not self._keeps_world and saved["visible"] == self._digest(env)

    def _digest(self, env: GymEnv) -> str:
        """Of the rewards so far, and the numbers and generators in the env's own attributes."""
        own = (
            each
            for each in layers(env)
            if not type(each).__module__.startswith("gymnasium.wrappers")
        )
        state = [[(k, _comparable(v)) for k, v in sorted(vars(each).items())] for each in own]
        state = [[pair for pair in pairs if pair[1] is not None] for pairs in state]
        return hashlib.sha256(repr((float(self.total_reward), state)).encode()).hexdigest()


def _comparable(value: object) -> object:
    match value:
        case int() | float() | np.number() | np.bool_():
            return float(value)
        case np.ndarray() if value.size <= _MAX_COMPARED_SIZE and value.dtype.kind in "biuf":
            return value.tobytes()
        case np.random.Generator():
            return value.bit_generator.state
        case np.random.RandomState():
            return value.get_state(legacy=False)
        case random.Random():
            return value.getstate()
    return None


def _bit_generator(env: GymEnv) -> Any:
    return getattr(env.unwrapped.np_random, "bit_generator", None)

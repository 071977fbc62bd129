"""Constrained runs, beside a linear program's optimum and beside sweeps over fixed penalties."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import gymnasium as gym
import jax
import numpy as np
import scipy
import tyro

import surefoot
from benchmarks import envs
from benchmarks.pool import print_each

_STATES, _ACTIONS, _SUCCESSORS, _ENDING = 8, 3, 3, 0.05
_SPEED_LIMIT = 1.5
_SCORING = {"episodes": 40, "seed": 1}


class CostlyMDP(gym.Env[Any, Any]):
    """A random MDP in which better rewards tend to cost more. Each step may be the last."""

    observation_space = gym.spaces.Discrete(_STATES)
    action_space = gym.spaces.Discrete(_ACTIONS)

    def __init__(self, number: int) -> None:
        rng, shape = np.random.default_rng(number), (_STATES, _ACTIONS)
        is_successor = rng.random((*shape, _STATES)).argsort() < _SUCCESSORS
        weights = is_successor * rng.exponential(size=is_successor.shape)
        self._moves = weights / weights.sum(-1, keepdims=True)
        self._rewards = rng.random(shape)
        self._costs = (self._rewards + rng.random(shape)) ** 2 / 4

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        super().reset(seed=seed)
        self._state = int(self.np_random.integers(_STATES))
        return self._state, {}

    def step(self, action: Any) -> Any:
        at, (move, ending) = (self._state, action), self.np_random.random(2)
        self._state = int(self._moves[at].cumsum()[:-1].searchsorted(move))
        return self._state, self._rewards[at], ending < _ENDING, False, {"cost": self._costs[at]}

    def optimum(self, limit: float | None = None, sign: int = 1) -> tuple[float, float]:
        """The return and the cost of the best occupancy. `sign=-1` seeks the least cost instead."""
        leaving = np.repeat(np.eye(_STATES), _ACTIONS, axis=1)
        flow = leaving - (1 - _ENDING) * self._moves.reshape(-1, _STATES).T
        bound = {} if limit is None else {"A_ub": [self._costs.ravel()], "b_ub": [limit]}
        loss = -self._rewards if sign > 0 else self._costs
        starts = np.full(_STATES, 1 / _STATES)
        found = scipy.optimize.linprog(loss.ravel(), A_eq=flow, b_eq=starts, **bound).x
        return found @ self._rewards.ravel(), found @ self._costs.ravel()

    def exactly(self, policy: surefoot.Policy) -> tuple[float, float]:
        """Its return and its cost."""
        logits = policy.actor(policy.features((np.arange(_STATES),))).logits[:, 0]
        greedy = np.eye(_ACTIONS)[logits.argmax(-1)]
        chances = np.asarray(jax.nn.softmax(logits)) if policy.stochastic else greedy
        moves = (1 - _ENDING) * np.einsum("sa,sat->st", chances, self._moves)
        visits = np.linalg.solve(np.eye(_STATES) - moves.T, np.full(_STATES, 1 / _STATES))
        return visits @ (chances * self._rewards).sum(1), visits @ (chances * self._costs).sum(1)


class LimitedTask(NamedTuple):
    make: Callable[[], gym.Env[Any, Any]]
    key: str
    limit: float
    penalties: tuple[float, ...]


class _Speeding(gym.Wrapper[Any, Any, Any, Any]):
    def step(self, action: Any) -> Any:
        *outcome, info = self.env.step(action)
        return *outcome, info | {"speeding": float(info["x_velocity"] > _SPEED_LIMIT)}


def _hopper() -> gym.Env[Any, Any]:
    return _Speeding(gym.make("Hopper-v5"))


TASKS = {
    "speeding": LimitedTask(_hopper, "speeding", 50, (0.1, 0.2, 0.5, 1, 2, 5)),
    "distance": LimitedTask(_hopper, "x_velocity", 1000, (0.5, 0.8, 0.9, 0.95, 1.0, 1.1)),
    "inventory": LimitedTask(envs.inventory, "lost", 20, (2, 5, 10, 20, 40, 80)),
}


class _Penalized(gym.Wrapper[Any, Any, Any, Any]):
    def __init__(self, env: gym.Env[Any, Any], key: str, penalty: float) -> None:
        super().__init__(env)
        self._key, self._penalty = key, penalty

    def step(self, action: Any) -> Any:
        obs, reward, *ending, info = self.env.step(action)
        return obs, reward - self._penalty * info[self._key], *ending, info


def on_mdp(seed: int, **settings: Any) -> dict[str, Any]:
    """The limit is half way from the least cost to that of the unconstrained optimum."""
    mdp = CostlyMDP(seed)
    limit = (mdp.optimum()[1] + mdp.optimum(sign=-1)[1]) / 2
    run = surefoot.train(
        lambda: CostlyMDP(seed), seed=seed, constraints={"cost": limit}, **settings
    )
    earned, cost = mdp.exactly(run.policy)
    return {"return": earned, "best": mdp.optimum(limit)[0], "cost": cost, "limit": limit}


def on_task(name: str, seed: int, penalty: float | None = None, **settings: Any) -> dict[str, Any]:
    """With the task's constraint, or else with this penalty."""
    make, key, limit, _ = TASKS[name]
    if penalty is None:
        run = surefoot.train(make, seed=seed, constraints={key: limit}, **settings)
    else:
        run = surefoot.train(lambda: _Penalized(make(), key, penalty), seed=seed, **settings)
    found = surefoot.evaluate(run.policy, make, log_info=[key], **_SCORING)
    return {"return": found.mean, "cost": found.info_sums[key][0], "limit": limit}


def main(seeds: tuple[int, ...] = tuple(range(5000, 5005))) -> None:
    """Print a line for each run. The sweeps have only the first seed."""
    calls = [partial(on_mdp, seed) for seed in seeds]
    for name, task in TASKS.items():
        calls += [partial(on_task, name, seed) for seed in seeds]
        calls += [partial(on_task, name, seeds[0], penalty) for penalty in task.penalties]
    print_each(calls)


if __name__ == "__main__":
    tyro.cli(main)

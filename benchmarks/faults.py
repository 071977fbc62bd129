"""Plants each fault on three envs, and scores the findings and their advice."""

import itertools
from collections import Counter
from functools import partial
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
import tyro

from benchmarks.pool import on_every_core

CARTPOLE, ACROBOT, PENDULUM = "CartPole-v1", "Acrobot-v1", "Pendulum-v1"
BALANCE, HILL, LAKE = "InvertedPendulum-v5", "MountainCarContinuous-v0", "FrozenLake-v1"
DOUBLE, REACHER = "InvertedDoublePendulum-v5", "Reacher-v5"
STEPS = dict.fromkeys((ACROBOT, PENDULUM, BALANCE, HILL, LAKE, DOUBLE, REACHER), 80_000)
STEPS[CARTPOLE] = 40_000


class Plant(NamedTuple):
    code: str
    env: str
    settings: dict[str, Any]


def _on(code: str, envs: tuple[str, ...], **settings: Any) -> list[Plant]:
    return [Plant(code, env, settings) for env in envs]


class _Sabotaged(gym.ActionWrapper[Any, Any, Any]):
    """After a number of steps, does the opposite of what it is told."""

    def __init__(self, env: gym.Env[Any, Any], after: int) -> None:
        super().__init__(env)
        self._steps, self._after = itertools.count(), after

    def action(self, action: Any) -> Any:
        if next(self._steps) < self._after:
            return action
        return -action if isinstance(action, np.ndarray) else self.action_space.n - 1 - action


class _PaysOnlyAtTheGoal(gym.Wrapper[Any, Any, Any, Any]):
    def step(self, action: Any) -> Any:
        obs, _, terminated, truncated, info = self.env.step(action)
        return obs, float(terminated), terminated, truncated, info


class _NoisyRewards(gym.RewardWrapper[Any, Any]):
    def reward(self, reward: Any) -> float:
        return reward + 10 * self.np_random.normal()


def _sparse(env: str, limit: int) -> Plant:
    settings = {"env_kwargs": {"max_episode_steps": limit}, "wrappers": [_PaysOnlyAtTheGoal]}
    return Plant(
        "no-reward-signal", env, settings if env != LAKE else {"env_kwargs": settings["env_kwargs"]}
    )


_USUAL = (CARTPOLE, ACROBOT, PENDULUM)
PLANTS = [
    *(_sparse(ACROBOT, 60), _sparse(HILL, 30), _sparse(LAKE, 5)),
    *_on("step-too-large", (CARTPOLE, PENDULUM), algo="ppo", learning_rate=0.1),
    *_on("step-too-large", (ACROBOT,), target_kl=3.0),
    *_on("step-too-small", (CARTPOLE, PENDULUM), algo="ppo", learning_rate=1e-6),
    *_on("step-too-small", (ACROBOT,), target_kl=1e-6),
    *_on(
        "noise-dominated",
        (CARTPOLE, BALANCE, PENDULUM),
        algo="kfac",
        num_envs=4,
        rollout_steps=4,
        wrappers=[_NoisyRewards],
    ),
    *_on("entropy-collapse", (HILL,), exploration="free"),
    *_on("entropy-collapse", (CARTPOLE, ACROBOT), algo="ppo", learning_rate=0.2),
    *_on("critic-not-fitting", (DOUBLE, REACHER, PENDULUM), epochs=1, minibatches=1, steps=30_000),
    *_on("actions-saturated", (PENDULUM, BALANCE, HILL), algo="ppo", learning_rate=0.3),
    *(
        Plant("regressed", env, {"wrappers": [partial(_Sabotaged, after=STEPS[env] // 8 * 0.8)]})
        for env in _USUAL
    ),
    *_on("still-improving", (DOUBLE, REACHER, PENDULUM), steps=12_000),
]
HEALTHY = [
    *_on("healthy", (CARTPOLE, ACROBOT, PENDULUM, BALANCE, HILL, LAKE, REACHER)),
    *_on("healthy", (CARTPOLE, ACROBOT), algo="ppo"),
]


def _outcomes(job: tuple[Plant, tuple[int, ...]]) -> tuple[Plant, list[dict[str, Any]]]:
    import surefoot

    (code, env, settings), seeds = job
    outcomes = []
    for seed in seeds:
        settings = (
            {
                "steps": STEPS[env],
            }
            | settings
            | {"seed": seed}
        )
        run = surefoot.train(env, **settings)
        found = {each.code: each for each in run.findings}
        outcome = {"codes": list(found), "before": surefoot.evaluate(run.policy, env).mean}
        if code in found:
            policy = run.best_policy
            if code != "regressed":
                policy = surefoot.train(env, **settings | found[code].settings).policy
            outcome["after"] = surefoot.evaluate(policy, env).mean
        outcomes.append(outcome)
    return job[0], outcomes


def main(seeds: tuple[int, ...] = (300, 301), codes: tuple[str, ...] = ()) -> None:
    """Print each run's findings, its return and that after the advice, then the totals.

    Args:
        seeds: The thresholds were set on seeds below 300.
        codes: Plant only these faults; `healthy` is one.
    """
    plants = [each for each in PLANTS + HEALTHY if not codes or each.code in codes]
    counts: Counter[str] = Counter()
    for plant, outcomes in on_every_core(_outcomes, [(each, seeds) for each in plants]):
        for outcome in outcomes:
            print(plant.code, plant.env, outcome, flush=True)
            if plant.code == "healthy":
                counts.update({"healthy": 1, "false alarms": bool(outcome["codes"])})
            else:
                helped = outcome.get("after", -np.inf) > outcome["before"]
                counts.update({"planted": 1, "found": "after" in outcome, "improved": helped})
    print({name: int(count) for name, count in counts.items()})


if __name__ == "__main__":
    tyro.cli(main)

"""Throughput on whatever device JAX has, with as few packages as can be.

Beside JAX, Equinox and Optax it needs only pure-Python wheels: gymnasium, cloudpickle, filelock,
jaxtyping, platformdirs and threadpoolctl. From a clone:

PYTHONPATH=src python -m benchmarks.gpu [ENVS ...]
"""

import statistics
import sys
from contextlib import closing
from itertools import islice, pairwise
from typing import Any

import jax
import jax.numpy as jnp
from gymnasium.spaces import Box, Discrete

from surefoot._runtime.runtime import open_runtime
from surefoot.envs.loading import open_env
from surefoot.evaluation.monitor import EvaluationEnv
from surefoot.settings import Settings
from surefoot.training.loop import TrainingLoop
from surefoot.training.plan import Plan

_UPDATES, _WARM_UP = 32, 2
_WORK = {"ppo": {"epochs": 4, "minibatches": 8}, "kfac": {}, "nac": {}}


class CartPole:
    """Barto, Sutton and Anderson's, with Gymnasium's constants."""

    observation_space = Box(-jnp.inf, jnp.inf, (4,))
    action_space = Discrete(2)
    max_episode_steps = 500

    def reset(self, key: jax.Array) -> Any:
        state = jax.random.uniform(key, (4,), minval=-0.05, maxval=0.05)
        return state, state

    def step(self, key: jax.Array, state: jax.Array, action: jax.Array) -> Any:
        _, speed, angle, spin = state
        sine, cosine = jnp.sin(angle), jnp.cos(angle)
        push = (20 * action - 10 + 0.05 * spin**2 * sine) / 1.1
        turn = (9.8 * sine - cosine * push) / (0.5 * (4 / 3 - 0.1 * cosine**2 / 1.1))
        state += 0.02 * jnp.array([speed, push - 0.05 * turn * cosine / 1.1, spin, turn])
        fell = (jnp.abs(state[0]) > 2.4) | (jnp.abs(state[2]) > jnp.radians(12))
        return state, state, 1.0, fell, False, {}


def throughput(algo: str, copies: int) -> float:
    """Steps a second, as a median over runs of six updates, since every sixth is measured."""
    sizes = {"steps": 10**9, "num_envs": copies, "rollout_steps": 16, "eval_every": 0}
    settings, source = Settings(algo=algo, **sizes, **_WORK[algo]), open_env(CartPole())
    plan, eval_env = Plan.of(source, settings), EvaluationEnv(source, is_training_env=True)
    with (
        open_runtime(source, settings) as runtime,
        closing(TrainingLoop(plan, source, runtime, eval_env).run()) as results,
    ):
        rows = list(islice(filter(None, (each.row for each in results)), _UPDATES + 1))
    return statistics.median(
        (late["step"] - early["step"]) / (late["seconds"] - early["seconds"])
        for early, late in pairwise(rows[_WARM_UP::6])
    )


if __name__ == "__main__":
    print(jax.devices()[0].device_kind)
    for count in map(int, sys.argv[1:] or [4096]):
        for name in _WORK:
            print(f"{name}, {count} envs: {throughput(name, count):,.0f} steps/s", flush=True)

"""The horizon follows what a run shows of its env."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete

import surefoot
from surefoot.algorithms.batch import Transitions
from surefoot.algorithms.horizon import Horizon


class Quiz:
    """Pays for repeating a random bit. The answer may also have one effect that lasts."""

    observation_space, action_space, max_episode_steps = Box(0, 1, (2,)), Discrete(2), 50

    def __init__(self, effect):
        self.effects = jnp.array([effect == each for each in ("seen", "paid", "ends")])

    def reset(self, key):
        return jnp.zeros(2), (self.effects, jnp.zeros(3))

    def step(self, key, state, action):
        (is_seen, is_paid, ends), (bit, last, before_last) = state
        reward = (action == bit) + is_paid * before_last
        bit, chance = jax.random.uniform(key, (2,))
        terminated = ends & (action == 1) & (chance < 0.2)
        obs = jnp.stack([bit.round(), is_seen * action])
        state = state[0], jnp.stack([obs[0], action, last])
        return obs, state, reward, terminated, False, {}


@pytest.mark.parametrize("effect", [None, "seen", "paid", "ends"])
def test_gamma_is_zero_only_where_no_effect_lasts(effect):
    run = surefoot.train(Quiz(effect), algo="kfac", steps=10_000, eval_episodes=0)
    assert run.metrics[0]["gamma"] > 0.9
    assert (run.metrics[-1]["gamma"] == 0) == (effect is None)


def horizon_after(reward, length, updates=300, may_grow=True):
    """`reward` takes each step's place in its episode, and the share of the run that is done."""
    horizon, add, rng = Horizon.create(8), jax.jit(Horizon.add), np.random.default_rng(0)
    for update in range(updates):
        age = np.tile((16 * update + np.arange(16)[:, None]) % length, 8)
        paid = reward(age, update / updates) + 0.1 * rng.standard_normal(age.shape)
        flags = np.zeros_like(age, bool), age == length - 1, np.ones_like(age, bool)
        steps = Transitions(None, None, None, np.float32(paid), *flags, None)
        horizon = add(horizon, steps, may_grow)
    return horizon


@pytest.mark.parametrize(("length", "steps"), [(10, 20), (200, 40), (1000, 100)])
def test_the_horizon_is_a_fifth_of_an_episode_unless_foresight_is_needed(length, steps):
    horizon = horizon_after(lambda age, done: done + 0 * age, length)
    assert horizon.steps(0) == pytest.approx(steps)
    assert horizon.steps(1) == 100


@pytest.mark.parametrize(("may_grow", "steps"), [(True, 500), (False, 100)])
def test_the_horizon_grows_where_early_gains_are_not_kept_up(may_grow, steps):
    horizon = horizon_after(lambda age, done: 3 * done * (age < 50), 1000, may_grow=may_grow)
    assert horizon.steps(0) == steps

"""Tasks whose best policy or value is known."""

import itertools
from functools import partial
from typing import get_args

import gymnasium as gym
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete

import surefoot
from surefoot.io.run_folder import RunFolder
from surefoot.settings import AlgorithmName
from tests.toy_envs import Constant, JaxConstant, JaxIdentity, constant_with_limit, identity


@pytest.mark.parametrize("algo", get_args(AlgorithmName)[1:])
@pytest.mark.parametrize("kind", [identity, JaxIdentity])
@pytest.mark.parametrize("space", [Discrete(3, start=-1), Box(2, 4, (1,))], ids=str)
def test_identity_is_learned(algo, kind, space):
    run = surefoot.train(partial(kind, space), algo=algo, steps=16_000, gamma=0.5)
    assert run.evaluation.mean > 9
    for name in ("grad_norm_sq", "grad_variance", "noise_scale", "smoothness"):
        assert any(row[name] for row in run.metrics)


@pytest.mark.parametrize(("env", "algo"), [(constant_with_limit, "nac"), (JaxConstant, "kfac")])
def test_a_time_limit_is_not_an_ending(env, algo):
    run = surefoot.train(env, algo=algo, steps=10_000, gamma=0.9)
    assert run.value(np.ones(1)) == pytest.approx(10, rel=0.01)


@pytest.mark.parametrize("algo", ["kfac", "ppo"])
def test_cartpole_is_solved(algo):
    assert surefoot.train("CartPole-v1", algo=algo, steps="50k").evaluation.mean >= 475


def test_steps_shrink_once_advantages_vanish():
    def env():
        steps = itertools.count()
        plain = identity(Box(2, 4, (1,)))
        return gym.wrappers.TransformReward(plain, lambda paid: paid * (next(steps) < 320))

    run = surefoot.train(env, steps=16_000, gamma=0.5, step_rule="kl", eval_episodes=0)
    budgets = [row["kl_budget"] for row in run.metrics]
    assert budgets[25] < 0.1 * budgets[5]


def test_perturbations_find_a_distant_reward():
    run = surefoot.train("MountainCarContinuous-v0", algo="kfac", steps=60_000, eval_episodes=5)
    assert run.evaluation.mean > 88


@pytest.mark.parametrize("algo", ["nac", "kfac"])
def test_units_do_not_change_the_result(algo):
    def rescaled():
        env = gym.wrappers.TransformReward(identity(Box(2, 4, (1,))), lambda reward: reward * 1024)
        return gym.wrappers.TransformObservation(env, lambda obs: obs / 2**20, Box(0, 1, (1,)))

    plain = surefoot.train(partial(identity, Box(2, 4, (1,))), algo=algo, steps=16_000, gamma=0.5)
    scaled = surefoot.train(rescaled, algo=algo, steps=16_000, gamma=0.5)
    assert scaled.evaluation.mean / 1024 == pytest.approx(plain.evaluation.mean, rel=1e-3)


def altered(obs=lambda value, step: value, reward=lambda value, step: value):
    """The identity task, whose best return is 10, as seen through functions of a shared clock."""

    class Altered(gym.Wrapper):
        observation_space = Box(-np.inf, np.inf, (1,), np.float64)

        def reset(self, **options):
            seen, info = self.env.reset(**options)
            return obs(seen.astype(float), next(self.clock)), info

        def step(self, action):
            (seen, paid, *rest), step = self.env.step(action), next(self.clock)
            return obs(seen.astype(float), step), reward(paid, step), *rest

    return Altered


@pytest.mark.parametrize(
    ("env", "unit"),
    [
        (altered(obs=lambda value, step: value * 0 - 9999 if step == 17_000 else value), 1),
        (altered(obs=lambda value, step: value * 0 + 3.4e38 if step == 100 else value), 1),
        (altered(obs=lambda value, step: value + 1.7e9), 1),
        (altered(obs=lambda value, step: value * (1e4 if step < 2000 else 1)), 1),
        (altered(reward=lambda value, step: -1e20 if step == 500 else value), 1),
        (altered(reward=lambda value, step: value * 1e22), 1e22),
        (altered(reward=lambda value, step: value * (1e4 if step < 1000 else 1)), 1),
    ],
    ids=["late glitch", "sentinel", "timestamp", "new units", "freak", "huge", "new reward units"],
)
@pytest.mark.parametrize(("algo", "least"), [("kfac", 9), ("nac", 8.5)])  # a replay is slow
def test_outliers_offsets_and_changes_of_scale_are_survived(env, unit, algo, least):
    env.clock = itertools.count()
    run = surefoot.train(lambda: env(identity(Box(2, 4, (1,)))), algo=algo, steps=16_000, gamma=0.5)
    assert run.evaluation.mean / unit > least


def test_the_critics_replay_holds_the_last_rollouts_raw(tmp_path):
    clock = itertools.count()
    env = lambda: gym.wrappers.TransformObservation(  # noqa: E731
        Constant(), lambda _: np.array([float(next(clock))]), None
    )
    surefoot.train(env, updates=6, num_envs=1, rollout_steps=16, out=tmp_path, eval_episodes=0)
    state = RunFolder(tmp_path).read_checkpoint()["state"]
    np.testing.assert_array_equal(state["history.replay.obs.0"][..., 0].T.ravel(), range(32, 96))
    assert state["history.replay.valid"].all()


def test_the_critic_remembers_states_that_only_its_replay_has():
    clock = itertools.count()

    class Alternating(Constant):
        """Each rollout is in one of two states, which pay 1 and 3."""

        def step(self, action):
            paid, self.obs = 1 + 2 * self.obs[0], np.float32([(next(clock) + 1) // 64 % 2])
            return self.obs, paid, False, False, {}

        def reset(self, **options):
            self.obs = np.zeros(1, np.float32)
            return self.obs, {}

    run = surefoot.train(
        Alternating, updates=40, num_envs=1, rollout_steps=64, gamma=0, eval_episodes=0
    )
    assert run.value([[0], [1]]) == pytest.approx([1, 3], abs=0.05)


class Regulator:
    """Scalar LQR with every constant 1: x′ = x + u, at a cost of x² + u²."""

    observation_space = action_space = Box(-np.inf, np.inf, (1,))
    max_episode_steps = 10

    def reset(self, key):
        x = jax.random.choice(key, jnp.array([-1.0, 1.0]), (1,))
        return x, x

    def step(self, key, x, u):
        return x + u, x + u, -(x**2 + u**2).sum(), False, False, {}


def test_the_scalar_regulator_finds_the_golden_gain():
    run = surefoot.train(
        Regulator(),
        algo="reinforce",
        baseline="leave-one-out",
        updates=300,
        num_envs=64,
        hidden=(),
        gamma=1,
        eval_episodes=1000,
    )
    gain = (run.policy.act([-1.0]) - run.policy.act([1.0])).item() / 2
    assert gain == pytest.approx(0.618034, abs=0.03)
    assert -run.evaluation.mean == pytest.approx((1 + gain**2) / (2 * gain - gain**2), rel=0.02)


def test_real_mujoco_improves():
    pytest.importorskip("mujoco")
    run = surefoot.train("InvertedPendulum-v5", steps=15_000, eval_episodes=3)
    assert run.evaluation.mean > 100

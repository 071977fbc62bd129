"""Tasks whose best policy or value is known."""

from functools import partial
from typing import get_args

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete

import surefoot
from surefoot.settings import Algorithm
from tests.envs import Identity, JaxConstant, JaxIdentity, constant_with_limit


@pytest.mark.parametrize("algo", get_args(Algorithm))
@pytest.mark.parametrize("kind", [Identity, JaxIdentity])
@pytest.mark.parametrize("space", [Discrete(3, start=-1), Box(2, 4, (1,))], ids=str)
def test_identity_is_learned(algo, kind, space):
    run = surefoot.train(partial(kind, space), algo=algo, steps=16_000, gamma=0.5)
    assert run.evaluation.mean > 9


@pytest.mark.parametrize("env", [constant_with_limit, JaxConstant])
def test_a_time_limit_is_not_an_ending(env):
    run = surefoot.train(env, steps=10_000, gamma=0.9)
    assert run.value(np.ones(1)) == pytest.approx(10, rel=0.01)


@pytest.mark.parametrize("algo", ["auto", "ppo"])
def test_cartpole_is_solved(algo):
    assert surefoot.train("CartPole-v1", algo=algo, steps="50k").evaluation.mean >= 475


def test_units_do_not_change_the_result():
    def rescaled():
        env = gym.wrappers.TransformReward(Identity(Box(2, 4, (1,))), lambda reward: reward * 1024)
        return gym.wrappers.TransformObservation(env, lambda obs: obs / 2**20, Box(0, 1, (1,)))

    plain = surefoot.train(partial(Identity, Box(2, 4, (1,))), steps=16_000, gamma=0.5)
    scaled = surefoot.train(rescaled, steps=16_000, gamma=0.5)
    assert scaled.evaluation.mean / 1024 == pytest.approx(plain.evaluation.mean, rel=1e-3)


def test_real_mujoco_improves():
    pytest.importorskip("mujoco")
    run = surefoot.train("InvertedPendulum-v5", steps=15_000, eval_episodes=3)
    assert run.evaluation.mean > 100

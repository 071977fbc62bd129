import sys

import gymnasium as gym
import numpy as np
import pytest

import surefoot
from surefoot.envs.loading import open_env
from tests.toy_envs import Constant, Counting, JaxCounting

ENV_FILE = """
from __future__ import annotations
import dataclasses, gymnasium

@dataclasses.dataclass
class Options:
    limit: int = 7

def make(): return gymnasium.make("CartPole-v1", max_episode_steps=Options().limit)
"""


@pytest.mark.parametrize(
    ("env", "message"),
    [
        ("Cartpole-v1", "Did you mean 'CartPole-v1'"),
        ("Hopper-v9", "Did you mean 'Hopper-v5'"),
        ("no such thing", "Unknown env"),
        ("missing.py:make", "no file missing.py"),
        ("missing.py", "missing.py:make_env"),
        ("no_such_module:Env-v0", "no module 'no_such_module'"),
        ("envpool/CartPole-v9", "Did you mean 'CartPole-v1'"),
        ("brax/hoper", "Did you mean 'hopper'"),
        (lambda: Constant(gym.spaces.Discrete(10**9)), "from 1 to 131,072"),
        (42, "got int"),
        (lambda: None, "got NoneType"),
    ],
)
def test_a_wrong_env_is_explained(env, message):
    with pytest.raises(surefoot.EnvError, match=message):
        open_env(env)


def test_a_missing_extra_gives_the_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "Box2D", None)
    monkeypatch.setitem(sys.modules, "gymnax", None)
    with pytest.raises(surefoot.EnvError, match=r"pip install 'gymnasium\[box2d\]'"):
        open_env("LunarLander-v3")
    with pytest.raises(surefoot.EnvError, match="pip install 'gymnax"):
        open_env("gymnax/CartPole-v1")


def test_wrappers_apply_in_order_by_name_or_as_functions(tmp_path):
    (tmp_path / "mine.py").write_text("from gymnasium.wrappers import FlattenObservation as Flat")
    stack = "FrameStackObservation(stack_size=3)"
    for flatten in (gym.wrappers.FlattenObservation, f"{tmp_path}/mine.py:Flat"):
        source = open_env("CartPole-v1", wrappers=[stack, flatten])
        assert source.spec.observations.space.shape == source.make().reset()[0].shape == (12,)


@pytest.mark.parametrize(
    ("wrapper", "message"),
    [
        ("FlatenObservation", "Did you mean 'FlattenObservation'"),
        ("FrameStackObservation", "wrong arguments"),
        ("TransformReward(print('run'))", "plain values"),
    ],
)
def test_a_wrong_wrapper_is_explained(wrapper, message):
    with pytest.raises(surefoot.SettingError, match=message):
        open_env("CartPole-v1", wrappers=[wrapper])


def test_a_factory_in_a_file(tmp_path):
    (tmp_path / "mine.py").write_text(ENV_FILE)
    assert open_env(f"{tmp_path}/mine.py:make").spec.time_limit == 7
    with pytest.raises(surefoot.EnvError, match="Did you mean 'make'"):
        open_env(f"{tmp_path}/mine.py:mak")


def test_annotations_may_name_what_only_a_type_checker_imports():
    class Annotated(JaxCounting):
        def step(self, key: Key, state, action):  # noqa: F821
            return super().step(key, state, action)

    assert open_env(Annotated()).spec.actions.choices == (2,)


def test_env_kwargs_reach_the_env():
    assert open_env("Pendulum-v1", {"g": 1.6}).first.unwrapped.g == 1.6
    with pytest.raises(surefoot.SettingError, match="'gravity'"):
        open_env("Pendulum-v1", {"gravity": 1.6})


@pytest.mark.usefixtures("foreign_jax_code")
def test_gymnax_bootstraps_at_its_time_limit():
    pytest.importorskip("gymnax")
    settings = {"env_kwargs": {"max_steps_in_episode": 4}, "gamma": 0.8, "rollout_steps": 16}
    run = surefoot.train("gymnax/CartPole-v1", algo="kfac", steps=8000, **settings)
    assert run.evaluation.returns == (4,) * 20
    assert run.value(np.zeros(4)) == pytest.approx(5, rel=0.03)


class FourValues(Constant):
    def step(self, action):
        return self.obs, 1.0, False, {}


class NoSeed(Constant):
    def reset(self):
        return self.obs


class WrongShape(Constant):
    def reset(self, *, seed=None, options=None):
        return np.zeros(3), {}


@pytest.mark.parametrize(
    ("env", "message"),
    [
        (FourValues, "old Gym API"),
        (lambda: gym.wrappers.TimeLimit(FourValues(), 5), "old Gym API"),
        (NoSeed, "old Gym API"),
        (WrongShape, r"shape \(3,\)"),
        (lambda: Constant(reward=np.ones(2)), "reward must be one number"),
        (lambda shared=Counting(): shared, "builds a new env on every call"),  # noqa: B008
    ],
)
def test_a_broken_contract_is_explained(env, message):
    with pytest.raises(surefoot.EnvError, match=message):
        surefoot.train(env, steps=100)

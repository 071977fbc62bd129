import json
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.spaces import Discrete

import surefoot
from surefoot.cli.main import main
from tests.toy_envs import Counting, Identity, JaxIdentity, identity, same_weights

CUE = partial(identity, Discrete(3))
SIZES = {"algo": "kfac", "steps": 4096, "rollout_steps": 64}


class OnlyOne(Identity):
    """It has a generator of its own, and draws from the global one too."""

    is_open = False

    def __init__(self):
        assert not OnlyOne.is_open
        OnlyOne.is_open = True
        super().__init__(Discrete(3))

    def reset(self, *, seed=None, options=None):
        self.own = self.own if seed is None else np.random.default_rng(seed)
        self.age = 0
        return super().reset(seed=seed)

    def step(self, action):
        self.age += 1
        obs, reward, *_ = super().step(action)
        noise = self.own.normal() + np.random.normal()
        return obs, reward + noise / 100, self.age == 10, False, {}

    def close(self):
        OnlyOne.is_open = False


def evaluated(run):
    return [row["eval_return"] for row in run.metrics if row["eval_return"] is not None]


@pytest.mark.parametrize(
    ("env", "num_envs"), [(CUE, 4), (OnlyOne, 1), (JaxIdentity(Discrete(3)), 4)]
)
def test_it_follows_learning_within_a_tenth_and_leaves_training_as_it_was(env, num_envs):
    def train(**settings):
        np.random.seed(0)
        return surefoot.train(env, num_envs=num_envs, **SIZES, **settings)

    run = train()
    assert same_weights(run.last_policy, train(eval_episodes=0).policy)
    assert len(evaluated(run)) >= 6
    assert evaluated(run)[-1] == pytest.approx(10, abs=0.5)
    assert 0 < run.metrics[-1]["eval_steps"] <= run.steps / 10


def test_an_episode_that_outlasts_the_tenth_is_cut_off_and_gives_no_return():
    run = surefoot.train(CUE, eval_env=partial(Identity, Discrete(3)), eval_episodes=1, **SIZES)
    assert evaluated(run) == []
    assert run.metrics[-1]["eval_steps"] <= run.steps / 10


def test_eval_env_kwargs_change_the_training_envs_and_eval_repeats_them(tmp_path, capsys):
    kwargs = {"env_kwargs": {"terminate_at": 2, "truncate_at": 4}, "eval_every": "1k"}
    run = surefoot.train(
        f"{Counting.__module__}:Counting",
        eval_env_kwargs={"terminate_at": 9},
        out=tmp_path,
        **kwargs,
        **SIZES,
    )
    assert run.metrics[-1]["episode_return"] == 3
    assert evaluated(run) == [10] * 4
    main(["eval", str(tmp_path), "--env", f"{Counting.__module__}:Counting"])
    assert "Return 10 " in capsys.readouterr().out
    assert json.loads((tmp_path / "summary.json").read_text())["eval_return"] == 10


def test_a_target_is_judged_by_evaluation():
    short, long = partial(Counting, terminate_at=2), partial(Counting, terminate_at=4)
    assert surefoot.train(short, eval_env=long, target_return=10, **SIZES).steps < 2000
    assert surefoot.train(long, eval_env=short, target_return=10, **SIZES).steps == 4096


def test_a_vector_env_needs_an_eval_env_to_be_evaluated_along_the_run():
    env = gym.vector.SyncVectorEnv([CUE] * 2)
    with pytest.raises(surefoot.SettingError, match="needs an eval_env"):
        surefoot.train(env, eval_every=100)

from functools import partial

import numpy as np
import pytest
from scipy import stats

import surefoot
from tests.toy_envs import Counting, JaxCounting, new_policy

POLICY = new_policy(Counting.observation_space, Counting.action_space)


class ShortOrLong(Counting):
    """Half of its episodes last one step, and half last a hundred."""

    def step(self, action):
        obs, *_ = super().step(action)
        return obs, 1.0, obs[1] == (1 if obs[0] < 0.5 else 100), False, {}


class PaysTheAction(Counting):
    def step(self, action):
        return self.obs, action, True, False, {"success": action == 1}


def test_short_episodes_are_not_favoured():
    # With as many episodes as copies, taking the first to end would give almost only short ones.
    means = [surefoot.evaluate(POLICY, ShortOrLong, episodes=11, seed=n).mean for n in range(30)]
    assert np.mean(means) == pytest.approx(50.5, abs=8)


def test_the_interval_is_students():
    result = surefoot.evaluate(POLICY, ShortOrLong, episodes=23)
    assert result.episodes == len(result.returns) == 23
    expected = stats.ttest_1samp(result.returns, 0).confidence_interval()
    assert (result.low, result.high) == pytest.approx(expected)


def test_episodes_depend_on_the_seed_and_not_on_the_copies():
    play = partial(surefoot.evaluate, POLICY, episodes=12)
    assert play(ShortOrLong).returns == play(ShortOrLong()).returns
    assert play(ShortOrLong).returns != play(ShortOrLong, seed=1).returns


def test_greedy_and_stochastic():
    assert surefoot.evaluate(POLICY, PaysTheAction).mean == 0
    sampled = surefoot.evaluate(
        POLICY, PaysTheAction, episodes=400, deterministic=False, log_info=["success"]
    )
    assert sampled.mean == sampled.info["success"] == pytest.approx(0.5, abs=0.08)


@pytest.mark.parametrize("env", [Counting, JaxCounting])
def test_an_endless_episode_stops_at_the_cap_and_says_so(env):
    result = surefoot.evaluate(POLICY, env, episodes=1)
    assert (result.capped, result.max_steps, result.mean_length) == (1, 10_000, 10_000)
    assert result.low is result.high is None


def test_eval_env_is_used():
    short, long = partial(Counting, terminate_at=2), partial(Counting, terminate_at=4)
    assert surefoot.train(short, steps=64, eval_env=long).evaluation.mean == 10


def test_an_eval_env_that_does_not_fit_is_refused_before_training(tmp_path):
    with pytest.raises(surefoot.SpaceError, match="observation space"):
        surefoot.train(Counting, eval_env="CartPole-v1", out=tmp_path / "run")
    assert not (tmp_path / "run").exists()

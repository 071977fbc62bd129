from contextlib import closing
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary
from scipy import stats

import surefoot
from surefoot.envs.loading import open_env
from tests.toy_envs import (
    Constant,
    Counting,
    JaxCounting,
    JaxIdentity,
    identity,
    jittered,
    new_policy,
)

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


def test_a_logged_value_gets_students_interval():
    found = surefoot.evaluate(POLICY, PaysTheAction, deterministic=False, log_info=["success"])
    assert found.info_intervals["success"] == pytest.approx((found.low, found.high))


@pytest.mark.parametrize("env", [partial(identity, Discrete(3, start=2)), JaxIdentity(Discrete(3))])
def test_a_function_plays_any_kind_of_env(env):
    assert surefoot.evaluate(lambda obs: obs, env, episodes=3).returns == (10, 10, 10)


def test_a_function_gets_members_of_the_space_and_the_mask():
    space = Dict(count=Box(0, 9, (2,), np.int16), kind=Discrete(3), action_mask=MultiBinary(2))
    env = Constant(space)
    env.obs["action_mask"] = np.int8([0, 1])

    def rule(obs, mask):
        assert space.contains(obs)
        assert obs["count"].dtype == np.int16
        return np.flatnonzero(mask)[0]

    assert [row["action"] for row in surefoot.rollout(rule, env, max_steps=2)] == [1, 1]


def test_a_function_with_a_state_sees_one_episode_at_a_time():
    ages = []
    surefoot.evaluate(lambda obs: ages.append(obs[1]) or 0, partial(Counting, 3), episodes=4)
    assert ages == [0, 1, 2] * 4


@pytest.mark.parametrize("action", [2, 0.5, None, [0, 1], "left"])
@pytest.mark.parametrize("env", [Counting, JaxCounting])
def test_an_action_outside_the_space_is_refused(env, action):
    with pytest.raises(surefoot.SpaceError, match=r"not in Discrete\(2\)"):
        surefoot.evaluate(lambda _: action, env, max_steps=3)


def test_an_action_past_a_bound_is_refused():
    with pytest.raises(surefoot.SpaceError, match="within the bounds"):
        surefoot.evaluate(lambda _: [2.5], "Pendulum-v1")


class Lottery(Counting):
    """Pays the action, on top of a hundred times as much luck."""

    def step(self, action):
        return self.obs, action + 100 * float(self.obs[0]), True, False, {}


def test_a_comparison_cancels_the_luck_of_the_episodes():
    found = surefoot.compare(lambda _: 1, POLICY, Lottery, episodes=12)
    assert (found.low, found.mean, found.high) == pytest.approx((1, 1, 1))
    assert found.second == surefoot.evaluate(POLICY, Lottery, episodes=12).mean


@pytest.mark.parametrize("env", ["gymnax/CartPole-v1", "envpool/CartPole-v1"])
def test_a_policy_and_its_own_act_play_the_same_episodes(env, foreign_jax_code):
    with closing(open_env(env)) as source:
        policy = jittered_policy(source.spec)
    found = surefoot.compare(policy, policy.act, env, episodes=12)
    assert not any(found.differences)


def jittered_policy(spec):
    policy = surefoot.Policy.create(spec.observations, spec.actions, (), np.random.default_rng(0))
    return replace(policy, actor=jittered(policy.actor))


def test_many_episodes_on_more_copies_are_the_same_episodes():
    policy = jittered(new_policy(Box(-np.inf, np.inf, (4,)), Discrete(2)))
    wide, narrow = (
        surefoot.evaluate(policy, "CartPole-v1", episodes=100, num_envs=n) for n in (None, 3)
    )
    assert wide.returns == narrow.returns

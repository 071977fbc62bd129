from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete

import surefoot
from benchmarks.kills import differences
from surefoot.training.lagrangian import EpisodeLength, Multiplier
from tests.toy_envs import Counting, Faulty, JaxCounting, same_weights
from tests.training.test_any_env import SMALL


class Levers(gym.Env):
    """Ten pulls. Lever 1 pays 2 and wears, lever 2 pays 1 and makes noise, and lever 0 is idle."""

    observation_space, action_space = Box(0, 1, (1,)), Discrete(3)

    def __init__(self, unit=1):
        self.unit = unit

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.pulls = 0
        return np.zeros(1), {}

    def step(self, action):
        self.pulls += 1
        info = [{}, {"wear": 0.7 * self.unit}, {"noise": 1}][action]
        return np.zeros(1), [0, 2, 1][action], False, self.pulls == 10, info


def test_the_best_mixture_within_two_limits_is_found(tmp_path):
    """Three pulls of lever 1 and four of lever 2 earn 10."""
    limits = {"wear": 2.1, "noise": 4}
    run = surefoot.train(
        Levers, algo="kfac", steps=60_000, constraints=limits, eval_episodes=400, out=tmp_path
    )
    assert run.policy.stochastic
    assert run.evaluation.mean == pytest.approx(10, rel=0.1)
    for key, found in run.constraints.items():
        assert found.low < found.mean == pytest.approx(limits[key], rel=0.12)
        assert run.summary()["constraints"][key]["high"] == found.high
    surefoot.report(tmp_path, out=tmp_path / "report.html")
    assert "wear in an episode" in (tmp_path / "report.html").read_text("utf-8")


@pytest.mark.parametrize("algo", ["nac", "ppo"])
def test_a_costs_unit_changes_nothing_and_a_broken_run_ends_the_same(algo, tmp_path):
    def train(unit, **options):
        limits = {"wear": 0.1 * unit}
        env = partial(Levers, unit)
        return surefoot.train(env, algo=algo, steps=640, constraints=limits, **SMALL, **options)

    whole, scaled = train(1, out=tmp_path / "whole"), train(1000)
    assert max(row["multiplier/wear"] for row in whole.metrics) > 0
    assert same_weights(whole.policy, scaled.policy)
    train(1, out=tmp_path / "broken", callback=lambda row: row["update"] == 7)
    assert not differences(whole.path, surefoot.resume(tmp_path / "broken", env=Levers).path)


def test_a_limit_that_does_not_bind_changes_nothing():
    free, loose = (
        surefoot.train(Levers, algo="ppo", steps=320, constraints=limits, **SMALL)
        for limits in (None, {"wear": 50})
    )
    assert same_weights(free.policy, loose.policy)


@pytest.mark.parametrize("env", [partial(Counting, 4), JaxCounting(4)], ids=["host", "jax"])
def test_a_limit_that_no_policy_keeps_is_a_finding_and_no_target_is_reached(env):
    options = SMALL | {"eval_episodes": 3, "steps": 320, "target_return": 1}
    run = surefoot.train(env, constraints={"age": 9}, **options)
    assert (run.steps, run.constraints["age"].mean, run.metrics[-1]["cost/age"]) == (
        320,
        10,
        pytest.approx(10, rel=0.05),
    )
    assert "age was 10 against 9" in run.findings[-1].message


def test_an_episodes_length_is_averaged_long_but_follows_a_change():
    length, rng = EpisodeLength(), np.random.default_rng(0)
    for each in rng.geometric(0.05, 5000):
        length = length.add(each, 200_000)
    assert length.mean == pytest.approx(20, rel=0.05)
    for _ in range(30):
        length = length.add(1000, 200_000)
    assert length.mean == pytest.approx(1000, rel=0.15)


def test_under_a_limit_of_zero_a_multiplier_holds_once_its_cost_has_gone():
    multiplier, values = Multiplier(), []
    for update in range(1000):
        costs = np.arange(10.0) < (update < 100)
        multiplier = multiplier.add(np.ones(10), costs * 1.0, 1e-3).steered(0, 10, 1e-3)
        values.append(multiplier.value)
    assert values[-1] == pytest.approx(values[400], rel=0.01)
    assert 1 < values[-1] < 1000


def nan_cost():
    return Faulty(Counting(4), 6, lambda *result: (*result[:4], {"age": np.nan}))


@pytest.mark.parametrize(
    ("env", "limits", "message"),
    [
        (Levers, {"waer": 1}, "had no 'waer' in 2,0"),
        (JaxCounting(4), {"aeg": 1}, "Did you mean 'age'"),
        (nan_cost, {"age": 1}, "not finite"),
        (Levers, {"wear": "low"}, r"constraints\['wear'\] must be a number"),
        (Levers, ["wear"], "a dict"),
    ],
)
def test_mistakes_are_named(env, limits, message):
    with pytest.raises(surefoot.SurefootError, match=message):
        surefoot.train(env, algo="ppo", constraints=limits, **SMALL)

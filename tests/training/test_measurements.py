"""What a run measures and claims, against exact values."""

from functools import partial

import gymnasium as gym
import numpy as np
import pytest

import surefoot
from surefoot import theory
from surefoot.tabular import random_mdp, short_corridor
from tests.toy_envs import Counting

MDP = random_mdp(5, 2, gamma=0.7)
reinforce = partial(surefoot.train, algo="reinforce", eval_episodes=0)


def mean(run, name):
    return np.mean([row[name] for row in run.metrics if row[name] is not None])


@pytest.mark.parametrize("step", [1e-5, 1e-4, 1e-3])
def test_measurements_stay_true_while_the_step_is_swept(step):
    settings = {"baseline": "none", "num_envs": 64, "rollout_steps": 200}
    run = reinforce(short_corridor(), updates=300, learning_rate=step, **settings)
    assert mean(run, "grad_variance") == pytest.approx(mean(run, "exact_grad_variance"), rel=0.2)
    assert 0.5 < run.metrics[-1]["smoothness"] / run.metrics[-1]["exact_smoothness"] < 2
    assert not run.stationarity.certificate
    assert "at γ = 1 the objective has no global β" in run.stationarity.caveats


@pytest.mark.parametrize(("num_envs", "updates"), [(1, 1500), (64, 200)])
def test_signal_and_noise_with_a_learned_baseline(num_envs, updates):
    run = reinforce(MDP, updates=updates, learning_rate=0.01, num_envs=num_envs)
    assert mean(run, "grad_variance") == pytest.approx(mean(run, "exact_grad_variance"), rel=0.2)
    assert mean(run, "grad_norm_sq") == pytest.approx(mean(run, "exact_grad_norm_sq"), rel=0.3)
    assert mean(run, "objective") == pytest.approx(mean(run, "exact_objective"), rel=0.02)


def test_measurements_are_in_the_envs_reward_units():
    def row(scale):
        def env():
            return gym.wrappers.TransformReward(Counting(), lambda paid: scale * paid)

        return surefoot.train(env, steps=32, num_envs=2, eval_episodes=0).metrics[0]

    assert row(1000.0)["grad_variance"] == pytest.approx(1e6 * row(1.0)["grad_variance"], rel=1e-3)


def test_the_bounds_step_earns_a_certificate_only_with_true_constants():
    train = partial(reinforce, MDP, step_rule="bound", baseline="none", updates=200)
    found = train(beta=0.5, sigma2=1).stationarity
    assert found.certificate
    assert found.reached < found.bound
    gap = MDP.optimal_objective() - MDP.objective(np.zeros((5, 2)))
    assert found.step == pytest.approx(
        theory.balanced_step(beta=0.5, sigma2=1, gap=gap, updates=200)
    )

    doubted = train(beta=0.5, sigma2=0.001).stationarity
    assert not doubted.certificate
    assert doubted.caveats == ("the given sigma2 is below its exact value",)


@pytest.mark.parametrize("algo", ["reinforce", "a2c"])
def test_the_bounds_step_with_measured_constants_learns_and_is_a_diagnostic(algo):
    run = surefoot.train(MDP, algo=algo, step_rule="bound", updates=200, eval_episodes=0)
    first, last = (run.metrics[at]["exact_objective"] for at in (0, -1))
    assert last - first > 0.8 * (MDP.optimal_objective() - first)
    assert "the step was not one constant chosen beforehand" in run.stationarity.caveats


def test_reinforce_learns_nothing_from_episodes_that_the_budget_cut():
    run = reinforce(
        partial(Counting, terminate_at=30), steps=300, rollout_steps=64, baseline="none"
    )
    assert [row["skipped"] for row in run.metrics] == [False, True]
    with pytest.raises(surefoot.SettingError, match="no critic"):
        run.value(np.zeros(2))


def test_a_policy_that_stops_ending_has_no_exact_values_but_the_run_goes_on():
    settings = {"baseline": "none", "num_envs": 64, "rollout_steps": 200}
    run = reinforce(short_corridor(), updates=3, learning_rate=1e4, **settings)
    assert [row["exact_objective"] for row in run.metrics] == [pytest.approx(-12), None, None]

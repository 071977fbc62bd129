import json
from functools import partial

import gymnasium as gym
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete
from hypothesis import given
from hypothesis import strategies as st

import surefoot
from surefoot.collectors.episodes import EpisodeTracker
from surefoot.collectors.trajectory import Trajectory
from surefoot.math import trees
from surefoot.training.loop import TrainingLoop
from surefoot.training.metrics import Metrics
from tests.toy_envs import Constant, Counting, Faulty, JaxCounting, JaxIdentity, same_weights

SMALL = {"num_envs": 2, "rollout_steps": 16, "eval_episodes": 0}


@pytest.mark.parametrize("env", ["CartPole-v1", JaxIdentity(Box(-1, 1, (2,)))], ids=["host", "jax"])
def test_the_seed_decides_the_weights(env):
    first, again, other = (surefoot.train(env, steps=320, seed=n, **SMALL) for n in (1, 1, 2))
    assert same_weights(first.policy, again.policy)
    assert not same_weights(first.policy, other.policy)


@pytest.mark.parametrize(
    ("env", "algo"), [(Counting, "auto"), (JaxCounting, "ppo"), (Counting, "reinforce")]
)
def test_compilations_do_not_grow_with_updates(env, algo, caplog):
    def compilations(updates):
        jax.clear_caches()
        caplog.clear()
        with jax.log_compiles():
            surefoot.train(env, algo=algo, steps=32 * updates + 6, **SMALL)
        return sum("Finished XLA compilation" in record.message for record in caplog.records)

    assert 0 < compilations(30) <= compilations(1) < 12


@pytest.mark.parametrize("steps", [1, 100, 1001])
@pytest.mark.parametrize("algo", ["auto", "reinforce"])
def test_at_most_one_step_per_env_over_the_budget(steps, algo):
    env = partial(Counting, terminate_at=30)
    run = surefoot.train(env, algo=algo, steps=steps, num_envs=8, rollout_steps=64, eval_episodes=0)
    assert steps <= run.steps == run.metrics[-1]["step"] < steps + 8


def test_the_horizon_shortens_once_an_episode_has_terminated():
    env = partial(Counting, terminate_at=40)
    run = surefoot.train(env, steps=1_000_000, callback=lambda row: row["update"] == 4, **SMALL)
    gammas = [row["gamma"] for row in run.metrics]
    assert gammas == pytest.approx([0.999, 0.999, 1 - 1 / 300, 1 - 1 / 300])


def test_counters_pass_two_to_the_31():
    tracker = EpisodeTracker(1)
    tracker.steps = 2**31 - 1
    yes, no = np.ones((3, 1), bool), np.zeros((3, 1), bool)
    rows = Trajectory(0, 0, 1.0 * yes, 0, yes, no, no, yes, {})
    assert [episode.step for episode in tracker.add(rows)] == [2**31, 2**31 + 1, 2**31 + 2]


@given(st.integers(0, 1000), st.integers(1, 12))
def test_episodes_are_those_of_a_plain_loop(seed, length):
    rng = np.random.default_rng(seed)
    reward, logged = rng.integers(9, size=(2, 12, 3)).astype(float)
    ended, no = rng.random((12, 3)) < 0.3, np.zeros((12, 3), bool)
    logged[logged < 6] = np.nan
    expected, sums, ages, last = [], [0] * 3, [0] * 3, [{}] * 3
    totals = np.zeros(3)
    for time, copy in np.ndindex(12, 3):
        sums[copy], ages[copy] = sums[copy] + reward[time, copy], ages[copy] + 1
        last[copy] = last[copy] if np.isnan(logged[time, copy]) else {"x": logged[time, copy]}
        totals[copy] += np.nan_to_num(logged[time, copy])
        if ended[time, copy]:
            info = last[copy], {"x": totals[copy]}
            expected.append((copy, 3 * time + 3, sums[copy], ages[copy], False, *info))
            sums[copy], ages[copy], last[copy], totals[copy] = 0, 0, {}, 0
    rows, tracker = (
        Trajectory((), no, reward, (), ended, no, no, ~no, {"x": logged}),
        EpisodeTracker(3),
    )
    pieces = (trees.take(rows, slice(at, at + length)) for at in range(0, 12, length))
    assert [episode for piece in pieces for episode in tracker.add(piece)] == expected


def test_metrics_follow_episodes_across_rollouts(tmp_path):
    env = partial(Counting, terminate_at=20)
    run = surefoot.train(env, steps=96, log_info=["age"], out=tmp_path, **SMALL)
    assert [row["episode_return"] for row in run.metrics] == [None, 210, 210]
    assert [row["info/age"] for row in run.metrics] == [None, 20, 20]
    assert run.metrics[0]["info_per_step/age"] == 8.5
    lines = (tmp_path / "episodes.jsonl").read_text().splitlines()
    assert json.loads(lines[-1]) == {
        "step": 80,
        "copy": 1,
        "return": 210,
        "length": 20,
        "info/age": 20,
    }


def test_a_callback_sees_each_row_with_its_policy_and_only_true_stops():
    seen = []

    def callback(row):
        seen.append(row)
        return row["update"] == 3 or 1

    run = surefoot.train(Counting, steps=320, callback=callback, **SMALL)
    assert seen == run.metrics
    assert len(seen) == 3
    assert same_weights(seen[-1].policy, run.last_policy)


def test_a_target_return_stops_the_run_once_ten_episodes_have_met_it():
    train = partial(surefoot.train, partial(Counting, terminate_at=8), steps=320, **SMALL)
    assert [train(target_return=target).steps for target in (36, 37)] == [96, 320]


def test_a_budget_in_minutes_paces_the_schedules(monkeypatch):
    monkeypatch.setattr(Metrics, "seconds", property(lambda metrics: 6.0 * metrics.updates + 1e-6))
    run = surefoot.train(Counting, minutes=0.5, step_rule="kl", **SMALL)
    budgets = [row["kl_budget"] for row in run.metrics]
    assert budgets == pytest.approx([0.06, 0.048, 0.036, 0.024, 0.012])


def test_a_logged_key_that_never_appears_is_pointed_out():
    with pytest.warns(UserWarning, match="never had 'agee'"):
        surefoot.train(Counting, steps=32, log_info="agee", **SMALL)


@pytest.mark.parametrize("algo", ["kfac", "ppo"])
def test_given_steps_are_obeyed(algo):
    train = partial(surefoot.train, "CartPole-v1", algo=algo, steps=10_000, eval_episodes=0)
    rates = [row["step_size"] for row in train(learning_rate=0.003).metrics]
    assert rates == pytest.approx([0.003] * len(rates))
    kls = [row["kl"] for row in train(target_kl=0.002).metrics]
    assert np.median(kls[10:]) == pytest.approx(0.002, rel=0.3)


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (lambda obs, reward, *rest: (obs, np.nan, *rest), "copy 1 .* reward at its step 40"),
        (lambda obs, *rest: (obs + np.inf, *rest), "copy 1 .* observation at its step 40"),
    ],
)
def test_a_non_finite_value_stops_the_run_before_the_update(fault, message, tmp_path):
    copies = iter([Counting(), Faulty(Counting(), 40, fault)])
    with pytest.raises(surefoot.NonFiniteError, match=message):
        surefoot.train(lambda: next(copies), steps=320, out=tmp_path, **SMALL)
    assert len((tmp_path / "metrics.jsonl").read_text().splitlines()) == 2
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(surefoot.load(tmp_path)))


def test_a_non_finite_value_in_a_jax_env_stops_the_run():
    class Exploding(JaxCounting):
        def step(self, key, state, action):
            obs, state, reward, *rest = super().step(key, state, action)
            return obs, state, jnp.where(reward == 20, jnp.inf, reward), *rest

    with pytest.raises(surefoot.NonFiniteError, match=r"copy 0 .* reward at its step 20"):
        surefoot.train(Exploding(), steps=320, **SMALL)


def test_the_envs_own_error_comes_through_and_the_policy_is_kept(tmp_path):
    with pytest.raises(ZeroDivisionError):
        surefoot.train(lambda: Faulty(Counting(), 40, lambda *_: 1 / 0), out=tmp_path, **SMALL)
    assert surefoot.load(tmp_path).act(np.zeros(2)) in (0, 1)


def test_a_run_that_fails_at_once_leaves_its_name_free(tmp_path):
    with pytest.raises(ZeroDivisionError):
        surefoot.train(lambda: Faulty(Counting(), 1, lambda *_: 1 / 0), out=tmp_path, **SMALL)
    assert surefoot.train(Counting, steps=32, out=tmp_path, **SMALL).path == tmp_path


def test_other_dtypes_train_as_their_float32_twin():
    def twin(dtype, as_reward):
        env = gym.wrappers.TransformReward(Counting(terminate_at=2), as_reward)
        space = Box(0, 1, (2,), dtype)
        return gym.wrappers.TransformObservation(env, lambda obs: (obs > 0.5).astype(dtype), space)

    def trained(*how):
        return surefoot.train(partial(twin, *how), steps=96, **SMALL).policy

    expected = trained(np.float32, float)
    for how in [(np.float64, np.float32), (np.uint8, np.atleast_1d), (bool, np.int64)]:
        assert same_weights(trained(*how), expected)


@pytest.mark.parametrize(
    ("spaces", "settings"),
    [
        ((Discrete(1), Discrete(1)), {}),
        ((Box(0, 1, ()), Box(-1, 1, ())), {"algo": "ppo", "minibatches": 32}),
        ((Box(0, 255, (30, 30), np.uint8), Box(0, np.inf, (2, 3), np.float64)), {}),
    ],
)
def test_degenerate_inputs_keep_every_update_finite(spaces, settings):
    run = surefoot.train(partial(Constant, *spaces), steps=160, **SMALL, **settings)
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves((run.policy, run.critic)))
    assert all(row["kl"] is not None for row in run.metrics)


def test_an_instance_is_trained_on_and_left_open():
    env = Counting(terminate_at=3)
    env.close = pytest.fail
    assert surefoot.train(env, steps=64).evaluation.mean == 6


def test_float64_mode_is_left_alone_and_does_no_harm():
    with jax.enable_x64():
        run = surefoot.train(JaxIdentity(Box(-1, 1, (2,))), steps=64, **SMALL)
        assert run.policy.act(np.zeros(2)).dtype == np.float32
        assert jnp.zeros(1).dtype == np.float64


def test_an_update_that_was_started_ahead_changes_no_row_and_is_dropped_at_a_stop(monkeypatch):
    def train():
        stop = {"callback": lambda row: row["update"] == 7}
        run = surefoot.train(JaxIdentity(Box(-1, 1, (2,))), steps=320, **SMALL, **stop)
        return run, [row | {"seconds": None} for row in run.metrics]

    ahead, rows = train()
    monkeypatch.setattr(TrainingLoop, "_start_ahead", lambda _: None)
    in_turn, expected = train()
    assert rows == expected
    assert ahead.steps == 7 * 32
    assert same_weights(ahead.last_policy, in_turn.last_policy)

"""Runs that have a replay, and when `auto` chooses one."""

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete

import surefoot
from benchmarks.kills import differences
from surefoot.algorithms import NAC, Replay
from surefoot.envs.loading import open_env
from surefoot.settings import Settings, validated
from surefoot.training.plan import Plan
from tests.toy_envs import Constant, Counting, JaxIdentity, same_weights
from tests.training.test_any_env import SMALL


class State(NamedTuple):
    policy: surefoot.Policy


@dataclass(frozen=True)
class Reading:
    """Learns nothing, and logs what it was given."""

    replay: Replay = Replay(32, 3, max_bytes=8000)

    def init(self, policy, example, rng):
        return State(policy)

    def update(self, state, trajectory, progress, replayed):
        ages = replayed.reward
        return state, {"oldest": ages.min(), "newest": ages.max(), "mean_age": ages.mean()}


train = partial(surefoot.train, Counting, algo=Reading(), steps=1600, **SMALL)
resume = partial(surefoot.resume, env=Counting, algo=Reading())


def written(folder):
    return {path.name: path.stat().st_mtime_ns for path in folder.glob("replay-*")}


def test_the_replay_is_bounded_and_each_block_is_written_once(tmp_path):
    whole = train(out=tmp_path / "whole")
    assert all(row["newest"] <= row["step"] / 2 for row in whole.metrics)
    # A row of two envs takes 60 bytes.
    assert 800 - 8000 / 60 <= whole.metrics[-1]["oldest"] < 700

    broken = tmp_path / "broken"
    train(out=broken, callback=lambda row: row["update"] == 20)
    before = written(broken)
    resume(broken, callback=lambda row: True)
    after = written(broken)
    assert before.items() < after.items()
    assert not differences(whole.path, resume(broken).path)
    assert not {name for name in before if name not in after} & written(broken).keys()
    assert len(written(broken)) <= 2 * 8


def test_a_run_goes_on_without_a_damaged_part_of_its_replay(tmp_path):
    train(out=tmp_path, callback=lambda row: row["update"] == 20)
    (tmp_path / "replay-288.safetensors").write_bytes(b"damaged")
    assert surefoot.load(tmp_path).act(np.zeros(2)) == 0
    with pytest.warns(UserWarning, match="replay-288.*goes on without"):
        run = resume(tmp_path)
    assert run.steps == 1600
    assert run.metrics[20]["oldest"] > 304


def test_seeds_and_fine_tuning(tmp_path):
    env, options = JaxIdentity(Box(-1, 1, (2,))), SMALL | {"algo": "nac", "steps": 320}
    seeds = surefoot.train(env, seeds=2, out=tmp_path, **options)
    first, second = seeds.runs
    assert not same_weights(first.policy, second.policy)
    tuned = surefoot.train(env, start_from=first.path, callback=lambda row: True, **options)
    assert not tuned.metrics[0]["skipped"]  # it has the critic too
    assert (
        surefoot.train(env, start_from=first.path, updates=1, **SMALL).policy.activation
        == "rms_relu"
    )


def plan_for(env="Pendulum-v1", **settings):
    return Plan.of(open_env(env), validated(Settings, settings))


@pytest.mark.parametrize(
    ("settings", "chosen"),
    [
        ({}, "nac"),
        ({"gamma": 0.9, "hidden": (32,), "target_kl": 0.01}, "nac"),
        ({"steps": "5M", "replay_ratio": 2}, "nac"),
        ({"steps": "5M"}, "kfac"),
        ({"minutes": 5}, "kfac"),
        ({"epochs": 2}, "kfac"),
        ({"entropy_coef": 0.1}, "kfac"),
        ({"memory": True}, "kfac"),
        ({"rollout_steps": 2048}, "kfac"),
        ({"env": partial(Constant, action_space=Discrete(5000))}, "kfac"),
    ],
)
def test_what_auto_chooses(settings, chosen):
    assert plan_for(**settings).settings.algo == chosen


@pytest.mark.parametrize("steps", [777, 15_000, 300_001, 10**7])
def test_a_resumed_run_plans_the_same_replay(steps):
    first = plan_for(algo="nac", steps=steps)
    assert Plan.of(open_env("Pendulum-v1"), first.settings).algorithm == first.algorithm


def test_the_effort_falls_with_the_budget_and_one_that_cannot_fit_is_refused():
    ratios = [plan_for(algo=NAC(), steps=steps).settings.replay_ratio for steps in ("200k", "5M")]
    assert ratios == [24, 5]
    with pytest.raises(surefoot.SettingError, match="fit in memory"):
        plan_for(replay_ratio=1000, rollout_steps=1000)
    with pytest.raises(surefoot.SettingError, match="replay_ratio would have no effect on ppo"):
        plan_for(algo="ppo", replay_ratio=8)

"""Sizes follow the job. benchmarks/memory.py measures what they take."""

from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete

import surefoot
from surefoot._runtime.runtime import Runtime
from surefoot._runtime.seed_scheduler import schedule_seeds
from surefoot.envs.loading import open_env
from surefoot.evaluation import measuring
from surefoot.training.plan import Plan
from tests.toy_envs import Constant, Counting, JaxCounting


@pytest.mark.parametrize(
    ("seen", "acted", "batch"),
    [
        (Box(0, 1, (4,)), Discrete(2), 864),
        (Box(0, 1, (4,)), Discrete(100_000), 80),
        (Box(0, 1, (100_000,)), Discrete(2), 80),
        (Box(0, 255, (720, 1280, 3), np.uint8), Discrete(2), 16),
    ],
    ids=str,
)
def test_the_default_batch_shrinks_as_the_spaces_grow(seen, acted, batch):
    settings = surefoot.Settings(algo="kfac")
    rollout = Plan.of(open_env(partial(Constant, seen, acted)), settings).rollout
    assert rollout.num_envs * rollout.length == pytest.approx(batch, rel=0.03)


def test_an_image_that_no_convolution_shrinks_is_refused():
    source = open_env(partial(Constant, Box(0, 255, (16, 2**18), np.uint8)))
    with pytest.raises(surefoot.SpaceError, match="over the limit of 32,768"):
        Plan.of(source, surefoot.Settings())


def test_many_seeds_take_turns():
    settings = surefoot.Settings(seeds=400)
    with schedule_seeds(Runtime(), open_env(JaxCounting()), settings, None) as schedule:
        assert 3 * schedule.at_once < 400


def test_seeds_that_take_turns_all_finish(monkeypatch):
    monkeypatch.setattr("surefoot._runtime.seed_scheduler._MAX_CPU_GROUP", 2)
    settings = {"steps": 64, "num_envs": 2, "rollout_steps": 16, "eval_episodes": 0}
    seeds = surefoot.train(JaxCounting(5), seeds=5, **settings)
    assert [(run.settings.seed, run.steps) for run in seeds.runs] == [(n, 64) for n in range(5)]


@pytest.mark.parametrize(
    ("limit", "ends_at", "episodes", "length"),
    [(10, 0, 20, 10), (50, 0, 4, 50), (10**6, 0, 2, 100), (10**6, 7, 20, 7)],
)
def test_a_runs_own_evaluation_costs_no_more_than_a_run(
    limit, ends_at, episodes, length, monkeypatch
):
    monkeypatch.setattr(measuring, "STEP_CAP", 10)  # and so a budget of 200 steps
    env = lambda: gym.wrappers.TimeLimit(Counting(terminate_at=ends_at), limit)  # noqa: E731
    found = surefoot.train(env, steps=64).evaluation
    assert (found.episodes, found.mean_length) == (episodes, length)
    assert found.capped == (2 if length == 100 else 0)

import json
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete

import surefoot
from benchmarks.kills import differences
from surefoot.algorithms import Replay
from tests.toy_envs import Counting, JaxIdentity, identity, same_weights
from tests.training.test_any_env import SMALL


class Room(gym.Env):
    """A heater with a generous range should hold 21 degrees."""

    observation_space, action_space = Box(-np.inf, np.inf, (1,)), Box(0, 50, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.degrees, self.time = self.np_random.uniform(17, 23, 1), 0
        return self.degrees, {}

    def step(self, action):
        self.degrees = self.degrees + 0.5 * (action - 2) + self.np_random.normal(0, 0.1)
        self.time += 1
        return self.degrees, -abs(self.degrees[0] - 21), False, self.time == 50, {}


def thermostat(obs):
    return np.clip(2 + 0.5 * (21 - obs), 0, 50)


def repeat(obs):
    return obs


@pytest.mark.parametrize(("algo", "start"), [("auto", "start_from"), ("ppo", "demonstrations")])
def test_a_run_never_falls_far_below_the_rule_and_ends_above_it(algo, start):
    given = thermostat if start == "start_from" else surefoot.rollout(thermostat, Room, episodes=20)
    policies, rule = [], surefoot.evaluate(thermostat, Room).mean
    run = surefoot.train(
        Room,
        algo=algo,
        steps=12_000,
        callback=lambda r: policies.append(r.policy),
        **{start: given},
    )
    assert run.settings.algo == ("nac" if algo == "auto" else algo)
    assert same_weights(policies[0].actor, policies[2].actor)  # while the critic is fitted
    assert min(surefoot.evaluate(each, Room).mean for each in policies[::10]) > 1.5 * rule
    assert run.evaluation.mean > rule
    assert run.steps == 12_000
    assert (run.metrics[0]["step"] > 1200) == (start == "start_from")
    assert run.metrics[0]["eval_return"] is not None


def test_choices_are_cloned_with_some_chance_of_the_others():
    run = surefoot.train(
        JaxIdentity(Discrete(4)), start_from=repeat, steps=2000, callback=lambda _: True
    )
    assert run.evaluation.mean == 10
    sampled = run.policy.act(np.zeros(2000, int), deterministic=False, seed=0)
    assert (sampled == 0).mean() == pytest.approx(0.925, abs=0.03)


def test_a_memory_is_cloned():
    class Recalling(Counting):
        def reset(self, **given):
            self.tag = super().reset(**given)[0][0] > 0.5
            return np.float32([self.tag, 0]), {}

        def step(self, action):
            _, age, *rest = super().step(action)
            return np.float32([0, age]), float(action == self.tag), *rest

    def recall(obs):
        recall.tag = recall.tag if obs[1] else int(obs[0])
        return recall.tag

    options = {"memory": True, "lstm_size": 8, "steps": 2000, "callback": lambda _: True}
    assert surefoot.train(partial(Recalling, 3), start_from=recall, **options).evaluation.mean == 3


class _State(NamedTuple):
    policy: Any


@dataclass(frozen=True)
class Replaying:
    replay = Replay(segments=64)

    def init(self, policy, example, rng):
        return _State(policy)

    def update(self, state, trajectory, progress, replayed):
        is_logged = replayed.valid & (replayed.reward > 50)
        moved = replayed.next_obs[0][..., 1] - replayed.obs[0][..., 1]
        return state, {"logged": is_logged.mean(), "miss": (is_logged * (moved - 1) ** 2).sum()}


def test_logs_join_the_replay_with_their_true_successors():
    env = partial(Counting, truncate_at=5)
    rows = [row | {"reward": 100} for row in surefoot.rollout(lambda _: 1, env, episodes=20)]
    (row,) = surefoot.train(env, algo=Replaying(), demonstrations=rows, updates=1, **SMALL).metrics
    assert row["logged"] == pytest.approx(80 / 132, abs=0.15)
    assert row["miss"] == 0


def test_a_run_that_broke_in_its_warm_up_resumes_exactly_without_the_rule(tmp_path):
    env = partial(identity, Discrete(3))
    train = partial(surefoot.train, env, start_from=repeat, algo="nac", steps=1000, **SMALL)
    whole = train(out=tmp_path / "whole")
    train(out=tmp_path / "broken", callback=lambda row: row["update"] == 2)
    assert not differences(whole.path, surefoot.resume(tmp_path / "broken", env=env).path)
    recorded = json.loads((tmp_path / "broken/config.json").read_text())["settings"]
    assert recorded["start_from"] == {"python_object": "repeat"}


def test_a_run_or_a_policy_keeps_its_kind_of_network_through_a_resume(tmp_path):
    env = partial(identity, Discrete(3))
    first = surefoot.train(env, algo="nac", steps=320, **SMALL)
    train = partial(surefoot.train, env, algo="ppo", steps=1000, **SMALL)
    whole = train(start_from=first)
    train(start_from=first.policy, out=tmp_path, callback=lambda row: True)
    assert same_weights(surefoot.load(tmp_path).actor, first.policy.actor)
    resumed = surefoot.resume(tmp_path, env=env)
    assert resumed.policy.activation == "rms_relu"
    assert same_weights(resumed.policy, whole.policy)


def test_mistakes_are_named_before_anything_is_written(tmp_path):
    trained = surefoot.train(Room, updates=1, **SMALL)
    for given, message in [
        ({"start_from": 3}, "a function, a Run"),
        ({"start_from": lambda _: [60]}, "not in Box"),
        ({"demonstrations": 3}, "must be rows"),
        ({"demonstrations": "missing.csv"}, "no file"),
        ({"start_from": trained, "demonstrations": []}, "needs no cloning"),
    ]:
        with pytest.raises(surefoot.SurefootError, match=message):
            surefoot.train(Room, out=tmp_path / "run", **given)
    assert not (tmp_path / "run").exists()

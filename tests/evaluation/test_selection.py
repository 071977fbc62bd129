from contextlib import closing
from dataclasses import replace
from functools import partial

import numpy as np
import onnxruntime
import pytest
from gymnasium.spaces import Box, Discrete
from gymnasium.wrappers import TimeLimit

import surefoot
from surefoot._runtime.runtime import Runtime
from surefoot.envs.loading import open_env
from surefoot.evaluation.player import Player
from surefoot.evaluation.selection import Candidate, Choice, Contest, choose
from surefoot.settings import EvaluationSettings
from surefoot.tabular import short_corridor
from tests.toy_envs import Counting, Identity, identity, new_policy, same_weights

SIZES = {"algo": "kfac", "steps": 4096, "num_envs": 4, "rollout_steps": 64}


def always(action):
    policy = new_policy(Counting.observation_space, Counting.action_space)
    network = policy.actor.network
    layer = replace(network.layers[0], bias=np.float32([0, 2 * action - 1]))
    return replace(policy, actor=replace(policy.actor, network=replace(network, layers=(layer,))))


class Bandit(Counting):
    """The first arm pays nothing."""

    def __init__(self, pay):
        super().__init__()
        self.pay = pay

    def step(self, action):
        return self.obs, action * self.pay(self.np_random), True, False, {}


def share_replaced(pay, is_start=False):
    last, rival = Choice(always(0), 9), Candidate(always(1), 3, 0, is_start=is_start)
    source = open_env(partial(Bandit, pay))
    with closing(Player(source, last.policy, EvaluationSettings(), Runtime())) as player:
        contests = (Contest(last, [rival], None, 0.02, seed, 0) for seed in range(100))
        return np.mean([choose(player, each).step == 3 for each in contests])


def test_only_a_clearly_better_policy_replaces_the_last():
    assert share_replaced(lambda rng: rng.normal(1, 1)) > 0.9
    assert share_replaced(lambda rng: rng.normal(0, 1)) < 0.1
    assert share_replaced(lambda rng: 1e6 * (rng.random() < 0.03) - 1) == 0


def test_a_warm_start_that_is_ahead_is_not_dropped_for_a_few_unlucky_episodes():
    """The mean of 20 episodes shows a lead of 0.4 stds with a chance of 95%, and of 5 with 80%."""
    assert share_replaced(lambda rng: rng.normal(0.4, 1), is_start=True) > 0.9
    assert share_replaced(lambda rng: rng.normal(-1, 1), is_start=True) < 0.03


class Turncoat(Identity):
    """After 600 steps, it pays for the opposite."""

    steps = 0

    def step(self, action):
        self.steps += 1
        return super().step(action if self.steps < 600 else 1 - action)


def turncoat():
    return TimeLimit(Turncoat(Discrete(2)), 10)


def test_the_policy_that_evaluated_best_is_handed_back_everywhere(tmp_path):
    env = turncoat
    settings = SIZES | {"steps": 6144, "eval_env": partial(identity, Discrete(2)), "gamma": 0}
    run = surefoot.train(env, out=tmp_path, **settings)
    assert run.evaluation.mean == 10
    assert surefoot.evaluate(run.last_policy, settings["eval_env"]).mean < 6
    assert same_weights(surefoot.load(tmp_path), run.policy)
    assert same_weights(surefoot.load(tmp_path, last=True), run.last_policy)


def test_where_sampling_is_clearly_better_it_is_the_default(tmp_path, foreign_jax_code):
    run = surefoot.train(short_corridor(), steps=10_000, out=tmp_path / "run")
    assert run.evaluation.stochastic
    assert run.evaluation.mean > -25
    policy = surefoot.load(tmp_path / "run")
    assert not surefoot.load(tmp_path / "run", last=True).stochastic
    surefoot.export(policy, tmp_path / "policy.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "policy.onnx")
    obs = np.zeros(20_000, np.int32)
    (actions,) = session.run(None, {"obs": obs})
    assert 0.2 < policy.act(obs, seed=0).mean() < 0.8
    assert actions.mean() == pytest.approx(policy.act(obs, seed=0).mean(), abs=0.02)
    metadata = session.get_modelmeta().custom_metadata_map
    assert (metadata["run"], metadata["actions"], metadata["action_space"]) == (
        "run",
        "sampled",
        "Discrete(2)",
    )


class PaysForHigh(Counting):
    action_space = Box(2, 6, (1,))

    def step(self, action):
        return self.obs, float(action[0]), True, False, {}


def test_an_untrained_policy_is_compared_with_uniform_actions_and_the_best_constant():
    run = surefoot.train(
        PaysForHigh, learning_rate=1e-9, eval_episodes=2000, **SIZES | {"algo": "ppo"}
    )
    random, constant = run.comparisons["random"], run.comparisons["constant"]
    returns = np.subtract(4, random.differences)
    assert np.quantile(returns, [0.1, 0.5, 0.9]) == pytest.approx([2.4, 4, 5.6], abs=0.15)
    assert constant.second == pytest.approx(6)
    assert {"no-better-than-random", "no-better-than-constant"} & {f.code for f in run.findings}


def test_a_reference_plays_the_evaluations_episodes(tmp_path):
    env = partial(identity, Discrete(30))
    run = surefoot.train(env, steps=8, reference=lambda obs: obs, out=tmp_path)
    assert run.comparisons["reference"] == surefoot.compare(run.policy, lambda obs: obs, env)
    assert [each.code for each in run.findings] == ["below-reference"]
    assert surefoot.report(tmp_path)["findings"][0]["code"] == "below-reference"


def test_a_faulty_reference_is_found_before_training(tmp_path):
    with pytest.raises(surefoot.SpaceError):
        surefoot.train(Counting, reference=lambda _: 7, out=tmp_path / "run")
    assert not (tmp_path / "run").exists()

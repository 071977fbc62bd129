import inspect
from dataclasses import fields

import numpy as np
import pytest

import surefoot
from surefoot.algorithms import defaults
from surefoot.settings import Settings, TrainKeywords, validated
from tests.toy_envs import Counting


@pytest.mark.parametrize(
    "steps", [200_000, 2e5, np.int64(200_000), "200000", "200_000", "2e5", "200k", "200K", "0.2M"]
)
def test_steps_in_every_spelling(steps):
    assert validated(Settings, {"steps": steps}).steps == 200_000


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"gama": 0.9}, "Did you mean 'gamma'"),
        ({"algo": "pppo"}, "Did you mean 'ppo'"),
        ({"gamma": 1.5}, "gamma must be .* at most 1"),
        ({"gamma": float("nan")}, "gamma must be"),
        ({"learning_rate": 0}, "above 0"),
        ({"learning_rate": float("inf")}, "learning_rate must be"),
        ({"steps": "many"}, "such as 200000"),
        ({"steps": "1e999999999"}, "steps must be"),
        ({"steps": 0}, "steps must be"),
        ({"steps": 10.5}, "whole number"),
        ({"steps": True}, "whole number"),
        ({"seed": -1}, "seed must be"),
        ({"hidden": 64}, "hidden must be a list"),
        ({"hidden": (64, 0)}, "Each item of hidden"),
        ({"lstm_size": 8}, "lstm_size would have no effect"),
        ({"algo": 7}, "must have the methods init and update"),
        ({"clip_range": 0.1}, "clip_range would have no effect on auto"),
        ({"algo": "ppo", "learning_rate": 0.1, "target_kl": 0.1}, "target_kl would have no effect"),
        ({"algo": "trpo", "learning_rate": 0.1}, "learning_rate would have no effect"),
        ({"algo": "reinforce", "gae_lambda": 0.9}, "gae_lambda would have no effect"),
        ({"algo": "reinforce", "baseline": "none", "epochs": 2}, "epochs would have no effect"),
        ({"algo": "reinforce", "baseline": "leave-one-out", "num_envs": 1}, "2 or more"),
        ({"algo": "a2c", "beta": 1}, "beta would have no effect"),
        ({"algo": "a2c", "step_rule": "fixed"}, "needs a learning_rate"),
        ({"algo": "npg", "step_rule": "bound"}, "must be one of measured, kl, fixed"),
        ({"steps": 100, "updates": 3}, "steps would have no effect"),
        ({"num_envs": 2, "rollout_steps": 2, "minibatches": 50}, "more than the 16 steps"),
        ({"steps": "1e12", "num_envs": 60_000, "rollout_steps": 10**6}, "over the limit"),
    ],
)
def test_a_wrong_setting_is_named_and_nothing_is_written(settings, message, tmp_path):
    with pytest.raises(surefoot.SettingError, match=message):
        surefoot.train(Counting, out=tmp_path / "run", **settings)
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(("time_limit", "horizon"), [(50, 100), (400, 400), (None, 1000)])
def test_the_default_horizon_stops_at_the_time_limit(time_limit, horizon):
    assert defaults.gamma(10**6, terminates=False, time_limit=time_limit) == 1 - 1 / horizon


def test_editors_and_notebooks_see_every_setting():
    names = {each.name for each in fields(Settings)} | {"out"}
    assert TrainKeywords.__annotations__.keys() | {"seeds"} == names
    assert inspect.signature(surefoot.train).parameters.keys() == names | {"env"}

import json
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete

import surefoot
from benchmarks.kills import differences, killed_and_resumed
from surefoot.io import recorder
from tests.envs.test_sequences import JOBS
from tests.spaces import Sampling
from tests.toy_envs import Counting, JaxIdentity, identity, same_weights
from tests.training.test_any_env import EVERYTHING_DONE, EVERYTHING_SEEN, SMALL

CASES = {
    "host": ("CartPole-v1", {}),
    "in workers": ("Pendulum-v1", {"workers": 2}),
    "logging": (partial(Counting, terminate_at=20), {"log_info": "age"}),
    "jax": (JaxIdentity(Box(-1, 1, (2,))), {}),
    "everything": (
        partial(Sampling, EVERYTHING_SEEN, EVERYTHING_DONE),
        {"algo": "ppo", "memory": True},
    ),
    "replay": ("Pendulum-v1", {"algo": "nac"}),
    "sequences, critic_only and whole actions": (
        partial(Sampling, JOBS, Box(0, 9, (2,), np.int64)),
        {"algo": "nac", "critic_only": "time"},
    ),
    "exact": (surefoot.tabular.short_corridor(), {"algo": "reinforce"}),
}


@pytest.mark.parametrize(("env", "options"), CASES.values(), ids=CASES)
def test_a_broken_run_ends_as_an_unbroken_one(env, options, tmp_path):
    train = partial(surefoot.train, env, steps=330, **SMALL, **options)
    whole = train(out=tmp_path / "whole")
    train(out=tmp_path / "broken", callback=lambda row: row["update"] == 3)
    surefoot.resume(tmp_path / "broken", env=env, workers=0, callback=lambda row: True)
    resumed = surefoot.resume(tmp_path / "broken", env=env, workers=0)
    assert not differences(whole.path, resumed.path)
    assert same_weights(resumed.policy, whole.policy)
    assert [row["kl"] for row in resumed.metrics] == [row["kl"] for row in whole.metrics]
    assert len(list(resumed.path.glob("checkpoint-*"))) == 2


@pytest.mark.parametrize("num_envs", [1, 2])
def test_evaluations_and_an_auto_budget_resume_exactly(num_envs, tmp_path):
    env, sizes = partial(identity, Discrete(3)), {"num_envs": num_envs, "rollout_steps": 250}
    train = partial(surefoot.train, env, steps="auto", algo="kfac", eval_every=900, **sizes)
    whole = train(out=tmp_path / "whole")
    assert 10_000 < whole.steps < 40_000
    train(out=tmp_path / "broken", callback=lambda row: row["step"] > 5000)
    surefoot.resume(tmp_path / "broken", env=env, callback=lambda r: r["step"] > whole.steps - 999)
    assert not differences(whole.path, surefoot.resume(tmp_path / "broken", env=env).path)


def test_sigkill_at_any_moment_loses_nothing(tmp_path):
    whole = surefoot.train("CartPole-v1", steps=2000, out=tmp_path / "whole")
    kills = killed_and_resumed(
        "CartPole-v1", 2000, tmp_path / "killed", 3, np.random.default_rng(0)
    )
    assert kills["inside a write"] > 0
    assert not differences(whole.path, tmp_path / "killed")


def test_rows_after_the_last_checkpoint_are_not_repeated(tmp_path):
    whole = surefoot.train("CartPole-v1", steps=330, out=tmp_path / "whole", **SMALL)
    broken = tmp_path / "broken"
    surefoot.train("CartPole-v1", steps=330, out=broken, callback=lambda _: True, **SMALL)
    for log in ("metrics.jsonl", "episodes.jsonl"):
        (broken / log).write_bytes((whole.path / log).read_bytes()[:-7])
    assert not differences(whole.path, surefoot.resume(broken).path)


class Unrepeatable(Counting):
    draws = np.random.default_rng(0)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.obs[0] = self.draws.random()
        return self.obs, {}


@pytest.mark.parametrize(
    "env",
    [
        partial(Unrepeatable, terminate_at=20),
        lambda: gym.vector.SyncVectorEnv([partial(Counting, terminate_at=20)] * 2),
    ],
    ids=["own randomness", "vector"],
)
def test_an_episode_that_cannot_be_replayed_is_started_anew_and_says_so(env, tmp_path):
    surefoot.train(env, steps=320, out=tmp_path, callback=lambda row: True, **SMALL)
    with pytest.warns(UserWarning, match="2 of 2 env copies could not be replayed"):
        run = surefoot.resume(tmp_path, env=env)
    assert {row["episode_return"] for row in run.metrics} == {None, 210}


def test_a_larger_budget_moves_schedules_to_where_it_would_have_them(tmp_path):
    stop = {"callback": lambda row: row["update"] == 2, "step_rule": "kl"}
    surefoot.train(Counting, steps=128, out=tmp_path, **SMALL, **stop)
    run = surefoot.resume(tmp_path, env=Counting, steps=192)
    expected = 0.06 * np.array([1, 3 / 4, 4 / 6, 3 / 6, 2 / 6, 1 / 6])
    assert [row["kl_budget"] for row in run.metrics] == pytest.approx(expected)
    assert json.loads((tmp_path / "config.json").read_text())["settings"]["steps"] == 192
    assert surefoot.resume(tmp_path, env=Counting).metrics == run.metrics
    for wrong, message in [({"steps": 100}, "already had 192"), ({"gamma": 0.5}, "start_from")]:
        with pytest.raises(surefoot.SettingError, match=message):
            surefoot.resume(tmp_path, env=Counting, **wrong)


def test_the_best_policy_is_the_one_that_earned_the_most(tmp_path):
    def env():
        steps = iter(range(1000))
        return gym.wrappers.TransformReward(
            Counting(terminate_at=2), lambda _: -abs(next(steps) - 56)
        )

    policies = []
    run = surefoot.train(
        env, steps=320, out=tmp_path, callback=lambda row: policies.append(row.policy), **SMALL
    )
    # The fourth rollout is the best, and the third update made its policy.
    assert same_weights(surefoot.load(tmp_path, best=True), policies[2])
    assert same_weights(run.best_policy, policies[2])


def test_fine_tuning_starts_from_the_policy_and_its_critic(tmp_path):
    env = partial(identity, Box(2, 4, (1,)))
    first = surefoot.train(env, algo="kfac", steps=16_000, gamma=0.5, out=tmp_path)
    tuned = surefoot.train(
        env, algo="kfac", steps=16_000, gamma=0.5, start_from=tmp_path, callback=lambda _: True
    )
    assert tuned.evaluation.mean > 9
    assert tuned.metrics[0]["explained_variance"] != 0
    assert tuned.value([3.0]) == pytest.approx(first.value([3.0]), rel=0.2)
    with pytest.raises(surefoot.SpaceError, match="observation space"):
        surefoot.train("CartPole-v1", start_from=tmp_path)
    with pytest.raises(surefoot.SettingError, match="Leave them out"):
        surefoot.train(env, start_from=tmp_path, hidden=[8])


def test_checkpoints_come_at_intervals_and_only_two_are_kept(tmp_path, monkeypatch):
    monkeypatch.setattr(recorder.Recorder, "is_due", True)
    surefoot.train(Counting, steps=320, out=tmp_path, **SMALL)
    assert sorted(path.stem[-2:] for path in tmp_path.glob("checkpoint-*")) == ["09", "10"]

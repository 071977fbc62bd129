"""What an algorithm of the user's gets with no more code, and the fields of the built-in ones."""

import json
import sys
from dataclasses import dataclass, replace
from functools import partial

import gymnasium as gym
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete

import surefoot
from benchmarks.kills import differences
from surefoot.algorithms import KFAC, NPG, PPO, Algorithm, auto, clipped_loss
from surefoot.cli.main import main
from tests.spaces import Sampling
from tests.toy_algorithm import Momentum
from tests.toy_envs import Counting, JaxIdentity, close_weights, identity, same_weights
from tests.training.test_any_env import EVERYTHING_DONE, EVERYTHING_SEEN, own_network

SMALL = {"num_envs": 2, "rollout_steps": 16, "steps": 160, "eval_episodes": 0}
JAX_ENV = JaxIdentity(Box(-1, 1, (2,)))
train = partial(surefoot.train, **SMALL)


def test_an_own_algorithm_learns_whatever_the_observations_units(tmp_path):
    def env():
        return gym.wrappers.TransformObservation(identity(Box(2, 4, (1,))), lambda o: o / 1e6, None)

    run = surefoot.train(env, algo=Momentum(), steps=30_000, out=tmp_path)
    assert run.evaluation.mean > 8.5
    assert [row["own_updates"] for row in run.metrics] == [row["update"] for row in run.metrics]
    assert min(row["kl"] for row in run.metrics) > 0
    assert run.summary()["algo"] == "Momentum"
    (method,) = surefoot.report(tmp_path, out=tmp_path / "page.html")["methods"]
    assert method["method"].endswith("Momentum")


@pytest.mark.parametrize(
    ("env", "options"),
    [
        (JAX_ENV, {}),
        (partial(Sampling, EVERYTHING_SEEN, EVERYTHING_DONE), {"memory": True, "workers": 2}),
        (surefoot.tabular.short_corridor(), {}),
    ],
    ids=["jax", "everything in workers", "finite"],
)
def test_an_own_algorithm_resumes_exactly(env, options, tmp_path):
    start = partial(train, env, algo=Momentum(), **options)
    whole = start(out=tmp_path / "whole")
    broken = start(out=tmp_path / "broken", callback=lambda row: row["update"] == 2).path
    with pytest.raises(surefoot.SettingError, match="give it again: --algo"):
        surefoot.resume(broken, env=env)
    surefoot.resume(broken, env=env, algo=Momentum(), workers=0)
    assert not differences(whole.path, broken)


@pytest.mark.parametrize("env", [JAX_ENV, "Pendulum-v1"], ids=["vectorized", "in workers"])
def test_an_own_algorithm_gets_seeds(env):
    seeds = train(env, algo=Momentum(), seeds=2)
    assert close_weights(seeds.runs[1].policy, train(env, algo=Momentum(), seed=1).policy)


def test_the_command_line_takes_an_algorithm_from_a_file(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mine.py").write_text(
        "from surefoot.algorithms import KFAC\nmine = KFAC(damping=1)"
    )
    path = list(sys.path)
    small = ["--num-envs", "2", "--rollout-steps", "16", "--steps", "160", "--out", "run"]
    main(["train", "Pendulum-v1", "--algo", "mine.py:mine", *small])
    assert "Training mine.py:mine on" in capsys.readouterr().out
    assert same_weights(surefoot.load("run"), train("Pendulum-v1", algo=KFAC(damping=1)).policy)
    assert sys.path == path


def test_a_later_run_sees_a_change_to_the_algorithm():
    algorithm = Momentum()
    train(JAX_ENV, algo=algorithm)
    algorithm.rate = 0.0
    assert all(row["skipped"] for row in train(JAX_ENV, algo=algorithm).metrics)


def test_a_step_that_is_not_finite_is_skipped():
    algorithm = Momentum()
    algorithm.rate = np.nan
    run = train(JAX_ENV, algo=algorithm)
    assert all(row["skipped"] for row in run.metrics)
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(run.policy))


@dataclass(frozen=True)
class Negating:
    """Wraps a built-in algorithm, whose stages then run in turn."""

    inner: Algorithm

    def configure(self, task):
        return replace(self, inner=self.inner.configure(task))

    def init(self, policy, example, rng):
        return self.inner.init(policy, example, rng)

    def update(self, state, trajectory, progress):
        return self.inner.update(state, trajectory._replace(reward=-trajectory.reward), progress)


def test_a_built_in_algorithm_can_be_wrapped():
    def negated():
        return gym.wrappers.TransformReward(gym.make("Pendulum-v1"), lambda reward: -reward)

    wrapped, direct = train(negated, algo=Negating(PPO())), train("Pendulum-v1", algo="ppo")
    assert close_weights((wrapped.policy, wrapped.critic), (direct.policy, direct.critic))


def test_a_field_is_the_setting_of_its_name():
    by_field = train(JAX_ENV, algo=PPO(epochs=2, gamma=0.9))
    assert same_weights(by_field.policy, train(JAX_ENV, algo="ppo", epochs=2, gamma=0.9).policy)
    assert (by_field.settings.epochs, by_field.settings.clip_range) == (2, 0.2)


def test_ppo_descends_the_loss_that_it_is_given():
    def reversed_loss(ratio, advantage):
        return clipped_loss(ratio, -advantage, 0.2)

    run = surefoot.train(JaxIdentity(Discrete(3)), algo=PPO(loss=reversed_loss), steps=4000)
    assert surefoot.evaluate(run.last_policy, JaxIdentity(Discrete(3))).mean == 0
    assert run.settings.clip_range is None


def test_constants_are_fields(tmp_path):
    usual = train(JAX_ENV, algo="kfac")
    assert same_weights(train(JAX_ENV, algo=KFAC(damping=0.03)).policy, usual.policy)
    assert not same_weights(
        train(JAX_ENV, algo=KFAC(critic_learning_rate=0.1)).critic, usual.critic
    )
    train(JAX_ENV, memory=True, lstm_size=5, out=tmp_path)
    assert surefoot.load(tmp_path).step(np.zeros(2))[1].shape == (10,)


def test_auto_records_its_choice(tmp_path):
    assert train(JAX_ENV, out=tmp_path).summary()["algo"] == "kfac"
    assert json.loads((tmp_path / "config.json").read_text())["settings"]["algo"] == "kfac"
    own = partial(train, partial(identity, Discrete(3)), actor=own_network())
    assert own().settings.algo == "npg"
    assert same_weights(own(algo="kfac").policy, own(algo="npg").policy)
    assert all(isinstance(kind(), Algorithm) for kind in auto.BY_NAME.values())


def test_a_resumed_run_keeps_its_algorithm(tmp_path):
    train(JAX_ENV, algo=KFAC(damping=0.03), out=tmp_path)
    for other, message in [(KFAC(damping=1), "damping was 0.03"), (NPG(), "name was 'KFAC'")]:
        with pytest.raises(surefoot.SettingError, match=message):
            surefoot.resume(tmp_path, env=JAX_ENV, algo=other)


def returning(**methods):
    return type("Broken", (Momentum,), methods)()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"algo": Momentum(), "gamma": 0.9}, "gamma would have no effect on Momentum"),
        ({"algo": PPO(epochs=2), "epochs": 3}, "Give one value"),
        ({"algo": PPO(epochs=0)}, "epochs must be"),
        ({"algo": KFAC(damping=-1)}, "damping must be"),
        ({"algo": KFAC(beta=1)}, "beta would have no effect"),
        ({"algo": PPO(loss=lambda ratio, advantage: ratio), "clip_range": 0.1}, "no effect"),
        ({"algo": PPO(loss=lambda ratio, advantage: ratio.mean())}, "one number for each step"),
        ({"algo": returning(init=lambda _, policy, *__: {"policy": policy})}, "a field `policy`"),
        ({"algo": returning(update=lambda _, s, *__: (s._replace(key=None), {}))}, "structure"),
        ({"algo": returning(update=lambda _, s, *__: (s, {"x": jnp.ones(2)}))}, "must be a scalar"),
        ({"algo": returning(update=lambda _, s, *__: (s, {"step": 1.0}))}, "cannot be named"),
    ],
)
def test_a_mistake_is_named_and_leaves_nothing(settings, message, tmp_path):
    with pytest.raises(surefoot.SettingError, match=message):
        train(Counting, out=tmp_path, **settings)
    assert {path.name for path in tmp_path.iterdir()} <= {"lock"}

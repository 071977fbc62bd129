"""The env that is trained and evaluated is the one that the user gave."""

import sys
from functools import partial

import gymnasium as gym
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv
from gymnasium.wrappers import NormalizeObservation, NormalizeReward, TimeLimit, vector

import surefoot
from surefoot.envs.loading import open_env
from surefoot.io.config import repeat_settings
from tests.collectors.test_collectors import rollouts_of
from tests.toy_envs import Constant, Counting, Faulty, JaxConstant, JaxCounting, new_policy

SMALL = {"steps": 64, "num_envs": 2, "rollout_steps": 16, "eval_episodes": 2}
COUNTER = new_policy(Counting.observation_space, Counting.action_space)
IMAGE = Box(0, 255, (16, 16), np.uint8)


@pytest.mark.usefixtures("foreign_jax_code")
@pytest.mark.parametrize("how", ["wrapper", "subclass", "legacy"])
def test_gymnax_wrappers_and_subclasses_are_run_and_keep_the_final_observation(how):
    from gymnax.wrappers.compat import LegacyStepAPIWrapper
    from gymnax.wrappers.purerl import GymnaxWrapper, LogWrapper

    from tests.foreign_envs import gymnax_counting

    def negated(obs, state, reward, *rest):
        return 2 * obs, state, -reward, *rest

    class Negated(GymnaxWrapper):
        def step(self, *arguments):
            return negated(*self._env.step(*arguments))

    env, params = gymnax_counting(truncate_at=3)

    class Subclass(type(env)):
        def step(self, *arguments):
            return negated(*super().step(*arguments))

    env = Subclass() if how == "subclass" else LogWrapper(Negated(env))
    (rows,) = rollouts_of((LegacyStepAPIWrapper(env) if how == "legacy" else env, params))
    assert rows.reward[:, 0].tolist() == [-1, -2, -3] * 2
    assert rows.next_obs[:, 0, 1].tolist() == [2, 4, 6] * 2
    assert rows.truncated[:, 0].tolist() == [False, False, True] * 2
    assert not rows.terminated.any()


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("CartPole-v0", {}),
        ("Pendulum-v1", {"vectorization_mode": "sync"}),
        ("Pendulum-v1", {"vectorization_mode": "async", "vector_kwargs": {"context": "spawn"}}),
    ],
)
@pytest.mark.filterwarnings("ignore:.*is out of date")
def test_a_vector_envs_own_time_limit_holds(name, options):
    source = open_env(partial(gym.make_vec, name, 1, max_episode_steps=400, **options))
    source.close()
    assert source.spec.time_limit == 400


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("Pong", {}),
        ("Backgammon", {}),
        ("Pong", {"continuous": True}),
        ("Pong", {"frameskip": (2, 5)}),
    ],
)
def test_an_atari_limit_counts_the_agents_steps(name, options):
    source = open_env(f"ALE/{name}-v5", {"max_episode_steps": 20, **options})
    source.first.reset(seed=0)
    ends = [source.first.step(source.first.action_space.sample())[3] for _ in range(20)]
    assert ends == [False] * 19 + [True]
    assert source.spec.time_limit == 20


def test_ales_vector_env_must_not_clip_the_score_unasked():
    pytest.importorskip("ale_py")
    with pytest.raises(surefoot.EnvError, match="reward_clipping=False"):
        open_env(partial(gym.make_vec, "ALE/Pong-v5", 1))
    source = open_env(partial(gym.make_vec, "ALE/Pong-v5", 1, reward_clipping=False))
    assert source.spec.time_limit == 27_000


@pytest.mark.parametrize(
    "make",
    [
        lambda: TimeLimit(NormalizeObservation(Counting()), 5),
        lambda: NormalizeReward(Counting()),
        lambda: vector.NormalizeReward(SyncVectorEnv([Counting])),
        lambda: vector.NormalizeObservation(SyncVectorEnv([Counting])),
        lambda: SyncVectorEnv([lambda: NormalizeObservation(Counting())]),
    ],
)
def test_wrappers_that_keep_running_statistics_are_refused(make):
    with pytest.raises(surefoot.EnvError, match="Surefoot does its job"):
        open_env(make)


def test_frozen_statistics_are_a_plain_function():
    env = NormalizeObservation(Counting())
    env.update_running_mean = False
    assert open_env(env).first is env


class WithProperty(Counting):
    @property
    def action_masks(self):
        return np.arange(2) == self.turn % 2

    def reset(self, **options):
        self.turn = 0
        return super().reset(**options)

    def step(self, action):
        assert action == self.turn % 2
        self.turn += 1
        return super().step(action)


class WithAttribute(Counting):
    def reset(self, **options):
        self.action_masks = [True, False]
        return super().reset(**options)

    def step(self, action):
        assert self.action_masks[action]
        self.action_masks = self.action_masks[::-1]
        return super().step(action)


class JaxWithAttribute(JaxCounting):
    action_masks = (False, True)


@pytest.mark.parametrize("kind", [WithProperty, WithAttribute])
@pytest.mark.parametrize("is_vector", [False, True])
def test_masks_may_be_a_property_or_an_attribute(kind, is_vector):
    single = lambda: TimeLimit(kind(), 99)  # noqa: E731
    (rows,) = rollouts_of(partial(SyncVectorEnv, [single] * 2) if is_vector else single)
    assert rows.action[:, 0, 0].tolist() == [0, 1] * 3


def test_a_jax_envs_mask_may_be_a_constant():
    assert rollouts_of(JaxWithAttribute)[0].action.all()


@pytest.mark.parametrize(
    ("space", "field", "value", "message"),
    [
        (Box(0, 1, (2,)), 0, np.ones(1), r"shape \(1,\)"),
        (Box(0, 1, (2, 2)), 0, np.ones(2), r"shape \(2,\)"),
        (Box(0, 1, (2,)), 0, 1.0, r"shape \(\)"),
        (Box(0, 1, (2,)), 0, None, "observation None"),
        (Box(0, 1, (2,)), 0, [1, None], "None"),
        (Box(0, 1, (2,)), 0, ["1", "0"], "cannot hold"),
        (Box(0, 1, (2,)), 0, np.ones(2, complex), "cannot hold"),
        (Dict(a=Box(0, 1, (2,))), 0, {"a": np.ones(1)}, r"shape \(1,\)"),
        (Discrete(3), 0, 1.5, "cannot hold"),
        (Discrete(3), 0, np.int64(2**32), "cannot hold"),
        (IMAGE, 0, np.full((16, 16), 0.8), "observation of float64"),
        (IMAGE, 0, np.full((16, 16), 256), "cannot hold"),
        (Discrete(3), 1, "1", "reward must be one number"),
        (Discrete(3), 1, None, "reward must be one number"),
        (Discrete(3), 2, np.zeros(2, bool), "terminated must be one"),
        (Discrete(3), 2, 0.5, "terminated must be true or false"),
        (Discrete(3), 3, {}, "truncated must be one"),
    ],
    ids=str,
)
def test_what_step_returns_is_never_broadcast_or_changed_by_a_cast(space, field, value, message):
    def fault(*result):
        return *result[:field], value, *result[field + 1 :]

    with pytest.raises(surefoot.EnvError, match=message):
        rollouts_of(lambda: Faulty(Constant(space), 2, fault))


@pytest.mark.parametrize(
    ("field", "value", "message"),
    [
        (0, np.ones(2), r"shape \(2,\)"),
        (1, 1.0, "one number for each env"),
        (2, False, "terminated"),
    ],
)
def test_nor_is_what_a_vector_env_returns(field, value, message):
    class Wrong(gym.vector.VectorWrapper):
        def step(self, actions):
            result = self.env.step(actions)
            return *result[:field], value, *result[field + 1 :]

    with pytest.raises(surefoot.EnvError, match=message):
        rollouts_of(lambda: Wrong(SyncVectorEnv([Counting] * 2)))


@pytest.mark.parametrize(
    ("space", "obs", "message"),
    [(IMAGE, jnp.full((16, 16), 0.8), "floats"), (Discrete(3), 1.5, "outside Discrete")],
)
def test_nor_is_what_a_jax_env_returns(space, obs, message):
    env = JaxConstant()
    env.observation_space, env.reset = space, lambda key: (obs, ())
    env.step = lambda key, state, action: (obs, (), 1.0, False, False, {})
    with pytest.raises(surefoot.SpaceError, match=message):
        surefoot.evaluate(new_policy(space, Discrete(2)), env)


def test_a_terminal_observation_may_be_none():
    def env():
        return Faulty(Counting(terminate_at=3), 3, lambda obs, *rest: (None, *rest))

    assert surefoot.evaluate(COUNTER, env, episodes=2).returns == (6, 6)


@pytest.mark.parametrize(
    "make",
    [SyncVectorEnv, lambda *given, **mode: vector.DictInfoToList(SyncVectorEnv(*given, **mode))],
    ids=["dict", "list"],
)
def test_same_step_mode_keeps_a_final_observation_whose_buffer_is_reused(make):
    env = make([partial(Counting, truncate_at=3)] * 2, autoreset_mode=AutoresetMode.SAME_STEP)
    (rows,) = rollouts_of(env)
    assert rows.next_obs[:, 0, 1].tolist() == rows.info["age"][:, 0].tolist() == [1, 2, 3] * 2
    assert all(type(each) is Counting for each in env.unwrapped.envs)


def test_a_final_observation_lost_in_another_process_is_not_taken_for_a_start():
    makers = [partial(Counting, truncate_at=3)] * 2
    (rows,) = rollouts_of(
        partial(AsyncVectorEnv, makers, context="spawn", autoreset_mode=AutoresetMode.SAME_STEP)
    )
    assert rows.next_obs[:, 0, 1].tolist() == [1, 2, 2] * 2


def test_a_wrapper_for_one_env_around_envpool_is_explained():
    with pytest.raises(surefoot.SettingError, match=r"gymnasium\.wrappers\.vector"):
        open_env("envpool/CartPole-v1", wrappers=["FrameStackObservation(2)"])
    with pytest.raises(surefoot.EnvError, match=r"gymnasium\.wrappers\.vector"):
        open_env(lambda: TimeLimit(open_env("envpool/CartPole-v1").first, 5))


def test_an_evaluation_opens_no_more_copies_than_the_run_had():
    opened = []
    run = surefoot.train(lambda: opened.append(1) or Counting(terminate_at=3), steps=32, num_envs=1)
    assert (len(opened), run.evaluation.returns) == (1, (6,) * 20)


@pytest.mark.parametrize("is_vector", [False, True])
def test_the_instance_that_is_training_cannot_be_evaluated_on(is_vector):
    env = Counting(terminate_at=3)

    def callback(row):
        for form in (env, TimeLimit(env, 9), lambda: env):
            with pytest.raises(surefoot.EnvError, match="in the middle of training"):
                surefoot.evaluate(row.policy, form)

    trained_on = SyncVectorEnv([lambda: env]) if is_vector else env
    run = surefoot.train(trained_on, steps=32, callback=callback)
    assert surefoot.evaluate(run.policy, env).mean == run.metrics[-1]["episode_return"] == 6


@pytest.mark.parametrize(
    ("eval_env", "age"), [(partial(Counting, 5), 5), (JaxCounting(5), 5), (JaxConstant, None)]
)
def test_log_info_is_read_on_the_eval_env_too(eval_env, age):
    trained_on = partial(Counting, terminate_at=3)
    if age is None:
        trained_on = lambda: Faulty(Constant(), 1, lambda *rest: (*rest[:4], {"age": 1}))  # noqa: E731
    run = surefoot.train(trained_on, eval_env=eval_env, log_info="age", **SMALL)
    assert run.evaluation.info == {"age": age}


def test_a_users_file_runs_once_and_is_found_after_its_env_changes_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "elsewhere").mkdir()
    (tmp_path / "once_env.py").write_text(
        "import os, gymnasium\n"
        f"os.mkdir({str(tmp_path / 'ran')!r})\n"
        "def make():\n"
        f"    os.chdir({str(tmp_path / 'elsewhere')!r})\n"
        "    return gymnasium.make('CartPole-v1')\n"
        "def wrap(env): return env\n"
    )
    (tmp_path / "once_callback.py").write_text("import once_env\ndef watch(row): pass")
    code = {"wrappers": "once_env.py:wrap", "callback": "once_callback.py:watch"}
    run = surefoot.train(
        "once_env.py:make", eval_env="once_env.py:make", out="run", **code, **SMALL
    )
    assert (run.path / "summary.json").samefile(tmp_path / "run" / "summary.json")
    assert not list((tmp_path / "elsewhere").iterdir())
    assert "once_env" not in sys.modules


def test_a_resumed_run_reads_back_what_was_given_or_asks_again(tmp_path):
    def make(**given):
        received.append(given)
        return Counting(terminate_at=3)

    plain = {"size": (2, [3, (4,)]), "rate": 0.1, "names": {"a": None}}
    received, odd = [], {"table": {1: 2}, "dtype": np.float32(1)}
    run = surefoot.train(make, env_kwargs=plain | odd, out=tmp_path, **SMALL)
    with pytest.raises(surefoot.SettingError, match="give it again"):
        surefoot.resume(tmp_path, env=make, env_kwargs={"table": {1: 2}})
    surefoot.resume(tmp_path, env=make, env_kwargs=odd)
    assert received[-1] == plain | odd
    config = run.log.config | {"env": "CartPole-v1"}
    other = {"env": "Pendulum-v1", "env_kwargs": {"g": 1}}
    assert repeat_settings(config, other)["env_kwargs"] == {"g": 1}

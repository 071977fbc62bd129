import os
import subprocess
import sys
import threading
import time

import gymnasium as gym
import numpy as np
import psutil
import pytest

import surefoot
from surefoot._runtime import env_workers
from surefoot._runtime.env_workers import EnvWorkers
from surefoot.envs.loading import open_env
from tests.toy_envs import Constant, Counting, Faulty, JaxCounting, same_weights

SMALL = {"num_envs": 2, "rollout_steps": 16, "steps": 96, "eval_episodes": 0}
SCRIPT_WITHOUT_A_GUARD = """
import os, time, gymnasium, surefoot
from gymnasium.envs.classic_control import CartPoleEnv

class Stuck(CartPoleEnv):
    def step(self, action):
        print(os.getpid(), flush=True)
        time.sleep(600)

gymnasium.register("Stuck-v0", Stuck)
surefoot.train(lambda: gymnasium.make("Stuck-v0"), workers=1)
"""


class Whereabouts(Counting):
    def step(self, action):
        return *super().step(action)[:4], {"away": os.getpid() != self.home}


def whereabouts(**more):
    home = os.getpid()
    return lambda: type("Env", (Whereabouts,), {"home": home, **more})()


@pytest.fixture
def as_if_installed(monkeypatch):
    monkeypatch.setattr(env_workers, "is_isolated", lambda *_: True)


@pytest.fixture
def worth_any_cost(monkeypatch):
    monkeypatch.setattr(EnvWorkers, "_process_count", lambda *_: 2)


@pytest.fixture(autouse=True)
def _leaves_no_process():
    before = set(psutil.Process().children())
    yield
    assert set(psutil.Process().children()) <= before


@pytest.mark.usefixtures("as_if_installed", "worth_any_cost")
def test_workers_do_not_change_a_seeds_result():
    def trained(workers):
        settings = {"steps": 600, "num_envs": 5, "memory": True, "eval_episodes": 0}
        return surefoot.train(lambda: gym.make("Pendulum-v1"), workers=workers, **settings).policy

    expected = trained(0)
    assert same_weights(trained(3), expected)
    assert same_weights(trained(None), expected)


@pytest.mark.usefixtures("worth_any_cost")
def test_no_workers_start_unasked_where_they_would_split_a_curriculum():
    level = {"pay": 1.0}

    def env():
        return gym.wrappers.TransformReward(Constant(), lambda _: level["pay"])

    settings = SMALL | {"callback": lambda row: level.update(pay=2.0), "seeds": 2}
    rewards = [row["reward"] for run in surefoot.train(env, **settings).runs for row in run.metrics]
    assert rewards == [1, 2, 2, 2, 2, 2]
    level["pay"] = 1.0
    assert surefoot.train(env, **settings | {"seeds": None}).metrics[-1]["reward"] == 2


@pytest.mark.parametrize(
    ("env", "options", "alone", "watched"),
    [
        ("Pendulum-v1", {"kwargs": {"g": 9.0}, "wrappers": ["ClipAction"]}, True, True),
        ("FrozenLake-v1", {"kwargs": {"desc": ["SF", "FG"]}}, True, False),
        ("Pendulum-v1", {"kwargs": {"g": np.array(9.0)}}, False, False),
        ("Pendulum-v1", {"wrappers": [lambda env: env]}, False, False),
        (lambda: gym.make("Pendulum-v1"), {}, False, False),
        ("tests.toy_envs:Counting", {}, False, False),
    ],
)
def test_only_an_installed_env_with_plain_settings_is_isolated(env, options, alone, watched):
    source = open_env(env, **options)
    assert [env_workers.is_isolated(source, each) for each in (False, True)] == [alone, watched]


@pytest.mark.usefixtures("as_if_installed")
def test_a_quick_env_stays_in_this_process():
    run = surefoot.train(whereabouts(), log_info="away", **SMALL)
    assert run.metrics[-1]["info_per_step/away"] == 0


@pytest.mark.usefixtures("as_if_installed")
def test_a_slow_env_gets_workers():
    def step(self, action):
        time.sleep(0.003)
        return Whereabouts.step(self, action)

    settings = SMALL | {"steps": 10_000, "log_info": "away", "callback": lambda row: True}
    assert (
        surefoot.train(whereabouts(step=step), **settings).metrics[0]["info_per_step/away"] == 0.5
    )


@pytest.mark.usefixtures("as_if_installed", "worth_any_cost")
def test_an_env_that_cannot_travel_stays_unless_workers_were_asked_for():
    env = whereabouts(lock=threading.Lock())
    assert surefoot.train(env, log_info="away", **SMALL).metrics[-1]["info_per_step/away"] == 0
    with pytest.raises(surefoot.EnvError, match="workers=0"):
        surefoot.train(env, workers=2, **SMALL)


@pytest.mark.usefixtures("as_if_installed", "worth_any_cost")
def test_an_env_that_would_be_another_one_in_a_worker_stays(monkeypatch):
    # A worker imports the module afresh, and so would miss this change.
    monkeypatch.setattr(Constant, "step", lambda env, _: (env.obs, 7.0, False, False, {}))
    assert {row["reward"] for row in surefoot.train(Constant, **SMALL).metrics} == {7}


def test_an_error_in_a_worker_comes_with_its_own_traceback(tmp_path):
    def divide_by_nothing(*_):
        return 1 / 0

    with pytest.raises(ZeroDivisionError, match="in divide_by_nothing"):
        surefoot.train(
            lambda: Faulty(Counting(), 40, divide_by_nothing), workers=2, out=tmp_path, **SMALL
        )
    assert surefoot.load(tmp_path).act([0, 0]) in (0, 1)


def test_a_workers_death_is_reported(tmp_path):
    with pytest.raises(surefoot.EnvError, match="died, with exit status 7"):
        surefoot.train(
            lambda: Faulty(Counting(), 40, lambda *_: os._exit(7)), workers=1, out=tmp_path, **SMALL
        )
    assert surefoot.load(tmp_path).act([0, 0]) in (0, 1)


def test_a_worker_dies_with_its_parent_even_inside_a_step(tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT_WITHOUT_A_GUARD)
    with subprocess.Popen(
        [sys.executable, tmp_path / "script.py"], stderr=subprocess.PIPE
    ) as parent:
        worker = int(next(line for line in parent.stderr if line.strip().isdigit()))
        assert worker != parent.pid
        parent.kill()
        # The worker holds the same pipe, so this returns only once it has gone.
        parent.communicate(timeout=60)


@pytest.mark.parametrize("env", [Counting(), JaxCounting()])
def test_workers_are_refused_where_they_would_do_nothing(env):
    with pytest.raises(surefoot.SettingError, match="workers needs"):
        surefoot.train(env, workers=2)

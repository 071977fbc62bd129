import ipaddress
import os
import re
import signal
import subprocess
import sys
from contextlib import suppress
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import gymnasium as gym
import psutil
import pytest
import ray

import surefoot
from surefoot._runtime import ray_cluster
from surefoot._runtime.ray_cluster import connect
from tests.toy_envs import Counting, Faulty, JaxCounting, same_weights

# One instance serves them all, and SearchLine leaves its log files open.
pytestmark = [pytest.mark.xdist_group("ray"), pytest.mark.filterwarnings("ignore::ResourceWarning")]
SMALL = {"num_envs": 3, "rollout_steps": 16, "steps": 240, "eval_episodes": 0}


SECOND_DRIVER = """
import shutil, sys
from surefoot._runtime.ray_cluster import connect
from surefoot.envs.loading import open_env
project, address = sys.argv[1:]
make = open_env(f"{project}/mine.py:make").make
with connect(address) as cluster:
    shutil.rmtree(project)
    worker = cluster.spawn(make)
    worker.send("get_wrapper_attr", "force_mag")
    print("force", worker.receive())
"""


@pytest.fixture(scope="module")
def cluster():
    with connect("local") as cluster:
        yield cluster


def mortal(licence):
    """Whichever copy first lives to its 40th step takes its process with it."""

    def die_once(*result):
        with suppress(FileNotFoundError):
            licence.unlink()
            os.kill(os.getpid(), signal.SIGKILL)
        return result

    licence.touch()
    return lambda: Faulty(gym.make("Pendulum-v1"), 40, die_once)


def test_a_local_instance_listens_on_loopback_alone_and_reports_nothing(cluster):
    family = [psutil.Process(), *psutil.Process().children(recursive=True)]
    sockets = [each for process in family for each in process.net_connections()]
    ends = {ipaddress.ip_address(end.ip) for s in sockets for end in (s.laddr, s.raddr) if end}
    assert ends
    assert all((getattr(end, "ipv4_mapped", None) or end).is_loopback for end in ends)
    assert not any("dashboard.py" in word for process in family for word in process.cmdline())


def test_ray_gives_the_result_of_local_workers_even_if_one_is_killed(cluster, tmp_path):
    train = partial(surefoot.train, memory=True, **SMALL)
    expected = train("Pendulum-v1", workers=0)
    assert same_weights(train("Pendulum-v1", ray="auto", workers=2).policy, expected.policy)
    # The successor's wrapper has counted other steps, which the second warning is about.
    with pytest.warns(UserWarning, match="being replaced|keeps state"):
        run = train(mortal(tmp_path / "licence"), ray="auto", workers=2, out=tmp_path / "run")
    assert same_weights(run.policy, expected.policy)
    with pytest.warns(UserWarning, match="keeps state"):  # this env lacks that wrapper
        resumed = surefoot.resume(run.path, env="Pendulum-v1", steps=288)
    assert (resumed.settings.ray, resumed.settings.workers) == (None, None)


def test_seeds_run_on_the_cluster_and_outlive_a_killed_worker(cluster, tmp_path):
    with pytest.warns(UserWarning, match="being replaced"):
        seeds = surefoot.train(
            mortal(tmp_path / "licence"), seeds=2, ray="auto", out=tmp_path / "run", **SMALL
        )
    assert not (tmp_path / "licence").exists()
    for seed, run in enumerate(seeds.runs):
        assert same_weights(run.policy, surefoot.train("Pendulum-v1", seed=seed, **SMALL).policy)


def test_the_envs_own_error_is_not_taken_for_a_lost_worker(cluster):
    with pytest.raises(ZeroDivisionError):
        surefoot.train(
            lambda: Faulty(Counting(), 20, lambda *_: 1 / 0), ray="auto", workers=1, **SMALL
        )


def test_the_users_code_reaches_a_worker_that_lacks_it(cluster, tmp_path):
    (project := tmp_path / "project").mkdir()
    (project / "shipped_helper.py").write_text("NAME = 'CartPole-v1'")
    (project / "mine.py").write_text(
        "import gymnasium, shipped_helper\nmake = lambda: gymnasium.make(shipped_helper.NAME)"
    )
    address = ray.get_runtime_context().gcs_address
    loopback = os.environ | {
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        "RAY_USAGE_STATS_ENABLED": "0",
    }
    script = [sys.executable, "-c", SECOND_DRIVER, project, address]
    assert b"force 10.0" in subprocess.check_output(script, env=loopback, cwd=tmp_path)


def test_a_release_of_ray_that_was_not_checked_starts_no_local_instance():
    unchecked = SimpleNamespace(__version__="2.999.0", init=pytest.fail)
    with pytest.raises(surefoot.SettingError, match="has not been checked") as refusal:
        ray_cluster._start_local(unchecked)
    pin = re.search(r"'(ray==.*?)'", str(refusal.value))[1]
    assert pin in (Path(__file__).parents[2] / "pyproject.toml").read_text("utf-8")


@pytest.mark.parametrize("env", [Counting(), JaxCounting()])
def test_ray_is_refused_where_it_would_do_nothing(env):
    with pytest.raises(surefoot.SettingError, match="has neither"):
        surefoot.train(env, ray="local")

import json
import os
import signal
import subprocess
import sys
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium.spaces import Box
from scipy import stats

import surefoot
from benchmarks.kills import differences
from surefoot.cli.main import main
from tests.toy_envs import Counting, Faulty, JaxCounting, JaxIdentity, close_weights, same_weights

SMALL = {"num_envs": 2, "rollout_steps": 16, "steps": 160, "eval_episodes": 3}
JAX_ENV = JaxIdentity(Box(-1, 1, (2,)))


@pytest.fixture(autouse=True)
def _two_cores(monkeypatch):
    monkeypatch.setattr("surefoot._runtime.seed_scheduler.cpu_count", lambda: 2)


@pytest.mark.parametrize(
    ("env", "algo"), [(JAX_ENV, "ppo"), (surefoot.tabular.short_corridor(), "reinforce")]
)
def test_vectorised_seeds_are_the_single_runs_to_rounding(env, algo):
    train = partial(surefoot.train, env, algo=algo, **SMALL)
    seeds = train(seed=5, seeds=3)
    for seed, run in enumerate(seeds.runs, 5):
        alone = train(seed=seed)
        assert close_weights(run.policy, alone.policy)
        assert [row["step"] for row in run.metrics] == [row["step"] for row in alone.metrics]
    assert not close_weights(seeds.runs[0].policy, seeds.runs[1].policy)


def test_a_host_envs_seeds_train_in_other_processes_as_they_would_alone():
    class Located(Counting):
        def step(self, action):
            obs, reward, *flags, _ = super().step(action)
            return obs, reward * action, *flags, {"process": os.getpid()}

    train = partial(surefoot.train, partial(Located, 5), log_info="process", **SMALL)
    seeds = train(seeds=3)
    processes = {run.metrics[-1]["info/process"] for run in seeds.runs}
    assert len(processes - {os.getpid()}) == 2
    for seed, run in enumerate(seeds.runs):
        alone = train(seed=seed)
        assert same_weights((run.policy, run.critic), (alone.policy, alone.critic))
        assert run.evaluation == alone.evaluation


@pytest.mark.parametrize("env", [JAX_ENV, "CartPole-v1"], ids=["jax", "host"])
def test_seeds_that_stopped_at_different_updates_resume_exactly(env, tmp_path):
    train = partial(surefoot.train, env, algo="ppo", seeds=3, **SMALL)
    train(out=tmp_path / "whole")
    broken = train(out=tmp_path / "broken", callback=lambda row: row["update"] > row.seed)
    assert [len(run.metrics) for run in broken.runs] == [1, 2, 3]
    assert surefoot.resume(broken.path, env=env).steps == 3 * 160
    for seed in ("seed-0", "seed-1", "seed-2"):
        assert not differences(tmp_path / "whole" / seed, broken.path / seed)


def test_the_commands_take_the_folder(tmp_path, capsys):
    out = str(tmp_path / "run")
    small = ["--num-envs", "2", "--rollout-steps", "16", "--workers", "0"]
    main(["train", "CartPole-v1", "--seeds", "4", "--steps", "160", "--out", out, *small])
    main(["resume", out, "--steps", "320"])
    summary = json.loads((tmp_path / "run" / "summary.json").read_text())
    assert summary["steps"] == 4 * 320
    each = [run["eval_return"] for run in summary["seeds"]]
    assert summary["eval_return"] == pytest.approx(stats.trim_mean(each, 0.25))
    trained = [line for line in capsys.readouterr().out.splitlines() if "interquartile" in line]
    main(["eval", out])
    assert trained[-1] in capsys.readouterr().out
    (method,) = surefoot.report(out, out=tmp_path / "page.html")["methods"]
    assert (method["runs"], method["low"]) == (4, summary["evaluation"]["low"])
    with pytest.raises(surefoot.RunFolderError, match=r"several seeds.*seed-0"):
        surefoot.load(out)


def test_one_seeds_fault_stops_the_others_with_their_work_saved(tmp_path):
    def callback(row):
        if (row.seed, row["update"]) == (1, 2):
            raise ZeroDivisionError

    train = partial(surefoot.train, JAX_ENV, algo="ppo", seeds=3, out=tmp_path, **SMALL)
    with pytest.raises(ZeroDivisionError, match="In seed 1"):
        train(callback=callback)
    assert [run["status"] for run in surefoot.report(tmp_path)["runs"]] == [
        "unfinished",
        "crashed",
        "unfinished",
    ]
    assert surefoot.resume(tmp_path, env=JAX_ENV).steps == 3 * 160


def test_seeds_that_fail_at_once_leave_the_name_free(tmp_path):
    class Exploding(JaxCounting):
        def step(self, key, state, action):
            obs, state, _, *rest = super().step(key, state, action)
            return obs, state, jnp.inf, *rest

    for env, error in (
        (Exploding(), surefoot.NonFiniteError),
        (lambda: Faulty(Counting(), 1, lambda *_: 1 / 0), ZeroDivisionError),
    ):
        with pytest.raises(error):
            surefoot.train(env, seeds=2, out=tmp_path, **SMALL)
        assert [path.name for path in tmp_path.iterdir()] in ([], ["lock"])


def test_ctrl_c_saves_every_seed(tmp_path):
    line = f"-m surefoot train CartPole-v1 --algo kfac --seeds 3 --out {tmp_path}"
    with subprocess.Popen([sys.executable, *line.split()], stdout=subprocess.PIPE) as process:
        next(line for line in process.stdout if b"%" in line)
        process.send_signal(signal.SIGINT)
        assert b"Go on with" in process.stdout.read()
    rows = (tmp_path / "seed-0" / "metrics.jsonl").read_text().splitlines()
    assert (tmp_path / "seed-0" / f"checkpoint-{len(rows):08}.safetensors").exists()
    assert np.isfinite(jax.tree.leaves(surefoot.load(tmp_path / "seed-0"))[0]).all()

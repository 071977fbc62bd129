"""One method on one task with one seed, and the file that keeps the results."""

import json
import math
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import closing
from dataclasses import fields
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from benchmarks.commits import source_of
from benchmarks.pool import on_every_core
from benchmarks.tasks import disguised, with_outlier

PEERS = ("zoo-ppo", "sb3-ppo", "sb3-trpo", "sbx-sac")
PEERS_PYTHON = Path(".venv-peers/sb3/bin/python")
CURVE_POINTS = 25
EVALUATION_EPISODES = 20
# Their means over a run show where a measurement departs from the constant that it replaces.
_MEASURED = ("gamma", "rare_rewards", "critic_agreement")


type Row = dict[str, Any]


class Trial(NamedTuple):
    method: str
    """A peer, `random`, or an algorithm with any settings or fields, as in `nac,novelty=0`. One
    that ends in `@COMMIT` is run by that version. With `extended_from=STEPS`, a run of that budget
    is finished and then resumed."""
    task: str
    steps: int
    seed: int


def completed(
    trials: list[Trial], results: Path, *, run: bool, work: Callable[[Trial], Row] | None = None
) -> dict[Trial, Row]:
    """These trials' rows in the file. With `run`, those that it lacks are first added to it."""
    done = _read(results)
    # The longest go first, so that no core is left alone with one at the end.
    waiting = sorted(set(trials) - done.keys(), key=lambda each: (-each.steps, each))
    if waiting and run:
        results.parent.mkdir(parents=True, exist_ok=True)
        for row in on_every_core(work or carry_out, waiting):
            with results.open("a") as file:
                file.write(json.dumps(row) + "\n")
            print(*(row[name] for name in (*Trial._fields, "eval_return")), file=sys.stderr)
        done = _read(results)
    return {each: done[each] for each in trials if each in done}


def _read(path: Path) -> dict[Trial, dict[str, Any]]:
    rows = map(json.loads, path.read_text().splitlines()) if path.exists() else ()
    return {Trial(*(row[name] for name in Trial._fields)): row for row in rows}


def carry_out(trial: Trial) -> dict[str, Any]:
    if "@" in trial.method:
        return _at_commit(trial)
    run = _peer if trial.method in PEERS else _random if trial.method == "random" else _surefoot
    return as_row(trial, run(trial))


def as_row(trial: Trial, result: dict[str, Any]) -> dict[str, Any]:
    """The curve is the mean training return of the episodes that ended in each 25th of the run."""
    steps, returns = np.reshape(result.pop("episodes"), (-1, 2)).T
    part = (steps - 1) * CURVE_POINTS // trial.steps
    curve = [
        round(returns[part == at].mean(), 2) if (part == at).any() else None
        for at in range(CURVE_POINTS)
    ]
    return trial._asdict() | result | {"seconds": round(result["seconds"], 1), "curve": curve}


def _surefoot(trial: Trial) -> dict[str, Any]:
    import surefoot

    algo, *pairs = trial.method.split(",")
    settings = {name: _value(text) for name, text in (pair.split("=") for pair in pairs)}
    scale = settings.pop("reward_scale", 1)
    env = disguised(trial.task, scale, settings.pop("obs_scale", 1))
    first_steps = settings.pop("extended_from", None)
    settings = {
        "steps": first_steps or trial.steps,
        "seed": trial.seed,
        "eval_episodes": 0,
    } | settings
    known = {each.name for each in fields(surefoot.Settings)} | {"obs_outlier", "reward_outlier"}
    if constants := {name: settings.pop(name) for name in settings.keys() - known}:
        algo = getattr(surefoot.algorithms, algo.upper())(**constants)
    trained_on, outliers = (
        env,
        [settings.pop(f"{kind}_outlier", None) for kind in ("obs", "reward")],
    )
    if any(outliers):
        step = np.random.default_rng(trial.seed).integers(trial.steps)
        trained_on, settings["workers"] = with_outlier(trial.task, step, *outliers), 0
    with tempfile.TemporaryDirectory() as folder:
        run = surefoot.train(trained_on, algo=algo, out=folder, **settings)
        if first_steps:
            run = surefoot.resume(folder, env=trained_on, steps=trial.steps)
        log = map(json.loads, Path(folder, "episodes.jsonl").read_text().splitlines())
    # Episodes of a thousand steps are costly, and vary less.
    length = run.metrics[-1]["episode_length"] or math.inf  # None if no episode ever ended
    episodes = EVALUATION_EPISODES * (10 if length < 400 else 1)
    evaluation = surefoot.evaluate(run.policy, env, episodes=episodes, seed=trial.seed)
    logged = {
        name: [row[name] for row in run.metrics if row.get(name) is not None] for name in _MEASURED
    }
    return {name: round(float(np.mean(each)), 4) for name, each in logged.items() if each} | {
        "eval_return": evaluation.mean / scale,
        "seconds": run.seconds,
        "steps_taken": run.steps,
        "episodes": [(episode["step"], episode["return"] / scale) for episode in log],
    }


def _value(text: str) -> Any:
    return json.loads(text) if text[0] in "-0123456789" else text


def _at_commit(trial: Trial) -> dict[str, Any]:
    method, commit = trial.method.split("@")
    with tempfile.TemporaryDirectory() as folder:
        variables = os.environ | {"PYTHONPATH": source_of(commit, folder)}
        command = [sys.executable, "-m", __name__, json.dumps(trial._replace(method=method))]
        output = subprocess.check_output(command, env=variables)
    return json.loads(output.splitlines()[-1]) | {"method": trial.method}


def _peer(trial: Trial) -> dict[str, Any]:
    script = Path(__file__).parent / "peers" / "stable_baselines.py"
    with tempfile.TemporaryDirectory() as folder:
        out = Path(folder, "result.json")
        command = [PEERS_PYTHON, script, *map(str, (*trial, time.time())), out]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        return json.loads(out.read_text())


def _random(trial: Trial) -> dict[str, Any]:
    import surefoot
    from surefoot.envs.loading import open_env
    from surefoot.evaluation.baselines import random_policy

    with closing(open_env(trial.task)) as source:
        spaces = source.spec.observations, source.spec.actions
    policy = random_policy(surefoot.Policy.create(*spaces, (), np.random.default_rng(0)))
    mean = surefoot.evaluate(policy, trial.task, episodes=50, seed=trial.seed).mean
    return {"eval_return": mean, "seconds": 0, "episodes": []}


if __name__ == "__main__":
    print(json.dumps(carry_out(Trial(*json.loads(sys.argv[1])))))

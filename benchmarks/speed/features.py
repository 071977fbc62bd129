"""Whole processes that use one feature, through Python and the command line, at two sizes."""

import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import tyro

_INVENTORY, _RULE = "benchmarks.envs:inventory", "benchmarks.envs:base_stock"
_PARCELS, _CHEETAH = "benchmarks.inputs:Parcels", "benchmarks.inputs:cheetah"
_EVAL = "eval {run} --env {env} --episodes {n}"
# Both sizes then have the same programs.
_SHAPE = {"algo": "kfac", "num_envs": 8, "rollout_steps": 125, "gamma": 0.99}


class Use(NamedTuple):
    python: str
    command: list[str] | None


def _flags(settings: dict[str, Any]) -> Iterator[str]:
    for name, value in settings.items():
        yield f"--{name.replace('_', '-')}"
        yield from (f"{k}={v}" for k, v in value.items()) if type(value) is dict else [str(value)]


def _training(env: str = _INVENTORY, unit: int = 10_000, **more: Any) -> Callable[..., Use]:
    def use(size: int, folder: Path) -> Use:
        settings = _SHAPE | {"steps": unit * size, "out": tempfile.mkdtemp(dir=folder)} | more
        settings = {name: value for name, value in settings.items() if value is not None}
        if "demonstrations" in settings:
            settings["demonstrations"] = f"{folder}/log{size}.csv"
        return Use(f"train({env!r}, **{settings})", ["train", env, *_flags(settings)])

    return use


def _saved(python: str, command: str | None) -> Callable[..., Use]:
    def use(size: int, folder: Path) -> Use:
        names = {"run": folder / f"run{size}", "n": 100 * size, "env": _INVENTORY, "rule": _RULE}
        words = command and [word.format(**names) for word in command.split()]
        return Use(python.format(**names), words or None)

    return use


FEATURES = {
    "train": _training(),
    "own algorithm": _training(algo="examples.custom_algorithm:WeightedRegression", gamma=None),
    "nac": _training(unit=2000, algo="nac", rollout_steps=25),
    "reference": _training(reference=_RULE),
    "from a rule": _training(start_from=_RULE),
    "demonstrations": _training(demonstrations=True),
    "constraints": _training(constraints={"lost": 20}),
    "whole numbers": _training(env_kwargs={"dtype": "int64"}),
    "sequences": _training(_PARCELS, unit=2000),
    "critic only": _training(_CHEETAH, critic_only="velocities"),
    "evaluate": _saved("evaluate(load('{run}'), '{env}', episodes={n})", _EVAL),
    "compare": _saved("compare(load('{run}'), '{rule}', '{env}', episodes={n})", None),
    "trace": _saved(
        "rollout(load('{run}'), '{env}', episodes={n})",
        _EVAL + " --trace {run}.csv",
    ),
    "report": _saved("report('{run}', out='{run}.html')", "report {run}"),
    "export": _saved("export(load('{run}'), '{run}.onnx')", "export {run} {run}.onnx"),
}
_SIZES = 1, 10


def _seconds(*arguments: str) -> float:
    began = time.perf_counter()
    done = subprocess.run([sys.executable, *arguments], capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)
    return time.perf_counter() - began


def _in_python(use: Use) -> float:
    return _seconds("-c", f"from surefoot import *; {use.python}")


def _in_a_shell(use: Use) -> float | None:
    return _seconds("-m", "surefoot", *use.command) if use.command else None


def main(features: tuple[str, ...] = tuple(FEATURES)) -> None:
    """Print the seconds of second launches: Python's small and large, then the command line's.

    Args:
        features: Names from this file.
    """
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for size in _SIZES:
            run, log = f"{folder}/run{size}", f"{folder}/log{size}.csv"
            _in_python(_training(out=run)(size, folder))
            command = _EVAL.format(run=run, env=_INVENTORY, n=50 * size).split()
            _seconds("-m", "surefoot", *command, "--trace", log)
        for feature in features:
            uses = FEATURES[feature]
            _in_python(uses(1, folder))  # it fills the cache
            times = [way(uses(n, folder)) for way in (_in_python, _in_a_shell) for n in _SIZES]
            print(
                feature, *(f"{each:.1f}" if each else "" for each in times), sep=" | ", flush=True
            )


if __name__ == "__main__":
    tyro.cli(main)

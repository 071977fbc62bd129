"""Where an update's time goes. Each part is waited for, so none overlaps another."""

import tempfile
import time
from collections import defaultdict
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any
from unittest.mock import patch

import jax
import tyro

import surefoot
from benchmarks.speed.cases import CASES
from surefoot._runtime.compiling import CompilingExecutor
from surefoot.algorithms.protocol import Executor
from surefoot.io.recorder import Recorder
from surefoot.training.learner import Learner
from surefoot.training.loop import TrainingLoop

_PARTS = {
    "rollout": (TrainingLoop, "_collect"),
    "checks and episodes": (TrainingLoop, "_record"),
    "replay": (Learner, "_replayed"),
    "normalizer": (Learner, "adopt"),
    "row": (TrainingLoop, "_report"),
    "logs": (Recorder, "add"),
}


def update_seconds(work: dict[str, Any], updates: int, spent: dict[str, float]) -> float:
    """The mean over the last two thirds of the updates, which alone count in `spent`."""
    times: list[float] = []

    def note(row: dict[str, Any]) -> bool:
        if row["update"] == updates // 3:
            spent.clear()
        times.append(time.perf_counter())
        return row["update"] == updates

    settings = {"steps": 10**8, "eval_episodes": 0} | work["settings"]
    with tempfile.TemporaryDirectory() as folder:
        surefoot.train(work["env"], out=folder, callback=note, **settings)
    counted = updates - updates // 3
    spent.update({name: total / counted for name, total in spent.items()})
    return (times[-1] - times[-1 - counted]) / counted


def timed(function: Callable[..., Any], spent: dict[str, float], name: str | None) -> Any:
    """With no `name`, it is that of the stage that the function is given."""

    def call(*arguments: Any) -> Any:
        began = time.perf_counter()
        result = jax.block_until_ready(function(*arguments))
        spent[name or arguments[1].__qualname__] += time.perf_counter() - began
        return result

    return call


def main(cases: tuple[str, ...] = ("gymnax-8", "halfcheetah"), updates: int = 144) -> None:
    """Print each part's milliseconds an update, their sum, and what an update really takes.

    Args:
        cases: Names of training cases from benchmarks/speed/cases.py.
        updates: In each run.
    """
    for case in cases:
        work, spent = CASES[case].work, defaultdict(float)
        with ExitStack() as patches:
            patches.enter_context(patch.object(CompilingExecutor, "submit", Executor.submit))
            patches.enter_context(patch.object(TrainingLoop, "_start_ahead", lambda _: None))
            for name, (owner, method) in (_PARTS | {None: (CompilingExecutor, "run")}).items():
                wrapper = timed(getattr(owner, method), spent, name)
                patches.enter_context(patch.object(owner, method, wrapper))
            in_turn = update_seconds(work, updates, spent)
        spent["the rest"] = in_turn - sum(spent.values())
        overlapped = update_seconds(work, updates, {})
        rows = spent | {"all, in turn": in_turn, "all, as it runs": overlapped}
        print(case, *(f"{name:>28} {1e3 * each:8.2f}" for name, each in rows.items()), sep="\n")


if __name__ == "__main__":
    tyro.cli(main)

"""A seed's loop that runs in a worker, while its logs and checkpoints are kept in this process."""

from collections.abc import Generator
from contextlib import ExitStack, closing
from dataclasses import replace
from typing import Any

import jax

from surefoot._runtime.runtime import open_runtime
from surefoot._runtime.worker import Worker
from surefoot.evaluation.monitor import EvaluationEnv
from surefoot.settings import STARTS, Settings
from surefoot.training.job import EnvRecipe, open_envs
from surefoot.training.loop import TrainingLoop, UpdateResult
from surefoot.training.plan import Plan


class RemoteLoop:
    """Stands in for `loop`, which it brings up to date at each snapshot and at the end."""

    def __init__(self, loop: TrainingLoop, worker: Worker) -> None:
        self._loop, self._worker, self._is_running = loop, worker, False

    def run(self) -> Generator[UpdateResult]:
        plan, structure = self._loop.plan, jax.tree.structure(self._loop.learner.policy)
        # These are not needed there, and might not bear pickling.
        unneeded: Any = dict.fromkeys(("callback", "eval_env", "reference", *STARTS))
        settings = replace(plan.settings, **unneeded)
        self._call("begin", replace(plan, settings=settings), self._loop.snapshot())
        self._is_running = True
        try:
            while result := self._call("advance"):
                yield result._replace(policy=jax.tree.unflatten(structure, result.policy))
        except GeneratorExit:
            self.snapshot()
            raise

    def snapshot(self) -> dict[str, Any]:
        if self._is_running:
            self._loop.restore(self._call("snapshot"))
        return self._loop.snapshot()

    def _call(self, method: str, *arguments: object) -> Any:
        self._worker.send(method, *arguments)
        return self._worker.receive()


class LoopServer:
    """Lives in a worker, and trains one seed after another."""

    def __init__(self, recipes: list[EnvRecipe], workers: int | None) -> None:
        self._recipes, self._workers, self._stack = recipes, workers or 0, ExitStack()

    def begin(self, plan: Plan, saved: dict[str, Any]) -> None:
        self.close()
        source, eval_source = self._stack.enter_context(open_envs(self._recipes, plan.settings))
        settings = Settings(algo=plan.settings.algo, workers=self._workers)
        runtime = self._stack.enter_context(open_runtime(source, settings))
        self._loop = TrainingLoop(
            plan, source, runtime, EvaluationEnv(eval_source, eval_source is source)
        )
        self._loop.restore(saved)
        self._results = self._stack.enter_context(closing(self._loop.run()))

    def advance(self) -> UpdateResult | None:
        """The policy goes as its leaves, since the other side has its structure."""
        result = next(self._results, None)
        return result and result._replace(policy=jax.device_get(jax.tree.leaves(result.policy)))

    def snapshot(self) -> dict[str, Any]:
        return self._loop.snapshot()

    def close(self) -> None:
        self._stack.close()

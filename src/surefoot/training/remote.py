"""A training that goes on in a worker, while its logs and checkpoints are kept here."""

from collections.abc import Callable, Generator
from contextlib import ExitStack, closing
from dataclasses import replace
from typing import Any

import jax

from surefoot.parts.envs.kinds import Source
from surefoot.parts.workers.contract import Worker
from surefoot.training.compiling import cached_compiling
from surefoot.training.engines.single import Engine
from surefoot.training.loop import Progress, Training
from surefoot.training.plan import Inheritance, Plan


class RemoteTraining(Training):
    """Between snapshots, only the policy, the counts and the rows are up to date."""

    def __init__(
        self, source: Source, plan: Plan, inherited: Inheritance | None, worker: Worker
    ) -> None:
        """The worker's object is a `Trainer`."""
        super().__init__(source, plan, inherited, Engine())
        self._worker, self._is_away = worker, False

    def run(self) -> Generator[Progress, None, None]:
        # These stay here, and might not bear pickling.
        settings = replace(self.plan.settings, callback=None, eval_env=None)
        plan = replace(self.plan, settings=settings, workers=self.plan.workers or 0)
        self._call("begin", plan, self.snapshot())
        self._is_away = True
        try:
            while answer := self._call("advance"):
                progress, weights = answer
                if row := progress.row:
                    self.metrics.rows.append(row)
                    self.metrics.updates, self._tracker.steps = row["update"], row["step"]
                    policy = jax.tree.unflatten(jax.tree.structure(self.state.policy), weights)
                    self.state = self.state._replace(policy=policy)
                yield progress
        except GeneratorExit:
            self.snapshot()
            raise

    def snapshot(self) -> dict[str, Any]:
        if not self._is_away:
            return super().snapshot()
        self.restore(saved := self._call("snapshot"))
        return saved

    def _call(self, method: str, *arguments: Any) -> Any:
        self._worker.send(method, *arguments)
        return self._worker.receive()


class Trainer:
    """Lives in a worker, and trains one seed after another."""

    def __init__(self, open_source: Callable[[], Source]) -> None:
        self._open_source, self._open = open_source, ExitStack()

    def begin(self, plan: Plan, saved: dict[str, Any]) -> None:
        self.close()
        self._open.enter_context(cached_compiling())
        source = self._open.enter_context(closing(self._open_source()))
        self._training = Training(source, plan, None, Engine())
        self._training.restore(saved)
        self._rollouts = self._open.enter_context(closing(self._training.run()))

    def advance(self) -> tuple[Progress, list[Any]] | None:
        progress = next(self._rollouts, None)
        return progress and (progress, jax.device_get(jax.tree.leaves(self._training.state.policy)))

    def snapshot(self) -> dict[str, Any]:
        return self._training.snapshot()

    def close(self) -> None:
        self._open.close()

"""One sitting of a run: train until something stops it, record as it goes, and evaluate."""

import warnings
from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from surefoot.diagnosis.record import Record
from surefoot.env_names import object_named
from surefoot.files.recorder import Recorder, summary_writer
from surefoot.files.run_folder import RunFolder
from surefoot.parts.policy import Policy
from surefoot.runs.result import Run
from surefoot.runs.venue import Venue
from surefoot.settings import EvaluationSettings
from surefoot.training.evaluation import Evaluation, evaluate_on, require_fit
from surefoot.training.interrupts import deferred_interrupts
from surefoot.training.loop import Progress, Training
from surefoot.training.metrics import Row, settled_return
from surefoot.training.stationarity import stationarity_of


class Watcher(Protocol):
    def begin(self, folder: RunFolder, steps: int) -> None: ...

    def show(self, progress: Progress) -> None: ...


class RowWithPolicy(dict[str, Any]):
    """What a callback is given."""

    def __init__(self, row: Row, policy: Policy, seed: int) -> None:
        super().__init__(row)
        self.policy, self.seed = policy, seed


class CalledOff(BaseException):
    """Ends a seed that has been saved, because all are to stop."""


@dataclass
class Session:
    """Building one finds the mistakes that can be found before anything is written."""

    venue: Venue
    training: Training
    config: dict[str, Any]

    def __post_init__(self) -> None:
        self._settings = settings = self.training.plan.settings
        require_fit(self.training.state.policy, self.venue.exam.facts)
        if settings.tensorboard:
            summary_writer()
        named = settings.callback
        self._callback: Callable[[Row], Any] | None = (
            object_named(named) if isinstance(named, str) else named
        )

    def carry_out(self, folder: RunFolder | None, watcher: Watcher | None) -> Run:
        """The caller holds the folder's lock."""
        with ExitStack() as stack:
            interrupted = stack.enter_context(deferred_interrupts())
            recorder = None
            if folder:
                recorder = stack.enter_context(closing(Recorder(folder, self.training)))
                if not self.training.usage.updates:
                    recorder.checkpoint()
                if watcher:
                    watcher.begin(folder, self.training.usage.steps)
            if not self._is_over():
                self._train(recorder, watcher, lambda: interrupted() or self.venue.is_called_off())
        if self.venue.is_called_off():
            raise CalledOff
        run = self._result(folder)
        if folder:
            folder.write_summary(run.summary())
        for key in self._settings.log_info:
            if all(row[f"info_per_step/{key}"] is None for row in run.metrics):
                warnings.warn(f"log_info: the env's info never had {key!r}.", stacklevel=1)
        return run

    def _train(
        self, recorder: Recorder | None, watcher: Watcher | None, interrupted: Callable[[], bool]
    ) -> None:
        with closing(self.training.run()) as rollouts:
            for progress in rollouts:
                if recorder:
                    recorder.add(progress)
                if watcher:
                    watcher.show(progress)
                if progress.row is None:
                    continue
                stops = True  # if the callback raises, this update is saved all the same
                try:
                    stops = self.training.engine.agreed(
                        self._ask_callback(progress.row) or interrupted()
                    )
                    stops = stops or progress.done >= 1 or self._has_reached_target(progress.row)
                finally:
                    if recorder and (stops or recorder.is_due):
                        recorder.checkpoint()
                if stops:
                    return

    def _is_over(self) -> bool:
        rows = self.training.metrics.rows
        return bool(rows) and (self.training.done >= 1 or self._has_reached_target(rows[-1]))

    def _has_reached_target(self, row: Row) -> bool:
        target, reached = self._settings.target_return, settled_return(row)
        return target is not None and reached is not None and reached >= target

    def _ask_callback(self, row: Row) -> bool:
        if self._callback is None:
            return False
        policy = self.training.engine.for_user(self.training.state.policy)
        with self.venue.turns:
            answer = self._callback(RowWithPolicy(row, policy, self._settings.seed))
        # Not any true value: a lambda may pass on whatever its last call returned.
        return answer is True or answer is np.True_

    def _result(self, folder: RunFolder | None) -> Run:
        training, rows = self.training, self.training.metrics.rows
        learned = training.state.policy, training.best, training.state.critic
        policy, best, critic = training.engine.for_user(learned)
        return Run(
            policy=policy,
            best_policy=best,
            critic=critic,
            settings=self._settings,
            record=Record(self.config, rows, is_finished=True),
            steps=training.usage.steps,
            seconds=rows[-1]["seconds"],
            evaluation=self._evaluation(policy),
            stationarity=stationarity_of(rows, self._settings, training.plan.mdp),
            path=folder.path if folder else None,
        )

    def _evaluation(self, policy: Policy) -> Evaluation | None:
        settings = self._settings
        if not settings.eval_episodes:
            return None
        plan = EvaluationSettings(
            episodes=settings.eval_episodes,
            # Another env need not have the keys that the training env logs.
            log_info=settings.log_info if settings.eval_env is None else (),
            workers=0 if settings.workers == 0 else None,
        )
        with self.venue.turns:
            return evaluate_on(policy, self.venue.exam, plan)

"""One sitting of a run: train until something stops it, record as it goes, and evaluate."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from surefoot.diagnosis.record import Record
from surefoot.env_names import object_named
from surefoot.files.recorder import Recorder, summary_writer
from surefoot.files.run_folder import RunFolder
from surefoot.parts.envs.kinds import Source
from surefoot.parts.envs.sources import open_env
from surefoot.parts.policy import Policy
from surefoot.runs.result import Run
from surefoot.settings import EvaluationSettings, Settings
from surefoot.training.evaluation import Evaluation, evaluate_on, require_fit
from surefoot.training.interrupts import deferred_interrupts
from surefoot.training.loop import Progress, Training
from surefoot.training.metrics import Row, settled_return
from surefoot.training.stationarity import stationarity_of


class Watcher(Protocol):
    def begin(self, folder: RunFolder, training: Training) -> None: ...

    def show(self, progress: Progress) -> None: ...


class RowWithPolicy(dict[str, Any]):
    """What a callback is given."""

    def __init__(self, row: Row, policy: Policy) -> None:
        super().__init__(row)
        self.policy = policy


@contextmanager
def envs_of(env: Any, settings: Settings) -> Iterator[tuple[Source, Source]]:
    """The one to train on, and the one to evaluate on."""
    with ExitStack() as stack:
        source = exam = open_env(env, settings.env_kwargs, settings.wrappers)
        stack.enter_context(closing(source))
        if settings.eval_env is not None:
            exam = open_env(settings.eval_env, None, settings.wrappers)
            stack.enter_context(closing(exam))
        yield source, exam


@dataclass
class Session:
    """Building one finds the mistakes that can be found before anything is written."""

    training: Training
    exam: Source
    config: dict[str, Any]
    watcher: Watcher | None

    def __post_init__(self) -> None:
        self._settings = settings = self.training.plan.settings
        require_fit(self.training.state.policy, self.exam.facts)
        if settings.tensorboard:
            summary_writer()
        named = settings.callback
        self._callback: Callable[[Row], Any] | None = (
            object_named(named) if isinstance(named, str) else named
        )

    def carry_out(self, folder: RunFolder | None) -> Run:
        """The caller holds the folder's lock."""
        with ExitStack() as stack:
            interrupted = stack.enter_context(deferred_interrupts())
            recorder = None
            if folder:
                recorder = stack.enter_context(closing(Recorder(folder, self.training)))
                if not self.training.usage.updates:
                    recorder.checkpoint()
                if self.watcher:
                    self.watcher.begin(folder, self.training)
            if not self._is_over():
                self._train(recorder, interrupted)
        run = self._result(folder)
        if folder:
            folder.write_summary(run.summary())
        for key in self._settings.log_info:
            if all(row[f"info_per_step/{key}"] is None for row in run.metrics):
                warnings.warn(f"log_info: the env's info never had {key!r}.", stacklevel=1)
        return run

    def _train(self, recorder: Recorder | None, interrupted: Callable[[], bool]) -> None:
        with closing(self.training.run()) as rollouts:
            for progress in rollouts:
                if recorder:
                    recorder.add(progress)
                if self.watcher:
                    self.watcher.show(progress)
                if progress.row is None:
                    continue
                stops = True  # if the callback raises, this update is saved all the same
                try:
                    stops = self._is_called_off(progress.row) or interrupted()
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

    def _is_called_off(self, row: Row) -> bool:
        if self._callback is None:
            return False
        answer = self._callback(RowWithPolicy(row, self.training.state.policy))
        # Not any true value: a lambda may pass on whatever its last call returned.
        return answer is True or answer is np.True_

    def _result(self, folder: RunFolder | None) -> Run:
        training, rows = self.training, self.training.metrics.rows
        return Run(
            policy=training.state.policy,
            best_policy=training.best,
            critic=training.state.critic,
            settings=self._settings,
            record=Record(self.config, rows, is_finished=True),
            steps=training.usage.steps,
            seconds=rows[-1]["seconds"],
            evaluation=self._evaluation(),
            stationarity=stationarity_of(rows, self._settings, training.plan.mdp),
            path=folder.path if folder else None,
        )

    def _evaluation(self) -> Evaluation | None:
        settings = self._settings
        if not settings.eval_episodes:
            return None
        plan = EvaluationSettings(
            episodes=settings.eval_episodes,
            # Another env need not have the keys that the training env logs.
            log_info=settings.log_info if settings.eval_env is None else (),
            workers=0 if settings.workers == 0 else None,
        )
        return evaluate_on(self.training.state.policy, self.exam, plan)

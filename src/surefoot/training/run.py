"""One seed's run, new or resumed: train until something stops it, record it, and evaluate."""

import warnings
from contextlib import ExitStack, closing
from typing import Any, Protocol

import numpy as np

from surefoot._runtime.interrupts import deferred_interrupts
from surefoot.diagnostics.run_log import RunLog
from surefoot.diagnostics.stationarity import stationarity_of
from surefoot.io.recorder import Recorder, summary_writer
from surefoot.io.run_folder import Row, RunFolder
from surefoot.io.saved_policy import read_policy
from surefoot.policies.policy import Policy
from surefoot.settings import EvaluationSettings
from surefoot.training.evaluation import Evaluation, evaluate_on
from surefoot.training.job import RunContext
from surefoot.training.loop import TrainingLoop
from surefoot.training.metrics import settled_return
from surefoot.training.remote_loop import RemoteLoop
from surefoot.training.result import Run
from surefoot.user_code import resolve_function


class Observer(Protocol):
    def begin(self, folder: RunFolder, steps: int) -> None:
        """With several seeds, their outer folder comes first."""

    def show(self, seed: int, done: float, row: Row) -> None: ...


class CallbackRow(dict[str, Any]):
    policy: Policy
    seed: int


class Cancelled(BaseException):
    """Ends a seed that has been saved, because all are to stop."""


class SeedRun:
    def __init__(self, context: RunContext, observer: Observer | None) -> None:
        """Finds the mistakes that can be found before anything is written."""
        self._context, self._observer, self._runtime = context, observer, context.runtime
        self._settings = settings = context.plan.settings
        self._folder = context.job.folder if context.runtime.devices.is_primary_host else None
        self._loop = TrainingLoop(
            context.plan, context.source, self._runtime, context.job.warm_start
        )
        self._rows: list[Row] = []
        self._callback = resolve_function(settings.callback) if settings.callback else None
        self._loop.state.policy.require_spaces(context.eval_source.spec)
        if settings.tensorboard:
            summary_writer()

    def run(self) -> Run:
        job, folder = self._context.job, self._folder
        with ExitStack() as stack:
            if folder and job.saved_config:
                stack.enter_context(folder.locked())
            if job.folder and job.saved_config and job.folder.has_begun:
                self._restore(job.folder)
            if folder:
                stack.enter_context(
                    folder.in_use(self._context.config, is_new=not job.saved_config)
                )
            self._train()
            if self._context.is_cancelled():
                raise Cancelled
            run = self._result()
            if folder:
                folder.write_summary(run.summary())
        for key in self._settings.log_info:
            if all(row[f"info_per_step/{key}"] is None for row in self._rows):
                warnings.warn(f"log_info: the env's info never had {key!r}.", stacklevel=1)
        return run

    def _restore(self, folder: RunFolder) -> None:
        saved, plan = folder.read_checkpoint(), self._context.plan
        read_policy(saved, plan.actor_module).require_spaces(plan.spec)
        self._loop.restore(saved)
        self._rows = folder.read_metrics()[: self._loop.metrics.updates]

    def _train(self) -> None:
        worker, recorder = self._runtime.seed_worker, None
        loop = RemoteLoop(self._loop, worker) if worker else self._loop
        with deferred_interrupts() as is_interrupted, ExitStack() as stack:
            if self._folder:
                recorder = Recorder(self._folder, loop.snapshot, self._settings.tensorboard)
                stack.enter_context(closing(recorder))
                if self._observer:
                    self._observer.begin(self._folder, self._loop.usage.steps)
            if self._rows and self._is_over(self._loop.done, self._rows[-1]):
                return
            for done, episodes, row, policy in stack.enter_context(closing(loop.run())):
                if recorder:
                    recorder.add(episodes, row)
                if row is None:
                    continue
                self._rows.append(row)
                if self._observer:
                    self._observer.show(self._settings.seed, done, row)
                stops = True  # if the callback raises, this update is saved all the same
                try:
                    asked = self._call_back(row, policy) or is_interrupted()
                    stops = self._runtime.devices.any_host(asked or self._context.is_cancelled())
                    stops = stops or self._is_over(done, row)
                finally:
                    if recorder and (stops or recorder.is_due):
                        recorder.checkpoint()
                if stops:
                    return

    def _is_over(self, done: float, row: Row) -> bool:
        target, reached = self._settings.target_return, settled_return(row)
        return done >= 1 or (target is not None and reached is not None and reached >= target)

    def _call_back(self, row: Row, policy: Policy) -> bool:
        if self._callback is None:
            return False
        shown = CallbackRow(row)
        shown.policy, shown.seed = self._runtime.devices.local(policy), self._settings.seed
        with self._context.lock:
            answer = self._callback(shown)
        # Not any true value: a lambda may pass on whatever its last call returned.
        return answer is True or answer is np.True_

    def _result(self) -> Run:
        loop, log = self._loop, RunLog(self._context.config, self._rows, is_finished=True)
        learned = loop.state.policy, loop.best_policy, getattr(loop.state, "critic", None)
        policy, best_policy, critic = self._runtime.devices.local(learned)
        bound, path = (
            stationarity_of(log, loop.plan.mdp),
            self._folder.path if self._folder else None,
        )
        outcome = loop.usage.steps, self._rows[-1]["seconds"], self._evaluate(policy), bound, path
        return Run(policy, best_policy, critic, self._settings, log, *outcome)

    def _evaluate(self, policy: Policy) -> Evaluation | None:
        settings = self._settings
        if not settings.eval_episodes:
            return None
        wanted = EvaluationSettings(
            episodes=settings.eval_episodes,
            # Another env need not have the keys that the training env logs.
            log_info=settings.log_info if settings.eval_env is None else (),
            workers=0 if settings.workers == 0 else None,
        )
        with self._context.lock:
            return evaluate_on(policy, self._context.eval_source, wanted, self._runtime)

"""One seed's run, new or resumed: train until something stops it, record it, and evaluate."""

import warnings
from contextlib import ExitStack, closing
from functools import partial
from typing import Any, Protocol

import numpy as np

from surefoot._runtime.interrupts import deferred_interrupts
from surefoot.diagnostics.rules import MIN_UPDATES
from surefoot.diagnostics.run_log import RunLog, has_reached_target
from surefoot.diagnostics.stationarity import stationarity_of
from surefoot.evaluation.assessment import Assessment
from surefoot.evaluation.selection import Choice
from surefoot.io.config import env_name
from surefoot.io.recorder import Recorder, summary_writer
from surefoot.io.run_folder import METRICS, Row, RunFolder
from surefoot.io.saved_policy import chosen_content, read_policy
from surefoot.policies.policy import Origin, Policy
from surefoot.settings import STARTS
from surefoot.training.imitation import follow_rule
from surefoot.training.job import RunContext
from surefoot.training.loop import TrainingLoop
from surefoot.training.remote_loop import RemoteLoop
from surefoot.training.result import Run
from surefoot.training.rivals import contest_for
from surefoot.training.warm_start import rule_of, warm_up_steps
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
            context.plan, context.source, self._runtime, context.eval_env, context.job.warm_start
        )
        self._loop.learner.policy.reading(context.eval_source.spec)
        self._rows: list[Row] = []
        self._policy: Policy = self._loop.learner.policy
        self._finished: Run | None = None
        self._callback = resolve_function(settings.callback) if settings.callback else None
        if settings.tensorboard:
            summary_writer()

    def run(self) -> Run:
        job, folder = self._context.job, self._folder
        self._context.started[self._settings.seed] = self.so_far
        with ExitStack() as stack:
            if folder and job.saved_config:
                stack.enter_context(folder.locked())
            if job.folder and job.saved_config and job.folder.has_begun:
                self._restore(job.folder)
            elif any(getattr(self._settings, name) is not None for name in STARTS):
                self._start_warm()
            if folder:
                stack.enter_context(
                    folder.in_use(self._context.config, is_new=not job.saved_config)
                )
            self._train()
            if self._context.is_cancelled():
                raise Cancelled
            run = self._finished = self._result(assessment := self._assess())
            if folder:
                policy, step, lead = assessment.choice
                chosen = chosen_content(policy, step) if lead else None
                folder.write_summary(run.summary(), assessment.behaviour, chosen)
        self._warn_of_missing_keys(run)
        return run

    def so_far(self) -> Run | None:
        """What there is of it, however it has ended. None before the first update."""
        return self._finished or (self._result(None) if self._rows else None)

    def _warn_of_missing_keys(self, run: Run) -> None:
        for key in self._settings.log_info:
            if all(row[f"info_per_step/{key}"] is None for row in self._rows):
                warnings.warn(f"log_info: the env's info never had {key!r}.", stacklevel=1)
        for key in run.constraints if run.log.has_own_eval_env else ():
            if run.evaluation and run.evaluation.info[key] is None:
                message = f"constraints: the evaluation env's info never had {key!r}."
                warnings.warn(f"{message} Its sum there counts as 0.", stacklevel=1)

    def _restore(self, folder: RunFolder) -> None:
        saved, plan = folder.read_checkpoint(), self._context.plan
        read_policy(saved, plan.actor_module).reading(plan.spec)
        self._loop.restore(folder.with_replay(saved))
        updates, self._policy = self._loop.metrics.updates, self._loop.learner.policy
        self._rows = [row for row in folder.read_metrics() if row["update"] <= updates]
        if lost := max(updates - len(self._rows), 0):
            warnings.warn(f"{folder.path / METRICS} has lost {lost} of its rows.", stacklevel=1)

    def _start_warm(self) -> None:
        context, loop, steps = self._context, self._loop, 0
        logs = [context.demonstrations] if context.demonstrations else []
        if rule := rule_of(self._settings):
            wanted = warm_up_steps(loop.expected_steps, 0)
            with context.lock:
                logs.append(follow_rule(rule, context.source, context.plan, self._runtime, wanted))
            steps = len(logs[-1].action)
        loop.start_warm(logs, steps)

    def _train(self) -> None:
        worker, recorder = self._runtime.seed_worker, None
        loop = RemoteLoop(self._loop, worker) if worker else self._loop
        with deferred_interrupts() as is_interrupted, ExitStack() as stack:
            if self._folder:
                recorder = Recorder(self._folder, loop.snapshot, self._settings.tensorboard)
                stack.enter_context(closing(recorder))
                if self._observer:
                    self._observer.begin(self._folder, self._loop.usage.steps)
            is_spent = self._loop.metrics.updates and self._loop.done >= 1
            if is_spent or (self._rows and self._has_reached_target(self._rows[-1])):
                return
            for done, episodes, row, policy in stack.enter_context(closing(loop.run())):
                if recorder:
                    recorder.add(episodes, row)
                if row is None:
                    continue
                self._rows.append(row)
                self._policy = policy
                if self._observer:
                    self._observer.show(self._settings.seed, done, row)
                stops = True  # if the callback raises, this update is saved all the same
                try:
                    asked = self._call_back(row, policy) or is_interrupted()
                    stops = self._runtime.devices.any_host(asked or self._context.is_cancelled())
                    stops = stops or done >= 1 or self._has_reached_target(row)
                finally:
                    if recorder and (stops or recorder.is_due):
                        recorder.checkpoint()
                if stops:
                    return

    def _has_reached_target(self, row: Row) -> bool:
        return has_reached_target(row, self._settings.target_return, self._context.plan.limits)

    def _call_back(self, row: Row, policy: Policy) -> bool:
        if self._callback is None:
            return False
        shown = CallbackRow(row)
        shown.policy, shown.seed = self._runtime.devices.local(policy), self._settings.seed
        with self._context.lock:
            answer = self._callback(shown)
        # Not any true value: a lambda may pass on whatever its last call returned.
        return answer is True or answer is np.True_

    def _assess(self) -> Assessment:
        loop, local = self._loop, self._runtime.devices.local
        last = Choice(local(self._policy), loop.usage.steps)
        if (assessor := self._context.assessor) is None:
            return Assessment(last)
        peak = loop.peak.candidate._replace(policy=local(loop.peak.candidate.policy))
        contest = contest_for(last, peak, loop.monitor, self._rows, self._settings)
        with self._context.lock:
            return assessor.assess(contest, self._context.reference, len(self._rows) >= MIN_UPDATES)

    def _result(self, assessment: Assessment | None) -> Run:
        """With no assessment, the run has not finished."""
        loop, config, is_finished = self._loop, self._context.config, assessment is not None
        last: Row = self._rows[-1] if self._rows else {"step": 0, "seconds": loop.metrics.seconds}
        learned = (
            self._policy,
            loop.peak.candidate.policy,
            getattr(loop.learner.state, "critic", None),
        )
        if last["step"] > loop.usage.steps:  # the rest of its state went with a worker
            learned = self._policy, self._policy, None
        last_policy, best_policy, critic = self._runtime.devices.local(learned)
        steps = loop.usage.steps if is_finished else last["step"]
        found = assessment or Assessment(Choice(last_policy, steps))
        path, name = (self._folder.path, self._folder.name) if self._folder else (None, "")
        log = RunLog(config, self._rows, is_finished, found.to_json(), found.behaviour, path)
        origin = partial(Origin, name, env_name(config))
        return Run(
            policy=found.choice.policy.with_origin(origin(found.choice.step)),
            last_policy=last_policy.with_origin(origin(steps)),
            best_policy=best_policy,
            critic=critic,
            settings=self._settings,
            log=log,
            steps=steps,
            seconds=last["seconds"],
            evaluation=found.evaluation,
            comparisons=found.comparisons,
            constraints=found.constraints,
            stationarity=stationarity_of(log, loop.plan.mdp),
            path=path,
        )

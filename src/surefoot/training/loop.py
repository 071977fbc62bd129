"""The training loop: collect a rollout, check it, update the algorithm's state, and log a row."""

import warnings
from collections.abc import Generator
from contextlib import closing, nullcontext
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from surefoot._runtime.compiling import one_blas_thread
from surefoot._runtime.runtime import Runtime
from surefoot.collectors.collector import NO_LIMIT, WHITE_NOISE, Restored
from surefoot.collectors.episodes import Episode, EpisodeTracker
from surefoot.collectors.trajectory import Trajectory, require_usable
from surefoot.diagnostics.run_log import settled_return
from surefoot.envs.sources import EnvSource, JaxEnvSource, SingleEnvSource
from surefoot.evaluation.constraints import excess
from surefoot.evaluation.monitor import EvaluationEnv, Status, monitor_for
from surefoot.evaluation.selection import Candidate
from surefoot.io.demonstrations import Demonstrations
from surefoot.io.run_folder import Row
from surefoot.math.random_streams import Stream, env_seeds, generator
from surefoot.policies.policy import Policy
from surefoot.training.algorithm_adapter import staged
from surefoot.training.budget import Usage
from surefoot.training.learner import Learner, Update
from surefoot.training.metrics import Metrics
from surefoot.training.observing import Experience
from surefoot.training.pacing import Pacing
from surefoot.training.peak import Peak
from surefoot.training.plan import Plan
from surefoot.training.warm_start import WarmStart


class UpdateResult(NamedTuple):
    done: float
    """The share of the budget that is spent."""
    episodes: list[Episode]
    row: Row | None
    """None for a first, short rollout that is not learned from."""
    policy: Policy


class _Segment(NamedTuple):
    """A rollout and its update, both of which may still be under way."""

    steps: int
    trajectory: Trajectory
    update: Update


class TrainingLoop:
    def __init__(
        self,
        plan: Plan,
        source: EnvSource,
        runtime: Runtime,
        eval_env: EvaluationEnv,
        warm_start: WarmStart | None = None,
    ) -> None:
        self.plan, self._source, self._runtime, self._rollout = plan, source, runtime, plan.rollout
        self._pacing = Pacing(plan.settings, plan.rollout.steps, plan.spec.time_limit)
        self.monitor = monitor_for(plan.settings, eval_env, runtime, self.expected_steps)
        self.metrics = Metrics(plan.settings.log_info, plan.spec.actions)
        self.learner = Learner(plan, runtime, staged(plan.algorithm).update, warm_start)
        self.peak = Peak(self.learner.policy)
        self._limits, self._lagrangian = plan.limits, self.learner.lagrangian
        self._env_rng = generator(plan.settings.seed, Stream.TRAINING_ENVS)
        self._tracker = EpisodeTracker(plan.rollout.num_envs)
        self._has_started = False
        self._saved_envs: dict[str, Any] | None = None
        """From a checkpoint, until they are restored."""
        self._envs_at_row: dict[str, Any] | None = None
        """Where the collector is a rollout ahead of the last row."""

    @property
    def usage(self) -> Usage:
        return Usage(self._tracker.steps, self.metrics.updates, self.metrics.seconds)

    @property
    def done(self) -> float:
        return self._pacing.budget.share(self.usage)

    @property
    def expected_steps(self) -> int:
        return self._pacing.budget.expected_steps(self._rollout.steps)

    @property
    def _experience(self) -> Experience:
        return Experience(self._tracker.steps, self.metrics.episodes, self.done)

    @property
    def _planned_steps(self) -> float:
        return self.usage.steps / self.done if self.done else self.expected_steps

    def start_warm(self, logs: list[Demonstrations], steps_taken: int) -> None:
        """Call it before a new run's `run`. It clones any logs, and else has a `WarmStart`."""
        self._tracker.steps = steps_taken
        self.learner.start_warm(logs, steps_taken, self.expected_steps)
        self._pacing.start_warm()
        if self.monitor:
            policy = self._runtime.devices.local(self.learner.policy)
            self.monitor.start = Candidate(policy, steps_taken, 0, is_start=True)

    def run(self) -> Generator[UpdateResult]:
        rollout, source, left = self._rollout, self._source, self.expected_steps - self.usage.steps
        if self.monitor and self.monitor.borrows and isinstance(source, SingleEnvSource):
            source = replace(source, before_reset=partial(self._evaluate_if_due, "collecting"))
        self._collector = self._runtime.collector(source, rollout, left, self.learner.compile)
        monitoring = closing(self.monitor) if self.monitor else nullcontext()
        with one_blas_thread(), closing(self._collector), monitoring:
            try:
                for result in self._episodes() if rollout.one_episode else self._segments():
                    yield result
                    if result.row and result.done >= 1:
                        return
                    self._lap("logging")
            finally:
                if self._runtime.seed_slot:  # the other seeds must not wait for this one
                    self._runtime.seed_slot.leave()

    def snapshot(self) -> dict[str, Any]:
        """All that the rest of the run depends on. Take it before `run`, or at a row of it."""
        envs = self._saved_envs
        if self._has_started and not self._rollout.one_episode:
            envs = self._envs_at_row or self._collector.snapshot()
        return {
            **self.learner.snapshot(),
            **self.peak.snapshot(),
            **self._pacing.snapshot(),
            "monitor": self.monitor and self.monitor.snapshot(),
            "metrics": self.metrics.snapshot(),
            "tracker": self._tracker.snapshot(),
            "env_rng": self._env_rng.bit_generator.state,
            "envs": envs,
        }

    def restore(self, saved: dict[str, Any]) -> None:
        self.learner.restore(saved)
        self.peak.restore(saved, self.learner.policy)
        if self.monitor and saved.get("monitor"):
            self.monitor.restore(saved["monitor"], self.learner.policy)
        self.metrics.restore(saved["metrics"])
        self._tracker.restore(saved["tracker"])
        self._pacing.restore(saved, self.usage)
        self._env_rng.bit_generator.state = saved["env_rng"]
        self._saved_envs = saved["envs"]

    def _segments(self) -> Generator[UpdateResult]:
        num_envs, length = self._rollout.num_envs, self._rollout.length
        # First episodes are cut unevenly, or each batch would show all envs at the same stage.
        time_limit = min(self.plan.spec.time_limit or NO_LIMIT, np.iinfo(np.int32).max)
        self._reset(np.arange(num_envs) * time_limit // num_envs)
        # What whole rollouts leave of the budget goes first, where the data is worth least.
        left = self._pacing.budget.steps_left_each(self._tracker.steps, num_envs) or 0
        if left > length and left % length:
            _, episodes = self._record(self._collect(left % length))
            yield UpdateResult(self.done, episodes, None, self.learner.policy)
        ahead = None
        while True:
            steps, trajectory, started = ahead or self._start_segment()
            rows, episodes = self._record(trajectory)
            # A vector env, whose resets take rows, leaves a short rollout for the end.
            is_enough = (2 * steps > length and rows.valid.any()) or not self.metrics.updates
            update = started if is_enough else None
            acted = self._adopt(update, trajectory, rows, episodes)
            ahead = self._start_ahead()
            yield self._report(update, acted, rows, episodes)

    def _start_segment(self) -> _Segment:
        """The update is queued before the trajectory is checked, but adopted only afterwards."""
        spent, steps = self.done, self._steps_allowed()
        trajectory = self._collect(steps)
        after = self._tracker.steps + self._rollout.num_envs * steps
        return _Segment(steps, trajectory, self._start_update(trajectory, spent, after))

    def _start_ahead(self) -> _Segment | None:
        """The next segment, where it can be thrown away. It runs while this row is logged."""
        is_pure = isinstance(self._source, JaxEnvSource) and self.learner.starts_purely
        # Seeds that share their calls wait for each result.
        is_wanted = is_pure and not self._runtime.seed_slot and self.done < 1
        self._envs_at_row = self._collector.snapshot() if is_wanted else None
        return self._start_segment() if is_wanted else None

    def _episodes(self) -> Generator[UpdateResult]:
        num_envs, length = self._rollout.num_envs, self._rollout.length
        while True:
            spent, limit = self.done, self._steps_allowed()
            self._reset(np.full(num_envs, limit))
            rows, episodes = self._record(trajectory := self._collect(limit))
            # If the budget ran out inside an episode, its returns would mislead.
            is_whole = limit == length or len(episodes) == num_envs or not self.metrics.updates
            update = self._start_update(trajectory, spent, self.usage.steps) if is_whole else None
            acted = self._adopt(update, trajectory, rows, episodes)
            yield self._report(update, acted, rows, episodes)

    def _lap(self, activity: str) -> None:
        self.metrics.lap(activity if self._has_started else "starting")

    def _steps_allowed(self) -> int:
        left = self._pacing.budget.steps_left_each(self._tracker.steps, self._rollout.num_envs)
        return min(left or self._rollout.length, self._rollout.length)

    def _reset(self, limits: np.ndarray) -> None:
        self._collector.reset(env_seeds(self._env_rng, len(limits)), limits.astype(np.int32))

    def _collect(self, steps: int) -> Trajectory:
        noise = self.plan.noise_at(self._pacing.schedule.at(self.done)) or WHITE_NOISE
        saved, self._saved_envs = self._saved_envs, None
        if saved:
            self._collector.restore(saved)
        trajectory = self._collector.collect(self.learner.policy, steps, noise)
        if saved or self._runtime.workers.cluster:
            self._note_restoring(self._collector.restored())
        return trajectory

    def _note_restoring(self, restored: list[Restored]) -> None:
        if lost := [index for index, how in enumerate(restored) if how is Restored.NO]:
            self._tracker.forget(lost)
            cause = (
                f"The episodes in flight in {len(lost)} of {len(restored)} env copies could not be "
                "replayed, so new episodes were started"
            )
        elif Restored.ROUGHLY in restored:
            cause = "The env keeps state from one episode to the next, which could not be restored"
        else:
            return
        message = f"{cause}. The run goes on, but not exactly as an unbroken one would have."
        warnings.warn(message, stacklevel=1)

    def _record(self, trajectory: Trajectory) -> tuple[Trajectory, list[Episode]]:
        rows = self._runtime.devices.to_host(trajectory, self.plan.spec.observations)
        require_usable(rows, self.plan.spec, self._tracker.steps_by_copy)
        episodes = [each for each in self._tracker.add(rows) if not each.abandoned]
        self.metrics.add_episodes(episodes)
        if self._limits:
            spent = self._pacing.schedule.at(self.done)
            self._lagrangian.follow(rows, episodes, self._planned_steps, spent)
            self._lagrangian.require_costs(self.metrics.episodes, self.usage.steps, self.done >= 1)
        self._lap("collecting")
        return rows, episodes

    def _start_update(self, trajectory: Trajectory, spent: float, steps_after: int) -> Update:
        self._lap("collecting")
        after = Usage(steps_after, self.metrics.updates + 1, self.metrics.seconds)
        progress = self._pacing.progress(spent, after)
        update = self.learner.start(trajectory, progress, self._experience, steps_after)
        self._lap("learning")
        return update

    def _adopt(
        self, update: Update | None, trajectory: Trajectory, rows: Trajectory, ended: list[Episode]
    ) -> Policy:
        """All that the next rollout depends on, with no wait. It gives the policy that acted."""
        acted = self.learner.policy
        if update:
            self.learner.adopt(update, trajectory, rows, self._experience)
        self.metrics.updates += 1
        is_feasible = not excess(self._lagrangian.costs, self._limits)
        self._pacing.follow(self.usage, rows, ended, is_feasible)
        self._lap("learning")
        return acted

    def _report(
        self, update: Update | None, acted: Policy, rows: Trajectory, episodes: list[Episode]
    ) -> UpdateResult:
        diagnostics = self.learner.diagnostics(update)
        self._lap("learning")
        self._has_started = True
        row = self.metrics.take_row(step := self._tracker.steps, rows, diagnostics)
        row |= self._lagrangian.columns()
        reached = settled_return(row)
        began, over = step - int(rows.valid.sum()), excess(self._lagrangian.costs, self._limits)
        scored = None if reached is None else Candidate(acted, began, reached, over)
        self.peak.follow(scored, self.learner.policy, step)
        if self.monitor:
            if not self.monitor.borrows:
                self._evaluate_if_due("learning", is_last=self.done >= 1)
            row |= self.monitor.take_columns()
        return UpdateResult(self.done, episodes, row, self.learner.policy)

    def _evaluate_if_due(self, activity: str, is_last: bool = False) -> None:
        """`activity` is the one that it interrupts."""
        policy, steps = self.learner.policy, self._tracker.steps
        status = Status(policy, steps, *self.metrics.recent_means, is_last)
        if self.monitor and self.metrics.updates and self.monitor.is_due(status):
            self._lap(activity)
            self.monitor.evaluate(status)
            self._lap("evaluating")

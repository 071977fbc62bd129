"""The training loop: collect a rollout, check it, update the algorithm's state, and log a row."""

import warnings
from collections.abc import Generator, Mapping
from concurrent.futures import Future
from contextlib import closing, nullcontext
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from surefoot._runtime.compiling import one_blas_thread
from surefoot._runtime.runtime import Runtime
from surefoot.algorithms.protocol import Progress
from surefoot.algorithms.replay import Replay, ReplayBuffer
from surefoot.collectors.collector import NO_LIMIT, WHITE_NOISE, Restored, blank_trajectory
from surefoot.collectors.episodes import Episode, EpisodeTracker
from surefoot.collectors.trajectory import Trajectory, require_usable
from surefoot.diagnostics.run_log import settled_return
from surefoot.envs.sources import EnvSource, SingleEnvSource
from surefoot.errors import SettingError
from surefoot.evaluation.constraints import excess
from surefoot.evaluation.monitor import EvaluationEnv, Status, monitor_for
from surefoot.evaluation.selection import Candidate
from surefoot.io import schema
from surefoot.io.demonstrations import Demonstrations
from surefoot.io.run_folder import Row
from surefoot.math.random_streams import Stream, env_seeds, generator
from surefoot.policies.policy import Policy
from surefoot.training.algorithm_adapter import (
    for_learning,
    initial_state,
    staged,
    with_fields,
    with_part_of_step,
)
from surefoot.training.budget import Usage
from surefoot.training.exact import ExactValues
from surefoot.training.imitation import as_rollout, imitating
from surefoot.training.lagrangian import Lagrangian
from surefoot.training.metrics import Metrics
from surefoot.training.observing import observing, pace_for
from surefoot.training.pacing import Pacing
from surefoot.training.peak import Peak
from surefoot.training.plan import Plan
from surefoot.training.warm_start import WarmStart, WarmUp

_MEASURE_EVERY = 6  # updates


type _Update = tuple[Any, Mapping[str, object]]


class UpdateResult(NamedTuple):
    done: float
    """The share of the budget that is spent."""
    episodes: list[Episode]
    row: Row | None
    """None for a first, short rollout that is not learned from."""
    policy: Policy


class TrainingLoop:
    def __init__(
        self,
        plan: Plan,
        source: EnvSource,
        runtime: Runtime,
        eval_env: EvaluationEnv,
        warm_start: WarmStart | None = None,
    ) -> None:
        self.plan, self._source, self._runtime = plan, source, runtime
        self._rollout, self._traits = plan.rollout, plan.traits
        self._batch = plan.rollout.num_envs * plan.rollout.length
        self._pacing = Pacing(plan.settings, self._batch, plan.spec.time_limit)
        self.monitor = monitor_for(plan.settings, eval_env, runtime, self.expected_steps)
        self._learn = staged(plan.algorithm).update
        self.metrics = Metrics(plan.settings.log_info, plan.spec.actions)
        self.state = runtime.devices.place(initial_state(plan, warm_start))
        self.peak = Peak(self.state.policy)
        self._replay: Replay | None = getattr(plan.algorithm, "replay", None)
        self._limits = plan.limits
        self._lagrangian = Lagrangian(self._limits)
        self._buffer = self._replay and ReplayBuffer(self._replay, self._blank(), (*self._limits,))
        self._env_rng = generator(plan.settings.seed, Stream.TRAINING_ENVS)
        self._tracker = EpisodeTracker(plan.rollout.num_envs)
        mdp = plan.mdp
        self._exact = ExactValues(mdp, self._traits, plan.rollout.num_envs) if mdp else None
        self._warm_up = WarmUp()
        self._diagnostics: dict[str, float] = {}
        self._has_started = False
        self._saved_envs: dict[str, Any] | None = None
        self._compiling: Future[object] | None = None

    @property
    def usage(self) -> Usage:
        return Usage(self._tracker.steps, self.metrics.updates, self.metrics.seconds)

    @property
    def done(self) -> float:
        return self._pacing.budget.share(self.usage)

    @property
    def expected_steps(self) -> int:
        return self._pacing.budget.expected_steps(self._batch)

    @property
    def _planned_steps(self) -> float:
        return self.usage.steps / self.done if self.done else self.expected_steps

    def start_warm(self, logs: list[Demonstrations], steps_taken: int) -> None:
        """Call it before a new run's `run`. It clones any logs, and else has a `WarmStart`."""
        if logs:
            policy = imitating(self.state.policy, logs, self.plan.settings.seed)
            self.state = self._runtime.devices.place(with_fields(self.state, policy=policy))
        for log in logs:
            if self._buffer and (rows := as_rollout(log, self.plan)):
                self._buffer.add(for_learning(self.state.policy, rows))
        self._tracker.steps = steps_taken
        self._warm_up = WarmUp.of(self.state, steps_taken, self.expected_steps, self._batch)
        self._pacing.start_warm()
        if self.monitor:
            policy = self._runtime.devices.local(self.state.policy)
            self.monitor.start = Candidate(policy, steps_taken, 0, is_start=True)

    def run(self) -> Generator[UpdateResult]:
        rollout, source, left = self._rollout, self._source, self.expected_steps - self.usage.steps
        if self.monitor and self.monitor.borrows and isinstance(source, SingleEnvSource):
            source = replace(source, before_reset=partial(self._evaluate_if_due, "collecting"))
        self._collector = self._runtime.collector(source, rollout, left, self._compile)
        monitoring = closing(self.monitor) if self.monitor else nullcontext()
        with one_blas_thread(), closing(self._collector), monitoring:
            try:
                for result in self._episodes() if rollout.one_episode else self._segments():
                    yield result
                    if result.row and result.done >= 1:
                        return
            finally:
                if self._runtime.seed_slot:  # the other seeds must not wait for this one
                    self._runtime.seed_slot.leave()

    def snapshot(self) -> dict[str, Any]:
        """All that the rest of the run depends on. Take it before `run`, or at a row of it."""
        is_mid_episode = self._has_started and not self._rollout.one_episode
        return {
            "policy": schema.policy_layout(self.state.policy),
            "state": schema.named_arrays(self.state),
            **self.peak.snapshot(),
            "lagrangian": self._lagrangian.snapshot(),
            "warm_up": self._warm_up,
            "monitor": self.monitor and self.monitor.snapshot(),
            "replay": self._buffer and self._buffer.snapshot(),
            **self._pacing.snapshot(),
            "metrics": self.metrics.snapshot(),
            "tracker": self._tracker.snapshot(),
            "env_rng": self._env_rng.bit_generator.state,
            "exact": self._exact and self._exact.snapshot(),
            "diagnostics": list(self._diagnostics.items()),
            "envs": self._collector.snapshot() if is_mid_episode else self._saved_envs,
        }

    def restore(self, saved: dict[str, Any]) -> None:
        activation = saved["policy"].get("activation", "tanh")
        if activation != self.state.policy.activation:  # as that of a warm start may be
            self.state = initial_state(self.plan, None, activation)
        # What an earlier format did not hold starts as it would in a new run.
        first, afresh = schema.named_arrays(self.state), tuple(saved.get("afresh", ()))
        arrays = {name: first[name] for name in first if name.startswith(afresh)} | saved["state"]
        if not schema.fits(self.state, arrays):
            raise SettingError("The run's state has other shapes than this algorithm and networks.")
        self.state = self._runtime.devices.place(schema.filled(self.state, arrays))
        self.peak.restore(saved, self.state.policy)
        self._warm_up = WarmUp(*saved.get("warm_up", ()))
        if self._limits:
            self._lagrangian.restore(saved["lagrangian"])
        if self.monitor and saved.get("monitor"):
            self.monitor.restore(saved["monitor"], self.state.policy)
        self._diagnostics = dict(saved["diagnostics"])
        self.metrics.restore(saved["metrics"])
        self._tracker.restore(saved["tracker"])
        self._pacing.restore(saved, self.usage)
        self._env_rng.bit_generator.state = saved["env_rng"]
        if self._exact:
            self._exact.restore(saved["exact"])
        if self._buffer:
            self._buffer.restore(saved["replay"])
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
            yield UpdateResult(self.done, episodes, None, self.state.policy)
        while True:
            spent, steps = self.done, self._steps_allowed()
            trajectory = self._collect(steps)
            # The update is queued before the trajectory is checked, but adopted only afterwards.
            update = self._start_update(trajectory, spent, self._tracker.steps + num_envs * steps)
            rows, episodes = self._record(trajectory)
            # A vector env, whose resets take rows, leaves a short rollout for the end.
            is_enough = (2 * steps > length and rows.valid.any()) or not self.metrics.updates
            yield self._finish_update(update if is_enough else None, trajectory, rows, episodes)

    def _episodes(self) -> Generator[UpdateResult]:
        num_envs, length = self._rollout.num_envs, self._rollout.length
        while True:
            spent, limit = self.done, self._steps_allowed()
            self._reset(np.full(num_envs, limit))
            rows, episodes = self._record(trajectory := self._collect(limit))
            # If the budget ran out inside an episode, its returns would mislead.
            is_whole = limit == length or len(episodes) == num_envs or not self.metrics.updates
            update = self._start_update(trajectory, spent, self.usage.steps) if is_whole else None
            yield self._finish_update(update, trajectory, rows, episodes)

    def _blank(self) -> Trajectory:
        return for_learning(self.state.policy, blank_trajectory(self.plan.spec, self._rollout, np))

    def _compile(self) -> None:
        blank, first = self._blank(), Progress(0, 1.0, 1.0)
        given = self.state, blank, first, *([self._replay.blank(blank)] if self._replay else [])
        self._compiling = self._runtime.compile_update(self._learn, *given)

    def _lap(self, activity: str) -> None:
        self.metrics.lap(activity if self._has_started else "starting")

    def _steps_allowed(self) -> int:
        left = self._pacing.budget.steps_left_each(self._tracker.steps, self._rollout.num_envs)
        return min(left or self._rollout.length, self._rollout.length)

    def _reset(self, limits: np.ndarray) -> None:
        self._collector.reset(env_seeds(self._env_rng, len(limits)), limits.astype(np.int32))

    def _collect(self, steps: int) -> Trajectory:
        self._lap("logging")
        noise = self.plan.noise_at(self._pacing.schedule.at(self.done)) or WHITE_NOISE
        saved, self._saved_envs = self._saved_envs, None
        if saved:
            self._collector.restore(saved)
        trajectory = self._collector.collect(self.state.policy, steps, noise)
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

    def _to_host(self, trajectory: Trajectory) -> Trajectory:
        return self._runtime.devices.to_host(trajectory, self.plan.spec.observations)

    def _record(self, trajectory: Trajectory) -> tuple[Trajectory, list[Episode]]:
        rows = self._to_host(trajectory)
        require_usable(rows, self.plan.spec, self._tracker.steps_by_copy)
        episodes = [each for each in self._tracker.add(rows) if not each.abandoned]
        self.metrics.add_episodes(episodes)
        if self._limits:
            spent = self._pacing.schedule.at(self.done)
            self._lagrangian.follow(rows, episodes, self._planned_steps, spent)
            self._lagrangian.require_costs(self.metrics.episodes, self.usage.steps, self.done >= 1)
        self._lap("collecting")
        return rows, episodes

    def _start_update(self, trajectory: Trajectory, spent: float, total_steps: int) -> _Update:
        self._lap("collecting")
        number = self.metrics.updates
        measure = self._is_measured(number)
        exact = self._exact.at(self.state) if self._exact and measure else {}
        progress = self._pacing.progress(
            spent, Usage(total_steps, number + 1, self.metrics.seconds)
        )
        if self._compiling:
            self._compiling.result()
            self._compiling = None
        state = self.state
        # A new built-in policy ignores its observations, so they can be scaled at once.
        if not number and state.policy.hidden is not None and state.policy.normalizer.is_empty:
            with np.errstate(invalid="ignore"):  # a NaN is about to be reported
                policy = self._observing(state.policy, trajectory, self._to_host(trajectory))
            state = with_fields(state, policy=policy)
        trajectory = for_learning(state.policy, trajectory)
        given = state, self._lagrangian.penalized(trajectory), progress, *self._replayed(trajectory)
        moved, found = self._runtime.update(self._learn, measure, *given)
        share = self._lagrangian.actor_share(self._pacing.schedule.at(spent))
        if (share := share * self._warm_up.actor_share(total_steps)) < 1:
            moved = with_part_of_step(state, moved, share)
            found = {**found, "kl": share**2 * found["kl"]} if "kl" in found else found
        self._lap("learning")
        return moved, {**found, **exact}

    def _replayed(self, trajectory: Trajectory) -> list[Trajectory]:
        """A sample, if the algorithm takes one, once this rollout has joined the buffer."""
        if self._buffer is None:
            return []
        self._buffer.add(self._runtime.devices.fetch(trajectory))
        rng = generator(self.plan.settings.seed, Stream.REPLAY, self.metrics.updates)
        return [self._lagrangian.penalized(self._buffer.sample(rng))._replace(info={})]

    def _observing(self, policy: Policy, trajectory: Trajectory, rows: Trajectory) -> Policy:
        counts = self._tracker.steps, self.metrics.episodes, self._rollout.num_envs
        pace = pace_for(*counts, self.done, off_policy=self._traits.off_policy)
        observed = observing(policy, trajectory, rows, pace, self._runtime.devices)
        if self._warm_up.actor_share(self._tracker.steps):
            return observed
        return replace(observed, normalizer=policy.normalizer)  # it would move a standing actor

    def _is_measured(self, number: int) -> bool:
        return (
            number < 2  # smoothness needs a step to have been taken
            or number % _MEASURE_EVERY == 0
            or self._traits.always_measures
            or (self._exact is not None and self._exact.is_cheap)
            or (self._rollout.num_envs == 1 and self._rollout.one_episode)
        )

    def _finish_update(
        self,
        update: _Update | None,
        trajectory: Trajectory,
        rows: Trajectory,
        episodes: list[Episode],
    ) -> UpdateResult:
        """A diagnostic stays in the rows until the next value replaces it."""
        acted = self.state.policy
        if update is None:
            self._diagnostics |= {"incomplete": True, "skipped": True, "kl": 0.0, "step_size": 0.0}
        else:
            # The algorithm sees the normalizer that acted. The rollout is added to it afterwards.
            policy = replace(
                update[0].policy, **self._observing(acted, trajectory, rows).statistics
            )
            if self._buffer and not policy.shifts_like(update[0].policy):
                self._buffer.clear()  # its observations are from another origin
            self._diagnostics.pop("incomplete", None)
            self._diagnostics |= {name: np.asarray(each).item() for name, each in update[1].items()}
            self.state = with_fields(update[0], policy=policy)
        self._lap("learning")
        self._has_started = True
        row = self.metrics.add_row(self._tracker.steps, rows, self._diagnostics)
        row |= self._lagrangian.columns()
        over = excess(self._lagrangian.costs, self._limits)
        reached, step = settled_return(row), row["step"]
        began = step - int(rows.valid.sum())
        scored = None if reached is None else Candidate(acted, began, reached, over)
        self.peak.follow(scored, self.state.policy, step)
        self._pacing.follow(self.usage, rows, episodes, is_feasible=not over)
        if self.monitor:
            if not self.monitor.borrows:
                self._evaluate_if_due("learning", is_last=self.done >= 1)
            row |= self.monitor.take_columns()
        return UpdateResult(self.done, episodes, row, self.state.policy)

    def _evaluate_if_due(self, activity: str, is_last: bool = False) -> None:
        """`activity` is the one that it interrupts."""
        status = Status(self.state.policy, self._tracker.steps, *self.metrics.recent_means, is_last)
        if self.monitor and self.metrics.updates and self.monitor.is_due(status):
            self._lap(activity)
            self.monitor.evaluate(status)
            self._lap("evaluating")

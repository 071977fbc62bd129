"""The training loop: collect, check, learn, report."""

import warnings
from collections.abc import Generator
from contextlib import closing
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from surefoot.errors import SettingError
from surefoot.maths import trees
from surefoot.parts.collectors import Staffing, collector_for
from surefoot.parts.collectors.contract import NO_LIMIT, padding
from surefoot.parts.envs.kinds import Source
from surefoot.parts.exploration import roaming
from surefoot.parts.trajectory import Trajectory, require_usable
from surefoot.parts.workers.cluster import Cluster
from surefoot.training.budget import Budget, Schedule, Usage
from surefoot.training.compiling import one_blas_thread
from surefoot.training.engines.single import Engine
from surefoot.training.episodes import Episode, EpisodeTracker
from surefoot.training.exact import ExactValues
from surefoot.training.learner import LearnerState, Position
from surefoot.training.metrics import Metrics, Row, settled_return
from surefoot.training.plan import Inheritance, Plan
from surefoot.training.seeds import Stream, env_seeds, generator

_UPDATES_BETWEEN_MEASUREMENTS = 6
# A trained policy needs neither the longest steps nor the widest search.
_INHERITED_SCHEDULE = Schedule(value=0.5)


class Progress(NamedTuple):
    """What one rollout added to the run."""

    done: float
    """The share of the budget that is spent."""
    episodes: list[Episode]
    row: Row | None
    """None if the rollout was too short to learn from."""


class _Lesson(NamedTuple):
    state: LearnerState
    found: dict[str, Any]


class Training:
    def __init__(
        self,
        source: Source,
        plan: Plan,
        inherited: Inheritance | None,
        engine: Engine,
        cluster: Cluster | None = None,
    ) -> None:
        self.plan, self.engine, self._rollouts = plan, engine, plan.rollouts
        self._source, self._cluster = source, cluster
        self.metrics = Metrics(plan.settings.log_info, plan.facts.actions)
        self.state = engine.placed(plan.first_state(inherited))
        self.best = self.state.policy
        self._best_return: float | None = None
        self._schedule = _INHERITED_SCHEDULE if inherited else Schedule()
        self._env_rng = generator(plan.settings.seed, Stream.TRAINING_ENVS)
        self._tracker = EpisodeTracker(plan.rollouts.num_envs)
        copies = plan.rollouts.num_envs
        self._exact = ExactValues(plan.mdp, plan.learner, copies) if plan.mdp else None
        self._learned: dict[str, float] = {}
        self._is_warm = False
        self._in_flight: dict[str, Any] | None = None

    @property
    def usage(self) -> Usage:
        return Usage(self._tracker.steps, self.metrics.updates, self.metrics.seconds)

    @property
    def done(self) -> float:
        return self.plan.budget.share(self.usage)

    def run(self) -> Generator[Progress, None, None]:
        expected = self.plan.budget.expected_steps(self._rollouts.num_envs * self._rollouts.length)
        staffing = Staffing(self.plan.workers, expected - self._tracker.steps, self._warm_up)
        if cluster := self._cluster:
            workers = self.plan.workers or cluster.cpus
            staffing = replace(staffing, workers=workers, from_cluster=cluster.hire)
        batches = self._episodes if self._rollouts.one_episode else self._segments
        with (
            one_blas_thread(),
            self.engine.running(),
            closing(
                collector_for(self._source, self._rollouts, staffing, self.engine.scan_for)
            ) as self._collector,
        ):
            for progress in batches():
                yield progress
                if progress.row and progress.done >= 1:
                    return

    def snapshot(self) -> dict[str, Any]:
        """All that the rest of the run depends on. Take it before `run`, or at a row of it."""
        is_flying = self._is_warm and not self._rollouts.one_episode
        return {
            "learner": trees.named_leaves(self.state),
            "best": trees.named_leaves(self.best),
            "best_return": self._best_return,
            "budget": self.plan.budget,
            "schedule": self._schedule,
            "metrics": self.metrics.snapshot(),
            "tracker": self._tracker.snapshot(),
            "env_rng": self._env_rng.bit_generator.state,
            "exact": self._exact and self._exact.snapshot(),
            "learned": list(self._learned.items()),
            "envs": self._collector.snapshot() if is_flying else self._in_flight,
        }

    def restore(self, saved: dict[str, Any]) -> None:
        if not trees.has_layout(self.state, saved["learner"]):
            raise SettingError("The run's weights have other shapes than this actor and critic.")
        self.state = self.engine.placed(trees.with_leaves(self.state, saved["learner"]))
        self.best = trees.with_leaves(self.best, saved["best"])
        self._best_return, self._learned = saved["best_return"], dict(saved["learned"])
        self.metrics.restore(saved["metrics"])
        self._tracker.restore(saved["tracker"])
        budgets = Budget(*saved["budget"]), self.plan.budget
        self._schedule = Schedule(*saved["schedule"]).moved(*budgets, self.usage)
        self._env_rng.bit_generator.state = saved["env_rng"]
        if self._exact:
            self._exact.restore(saved["exact"])
        self._in_flight = saved["envs"]

    def _warm_up(self) -> None:
        blank = padding(self.plan.facts, self._rollouts, np)
        self.engine.warm_up(self.plan.learner, self.state, blank)

    def _segments(self) -> Generator[Progress, None, None]:
        copies, length = self._rollouts.num_envs, self._rollouts.length
        # First episodes are cut unevenly, or each batch would show all copies at the same stage.
        time_limit = min(self.plan.facts.time_limit or NO_LIMIT, np.iinfo(np.int32).max)
        self._reset(np.arange(copies) * time_limit // copies)
        # What whole rollouts leave over goes first, where the data is worth least.
        left = self.plan.budget.steps_left_each(self._tracker.steps, copies) or 0
        if left > length and left % length:
            _, episodes = self._record(self._collect(left % length))
            yield Progress(self.done, episodes, None)
        while True:
            spent = self.done
            steps = self._steps_allowed()
            trajectory = self._collect(steps)
            # Learning is queued before the trajectory is checked, but adopted only afterwards.
            lesson = self._begin_learning(trajectory, spent, self._tracker.steps + copies * steps)
            rows, episodes = self._record(trajectory)
            # A vector env, whose resets take rows, leaves a short rollout for the end.
            is_enough = (2 * steps > length and rows.valid.any()) or not self.metrics.updates
            yield self._conclude(lesson if is_enough else None, rows, episodes)

    def _episodes(self) -> Generator[Progress, None, None]:
        copies, length = self._rollouts.num_envs, self._rollouts.length
        while True:
            spent = self.done
            self._reset(np.full(copies, limit := self._steps_allowed()))
            trajectory = self._collect(limit)
            rows, episodes = self._record(trajectory)
            # If the budget ran out inside an episode, its returns would mislead.
            is_whole = limit == length or len(episodes) == copies or not self.metrics.updates
            lesson = (
                self._begin_learning(trajectory, spent, self._tracker.steps) if is_whole else None
            )
            yield self._conclude(lesson, rows, episodes)

    def _lap(self, activity: str) -> None:
        self.metrics.lap(activity if self._is_warm else "starting")

    def _steps_allowed(self) -> int:
        left = self.plan.budget.steps_left_each(self._tracker.steps, self._rollouts.num_envs)
        return min(left or self._rollouts.length, self._rollouts.length)

    def _reset(self, limits: np.ndarray) -> None:
        self._collector.reset(env_seeds(self._env_rng, len(limits)), limits.astype(np.int32))

    def _collect(self, steps: int) -> Trajectory:
        self._lap("logging")
        policy, (saved, self._in_flight) = self.state.policy, (self._in_flight, None)
        wandering = roaming(self._schedule.at(self.done), policy.actions.continuous)
        if saved:
            self._collector.restore(saved)
        trajectory = self._collector.collect(policy, steps, wandering)
        if (saved or self._cluster) and (lost := self._collector.lost_episodes()):
            self._tracker.forget(lost)
            warnings.warn(
                f"The episodes in flight in {len(lost)} of {self._rollouts.num_envs} env copies "
                "could not be replayed, so new episodes were started. The run goes on, but not "
                "exactly as an unbroken one would have.",
                stacklevel=1,
            )
        return trajectory

    def _record(self, trajectory: Trajectory) -> tuple[Trajectory, list[Episode]]:
        rows = self.engine.for_logs(trajectory, self.plan.facts)
        require_usable(rows, self.plan.facts, self._tracker.steps_by_copy)
        episodes = [each for each in self._tracker.add(rows) if not each.abandoned]
        self.metrics.add_episodes(episodes)
        self._lap("collecting")
        return rows, episodes

    def _begin_learning(self, trajectory: Trajectory, spent: float, steps: int) -> _Lesson:
        """`steps` is the run's total with this trajectory."""
        self._lap("collecting")
        number = self.metrics.updates
        measure = self._measures(number)
        exact = self._exact.at(self.state) if self._exact and measure else {}
        planned = self.plan.budget.planned_updates(Usage(steps, number + 1, self.metrics.seconds))
        position = Position(number, 1.0 - self._schedule.at(spent), 1.0 - spent, planned)
        learner = self.plan.learner
        state, learned = self.engine.learn(learner, self.state, trajectory, position, measure)
        self._lap("learning")
        return _Lesson(state, learned | exact)

    def _measures(self, number: int) -> bool:
        return (
            number < 2  # smoothness needs a step to have been taken
            or number % _UPDATES_BETWEEN_MEASUREMENTS == 0
            or self.plan.learner.update.reads_constants
            or (self._exact is not None and self._exact.is_cheap)
            or (self._rollouts.num_envs == 1 and self._rollouts.one_episode)
        )

    def _conclude(
        self, lesson: _Lesson | None, rows: Trajectory, episodes: list[Episode]
    ) -> Progress:
        """Measurements stay in the rows until the next ones replace them."""
        acted = self.state.policy
        if lesson is None:
            self._learned |= {"incomplete": True, "skipped": True, "kl": 0.0, "step_size": 0.0}
        else:
            self._learned.pop("incomplete", None)
            self._learned |= {name: np.asarray(each).item() for name, each in lesson.found.items()}
            self.state = lesson.state
        self._lap("learning")
        self._is_warm = True
        row = self.metrics.add_row(self._tracker.steps, rows, self._learned)
        if (reached := settled_return(row)) is None:
            self.best = self.state.policy
        elif self._best_return is None or reached >= self._best_return:
            self.best, self._best_return = acted, reached
        return Progress(self.done, episodes, row)

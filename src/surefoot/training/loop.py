"""The training loop: collect, check, learn, report."""

from collections.abc import Generator
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import closing
from typing import NamedTuple

import numpy as np

from surefoot.parts.collectors import Collector, Rollouts, collector_for
from surefoot.parts.collectors.contract import NO_LIMIT, padding
from surefoot.parts.envs.kinds import Source
from surefoot.parts.exploration import roaming
from surefoot.parts.policy import Policy
from surefoot.parts.spaces import Box
from surefoot.parts.trajectory import Trajectory, require_usable
from surefoot.settings import Settings
from surefoot.training.choices import Choices
from surefoot.training.episodes import Episode, EpisodeTracker
from surefoot.training.exact import ExactValues
from surefoot.training.learner import Position
from surefoot.training.metrics import Metrics, Row
from surefoot.training.recipes import RECIPES
from surefoot.training.seeds import Stream, env_seeds, generator

_UPDATES_BETWEEN_MEASUREMENTS = 6


class Progress(NamedTuple):
    """What one rollout added to the run."""

    done: float
    """The share of the budget that is spent."""
    episodes: list[Episode]
    row: Row | None
    """None if the rollout was too short to learn from."""


class Training:
    def __init__(self, source: Source, settings: Settings) -> None:
        choices, facts = Choices(settings, source), source.facts
        self.metrics = Metrics(settings.log_info)
        self.learner = RECIPES[settings.algo](choices)
        self.mdp = choices.mdp()
        self._source, self._budget = source, choices.budget()
        whole_episodes = self.learner.estimator.whole_episodes
        hidden, length = choices.hidden(), choices.rollout_steps(whole_episodes)
        self.settings = choices.resolved()
        self._rollouts = Rollouts(
            choices.num_envs(),
            length,
            one_episode=whole_episodes,
            log_info=settings.log_info,
            roams=self.settings.exploration == "paced" and isinstance(facts.action_space, Box),
        )

        rng = generator(settings.seed, Stream.WEIGHTS)
        policy = Policy.create(facts.observation_space, facts.action_space, hidden, rng)
        self._blank = padding(facts, self._rollouts, np)
        self.state = self.learner.init(policy, self._blank, rng)
        self._env_rng = generator(settings.seed, Stream.TRAINING_ENVS)
        self._tracker = EpisodeTracker(self._rollouts.num_envs)
        self._exact = (
            ExactValues(self.mdp, self.learner, self._rollouts.num_envs) if self.mdp else None
        )
        self._learned: dict[str, float] = {}

    @property
    def steps(self) -> int:
        return self._tracker.steps

    def run(self) -> Generator[Progress, None, None]:
        with (
            ThreadPoolExecutor(max_workers=3) as helpers,
            closing(collector_for(self._source, self._rollouts)) as collector,
        ):
            # A step on no data, thrown away, compiles the learner while the collector compiles.
            self._compiling = helpers.submit(
                self.learner.step, self.state, self._blank, Position(0, 1.0, 1.0), True, helpers
            )
            batches = self._episodes if self._rollouts.one_episode else self._segments
            yield from batches(collector, helpers)

    def _segments(self, collector: Collector, helpers: Executor) -> Generator[Progress, None, None]:
        copies, length = self._rollouts.num_envs, self._rollouts.length
        # First episodes are cut unevenly, or each batch would show all copies at the same stage.
        time_limit = min(self._source.facts.time_limit or NO_LIMIT, np.iinfo(np.int32).max)
        self._reset(collector, np.arange(copies) * time_limit // copies)
        # What whole rollouts leave over goes first, where the data is worth least.
        if odd_steps := (self._budget.steps_left_each(0, copies) or 0) % length:
            _, episodes = self._collect(collector, odd_steps)
            yield Progress(self._done, episodes, None)
        while (spent := self._done) < 1:
            trajectory, episodes = self._collect(collector, length)
            self._learn(trajectory, spent, helpers)
            yield self._progress(trajectory, episodes)

    def _episodes(self, collector: Collector, helpers: Executor) -> Generator[Progress, None, None]:
        copies, length = self._rollouts.num_envs, self._rollouts.length
        while (spent := self._done) < 1:
            limit = min(self._budget.steps_left_each(self.steps, copies) or length, length)
            self._reset(collector, np.full(copies, limit))
            trajectory, episodes = self._collect(collector, limit)
            if limit < length and len(episodes) < copies and self.metrics.rows:
                # The budget ran out inside an episode, whose returns would mislead.
                self._learned |= {"incomplete": True, "skipped": True, "kl": 0.0, "step_size": 0.0}
            else:
                self._learn(trajectory, spent, helpers)
            yield self._progress(trajectory, episodes)

    @property
    def _done(self) -> float:
        return self._budget.share_spent(self.steps, len(self.metrics.rows))

    def _reset(self, collector: Collector, limits: np.ndarray) -> None:
        collector.reset(env_seeds(self._env_rng, len(limits)), limits.astype(np.int32))

    def _collect(self, collector: Collector, steps: int) -> tuple[Trajectory, list[Episode]]:
        policy = self.state.policy
        trajectory = collector.collect(policy, steps, roaming(self._done, policy.action_space.size))
        require_usable(trajectory, policy.observation_space, self._tracker.steps_by_copy)
        episodes = [each for each in self._tracker.add(trajectory) if not each.abandoned]
        self.metrics.add_episodes(episodes)
        return trajectory, episodes

    def _learn(self, trajectory: Trajectory, spent: float, helpers: Executor) -> None:
        """Measurements stay in the rows until the next ones replace them."""
        self._compiling.result()
        number = len(self.metrics.rows)
        measure = self._measures(number)
        exact = self._exact.at(self.state) if self._exact and measure else {}
        position = Position(
            number, 1.0 - spent, self._budget.planned_updates(self.steps, number + 1)
        )
        self.state, learned = self.learner.step(self.state, trajectory, position, measure, helpers)
        self._learned.pop("incomplete", None)
        self._learned |= learned | exact

    def _measures(self, number: int) -> bool:
        return (
            number < 2  # smoothness needs a step to have been taken
            or number % _UPDATES_BETWEEN_MEASUREMENTS == 0
            or self.learner.update.reads_constants
            or (self._exact is not None and self._exact.is_cheap)
            or (self._rollouts.num_envs == 1 and self._rollouts.one_episode)
        )

    def _progress(self, trajectory: Trajectory, episodes: list[Episode]) -> Progress:
        row = self.metrics.add_row(self.steps, trajectory, self._learned)
        return Progress(self._done, episodes, row)

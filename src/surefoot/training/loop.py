"""The training loop: collect, check, learn, report."""

import math
from collections.abc import Generator
from contextlib import closing
from typing import NamedTuple

import numpy as np

from surefoot.parts.collectors import Collector, collector_for
from surefoot.parts.collectors.contract import NO_LIMIT
from surefoot.parts.envs.kinds import Source
from surefoot.parts.policy import Policy
from surefoot.parts.trajectory import Trajectory, require_usable
from surefoot.settings import Settings
from surefoot.training.choices import Choices
from surefoot.training.episodes import Episode, EpisodeTracker
from surefoot.training.metrics import Metrics, Row
from surefoot.training.recipes import RECIPES
from surefoot.training.seeds import Stream, env_seeds, generator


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
        self._source, self._rollouts, self._budget = source, choices.rollouts(), choices.steps()
        hidden = choices.hidden()
        self.settings = choices.resolved()

        rng = generator(settings.seed, Stream.WEIGHTS)
        policy = Policy.create(facts.observation_space, facts.action_space, hidden, rng)
        self.state = self.learner.init(policy, rng)
        self._env_rng = generator(settings.seed, Stream.TRAINING_ENVS)
        self._tracker = EpisodeTracker(self._rollouts.num_envs)

    @property
    def steps(self) -> int:
        return self._tracker.steps

    def run(self) -> Generator[Progress, None, None]:
        num_envs, length = self._rollouts.num_envs, self._rollouts.length
        with closing(collector_for(self._source, self._rollouts)) as collector:
            collector.reset(env_seeds(self._env_rng, num_envs), self._staggered_limits())
            # What whole rollouts leave over goes first, where the data is worth least.
            if odd_steps := math.ceil(self._budget / num_envs) % length:
                _, episodes = self._collect(collector, odd_steps)
                yield Progress(self._done, episodes, None)
            while (remaining := 1 - self._done) > 0:
                trajectory, episodes = self._collect(collector, length)
                self.state, learned = self.learner.step(self.state, trajectory, remaining)
                row = self.metrics.add_row(self.steps, trajectory, learned)
                yield Progress(self._done, episodes, row)

    @property
    def _done(self) -> float:
        return min(self.steps / self._budget, 1)

    def _collect(self, collector: Collector, steps: int) -> tuple[Trajectory, list[Episode]]:
        policy = self.state.policy
        trajectory = collector.collect(policy, steps)
        require_usable(trajectory, policy.observation_space, self._tracker.steps_by_copy)
        episodes = [each for each in self._tracker.add(trajectory) if not each.abandoned]
        self.metrics.add_episodes(episodes)
        return trajectory, episodes

    def _staggered_limits(self) -> np.ndarray:
        """Cut first episodes unevenly, or each batch would show all copies at the same stage."""
        copies = self._rollouts.num_envs
        time_limit = min(self._source.facts.time_limit or NO_LIMIT, np.iinfo(np.int32).max)
        return (np.arange(copies) * time_limit // copies).astype(np.int32)

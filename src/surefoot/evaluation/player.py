"""Copies of an env that play whole episodes. An episode follows from its seed alone."""

import math
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, nullcontext
from dataclasses import replace
from typing import Any

import jax
import numpy as np
from numpy.typing import NDArray

from surefoot._runtime.compiling import one_blas_thread
from surefoot._runtime.env_workers import checked_workers
from surefoot._runtime.runtime import Runtime
from surefoot.algorithms import defaults
from surefoot.collectors.collector import NO_NOISE, WHITE_NOISE, Collector, RolloutSpec
from surefoot.collectors.episodes import Episode, EpisodeTracker
from surefoot.collectors.trajectory import Trajectory, require_usable
from surefoot.envs.sources import EnvSource, JaxEnvSource, VectorEnvSource, with_spec
from surefoot.math.trees import take
from surefoot.policies.function_policy import AnyPolicy, FunctionPolicy
from surefoot.settings import EvaluationSettings

STEP_CAP = 10_000  # for an env that declares no time limit

_ROLLOUT_STEPS = 100
_USUAL_EPISODE = 1000
_HOST_ENVS, _SHARED_ENVS, _LEAST_BATCHES = 10, 64, 5
_JAX_ENVS = 256

type Watcher = Callable[[int, Trajectory], None]
"""Is shown each rollout, with the number of the episode in its first column."""


class Player:
    """Plays any policies of one shape. Its copies stay open until `close`."""

    def __init__(
        self,
        source: EnvSource,
        like: AnyPolicy,
        settings: EvaluationSettings,
        runtime: Runtime,
        budget: int | None = None,
    ) -> None:
        """It is sized for `settings.episodes` a call. A call starts none after `budget` steps."""
        source = with_spec(source, like.reading(source.spec))
        self.source, self.settings, self._budget = source, settings, budget
        self.max_steps = settings.max_steps or source.spec.time_limit or STEP_CAP
        self.steps = 0
        """Taken so far."""
        self.expected_steps = settings.episodes * min(self.max_steps, _USUAL_EPISODE)
        is_jax = isinstance(source, JaxEnvSource)
        workers = checked_workers(source, settings.workers)
        # Workers share the copies out, and each call of the policy should still serve several.
        shared = 0 if workers == 0 else min(settings.episodes // _LEAST_BATCHES, _SHARED_ENVS)
        self._most_envs = source.num_envs or (_JAX_ENVS if is_jax else max(_HOST_ENVS, shared))
        # A function may keep state of its own, so it plays one episode at a time, and here.
        is_function = isinstance(like, FunctionPolicy)
        self._runtime = runtime.for_evaluation(0 if is_function else workers)
        self.width = source.num_envs or (1 if is_function else self._usual_width())
        self._rollout = RolloutSpec(
            self.width,
            min(max(defaults.max_batch(source.spec) // self._most_envs, 1), _ROLLOUT_STEPS),
            one_episode=True,
            log_info=settings.log_info,
            memory_size=like.memory_size,
            info_may_lack_keys=True,
        )
        self._collector: Collector | None = None

    def play(
        self,
        policy: AnyPolicy,
        seeds: NDArray[np.uint32],
        max_steps: int | None = None,
        watch: Watcher | None = None,
    ) -> list[Episode]:
        """One episode for each seed, in their order."""
        played: list[Episode] = []
        began, limit = self.steps, min(max_steps or self.max_steps, self.max_steps)
        with one_blas_thread():
            while len(played) < len(seeds):
                batch = seeds[len(played) :][: self.width]
                played += self._play_batch(policy, batch, limit, len(played), watch)
                if self._budget and self.steps - began >= self._budget:
                    break
        return played

    def close(self) -> None:
        collector, self._collector = self._collector, None
        if collector:
            collector.close()

    def _usual_width(self) -> int:
        most = min(self._most_envs, defaults.max_batch(self.source.spec))
        if not isinstance(self.source, JaxEnvSource):
            most = min(most, self.settings.num_envs or most)
        most = min(most, max(self._budget // self.max_steps, 1)) if self._budget else most
        return math.ceil(self.settings.episodes / math.ceil(self.settings.episodes / most))

    def _play_batch(
        self, policy: Any, seeds: NDArray[np.uint32], limit: int, first: int, watch: Watcher | None
    ) -> list[Episode]:
        finished: list[Episode] = []
        noise = WHITE_NOISE if policy.stochastic else NO_NOISE
        with self._opened(len(seeds)) as (collector, width):
            # Spare copies stop at once. Dropping the last episodes to end would be a bias.
            limits = np.where(np.arange(width) < len(seeds), limit, 1).astype(np.int32)
            collector.reset(np.resize(seeds, width), limits)
            tracker = EpisodeTracker(width)
            while len(finished) < width:
                with policy.calls() if isinstance(policy, FunctionPolicy) else nullcontext():
                    rows = collector.collect(policy, self._rollout.length, noise)
                    rows = jax.tree.map(np.asarray, rows)
                require_usable(rows, self.source.spec, tracker.steps_by_copy)
                finished += tracker.add(rows)
                if watch:
                    watch(first, take(rows, np.s_[:, : len(seeds)]))
        self.steps += tracker.steps
        return sorted(finished, key=lambda episode: episode.copy)[: len(seeds)]

    @contextmanager
    def _opened(self, episodes: int) -> Iterator[tuple[Collector, int]]:
        source = self.source
        if isinstance(source, VectorEnvSource) and source.remake:  # it is seeded as it is built
            rollout = replace(self._rollout, num_envs=episodes)
            with closing(self._runtime.collector(source, rollout)) as collector:
                yield collector, episodes
            return
        if self._collector is None:
            self._collector = self._runtime.collector(source, self._rollout, self.expected_steps)
        yield self._collector, self.width

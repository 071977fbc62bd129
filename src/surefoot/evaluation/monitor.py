"""Evaluation along a run, within a tenth of its steps."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np

from surefoot._runtime.runtime import Runtime
from surefoot.algorithms import defaults
from surefoot.collectors.episodes import Episode, returns_of
from surefoot.envs.sources import (
    EnvSource,
    JaxEnvSource,
    SingleEnvSource,
    VectorEnvSource,
)
from surefoot.errors import SettingError
from surefoot.evaluation.constraints import excess, mean_costs
from surefoot.evaluation.generators import borrowed, global_generators_kept
from surefoot.evaluation.player import STEP_CAP, Player
from surefoot.evaluation.selection import Candidate
from surefoot.io import schema
from surefoot.math.random_streams import Stream, env_seeds, generator
from surefoot.policies.policy import Policy
from surefoot.settings import EVALUATION_EPISODES, EvaluationSettings, Settings, validated

MOST_SHARE = 0.1  # of the run's steps

_USUAL_SHARE = 0.08
_EVALUATIONS, _FEWEST = 10, 4
_NARROWEST = 4  # training's copies, for each of an evaluation's
_GROWTH = 10  # how much longer than now episodes are expected to become
_LEADERS = 2
_TARGET_EPISODES = 10


class Status(NamedTuple):
    """Where training stands."""

    policy: Policy
    steps: int
    episode_return: float | None
    episode_length: float | None
    is_last: bool = False


class EvaluationEnv(NamedTuple):
    source: EnvSource
    is_training_env: bool
    lock: threading.Lock | None = None
    """Given where other seeds use the same source."""


class Monitor:
    """Every evaluation plays the same episodes, so that the curve shows the policy's changes.

    What it does follows from counts of steps and never from the clock, so a run is repeatable.
    """

    def __init__(
        self, settings: Settings, env: EvaluationEnv, runtime: Runtime, planned_steps: int
    ) -> None:
        self._settings, self._env, self._runtime = settings, env, runtime
        is_open_ended = settings.target_return is not None or not isinstance(settings.steps, int)
        self._planned = min(planned_steps, defaults.STEPS) if is_open_ended else planned_steps
        self._limits = settings.constraints or {}
        self._cap = env.source.spec.time_limit or STEP_CAP
        is_lone = settings.num_envs == 1 and isinstance(env.source, SingleEnvSource)
        is_here = not (runtime.workers.count or runtime.workers.cluster)
        self.borrows = env.is_training_env and is_lone and is_here
        """Whether it plays on the run's only copy, and so must be called between episodes."""
        # A pool is built anew each time, which is dear beside training that replays nothing.
        is_pool = isinstance(env.source, VectorEnvSource) and env.source.remake
        self._thrift = 0.5 if is_pool and not settings.replay_ratio else 1
        self._player: Player | None = None
        self._spare: EnvSource | None = None
        self.leaders: list[Candidate] = []
        """The policies that evaluated best."""
        self.start: Candidate | None = None
        """That of a warm start. It is evaluated first, and always challenges the last iterate."""
        self.spent = 0
        """Env steps."""
        self._episodes = self._last_step = self._last_length = 0
        self._last_score: float | None = None
        self._columns: dict[str, float] = {}

    def take_columns(self) -> dict[str, float | None]:
        """For the next row of metrics."""
        columns, self._columns = self._columns, {}
        blank = dict.fromkeys(["eval_return", *(f"eval_cost/{key}" for key in self._limits)])
        return blank | {"eval_steps": self.spent} | columns

    def is_due(self, status: Status) -> bool:
        steps, every = status.steps, self._settings.eval_every
        assert not isinstance(every, str)
        if self._is_at_target(status.episode_return) and self.spent <= _USUAL_SHARE * steps:
            return steps > self._last_step
        if self.start and not self._last_step:
            return True
        if every:
            return status.is_last or steps // every > self._last_step // every
        interval = max(min(self._planned, defaults.STEPS), self._last_step) / _EVALUATIONS
        is_time = steps - self._last_step >= interval
        length = max(self._last_length, status.episode_length or self._cap)
        cost = (self._episodes or self._episodes_for(status)) * length
        share = MOST_SHARE if status.is_last else _USUAL_SHARE if is_time else 0
        return self.spent + cost <= self._thrift * share * steps

    def evaluate(self, status: Status) -> None:
        self._episodes = count = self._episodes or self._episodes_for(status)
        self._last_step, self._last_score = status.steps, None
        policy = self._runtime.devices.local(status.policy)
        left = int(MOST_SHARE * max(self._planned, status.steps)) - self.spent
        is_asked = self._settings.eval_every or self._is_at_target(status.episode_return)
        cap = self._cap if is_asked else min(self._cap, max(left // count, 1))
        with self._playing(policy) as player:
            seeds = env_seeds(generator(self._settings.seed, Stream.VALIDATION_ENVS), count)
            played = player.play(policy, seeds, cap)
            self._last_length = round(fmean(each.length for each in played))
            if cap < self._cap and any(each.abandoned for each in played):
                return  # the steps ran out, and part of a return would mislead
            returns = returns_of(played)
            self._columns["eval_return"] = fmean(returns)
            costs = mean_costs(played, self._limits)
            self._columns |= {f"eval_cost/{key}": cost for key, cost in costs.items()}
            self._check_target(player, status._replace(policy=policy), fmean(returns))
        # One lucky episode must not keep better policies out.
        score = fmean(np.minimum(returns, sorted(returns)[-2])) if count > 2 else fmean(returns)
        newest = Candidate(policy, status.steps, score, excess(costs, self._limits))
        ranked = [newest, *self.leaders]
        self._last_score = score
        self.leaders = sorted(ranked, key=lambda each: each.rank, reverse=True)[:_LEADERS]

    def rivals(self, steps: int, margin: float) -> list[Candidate]:
        """The leaders that the policy of this step has not been seen to match."""
        score = self._last_score if self._last_step == steps and not self._limits else None
        ahead = [each for each in self.leaders if score is None or each.score > score + margin]
        return [*ahead, self.start] if self.start else ahead

    def snapshot(self) -> dict[str, Any]:
        counts = self.spent, self._episodes, self._last_step, self._last_length
        return {
            "counts": counts,
            "leaders": list(map(_saved, self.leaders)),
            "last_score": self._last_score,
            "start": self.start and _saved(self.start),
        }

    def restore(self, saved: dict[str, Any], like: Policy) -> None:
        self.spent, self._episodes, self._last_step, self._last_length = saved["counts"]
        self._last_score = saved["last_score"]
        self.start = saved["start"] and _restored(saved["start"], like)
        self.leaders = [_restored(each, like) for each in saved["leaders"]]

    def close(self) -> None:
        for each in filter(None, (self._player, self._spare)):
            each.close()
        self._player = self._spare = None

    def _episodes_for(self, status: Status) -> int:
        length = status.episode_length or self._cap
        if self._env.source.spec.time_limit:
            length = min(_GROWTH * length, self._cap)
        interval = int(self._settings.eval_every or 0) or self._planned / _EVALUATIONS
        most = self._settings.eval_episodes or EVALUATION_EPISODES
        count = round(_USUAL_SHARE * interval / length)
        if not self._settings.eval_every:
            # Far fewer copies than training's take longer for each step, so wait until more fit.
            wide = (self._settings.num_envs or 1) // _NARROWEST
            count = max(count, min(wide, int(_USUAL_SHARE * self._planned / _FEWEST / length)))
        return max(min(count, most), self._env.source.num_envs or 1)

    def _is_at_target(self, reached: float | None) -> bool:
        target = self._settings.target_return
        return target is not None and reached is not None and reached >= target

    def _check_target(self, player: Player, status: Status, evaluated: float) -> None:
        """On fresh episodes, for as long as their mean stays at the target."""
        policy = status.policy
        if not self._is_at_target(evaluated):
            if not (self._env.is_training_env and self._is_at_target(status.episode_return)):
                return
            policy = policy.sampling(True)  # as it did in training
        rng = generator(self._settings.seed, Stream.TARGET_ENVS, status.steps)
        played: list[Episode] = []
        while len(played) < _TARGET_EPISODES:
            played += player.play(policy, env_seeds(rng, self._episodes))
            if not self._is_at_target(fmean(returns_of(played))):
                break
        if not excess(mean_costs(played, self._limits), self._limits):
            self._columns["target_check"] = fmean(returns_of(played))

    @contextmanager
    def _playing(self, policy: Policy) -> Iterator[Player]:
        source, _, lock = self._env
        with ExitStack() as stack:
            if not isinstance(source, JaxEnvSource):
                stack.enter_context(global_generators_kept())
            player = self._player = self._player or self._new_player(policy)
            if self.borrows:
                assert isinstance(source, SingleEnvSource)
                stack.enter_context(borrowed(source.first))
            if lock:
                stack.enter_context(lock)
            if lock or player.source.num_envs:  # others may use it between evaluations
                stack.callback(player.close)
            before = player.steps
            yield player
            self.spent += player.steps - before

    def _new_player(self, policy: Policy) -> Player:
        source, workers = self._env.source, self._runtime.workers
        count = workers.evaluation_count
        if self._env.is_training_env and isinstance(source, SingleEnvSource):
            if self.borrows:
                source = source.alone(source.first)
            else:
                assert source.make is not None
                source = self._spare = replace(source, first=source.make())
                count = None if workers.cluster else workers.count
        sizes = {"episodes": self._episodes, "num_envs": self._settings.num_envs, "workers": count}
        settings = validated(EvaluationSettings, sizes | {"log_info": tuple(self._limits)})
        player = Player(source, policy, settings, self._runtime)
        player.expected_steps *= 1 if self._env.lock else _EVALUATIONS
        return player


def _saved(candidate: Candidate) -> tuple[Any, ...]:
    return schema.named_arrays(candidate.policy), *candidate[1:]


def _restored(saved: list[Any], like: Policy) -> Candidate:
    return Candidate(schema.filled(like, saved[0]), *saved[1:])


def monitor_for(
    settings: Settings, env: EvaluationEnv, runtime: Runtime, planned_steps: int
) -> Monitor | None:
    if not (settings.eval_episodes if settings.eval_every is None else settings.eval_every):
        return None
    if env.is_training_env and isinstance(env.source, VectorEnvSource) and not env.source.remake:
        if settings.eval_every:
            raise SettingError(
                "A vector env has no copy to spare, so eval_every needs an eval_env."
            )
        return None
    return Monitor(settings, env, runtime, planned_steps)

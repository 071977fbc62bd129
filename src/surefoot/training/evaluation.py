"""A policy's mean return on fresh episodes."""

import math
from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from typing import Any

import jax
import numpy as np
import scipy

from surefoot.errors import SettingError, SpaceError
from surefoot.parts.collectors import Rollouts, Staffing, collector_for
from surefoot.parts.collectors.placement import workers_for
from surefoot.parts.envs.kinds import DeviceSource, EnvFacts, Source
from surefoot.parts.envs.sources import open_env
from surefoot.parts.policy import Policy
from surefoot.parts.trajectory import require_usable
from surefoot.settings import EVALUATION_EPISODES, EvaluationSettings, Settings, validated
from surefoot.training.compiling import cached_compiling, one_blas_thread
from surefoot.training.episodes import Episode, EpisodeTracker, mean_info
from surefoot.training.seeds import Stream, env_seeds, generator

_STEP_CAP = 10_000  # for an env that declares no time limit
_ROLLOUT_STEPS = 100
_USUAL_EPISODE = 1000
_HOST_COPIES = 10
_DEVICE_COPIES = 256


@dataclass(frozen=True)
class Evaluation:
    mean: float
    low: float | None
    high: float | None
    """`low` to `high` is Student's 95% interval for the mean. One episode gives none."""
    episodes: int
    mean_length: float
    capped: int
    """Episodes that were stopped at `max_steps`. They count with their return so far."""
    max_steps: int
    info: dict[str, float | None]
    """For each logged key, the mean of its last value in an episode."""
    returns: tuple[float, ...] = field(repr=False)


def evaluate(
    policy: Policy,
    env: Any,
    *,
    episodes: int = EVALUATION_EPISODES,
    seed: int = 0,
    deterministic: bool = True,
    max_steps: int | None = None,
    log_info: Sequence[str] = (),
    env_kwargs: Mapping[str, Any] | None = None,
    wrappers: Sequence[Any] = (),
    workers: int | None = None,
) -> Evaluation:
    """Play `episodes` whole episodes, on seeds that no training run uses, and leave `policy` as is.

    Every episode that starts is played out, so short ones are not favoured. `max_steps` defaults
    to the env's time limit, or to 10,000 if it declares none.
    """
    if not isinstance(policy, Policy):
        raise SettingError(
            f"evaluate needs run.policy or surefoot.load(...), but got {type(policy).__name__}."
        )
    given = {"episodes": episodes, "seed": seed, "max_steps": max_steps, "log_info": log_info}
    settings = validated(
        EvaluationSettings, given | {"stochastic": not deterministic, "workers": workers}
    )
    wrappers = validated(Settings, {"wrappers": wrappers}).wrappers
    with cached_compiling(), closing(open_env(env, env_kwargs, wrappers)) as source:
        return evaluate_on(policy, source, settings)


def evaluate_on(policy: Policy, source: Source, settings: EvaluationSettings) -> Evaluation:
    require_fit(policy, source.facts)
    max_steps = settings.max_steps or source.facts.time_limit or _STEP_CAP
    played = _play(policy, source, settings, max_steps)
    returns = np.array([episode.total_reward for episode in played])
    mean, low, high = float(returns.mean()), None, None
    if len(played) > 1:
        error = returns.std(ddof=1) / math.sqrt(len(played))
        margin = float(scipy.special.stdtrit(len(played) - 1, 0.975) * error)
        low, high = mean - margin, mean + margin
    return Evaluation(
        mean=mean,
        low=low,
        high=high,
        episodes=len(played),
        mean_length=float(np.mean([episode.length for episode in played])),
        capped=sum(episode.abandoned for episode in played),
        max_steps=max_steps,
        info=mean_info(played, settings.log_info),
        returns=tuple(returns.tolist()),
    )


def require_fit(policy: Policy, facts: EnvFacts) -> None:
    for role, trained, offered in (
        ("observation", policy.observations.space, facts.observations.space),
        ("action", policy.actions.space, facts.actions.space),
    ):
        if trained != offered:
            raise SpaceError(f"The policy's {role} space is {trained}, but the env's is {offered}.")


def _play(
    policy: Policy, source: Source, settings: EvaluationSettings, max_steps: int
) -> list[Episode]:
    most = source.copies or (_DEVICE_COPIES if isinstance(source, DeviceSource) else _HOST_COPIES)
    rounds = math.ceil(settings.episodes / most)
    copies = source.copies or math.ceil(settings.episodes / rounds)
    seeds = env_seeds(generator(settings.seed, Stream.EVALUATION_ENVS), rounds * copies)
    rollouts = Rollouts(
        copies,
        _ROLLOUT_STEPS,
        one_episode=True,
        greedy=not settings.stochastic,
        log_info=settings.log_info,
        memory=policy.has_memory,
    )
    expected = settings.episodes * min(max_steps, _USUAL_EPISODE)
    staffing = Staffing(workers_for(source, settings.workers), expected)
    tracker = EpisodeTracker(copies)
    played: list[Episode] = []
    with one_blas_thread(), closing(collector_for(source, rollouts, staffing)) as collector:
        for round_seeds in seeds.reshape(rounds, copies):
            collector.reset(round_seeds, np.full(copies, max_steps, np.int32))
            finished: list[Episode] = []
            while len(finished) < copies:
                rows = jax.tree.map(np.asarray, collector.collect(policy, rollouts.length))
                require_usable(rows, source.facts, tracker.steps_by_copy)
                finished += tracker.add(rows)
            # Spare episodes are dropped by position: dropping the last to end would be a bias.
            played += sorted(finished, key=lambda episode: episode.copy)
    return played[: settings.episodes]

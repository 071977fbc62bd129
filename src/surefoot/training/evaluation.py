"""A policy's mean return on fresh episodes."""

import math
from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from typing import Any

import jax
import numpy as np
import scipy

from surefoot._runtime.cache import compilation_cache
from surefoot._runtime.compiling import one_blas_thread
from surefoot._runtime.env_workers import checked_workers
from surefoot._runtime.runtime import Runtime
from surefoot.algorithms import defaults
from surefoot.collectors.collector import RolloutSpec
from surefoot.collectors.episodes import Episode, EpisodeTracker, mean_info
from surefoot.collectors.trajectory import require_usable
from surefoot.envs.loading import open_env
from surefoot.envs.sources import EnvSource, JaxEnvSource
from surefoot.math.random_streams import Stream, env_seeds, generator
from surefoot.policies.policy import Policy, require_policy
from surefoot.process import public_call
from surefoot.settings import EVALUATION_EPISODES, EnvLike, EvaluationSettings, Settings, validated
from surefoot.user_code import Code

_STEP_CAP = 10_000  # for an env that declares no time limit
_ROLLOUT_STEPS = 100
_USUAL_EPISODE = 1000
_HOST_ENVS = 10
_JAX_ENVS = 256


@dataclass(frozen=True)
class Evaluation:
    """A policy's returns on whole episodes."""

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


@public_call()
def evaluate(
    policy: Policy,
    env: EnvLike,
    *,
    episodes: int = EVALUATION_EPISODES,
    seed: int = 0,
    deterministic: bool = True,
    max_steps: int | None = None,
    num_envs: int | None = None,
    log_info: Sequence[str] = (),
    env_kwargs: Mapping[str, Any] | None = None,
    wrappers: Sequence[Code] = (),
    workers: int | None = None,
) -> Evaluation:
    """Play whole episodes, on seeds that no training run uses.

    Args:
        policy: From a run or from `load`. It is not changed.
        env: In any form that `train` takes, as are `env_kwargs`, `wrappers` and `workers`.
        episodes: Every one that starts is played out, so short ones are not favoured.
        seed: Chooses the episodes.
        deterministic: Take the likeliest actions, instead of sampling.
        max_steps: Stop an episode here. Left out, the env's time limit, or else 10,000.
        num_envs: The most copies of a Gymnasium env to open. Left out, 10.
        log_info: Keys of `info` whose last value in an episode is averaged.

    Returns:
        The mean return with its interval.

    Example:
        >>> mean = surefoot.evaluate(run.policy, "CartPole-v1", episodes=50).mean
    """
    require_policy(policy, "evaluate")
    given = {"episodes": episodes, "seed": seed, "max_steps": max_steps, "log_info": log_info}
    given |= {"stochastic": not deterministic, "workers": workers, "num_envs": num_envs}
    settings = validated(EvaluationSettings, given)
    wrappers = validated(Settings, {"wrappers": wrappers}).wrappers
    with compilation_cache(), closing(open_env(env, env_kwargs, wrappers)) as source:
        return evaluate_on(policy, source, settings, Runtime())


def evaluate_on(
    policy: Policy,
    source: EnvSource,
    settings: EvaluationSettings,
    runtime: Runtime,
    trained_steps: int | None = None,
) -> Evaluation:
    """With `trained_steps` it is a run's own. Left unsized, its cost follows the run's."""
    policy.require_spaces(source.spec)
    max_steps, budget = settings.max_steps or source.spec.time_limit or _STEP_CAP, None
    if trained_steps and settings.episodes == EVALUATION_EPISODES and not settings.max_steps:
        budget = max(trained_steps, EVALUATION_EPISODES * _STEP_CAP)
        max_steps = min(max_steps, max(budget // max(source.num_envs or 0, 2), _STEP_CAP))
    settings = replace(settings, max_steps=max_steps)
    played = _play(policy, source, settings, runtime, budget)
    returns = np.array([episode.total_reward for episode in played])
    mean, low, high = float(returns.mean()), None, None
    if len(played) > 1:
        error = returns.std(ddof=1) / math.sqrt(len(played))
        margin = float(scipy.special.stdtrit(len(played) - 1, 0.975) * error)
        low, high = mean - margin, mean + margin
    length = float(np.mean([episode.length for episode in played]))
    capped, info = sum(each.abandoned for each in played), mean_info(played, settings.log_info)
    return Evaluation(
        mean, low, high, len(played), length, capped, max_steps, info, tuple(returns.tolist())
    )


def _play(
    policy: Policy,
    source: EnvSource,
    settings: EvaluationSettings,
    runtime: Runtime,
    budget: int | None,
) -> list[Episode]:
    """No more episodes start once `budget` steps have been taken."""
    max_steps, max_batch = settings.max_steps or _STEP_CAP, defaults.max_batch(source.spec)
    most = min(settings.num_envs or _HOST_ENVS, _HOST_ENVS)
    most = min(_JAX_ENVS if isinstance(source, JaxEnvSource) else most, max_batch)
    most = source.num_envs or (min(most, budget // max_steps) if budget else most)
    rounds = math.ceil(settings.episodes / most)
    num_envs = source.num_envs or math.ceil(settings.episodes / rounds)
    seeds = env_seeds(generator(settings.seed, Stream.EVALUATION_ENVS), rounds * num_envs)
    rollout = RolloutSpec(
        num_envs,
        min(max(max_batch // num_envs, 1), _ROLLOUT_STEPS),
        one_episode=True,
        greedy=not settings.stochastic,
        log_info=settings.log_info,
        memory_size=policy.memory_size,
        info_may_lack_keys=True,
    )
    expected = settings.episodes * min(max_steps, _USUAL_EPISODE)
    runtime = runtime.for_evaluation(checked_workers(source, settings.workers))
    tracker = EpisodeTracker(num_envs)
    played: list[Episode] = []
    with one_blas_thread(), closing(runtime.collector(source, rollout, expected)) as collector:
        for round_seeds in seeds.reshape(rounds, num_envs):
            collector.reset(round_seeds, np.full(num_envs, max_steps, np.int32))
            finished: list[Episode] = []
            while len(finished) < num_envs:
                rows = jax.tree.map(np.asarray, collector.collect(policy, rollout.length))
                require_usable(rows, source.spec, tracker.steps_by_copy)
                finished += tracker.add(rows)
            # Spare episodes are dropped by position: dropping the last to end would be a bias.
            played += sorted(finished, key=lambda episode: episode.copy)
            if budget and tracker.steps >= budget:
                break
    return played[: settings.episodes]

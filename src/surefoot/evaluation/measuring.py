"""`evaluate`, `compare` and `rollout`."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from surefoot._runtime.cache import compilation_cache
from surefoot._runtime.runtime import Runtime
from surefoot.envs.loading import open_env
from surefoot.envs.sources import EnvSource
from surefoot.evaluation.estimates import Comparison, Evaluation
from surefoot.evaluation.player import STEP_CAP, Player, Watcher
from surefoot.evaluation.trace import Trace, TraceRow
from surefoot.math.random_streams import Stream, env_seeds, generator
from surefoot.policies.function_policy import AnyPolicy, as_policy
from surefoot.policies.policy import Policy
from surefoot.process import public_call
from surefoot.settings import EVALUATION_EPISODES, EnvLike, EvaluationSettings, Settings, validated
from surefoot.user_code import Code


@public_call()
def evaluate(
    policy: Policy | Code,
    env: EnvLike,
    *,
    episodes: int = EVALUATION_EPISODES,
    seed: int = 0,
    deterministic: bool | None = None,
    max_steps: int | None = None,
    num_envs: int | None = None,
    log_info: Sequence[str] = (),
    env_kwargs: Mapping[str, Any] | None = None,
    wrappers: Sequence[Code] = (),
    workers: int | None = None,
) -> Evaluation:
    """Play whole episodes, on seeds that no training run uses.

    Args:
        policy: From a run or from `load`, or any function from an observation to an action. A
            function with a parameter `mask` is given the action mask.
        env: In any form that `train` takes, as are `env_kwargs`, `wrappers` and `workers`.
        episodes: Every one that starts is played out, so short ones are not favoured.
        seed: Chooses the episodes.
        deterministic: Take the likeliest actions, or else sample. Left out, as the policy does.
        max_steps: Stop an episode here. Left out, the env's time limit, or else 10,000.
        num_envs: The most copies of a Gymnasium env to open. Left out, 10, or up to 64 for many
            episodes of an env that may go to workers.
        log_info: Keys of `info` whose last value in an episode is averaged.

    Returns:
        The mean return with its interval.

    Example:
        >>> mean = surefoot.evaluate(run.policy, "CartPole-v1", episodes=50).mean
    """
    given = {"episodes": episodes, "seed": seed, "max_steps": max_steps, "log_info": log_info}
    settings = validated(EvaluationSettings, given | {"workers": workers, "num_envs": num_envs})
    with _opened(env, env_kwargs, wrappers) as source:
        acting = as_policy(policy, source.spec, deterministic)
        return evaluate_on(acting, source, settings, Runtime())


def compare(first: Policy | Code, second: Policy | Code, env: EnvLike, **given: Any) -> Comparison:
    """Play two policies on the same episodes, so that the luck of those mostly cancels.

    Args:
        first: A policy or a function, as for `evaluate`.
        second: Another.
        env: In any form that `train` takes.
        **given: The keywords of `evaluate`, such as `episodes`.

    Returns:
        The mean of the first's return less the second's, with its interval.

    Example:
        >>> lead = surefoot.compare(run.policy, lambda obs: int(obs[3] > 0), "CartPole-v1").mean
    """
    mode = given.pop("deterministic", None)
    modes = (mode if isinstance(each, Policy) else None for each in (first, second))
    pairs = zip((first, second), modes, strict=True)
    return Comparison.of(*(evaluate(a, env, deterministic=b, **given).returns for a, b in pairs))


@public_call()
def rollout(
    policy: Policy | Code,
    env: EnvLike,
    *,
    episodes: int = 1,
    seed: int = 0,
    deterministic: bool | None = None,
    max_steps: int | None = None,
    num_envs: int | None = None,
    log_info: Sequence[str] = (),
    env_kwargs: Mapping[str, Any] | None = None,
    wrappers: Sequence[Code] = (),
) -> list[TraceRow]:
    """Play the episodes that `evaluate` would with these arguments, and keep every step.

    Returns:
        A dict for each step, in order: `episode` and `step` from 0, `obs`, any `mask`, `action`,
        `reward`, `terminated`, `truncated`, and `info/KEY`. Those are each number or text of a
        single Gymnasium env's `info`, or else the keys of `log_info`.

    Example:
        >>> rewards = [row["reward"] for row in surefoot.rollout(run.policy, "CartPole-v1")]
    """
    given = {"episodes": episodes, "seed": seed, "max_steps": max_steps, "log_info": log_info}
    settings = validated(EvaluationSettings, given | {"num_envs": num_envs})
    with _opened(env, env_kwargs, wrappers) as source:
        trace = Trace(acting := as_policy(policy, source.spec, deterministic), source)
        evaluate_on(acting, trace.source, settings, Runtime(), watch=trace.add)
        return trace.rows


@contextmanager
def _opened(
    env: EnvLike, kwargs: Mapping[str, Any] | None, wrappers: Sequence[Code]
) -> Iterator[EnvSource]:
    checked = validated(Settings, {"env_kwargs": kwargs, "wrappers": wrappers})
    with compilation_cache(), closing(open_env(env, checked.env_kwargs, checked.wrappers)) as found:
        yield found


def evaluate_on(
    policy: AnyPolicy,
    source: EnvSource,
    settings: EvaluationSettings,
    runtime: Runtime,
    trained_steps: int | None = None,
    watch: Watcher | None = None,
) -> Evaluation:
    with closing(player_for(policy, source, settings, runtime, trained_steps)) as player:
        return evaluate_with(player, policy, watch)


def player_for(
    policy: AnyPolicy,
    source: EnvSource,
    settings: EvaluationSettings,
    runtime: Runtime,
    trained_steps: int | None,
) -> Player:
    """With `trained_steps` it is a run's own. Left unsized, its cost follows the run's."""
    max_steps, budget = settings.max_steps or source.spec.time_limit or STEP_CAP, None
    if trained_steps and settings.episodes == EVALUATION_EPISODES and not settings.max_steps:
        budget = max(trained_steps, EVALUATION_EPISODES * STEP_CAP)
        max_steps = min(max_steps, max(budget // max(source.num_envs or 0, 2), STEP_CAP))
    return Player(source, policy, replace(settings, max_steps=max_steps), runtime, budget)


def evaluate_with(player: Player, policy: AnyPolicy, watch: Watcher | None = None) -> Evaluation:
    played = player.play(policy, evaluation_seeds(player.settings), watch=watch)
    return Evaluation.of(played, player.max_steps, policy.stochastic, player.settings.log_info)


def evaluation_seeds(settings: EvaluationSettings) -> NDArray[np.uint32]:
    return env_seeds(generator(settings.seed, Stream.EVALUATION_ENVS), settings.episodes)

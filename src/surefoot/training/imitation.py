"""From a rule or its logs to a first policy, and to a first content of the replay."""

import math
from contextlib import closing
from dataclasses import replace
from typing import Any

import jax
import numpy as np

from surefoot._runtime.runtime import Runtime
from surefoot.algorithms.cloning import LoggedActions, cloned
from surefoot.collectors.collector import blank_trajectory
from surefoot.collectors.trajectory import Trajectory
from surefoot.envs.sources import EnvSource
from surefoot.evaluation.player import STEP_CAP, Player
from surefoot.evaluation.trace import Trace
from surefoot.io.demonstrations import Demonstrations, read_demonstrations
from surefoot.math.random_streams import Stream, env_seeds, generator
from surefoot.math.trees import take
from surefoot.policies.function_policy import as_policy
from surefoot.policies.policy import Policy
from surefoot.settings import EvaluationSettings
from surefoot.training.plan import Plan
from surefoot.user_code import Code

_SAMPLED_NUMBERS = 2**22  # for the normalizer
_NEAR_BOUND = 0.999


def follow_rule(
    rule: Code, source: EnvSource, plan: Plan, runtime: Runtime, steps: int
) -> Demonstrations:
    """Whole episodes where they fit, for at least these steps and under twice as many."""
    policy = as_policy(rule, source.spec)
    trace = Trace(policy, source)
    longest = min(source.spec.time_limit or STEP_CAP, math.ceil(steps / (source.num_envs or 1)))
    settings = EvaluationSettings(max_steps=longest, log_info=tuple(plan.limits))
    seeds = env_seeds(generator(plan.settings.seed, Stream.RULE_ENVS), steps)
    with closing(Player(trace.source, policy, settings, runtime, steps)) as player:
        player.play(policy, seeds, watch=trace.add)
    return read_demonstrations(trace.rows, plan.spec, plan.limits)


def imitating(policy: Policy, logs: list[Demonstrations], seed: int) -> Policy:
    """A new policy, with its normalizer and its actor fitted to the logs."""
    policy, actions = jax.device_get(policy), policy.actions
    for log in logs:
        every = math.ceil(len(log.action) * policy.critic_observations.size / _SAMPLED_NUMBERS)
        policy = policy.observing(take(log.obs, np.s_[::every]))
    logs = [log._replace(obs=policy.shift(policy.visible(log.obs))) for log in logs]
    log = jax.tree.map(lambda *parts: np.concatenate(parts), *logs)
    chosen = log.action[:, actions.continuous :].astype(np.int32)
    known: Any = log.obs, log.mask, ~np.roll(log.continues, 1), actions.in_units(log.action), chosen
    actor = cloned(policy, LoggedActions(*known), generator(seed, Stream.CLONING))
    saw_masks = np.array(log.mask is not None and not log.mask.all())
    return replace(policy, actor=actor, saw_masks=saw_masks)  # type: ignore[arg-type]


def as_rollout(log: Demonstrations, plan: Plan) -> Trajectory | None:
    """Cut into a column for each env. None if it lacks anything that a critic learns from."""
    length, actions = len(log.action) // plan.rollout.num_envs, plan.spec.actions
    is_whole = len(log.obs) == len(plan.spec.observations.leaves)
    if not (length and is_whole and np.isfinite(np.stack([log.reward, *log.costs.values()])).all()):
        return None
    rows = np.arange(length * plan.rollout.num_envs).reshape(-1, length).T
    steps, units = take(log, rows), actions.in_units(log.action[rows])
    unsquashed = np.arctanh(units.clip(-_NEAR_BOUND, _NEAR_BOUND))
    chosen = steps.action[..., actions.continuous :]
    sample = np.concatenate([np.where(actions.bounded, unsquashed, units), chosen], axis=-1)
    blank: Any = blank_trajectory(plan.spec, replace(plan.rollout, length=length), np)
    is_last = (np.arange(length) == length - 1)[:, None]
    # A log does not hold an episode's final observation, which a truncated step would need.
    valid = steps.continues | steps.terminated
    return blank._replace(
        obs=steps.obs,
        action=sample.astype(blank.action.dtype),
        reward=steps.reward * valid,
        next_obs=take(log.obs, np.minimum(rows + 1, len(log.action) - 1)),
        terminated=steps.terminated,
        truncated=is_last & steps.continues,
        valid=valid,
        info=steps.costs,
        mask=steps.mask,
    )

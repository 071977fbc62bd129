"""The update that the built-in algorithms share: weight the actions, then move the actor.

Once the batch is weighted, the actor's step, the critic's fit and the measurements do not need each
other, so they run side by side. Nothing waits for the critic until the next batch is in.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field, fields, replace
from functools import partial
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, PRNGKeyArray, Scalar, ScalarLike
from numpy.random import Generator

from surefoot import checks
from surefoot.algorithms import defaults
from surefoot.algorithms.batch import Batch, Transitions
from surefoot.algorithms.critics import Critic, CriticRegression
from surefoot.algorithms.gae import GAE
from surefoot.algorithms.gradient_stats import GradientStats, GradientStatsState
from surefoot.algorithms.influence import Influence
from surefoot.algorithms.parts import (
    ActorOptimizer,
    Estimate,
    Estimator,
    StepContext,
    adopt_if_finite,
)
from surefoot.algorithms.protocol import SEQUENTIAL, Diagnostics, Executor, Progress, Task, Traits
from surefoot.algorithms.rewards import RewardRange
from surefoot.collectors.trajectory import Trajectory
from surefoot.errors import SettingError
from surefoot.math import trees
from surefoot.policies.actor import Actor
from surefoot.policies.custom_network import build_module
from surefoot.policies.policy import Policy
from surefoot.settings import ALGORITHM_SETTINGS
from surefoot.user_code import Code

_SMALL_ADVANTAGES = 0.1  # as a share of their peak
_MIN_ADVANTAGE_SCALE = 1e-3
_PEAK_DECAY = 5.0  # in logs over a whole run, so that early disasters do not stall the rest


class Parts(NamedTuple):
    estimator: Estimator
    regression: CriticRegression | None
    """None without a critic."""
    optimizer: ActorOptimizer
    stats: GradientStats


class History(NamedTuple):
    """What the estimate carries over from earlier batches."""

    replay: Trajectory | None
    """The last few rollouts side by side, for the critic."""
    rewards: RewardRange
    has_terminated: Scalar
    influence: Influence | None
    """None where γ is fixed."""
    peak_advantage: Scalar
    key: Array

    def add(self, actor: Actor, steps: Transitions) -> Self:
        history = self._replace(has_terminated=self.has_terminated | steps.terminated.any())
        if self.influence is None:
            return history
        influence = self.influence.add(actor, steps)
        # Advantages at another horizon have another size.
        peak = self.peak_advantage * (influence.is_immediate == self.influence.is_immediate)
        return history._replace(influence=influence, peak_advantage=peak)

    def adapted(self, estimator: Estimator) -> Estimator:
        """With the discount that the run so far calls for."""
        if self.influence is None:
            return estimator
        return estimator.given(self.has_terminated, self.influence.is_immediate)


class PolicyGradientState(NamedTuple):
    policy: Policy
    critic: Critic | None
    critic_optimizer: optax.OptState
    actor_optimizer: Any
    stats: GradientStatsState
    last_step: Actor
    history: History


@dataclass(frozen=True, kw_only=True)
class PolicyGradient(ABC):
    """The base of the built-in algorithms: an estimator, a critic and an actor's optimizer.

    Its fields `gamma`, `gae_lambda`, `epochs`, `minibatches`, `entropy_coef`, `learning_rate`,
    `target_kl`, `hidden` and `critic` are the settings of those names. None is chosen for the task.
    """

    gamma: float | None = None
    gae_lambda: float | None = None
    epochs: int | None = None
    minibatches: int | None = None
    entropy_coef: float = 0.0
    learning_rate: float | None = None
    target_kl: float | None = None
    hidden: tuple[int, ...] | None = None
    critic: Code | None = None
    critic_learning_rate: float = 2e-3
    """Adam's rate for the critic, which falls to a tenth of this over the run."""
    parts: Parts | None = field(default=None, repr=False)

    @abstractmethod
    def configure(self, task: Task) -> Self:
        """Choose the defaults, and build the parts."""

    @property
    def traits(self) -> Traits:
        return Traits(tuple(each.name for each in fields(self) if each.name in ALGORITHM_SETTINGS))

    def init(self, policy: Policy, example: Trajectory, rng: Generator) -> PolicyGradientState:
        if self.parts is None:
            raise SettingError(f"Call {type(self).__name__}.configure(task) before its init.")
        critic = None
        if self.parts.regression:
            critic = Critic.create(policy, self.hidden or defaults.HIDDEN, rng, self.critic)
        seed = rng.integers(2**31, dtype="int32")
        return _first_state(self.parts, policy, critic, example, seed)._replace(policy=policy)

    def update(
        self,
        state: PolicyGradientState,
        trajectory: Trajectory,
        progress: Progress,
        executor: Executor = SEQUENTIAL,
    ) -> tuple[PolicyGradientState, Diagnostics]:
        assert self.parts is not None
        estimator, regression, optimizer, stats = self.parts
        policy, critic, adam, optimizer_state, stats_state, last_step, history = state

        estimate, context, history, fitted, fit_key = executor.run(
            _estimate, estimator, policy, critic, history, last_step, trajectory, progress
        )
        if critic and regression:
            data = policy, fitted, history, context.progress.remaining, fit_key
            fitting = executor.submit(_fit_critic, (estimator, regression), critic, adam, *data)
        if executor.measure:
            known = stats_state, policy.actor, estimate, context
            measuring = executor.submit(GradientStats.measure, stats, *known)
            if self.traits.always_measures:
                constants = executor.run(GradientStats.constants, stats, measuring.result()[0])
                context = context._replace(constants=constants)
        actor, optimizer_state, last_step, diagnostics = executor.run(
            _step_actor, optimizer, optimizer_state, policy.actor, estimate, context
        )

        if executor.measure:
            stats_state, measured = measuring.result()
            diagnostics |= measured
        if critic and regression:
            critic, adam = fitting.result()
            history = history._replace(replay=fitted if regression.replayed else None)
        learned = critic, adam, optimizer_state, stats_state, last_step, history
        return PolicyGradientState(replace(policy, actor=actor), *learned), diagnostics

    def _gae(self, task: Task, gae_lambda: float) -> GAE:
        """`gae_lambda` is the default."""
        gae_lambda = gae_lambda if self.gae_lambda is None else self.gae_lambda
        gamma = self._gamma(task)
        continuing = defaults.gamma(task.steps, terminates=False, time_limit=task.env.time_limit)
        is_fixed = self.gamma is not None or task.env.mdp
        return GAE(gamma, gae_lambda, None if is_fixed else continuing)

    def _gamma(self, task: Task) -> float:
        if self.gamma is not None:
            return self.gamma
        return task.env.mdp.gamma if task.env.mdp else defaults.gamma(task.steps, terminates=True)

    def _regression(self, task: Task, epochs: int, replayed: int = 0) -> CriticRegression:
        """`epochs` is the default."""
        if task.env.observations.images:  # a pass over images costs a hundred times as much
            epochs, replayed = min(epochs, 4), 0
        rows = (1 + replayed) * task.num_envs * task.rollout_steps
        minibatches = self.minibatches or defaults.minibatches(rows, 1 + replayed)
        if minibatches > rows:
            raise SettingError(
                f"minibatches={minibatches} is more than the {rows} steps in an epoch. "
                "Lower it, or raise num_envs or rollout_steps."
            )
        rate = checks.POSITIVE("critic_learning_rate", self.critic_learning_rate)
        return CriticRegression(self.epochs or epochs, minibatches, rate, replayed)

    def _with_parts(
        self,
        task: Task,
        estimator: Estimator,
        regression: CriticRegression | None,
        optimizer: ActorOptimizer,
        **changes: Any,
    ) -> Self:
        """Its fields then hold the values in use, or None for one that has no effect."""
        stats = GradientStats(self.traits.whole_episodes)
        gae = estimator if isinstance(estimator, GAE) else None
        critic = build_module(self.critic) if self.critic and regression else None
        hidden = defaults.hidden(task.env) if self.hidden is None else self.hidden
        return replace(
            self,
            parts=Parts(estimator, regression, optimizer, stats),
            gamma=None if gae and gae.continuing_gamma else self._gamma(task),
            gae_lambda=gae.gae_lambda if gae else None,
            epochs=regression.epochs if regression else None,
            minibatches=regression.minibatches if regression else None,
            hidden=hidden if regression and not critic else None,
            critic=critic,
            **changes,
        )


@partial(jax.jit, static_argnums=0)
def _first_state(
    parts: Parts, policy: Policy, critic: Critic | None, example: Trajectory, seed: Scalar
) -> PolicyGradientState:
    actor, regression, replay = policy.actor, parts.regression, None
    if regression and regression.replayed:
        rows = _for_critic(example)
        replay = jax.tree.map(lambda leaf: jnp.hstack([leaf] * (1 + regression.replayed)), rows)
    key = jax.random.key_data(jax.random.key(seed))
    is_measured = isinstance(parts.estimator, GAE) and parts.estimator.continuing_gamma
    influence = Influence.create(policy) if is_measured else None
    return PolicyGradientState(
        policy,
        critic,
        regression.init(critic) if critic and regression else None,
        parts.optimizer.init(actor),
        parts.stats.init(actor, example.valid.shape),
        optax.tree.zeros_like(actor),
        History(replay, RewardRange.empty(), jnp.bool(False), influence, jnp.float32(0), key),
    )


def _for_critic(trajectory: Trajectory) -> Trajectory:
    return trajectory._replace(info={}, correlation=None, mask=None)


def _estimate(
    estimator: Estimator,
    policy: Policy,
    critic: Critic | None,
    history: History,
    last_step: Actor,
    trajectory: Trajectory,
    progress: Progress,
) -> tuple[Estimate, StepContext, History, Trajectory, PRNGKeyArray]:
    """The last two results are for the critic: its data, with any replay, and its key."""
    key, step_key, fit_key = jax.random.split(jax.random.wrap_key_data(history.key), 3)
    reward, rewards = trajectory.reward.astype(jnp.float32), history.rewards
    if not estimator.is_unbiased:
        reward, rewards = rewards.clip(reward, trajectory.valid)
    trajectory = trees.shard(trajectory._replace(reward=reward), axis=1)
    steps, fitted = Transitions.of(trajectory, policy), _for_critic(trajectory)
    history = history.add(policy.actor, steps)._replace(rewards=rewards)
    estimate = history.adapted(estimator).estimate(critic, steps)
    scale, peak = _advantage_scale(estimate.batch, history.peak_advantage, rewards, progress)
    progress, is_immediate = jax.tree.map(jnp.asarray, progress), estimate.gamma == 0
    context = StepContext(progress, step_key, last_step, scale, is_immediate=is_immediate)
    if history.replay is not None:
        kept = trees.take(history.replay, (slice(None), slice(steps.valid.shape[1], None)))
        fitted = trees.shard(jax.tree.map(lambda *both: jnp.hstack(both), kept, fitted), axis=1)
    history = history._replace(replay=None, peak_advantage=peak, key=jax.random.key_data(key))
    return estimate, context, history, fitted, fit_key


def _advantage_scale(
    batch: Batch, peak: Scalar, rewards: RewardRange, progress: Progress
) -> tuple[Scalar, Scalar]:
    """min(1, size / (0.1 × peak)), and the new peak. Once a task is solved, advantages are only
    the critic's noise, and full steps along them would walk the policy away. Advantages that have
    shrunk with the rewards themselves are no sign of that."""
    size = batch.weight_rms * batch.valid.sum()
    peak = jnp.maximum(size, peak * jnp.exp(-_PEAK_DECAY / jnp.asarray(progress.planned_updates)))
    scale = jnp.where(peak > 0, size / (_SMALL_ADVANTAGES * peak * rewards.shrinkage), 1)
    return scale.clip(_MIN_ADVANTAGE_SCALE, 1), peak


def _fit_critic(
    parts: tuple[Estimator, CriticRegression],
    critic: Critic,
    adam: optax.OptState,
    policy: Policy,
    rollouts: Trajectory,
    history: History,
    remaining: ScalarLike,
    key: PRNGKeyArray,
) -> tuple[Critic, optax.OptState]:
    (estimator, regression), steps = parts, Transitions.of(rollouts, policy)
    targets_for = partial(history.adapted(estimator).value_targets, steps=steps)
    return regression.fit(critic, adam, steps.features, steps.valid, targets_for, remaining, key)


def _step_actor(
    optimizer: ActorOptimizer, state: Any, actor: Actor, estimate: Estimate, context: StepContext
) -> tuple[Actor, Any, Actor, Diagnostics]:
    moved, next_state, diagnostics = optimizer.step(state, actor, estimate.batch, context)
    diagnostics |= estimate.diagnostics
    return adopt_if_finite(actor, moved, state, next_state, estimate.batch, diagnostics)

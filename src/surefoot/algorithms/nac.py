"""A natural actor-critic: the gradient through a replayed Q critic, and one K-FAC step along it.

The actor's step uses the critic as the update found it. So the critic's two members are fitted
beside that step and the next rollout, and each new rollout tests a critic that has not seen it.
"""

import math
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple, Self, final

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Scalar

from surefoot import checks
from surefoot.algorithms import defaults
from surefoot.algorithms.batch import Batch, Transitions
from surefoot.algorithms.critic_bias import CriticCheck, CriticStats
from surefoot.algorithms.horizon import USUAL_STEPS, Horizon
from surefoot.algorithms.influence import Influence
from surefoot.algorithms.kfac import AmortizedKroneckerFactors
from surefoot.algorithms.natural_gradient import ConjugateGradient
from surefoot.algorithms.novelty import Novelty, are_rewards_rare
from surefoot.algorithms.parts import StepContext
from surefoot.algorithms.protocol import SEQUENTIAL, Diagnostics, Executor, Progress, Task, Traits
from surefoot.algorithms.q_critic import PolicyValue, QCritic
from surefoot.algorithms.q_regression import (
    STEPS_IN_GROUP,
    ActionValues,
    Examples,
    FitState,
    QRegression,
)
from surefoot.algorithms.q_step import QStep
from surefoot.algorithms.replay import Replay
from surefoot.algorithms.rewards import RewardRange
from surefoot.collectors.trajectory import Trajectory
from surefoot.errors import SettingError
from surefoot.math import trees
from surefoot.math.statistics import masked_mean
from surefoot.policies.actor import Actor, initial_log_std
from surefoot.policies.policy import Policy

_SEGMENT_STEPS, _MINIBATCH_SIZE, _ACTOR_STATES = 16, 128, 256
_RECENCY, _WINDOW = 3.0, 0.5
# The critic values choices that are nearly greedy, or it would shun places where exploring is dear.
_SHARPNESS = 4.0
_NOVELTY_SPAN = 0.6  # of the budget
# Long steps along a young critic commit a continuous policy to the first gait that earns anything.
_CONTINUOUS_KL, _CHOICES_KL = 0.02, 0.1
_RARE_REWARDS_KL = 0.1
_SAMPLED_ENTROPY = 0.25


class Signals(NamedTuple):
    """What the run so far has shown."""

    rewards: RewardRange
    has_terminated: Scalar
    novelty: Novelty
    horizon: Horizon
    influence: Influence
    agreement: Scalar
    """The last `critic_agreement`, or 1 where there are only choices."""
    key: Array

    @property
    def gamma(self) -> Scalar:
        steps = self.horizon.steps(jnp.maximum(self.has_terminated, self.novelty.rarity))
        return jnp.where(self.influence.is_immediate, 0, 1 - 1 / steps)


class NACState(NamedTuple):
    policy: Policy
    critic: PolicyValue
    critic_fits: tuple[FitState, ...]
    actor_optimizer: Any
    stats: Any
    last_step: Actor
    signals: Signals


class NACParts(NamedTuple):
    regression: QRegression
    step: QStep
    stats: CriticStats


@final
@dataclass(frozen=True, kw_only=True)
class NAC:
    """A Q critic fitted on replay, the gradient summed over actions through it, and K-FAC.

    Its fields `gamma`, `replay_ratio`, `hidden`, `target_kl` and `initial_kl` are the settings of
    those names. None is chosen for the task.
    """

    gamma: float | None = None
    replay_ratio: float | None = None
    hidden: tuple[int, ...] | None = None
    target_kl: float | None = None
    initial_kl: float | None = None
    trace_decay: float = 0.8
    """λ of the critic's targets."""
    correction: float = 0.5
    """How much of a replayed action's advantage is taken out of them. See `q_lambda_returns`."""
    critic_learning_rate: float = 3e-3
    """SOAP's rate for the critic, which falls to a tenth of this over the run."""
    novelty: float = 0.7
    """The first size of the bonus for new states, beside the rewards' own, while they are rare."""
    rare_rewards: bool | None = None
    """Whether to explore as where rewards are rare. None is measured."""
    step_gain: float = 0.03
    """How fast the KL budget follows the measured slope. See `MeasuredKL`."""
    trusted_agreement: float = 0.5
    """Where `critic_agreement` is below this, the KL budget falls in proportion. 0 is never."""
    temperature: tuple[float, float] = (0.15, 0.06)
    """For continuous actions, the entropy's first and last weight as a share of Q's usual slope."""
    max_noise: tuple[float, float] = (1.0, 0.15)
    """The first and last limit on their std, after tanh. The first is at most the actor's own."""
    entropy: tuple[float, float] = (0.8, 0.2)
    """For choices, the first and last entropy as a share of the most that they could have."""
    replay_bytes: int = 2**29
    """The most memory that the replay takes."""
    replay: Replay | None = field(default=None, repr=False)
    parts: NACParts | None = field(default=None, repr=False)

    @property
    def traits(self) -> Traits:
        settings = "gamma", "replay_ratio", "hidden", "target_kl", "initial_kl"
        return Traits(settings, off_policy=True, activation="rms_relu")

    def configure(self, task: Task) -> Self:
        for name in ("trace_decay", "correction", "trusted_agreement"):
            checks.real(0, 1)(name, getattr(self, name))
        ratio = self.replay_ratio or defaults.replay_ratio(task.steps)
        batch, most = task.num_envs * task.rollout_steps, defaults.max_batch(task.env)
        rows, most = max(round(ratio * batch), 2), max(most, batch)
        if self.replay_ratio and rows > most:
            raise SettingError(
                f"replay_ratio={ratio:g} asks for {rows:,} steps in each update, but "
                f"{most:,} fit in memory. Lower it, or num_envs or rollout_steps."
            )
        rows = min(rows, most)
        length = min(_SEGMENT_STEPS, rows)
        replay = Replay(math.ceil(rows / length), length, _RECENCY, _WINDOW, self.replay_bytes)
        rate = checks.POSITIVE("critic_learning_rate", self.critic_learning_rate)
        regression = QRegression(min(_MINIBATCH_SIZE, math.ceil(rows / STEPS_IN_GROUP)), rate)
        usual_kl = _CONTINUOUS_KL if task.env.actions.continuous else _CHOICES_KL
        initial_kl = None if self.target_kl else self.initial_kl or usual_kl
        direction = ConjugateGradient() if task.has_custom_actor else AmortizedKroneckerFactors()
        rule = QStep.rule_for(self.target_kl, initial_kl, self.step_gain)
        first = max(math.exp(initial_log_std(task.env.actions.continuous or 1)), 0.2)
        noise = min(self.max_noise[0], first), self.max_noise[1]
        # A policy that is to sample at a limit must not lose by its noise elsewhere.
        entropy = (
            self.entropy[0],
            self.entropy[1] * (_SAMPLED_ENTROPY if task.is_constrained else 1),
        )
        gamma = task.env.mdp.gamma if task.env.mdp else None
        return replace(
            self,
            gamma=gamma if self.gamma is None else self.gamma,
            replay_ratio=rows / batch,
            hidden=defaults.hidden(task.env) if self.hidden is None else self.hidden,
            initial_kl=initial_kl,
            replay=replay,
            parts=NACParts(
                regression,
                QStep(direction, rule, self.temperature, noise, entropy, self.trusted_agreement),
                CriticStats(),
            ),
        )

    def init(self, policy: Policy, example: Trajectory, rng: np.random.Generator) -> NACState:
        if self.parts is None or self.hidden is None:
            raise SettingError("Call NAC.configure(task) before its init.")
        critic = QCritic.create(policy, defaults.q_hidden(self.hidden), rng)
        novelty, seed = Novelty.create(policy.observations, rng), rng.integers(2**31, dtype="int32")
        return _first_state(self.parts, policy, critic, novelty, example, seed)._replace(
            policy=policy
        )

    def update(
        self,
        state: NACState,
        trajectory: Trajectory,
        progress: Progress,
        replayed: Trajectory,
        executor: Executor = SEQUENTIAL,
    ) -> tuple[NACState, Diagnostics]:
        assert self.parts is not None
        regression, step, stats = self.parts
        policy, critic, actor = state.policy, state.critic.q, state.policy.actor

        given = policy, critic, state.signals, state.last_step, trajectory, replayed, progress
        rescaled, minibatches, states, fresh, signals, context = executor.run(
            _targets, self, *given
        )
        when = progress.update, progress.remaining
        fits = [
            executor.submit(QRegression.fit, regression, rescaled, *member, minibatches, *when)
            for member in zip(rescaled.members, state.critic_fits, strict=True)
        ]
        if executor.measure:
            known = state.stats, actor, critic, fresh, context
            measuring = executor.submit(CriticStats.measure, stats, *known)
        actor, optimizer_state, last_step, diagnostics = executor.run(
            QStep.step, step, state.actor_optimizer, actor, critic, states, fresh, context
        )

        stats_state, measured = measuring.result() if executor.measure else (state.stats, {})
        members, critic_fits = zip(*(each.result() for each in fits), strict=True)
        value = PolicyValue(replace(rescaled, members=members), actor)
        signals = signals._replace(agreement=diagnostics.get("critic_agreement", signals.agreement))
        learned = value, critic_fits, optimizer_state, stats_state, last_step, signals
        diagnostics |= measured | {"rare_rewards": signals.novelty.rarity}
        return NACState(replace(policy, actor=actor), *learned), diagnostics


@partial(jax.jit, static_argnums=0)
def _first_state(
    parts: NACParts,
    policy: Policy,
    critic: QCritic,
    novelty: Novelty,
    example: Trajectory,
    seed: Scalar,
) -> NACState:
    actor, key = policy.actor, jax.random.key_data(jax.random.key(seed))
    measured = novelty, Horizon.create(example.valid.shape[1]), Influence.create(policy)
    return NACState(
        policy,
        PolicyValue(critic, actor),
        tuple(map(parts.regression.init, critic.members)),
        parts.step.init(actor),
        parts.stats.init(actor, example.valid.shape),
        optax.tree.zeros_like(actor),
        Signals(RewardRange.empty(), jnp.bool(False), *measured, jnp.float32(1), key),
    )


def _targets(
    nac: NAC,
    policy: Policy,
    critic: QCritic,
    signals: Signals,
    last_step: Actor,
    trajectory: Trajectory,
    replayed: Trajectory,
    progress: Progress,
) -> tuple[QCritic, Examples, Batch, CriticCheck, Signals, StepContext]:
    """The critic in new units, its minibatches, the actor's states and the new rollout's test."""
    assert nac.parts is not None
    key, fresh_key, replay_key, step_key = jax.random.split(
        jax.random.wrap_key_data(signals.key), 4
    )
    fresh, steps = (Transitions.of(trees.shard(each, 1), policy) for each in (trajectory, replayed))
    reward, rewards = signals.rewards.clip(fresh.reward, fresh.valid)
    fresh = fresh._replace(reward=reward)
    steps = steps._replace(reward=steps.reward.clip(-rewards.largest, rewards.largest))
    has_terminated = signals.has_terminated | fresh.terminated.any()
    is_rare = are_rewards_rare(steps, policy.actions, has_terminated)
    is_rare = is_rare if nac.rare_rewards is None else jnp.bool(nac.rare_rewards)
    novelty = signals.novelty.add(fresh, is_rare, progress.update)
    # Where episodes terminate, late rewards may be low only because the survivors are stuck. That
    # is too weak a reason to ask more of a critic that is mostly error already.
    may_grow = ~has_terminated | (signals.agreement >= nac.trusted_agreement)
    horizon = signals.horizon.add(fresh, may_grow)
    measured = novelty, horizon, signals.influence.add(policy.actor, fresh), signals.agreement
    signals = Signals(rewards, has_terminated, *measured, jax.random.key_data(key))

    fading = jnp.maximum(1 - (1 - progress.remaining) / _NOVELTY_SPAN, 0)
    steps = steps._replace(reward=steps.reward + novelty.bonus(steps, nac.novelty * fading))
    # Doubt keeps a policy from what may end its episode, but would also hide a rare reward.
    pessimism = has_terminated * (1 - novelty.rarity)
    # Before rare rewards are well known, greedy values would overrate loops that earn nothing.
    sharpness = _SHARPNESS ** (1 - novelty.rarity * jnp.clip(4 * progress.remaining - 1, 0, 1))
    values = ActionValues.of(critic, policy.actor, steps, replay_key, pessimism, sharpness)
    gamma = signals.gamma if nac.gamma is None else jnp.float32(nac.gamma)
    # A far horizon needs longer traces, or its values would take too many updates to spread.
    nearness = jnp.minimum(USUAL_STEPS * (1 - gamma), 1)
    lambda_, correction = 1 - nearness * (1 - nac.trace_decay), nearness * nac.correction
    target = values.returns(steps, gamma, lambda_ * values.agreement, correction)
    # While every reward is the same, the targets' own spread is only the critic's noise.
    least_std = masked_mean(jnp.abs(steps.reward), steps.valid)
    rescaled = critic.with_gains_for(steps.features, steps.valid)
    rescaled = rescaled.with_first_actions(fresh.action, fresh.valid)
    rescaled = rescaled.in_units_of(target, least_std, values.valid)
    rescaled = rescaled.raised_by(masked_mean(target - values.taken, values.valid))
    minibatches = nac.parts.regression.minibatches(
        Examples.of(rescaled, steps, target, values.valid)
    )

    check = CriticCheck.of(critic, policy.actor, fresh, gamma, fresh_key)
    floor = _RARE_REWARDS_KL * min((nac.initial_kl or 0) / _CONTINUOUS_KL, 1)
    exploring_kl = floor * novelty.rarity * fading
    context = StepContext(progress, step_key, last_step, exploring_kl=exploring_kl)
    return rescaled, minibatches, _actor_states(steps), check, signals, context


def _actor_states(steps: Transitions) -> Batch:
    """A few from each segment, or whole segments for a recurrent actor."""
    batch, (length, segments) = steps.weighted(steps.reward), steps.valid.shape
    if steps.features.memory is not None:
        return trees.take(batch, (slice(None), slice(math.ceil(_ACTOR_STATES / length))))
    rows = np.arange(min(_ACTOR_STATES, length * segments))[None]
    return trees.take(batch, ((rows % segments + rows // segments * 7) % length, rows % segments))

"""Proximal policy optimization (PPO): epochs of Adam on a surrogate loss."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, Self, final

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float, Scalar

from surefoot import checks
from surefoot.algorithms.batch import Batch, minibatch_rows
from surefoot.algorithms.descent import descend
from surefoot.algorithms.parts import Step, StepContext
from surefoot.algorithms.policy_gradient import PolicyGradient
from surefoot.algorithms.protocol import Task
from surefoot.algorithms.step_size import SearchLine
from surefoot.errors import SettingError
from surefoot.math import trees
from surefoot.policies.actor import Actor
from surefoot.user_code import parameters_of

type Loss = Callable[..., Array]

_CLIP_RANGE = 0.2
_FIRST_RATE, _RATE_LIMITS, _MAX_RATE_CHANGE = 1e-3, (1e-7, 3e-3), 1.5
_KL_BUDGET, _MAX_KL_OVERSHOOT = 0.02, 2.0


def clipped_loss(
    ratio: Float[Array, "*batch"], advantage: Float[Array, "*batch"], clip_range: float
) -> Float[Array, "*batch"]:
    """−min(ρA, clip(ρ, 1−ε, 1+ε) A), where ρ is the probability ratio of new policy to old."""
    return -jnp.minimum(ratio * advantage, ratio.clip(1 - clip_range, 1 + clip_range) * advantage)


@final
@dataclass(frozen=True, kw_only=True)
class PPO(PolicyGradient):
    """GAE, then epochs of Adam on `loss`, at a rate that is steered to a KL budget."""

    loss: Loss = clipped_loss
    """From the probability ratios and the standardized advantages to a loss for each step. It is
    given `clip_range` if it has a parameter of that name."""
    clip_range: float | None = None
    max_grad_norm: float = 0.5
    """The actor's gradient is clipped to this length."""

    def configure(self, task: Task) -> Self:
        takes_range = "clip_range" in parameters_of(checks.function("loss", self.loss))
        clip_range = (self.clip_range or _CLIP_RANGE) if takes_range else None
        target_kl = None if self.learning_rate else self.target_kl
        regression = self._regression(task, epochs=10)
        checks.POSITIVE("max_grad_norm", self.max_grad_norm)
        passes, step = (regression.epochs, regression.minibatches), (self.learning_rate, target_kl)
        optimizer = PPOEpochs(
            self.loss, clip_range, self.entropy_coef, *passes, *step, self.max_grad_norm
        )
        parts = self._gae(task, gae_lambda=0.95), regression, optimizer
        return self._with_parts(task, *parts, clip_range=clip_range, target_kl=target_kl)


class PPOState(NamedTuple):
    adam: optax.OptState
    rate: Scalar


@dataclass(frozen=True)
class PPOEpochs:
    """With no `learning_rate`, Adam's rate is steered to `target_kl` or an annealed budget."""

    loss: Loss
    clip_range: float | None
    entropy_coef: float
    epochs: int
    minibatches: int
    learning_rate: float | None
    target_kl: float | None
    max_grad_norm: float

    def init(self, actor: Actor) -> PPOState:
        return PPOState(self._adam.init(actor), jnp.float32(self.learning_rate or _FIRST_RATE))

    def minibatch_loss(self, actor: Actor, batch: Batch, old_log_probs: Array) -> tuple[Array, ...]:
        """The mean loss less the entropy bonus, and the share of ratios outside the clip range."""
        ratio = jnp.exp(batch.log_probs(actor) - old_log_probs)
        keywords = {"clip_range": self.clip_range} if self.clip_range else {}
        loss = self.loss(ratio, batch.weight, **keywords)
        if jnp.shape(loss) != ratio.shape:
            raise SettingError(
                f"loss must give one number for each step, not their mean: shape {ratio.shape} "
                f"here, but it gave {jnp.shape(loss)}."
            )
        bonus = self.entropy_coef * actor(batch.features).entropy() if self.entropy_coef else 0
        width = self.clip_range or _CLIP_RANGE
        return batch.mean(loss - bonus), batch.mean(ratio != ratio.clip(1 - width, 1 + width))

    def step(self, state: PPOState, actor: Actor, batch: Batch, context: StepContext) -> Step:
        batch = batch.normalized()
        if batch.features.memory is None and batch.correlation is None:
            axis, data = 0, trees.merge_leading_axes((batch, batch.log_probs(actor)))
        else:
            # Memory and correlated noise need stretches of time, at least one for each minibatch.
            pieces = batch.split_time(math.ceil(self.minibatches / batch.valid.shape[1]))
            axis, data = 1, (pieces, pieces.log_probs(actor))

        order = minibatch_rows(context.key, data[1].shape[axis], self.epochs, self.minibatches)
        (moved, adam), clipped = descend(
            self.minibatch_loss, actor, self._adam, state.adam, state.rate, data, order, axis
        )
        kl = batch.kl(actor, moved)
        diagnostics = {"step_size": state.rate, "clip_fraction": clipped.mean(), "kl": kl}
        if self.learning_rate:
            return moved, PPOState(adam, state.rate), diagnostics

        budget = jnp.float32(self.target_kl) if self.target_kl else context.anneal(_KL_BUDGET)
        # Clipping does not bound the KL, and the rate responds only an update later.
        line, limit = (
            SearchLine(actor, optax.tree.sub(moved, actor), batch),
            _MAX_KL_OVERSHOOT * budget,
        )

        def shortened() -> tuple[Actor, Scalar]:
            nearer = line.at(line.size_for(limit))
            return nearer, batch.kl(actor, nearer)

        moved, final_kl = jax.lax.cond(kl > limit, shortened, lambda: (moved, kl))
        state = PPOState(adam, _steer_rate(state.rate, kl, budget))
        return moved, state, diagnostics | {"kl": final_kl, "kl_budget": budget}

    @property
    def _adam(self) -> optax.GradientTransformation:
        clip = optax.clip_by_global_norm(self.max_grad_norm)
        return optax.chain(clip, optax.scale_by_adam(eps=1e-5))


def _steer_rate(rate: Scalar, kl: Scalar, budget: Scalar) -> Scalar:
    """The KL grows about as the rate squared."""
    change = jnp.nan_to_num(jnp.sqrt(budget / jnp.maximum(kl, 0)))
    return (rate * change.clip(1 / _MAX_RATE_CHANGE, _MAX_RATE_CHANGE)).clip(*_RATE_LIMITS)

"""What keeps a policy trying other actions."""

from dataclasses import dataclass

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Scalar, ScalarLike

from surefoot.collectors.collector import Noise
from surefoot.envs.actions import Actions
from surefoot.math.arrays import broadcast_rows
from surefoot.policies.actor import initial_log_std
from surefoot.policies.distributions import Distribution, Gaussian, Mixed

# First bonuses, beside advantages of unit spread.
_BOX_BONUS = 0.02
_DISCRETE_BONUS_TIMES_BATCH, _DISCRETE_BONUS_LIMITS = 12.0, (0.01, 0.04)
_LOG_STD_FALL = 4.0

_FEW_ELEMENTS = 3
_FIRST_CORRELATION = 0.5
_CORRELATED_SHARE = 0.4  # of the budget
_PERTURBATION = 6.0  # in stds; a weaker one is cancelled by the policy before it gets anywhere
_PERTURBED_SHARE = 0.25  # of the budget


def suits_correlated_noise(actions: Actions) -> bool:
    """It is a blind search, so with many elements it finds little and disturbs much."""
    return not actions.choices and actions.continuous <= _FEW_ELEMENTS


def noise_at(spent: float, actions: Actions) -> Noise:
    """Early noise decides which behaviour a policy settles into. Later it only costs precision."""
    correlation = _FIRST_CORRELATION * max(1 - (spent / _CORRELATED_SHARE) ** 2, 0.0)
    perturbs = spent < _PERTURBED_SHARE and actions.continuous < _FEW_ELEMENTS
    return Noise(correlation, _PERTURBATION if perturbs else 0.0)


@dataclass(frozen=True)
class Exploration:
    """An entropy bonus, and a floor under a Gaussian's std."""

    actions: Actions
    entropy_coef: float
    paced: bool
    """Spend exploration over the whole budget. Left to itself, the gradient gives it up at once,
    since the cost of noise is seen long before its benefit."""

    def bonus(self, distribution: Distribution, remaining: ScalarLike) -> Float[Array, "*batch"]:
        bonus = self.entropy_coef * distribution.entropy()
        return bonus + remaining * self._paced_bonus(distribution) if self.paced else bonus

    def min_log_std(self, remaining: ScalarLike) -> Scalar | None:
        # The floor for the mean log std falls slowly at first, and fast at the end.
        if not (self.paced and self.actions.continuous):
            return None
        spent = 1 - jnp.asarray(remaining)
        return initial_log_std(self.actions.continuous) - _LOG_STD_FALL * spent**2

    def _paced_bonus(self, distribution: Distribution) -> Array:
        if isinstance(distribution, Mixed):
            gaussian, categorical = distribution
            return self._paced_bonus(gaussian) + self._paced_bonus(categorical)
        if isinstance(distribution, Gaussian):
            # The entropy that tanh takes away, to second order. Far out, noise moves nothing.
            bounded = broadcast_rows(self.actions.bounded, distribution.mean)
            share = min(_FEW_ELEMENTS / self.actions.continuous, 1) ** 2
            return -_BOX_BONUS * share * jnp.where(bounded, distribution.mean**2, 0).sum(-1)
        # The smaller the batch, the sooner its noise alone makes a softmax certain.
        entropy = distribution.entropy()
        weight = np.clip(_DISCRETE_BONUS_TIMES_BATCH / entropy.size, *_DISCRETE_BONUS_LIMITS)
        return weight.item() * entropy

"""What keeps a policy trying other actions."""

from dataclasses import dataclass

import jax.numpy as jnp
import numpy as np
from jax import Array

from surefoot.maths.arrays import for_rows
from surefoot.maths.distributions import Distribution, Gaussian, Mixed
from surefoot.parts.actor import first_log_std
from surefoot.parts.batch import Tick
from surefoot.parts.collectors.contract import Roaming
from surefoot.parts.spaces.actions import Actions

# First bonuses, beside advantages of unit spread.
_BOX_BONUS = 0.02
_CHOICE_BONUS_BY_STEPS, _CHOICE_BONUS_LIMITS = 12.0, (0.01, 0.04)
_LOG_STD_FALL = 4.0
_FEW_ELEMENTS = 3
_FIRST_CORRELATION = 0.5
_CORRELATED_SHARE = 0.4  # of the budget
_PUSH = 6.0  # in stds; a weaker one is cancelled by the policy before it gets anywhere
_SCOUTING_SHARE = 0.25  # of the budget


def can_roam(actions: Actions) -> bool:
    """Roaming is a blind search, so with many elements it finds little and disturbs much."""
    return not actions.choices and actions.continuous <= _FEW_ELEMENTS


def roaming(spent: float, size: int) -> Roaming:
    """For actions of `size` elements, with the share `spent` of the budget gone.

    Roaming decides early on which habit a policy settles into; later it would only cost precision.
    """
    correlation = _FIRST_CORRELATION * max(1 - (spent / _CORRELATED_SHARE) ** 2, 0.0)
    return Roaming(correlation, _PUSH if spent < _SCOUTING_SHARE and size < _FEW_ELEMENTS else 0.0)


@dataclass(frozen=True)
class Exploration:
    actions: Actions
    entropy_coef: float
    paced: bool
    """Spend exploration over the whole budget. Left to itself, the gradient gives it up at once,
    since the cost of noise is seen long before its benefit."""

    def bonus(self, distribution: Distribution, tick: Tick) -> Array:
        """Added to the surrogate objective at each step."""
        bonus = self.entropy_coef * distribution.entropy()
        if self.paced:
            bonus += tick.remaining * self._variety(distribution)
        return bonus

    def least_log_std(self, tick: Tick) -> Array | None:
        """A floor for the mean log std, which falls slowly at first and fast at the end."""
        if not (self.paced and self.actions.continuous):
            return None
        return first_log_std(self.actions.continuous) - _LOG_STD_FALL * (1 - tick.remaining) ** 2

    def _variety(self, distribution: Distribution) -> Array:
        if isinstance(distribution, Mixed):
            return self._variety(distribution.gaussian) + self._variety(distribution.categorical)
        if isinstance(distribution, Gaussian):
            # The entropy that tanh takes away, to second order. Far out, noise moves nothing.
            bounded = for_rows(self.actions.bounded, distribution.mean)
            share = min(_FEW_ELEMENTS / self.actions.continuous, 1) ** 2
            return -_BOX_BONUS * share * jnp.where(bounded, distribution.mean**2, 0).sum(-1)
        # The smaller the batch, the sooner its noise alone makes a softmax certain.
        entropy = distribution.entropy()
        return (
            np.clip(_CHOICE_BONUS_BY_STEPS / entropy.size, *_CHOICE_BONUS_LIMITS).item() * entropy
        )

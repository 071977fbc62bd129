"""What keeps a policy trying other actions."""

from dataclasses import dataclass

import jax.numpy as jnp
from jax import Array

from surefoot.maths.distributions import Distribution, Gaussian
from surefoot.parts.batch import Tick
from surefoot.parts.collectors.contract import Roaming
from surefoot.parts.policy import first_log_std
from surefoot.parts.spaces import Box, Space

_FIRST_BONUS = 0.02  # beside advantages of unit spread
_LOG_STD_FALL = 4.0
_FEW_ELEMENTS = 3
_FIRST_CORRELATION = 0.5
_CORRELATED_SHARE = 0.4  # of the budget
_PUSH = 6.0  # in stds; a weaker one is cancelled by the policy before it gets anywhere
_SCOUTING_SHARE = 0.1  # of the budget


def roaming(spent: float, size: int) -> Roaming:
    """For actions of `size` elements, with the share `spent` of the budget gone.

    Roaming decides early on which habit a policy settles into; later it would only cost precision.
    It is a blind search, so with many elements it finds little and disturbs much.
    """
    fading = max(1 - (spent / _CORRELATED_SHARE) ** 2, 0.0)
    correlation = _FIRST_CORRELATION * fading * min(_FEW_ELEMENTS / size, 1) ** 2
    return Roaming(correlation, _PUSH if spent < _SCOUTING_SHARE and size < _FEW_ELEMENTS else 0.0)


@dataclass(frozen=True)
class Exploration:
    action_space: Space
    entropy_coef: float
    paced: bool
    """Spend exploration over the whole budget. Left to itself, the gradient gives it up at once,
    since the cost of noise is seen long before its benefit."""

    def bonus(self, distribution: Distribution, tick: Tick) -> Array:
        """Added to the surrogate objective at each step."""
        bonus = self.entropy_coef * distribution.entropy()
        if self.paced:
            bonus += _FIRST_BONUS * tick.remaining * self._variety(distribution)
        return bonus

    def least_log_std(self, tick: Tick) -> Array | None:
        """A floor for the mean log std, which falls slowly at first and fast at the end."""
        if not (self.paced and isinstance(self.action_space, Box)):
            return None
        return first_log_std(self.action_space.size) - _LOG_STD_FALL * (1 - tick.remaining) ** 2

    def _variety(self, distribution: Distribution) -> Array:
        if isinstance(distribution, Gaussian) and isinstance(self.action_space, Box):
            # The entropy that tanh takes away, to second order. Far out, noise moves nothing.
            bounded = jnp.broadcast_to(self.action_space.bounded, distribution.mean.shape)
            return -jnp.where(bounded, distribution.mean**2, 0).sum(-1)
        return distribution.entropy()

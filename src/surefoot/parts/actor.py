"""The weights that the policy gradient moves."""

import math

from jax import Array

from surefoot.maths.arrays import pytree, static
from surefoot.maths.distributions import Distribution
from surefoot.parts.networks.custom import CustomNetwork
from surefoot.parts.networks.network import Network
from surefoot.parts.spaces.actions import Actions
from surefoot.parts.spaces.observations import Features


def first_log_std(size: int) -> float:
    """Noise spans a single action's range. With more, it shrinks, or it would drown them all."""
    return -2 / 3 * math.log(size)


@pytree
class Actor:
    network: Network | CustomNetwork
    log_std: Array | None
    """None where no action is continuous."""
    actions: Actions = static()

    def __call__(self, features: Features) -> Distribution:
        return self.actions.distribution(self.network(features), self.log_std, features.mask)

    def step(self, features: Features) -> tuple[Distribution, Array | None]:
        """The distribution at one moment, and the next memory."""
        outputs, memory = self.network.step(features)
        return self.actions.distribution(outputs, self.log_std, features.mask), memory

"""From features to a distribution over actions."""

import math

from jax import Array
from jaxtyping import Float

from surefoot.envs.actions import Actions
from surefoot.envs.observations import Features
from surefoot.math.arrays import array_module
from surefoot.math.trees import pytree, static
from surefoot.policies.custom_network import CustomNetwork
from surefoot.policies.distributions import MASKED, Categorical, Distribution, Gaussian, Mixed
from surefoot.policies.networks import Network


def initial_log_std(size: int) -> float:
    """std = size^(−2/3). Noise spans one action's range, and shrinks so as not to drown many."""
    return -2 / 3 * math.log(size)


@pytree
class Actor:
    """A pytree of the trainable weights. Call it on `Features` for the action distribution."""

    network: Network | CustomNetwork
    log_std: Float[Array, " continuous"] | None
    """None where no action is continuous."""
    actions: Actions = static()

    def __call__(self, features: Features) -> Distribution:
        return self._distribution(self.network(features), features.mask)

    def step(self, features: Features) -> tuple[Distribution, Array | None]:
        """The distribution at one time step, and the next memory."""
        outputs, memory = self.network.step(features)
        return self._distribution(outputs, features.mask), memory

    def _distribution(self, outputs: Array, mask: Array | None) -> Distribution:
        """`outputs` are a mean for each continuous element, then a logit for each option."""
        actions, size = self.actions, self.actions.continuous
        if self.log_std is not None and not actions.choices:
            return Gaussian(outputs, self.log_std)
        logits = outputs[..., size:] if size else outputs
        if mask is not None:
            logits = array_module(logits).where(mask, logits, MASKED)
        categorical = Categorical(actions.by_choice(logits, MASKED))
        if self.log_std is None:
            return categorical
        return Mixed(Gaussian(outputs[..., :size], self.log_std), categorical)

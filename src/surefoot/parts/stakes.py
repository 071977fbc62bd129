"""How much is left to gain, judged by the size of the advantages.

Once a task is solved they are only the critic's own noise, and full steps along them would walk
the policy away.
"""

import jax.numpy as jnp
from jax import Array

from surefoot.parts.batch import Batch

_LOW_SHARE = 0.1  # of their peak; smaller advantages shorten the step
_LEAST = 1e-3
_FORGETTING = 5.0  # in logs over a whole run, so that early disasters do not stall the rest


def stakes_and_peak(batch: Batch, peak: Array, planned_updates: Array) -> tuple[Array, Array]:
    size = batch.unit * batch.valid.sum()
    peak = jnp.maximum(size, peak * jnp.exp(-_FORGETTING / planned_updates))
    return jnp.where(peak > 0, size / (_LOW_SHARE * peak), 1).clip(_LEAST, 1), peak

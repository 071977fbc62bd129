"""The random numbers that a rollout's actions are sampled with, drawn all at once."""

import math
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, ScalarLike

from surefoot.envs.actions import Actions

if TYPE_CHECKING:
    from surefoot.rollout.collector import RolloutSpec

_PERTURBATION_STEPS = 16
_ENVS_PER_PERTURBED = 4


class Noise(NamedTuple):
    """How to explore further than white noise, which cancels itself from step to step."""

    correlation: float = 0.0
    """Of a continuous action's noise from one step to the next, within a rollout."""
    perturbation: float = 0.0
    """In one env of four, actions get a random offset of this many stds, held for 16 steps."""


WHITE_NOISE = Noise()


def correlated_noise(white: Float[Array, "time ..."], rho: ScalarLike) -> Array:
    """n_t = ρ n_{t−1} + √(1−ρ²) ε_t. Each row is still standard normal."""

    def advance(last: Array, fresh: Array) -> tuple[Array, Array]:
        return rho * last + jnp.sqrt(1 - rho**2) * fresh, last

    return jax.lax.scan(advance, white[0], jnp.roll(white, -1, axis=0))[1]


@partial(jax.jit, static_argnums=(0, 1))
def action_noise(
    actions: Actions, rollout: "RolloutSpec", seeds: Array, count: int, noise: Noise
) -> tuple[Float[Array, "time env noise"], Float[Array, "time env noise"] | None]:
    """The noise of rollout number `count`, and any perturbations."""
    length = rollout.length
    if rollout.greedy:
        return jnp.zeros((length, rollout.num_envs, actions.noise_size), jnp.float32), None
    held = math.ceil(length / _PERTURBATION_STEPS) if rollout.correlated_noise else 0

    def for_env(seed: Array) -> Array:
        return actions.draw_noise(jax.random.fold_in(jax.random.key(seed), count), (length + held,))

    drawn = jax.vmap(for_env, out_axes=1)(seeds)
    if not rollout.correlated_noise:
        return drawn, None
    is_perturbed = np.arange(rollout.num_envs)[None, :, None] % _ENVS_PER_PERTURBED == 0
    offsets = drawn[length + np.arange(length) // _PERTURBATION_STEPS]
    return (
        correlated_noise(drawn[:length], jnp.float32(noise.correlation)),
        jnp.where(is_perturbed, jnp.float32(noise.perturbation) * offsets, 0),
    )

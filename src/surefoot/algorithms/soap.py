"""SOAP (Vyas et al. 2024): Adam, run in the eigenbases of each weight matrix's gradients."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float

from surefoot.algorithms.kronecker import Factors, eigenbases, empty_factors, rotate, rotate_back

_ADAM = optax.scale_by_adam(b2=0.99)
_FACTOR_DECAY = 0.97


class SOAPState(NamedTuple):
    """Lists with an entry for each leaf of the weights. A bias has no factors and no bases."""

    adam: Any
    """Its moments are in the eigenbases."""
    factors: list[Factors | None]
    """Moving sums of GGᵀ and GᵀG."""
    bases: list[Factors | None]

    @classmethod
    def create(cls, weights: object) -> SOAPState:
        leaves = jax.tree.leaves(weights)
        factors = [empty_factors(*each.shape) if each.ndim == 2 else None for each in leaves]
        return cls(_ADAM.init(leaves), factors, jax.tree.map(_identity, factors))

    def direction[Tree](self, gradient: Tree) -> tuple[Tree, SOAPState]:
        """What to subtract from the weights, times a rate, and the next state."""
        leaves, structure = jax.tree.flatten(gradient)
        direction, adam = _ADAM.update(
            list(map(rotate, self.bases, leaves, strict=True)), self.adam
        )
        direction = jax.tree.unflatten(
            structure, map(rotate_back, self.bases, direction, strict=True)
        )
        return direction, self._replace(adam=adam)

    def observe(self, gradient: object) -> SOAPState:
        """Add a gradient to the factors. A few of the gradients are enough."""
        factors = list(map(_accumulated, self.factors, jax.tree.leaves(gradient), strict=True))
        return self._replace(factors=factors)

    def rebased(self) -> SOAPState:
        """With the factors' eigenbases, and Adam's moments carried over into them."""
        bases = eigenbases(self.factors)
        turns = jax.tree.map(lambda old, new: old.T @ new, self.bases, bases)
        mu = list(map(rotate, turns, self.adam.mu, strict=True))
        nu = list(map(rotate, jax.tree.map(jnp.square, turns), self.adam.nu, strict=True))
        return SOAPState(self.adam._replace(mu=mu, nu=nu), self.factors, bases)


def _identity(factor: Array) -> Array | None:
    return jnp.eye(len(factor)) if factor.ndim == 2 else None


def _accumulated(factors: Factors | None, gradient: Float[Array, "*shape"]) -> Factors | None:
    if factors is None:
        return None
    sides = zip(factors, (gradient, gradient.T), strict=True)
    return Factors(*(_FACTOR_DECAY * f + g @ g.T if f.ndim == 2 else f for f, g in sides))

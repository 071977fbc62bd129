"""The user's own Equinox module as a network."""

import math
from inspect import signature
from typing import Any, Self

import jax
import jax.numpy as jnp
from jax import Array

from surefoot.env_names import object_named
from surefoot.errors import SettingError
from surefoot.maths.arrays import pytree, static
from surefoot.parts.networks.layers import Dense, Lookup
from surefoot.parts.networks.network import dense_vector
from surefoot.parts.networks.vision import as_plane
from surefoot.parts.spaces.observations import Features, Observations


def user_module(given: Any) -> Any:
    """The module that a setting holds, builds or names."""
    if given is None:
        return None
    import equinox as eqx

    given = object_named(given) if isinstance(given, str) else given
    if isinstance(given, eqx.Module):
        return given
    if any(each.default is each.empty for each in signature(given).parameters.values()):
        return given  # to be refused
    return given()


class _Frozen:
    """A module whose weights are kept elsewhere. Compared by identity, it may hold anything."""

    def __init__(self, module: Any) -> None:
        self.module = module

    def with_weights(self, weights: list[Array]) -> Any:
        import equinox as eqx

        first, rest = eqx.partition(self.module, eqx.is_inexact_array)
        return eqx.combine(jax.tree.unflatten(jax.tree.structure(first), weights), rest)


@pytree
class CustomNetwork:
    weights: list[Array]
    layers: tuple[Dense | Lookup, ...]
    """Ours, after the module."""
    frozen: _Frozen = static()
    observations: Observations = static()

    @classmethod
    def create(
        cls, module: Any, role: str, observations: Observations, example: Features, outputs: int
    ) -> Self:
        """`example` has the features of one observation."""
        import equinox as eqx

        if not (isinstance(module, eqx.Module) and callable(module)):
            raise SettingError(
                f"{role} must be an Equinox module, or a function of no arguments that builds "
                f"one, but got {type(module).__name__}."
            )
        trained = jax.tree.leaves(eqx.filter(module, eqx.is_inexact_array))
        weights = [jnp.asarray(each, jnp.float32) for each in trained]
        network = cls(weights, (), _Frozen(eqx.nn.inference_mode(module)), observations)
        inputs = jax.eval_shape(network._inputs, example)
        needs = (
            f"The {role} must take one observation, of shape "
            f"{jax.tree.map(lambda each: each.shape, inputs)}, and give {outputs} number(s)"
        )
        try:
            shape = jax.eval_shape(network._apply, inputs).shape
        except (TypeError, ValueError) as error:
            raise SettingError(f"{needs}, but it raised: {error}") from error
        if shape != (outputs,):
            raise SettingError(f"{needs}, but it gives {shape[0]}.")
        return network

    def __call__(self, features: Features) -> Array:
        batch = features.vector.shape[: features.vector.ndim - (not self.observations.is_index)]
        rows = jax.tree.map(
            lambda leaf: leaf.reshape(math.prod(batch), *leaf.shape[len(batch) :]),
            self._inputs(features),
        )
        outputs = jax.vmap(self._apply)(rows).reshape(*batch, -1)
        for layer in self.layers:
            outputs = layer(outputs)
        return outputs

    def step(self, features: Features) -> tuple[Array, None]:
        return self(features), None

    def _apply(self, inputs: Any) -> Array:
        return jnp.ravel(self.frozen.with_weights(self.weights)(inputs)).astype(jnp.float32)

    def _inputs(self, features: Features) -> Any:
        """The vector and the images, with channels first as Equinox has them. Alone, no tuple."""
        vector = dense_vector(self.observations, features)
        pairs = zip(self.observations.images, features.images, strict=True)
        images = [jnp.moveaxis(as_plane(*pair), -1, -3) for pair in pairs]
        inputs = [vector, *images] if vector.shape[-1] else images
        return inputs[0] if len(inputs) == 1 else tuple(inputs)

"""The user's own Equinox module as a network."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from surefoot.envs.observations import Features, Observations
from surefoot.errors import SettingError
from surefoot.math.trees import pytree, static
from surefoot.policies.layers import Dense, Embedding, channels_last
from surefoot.policies.networks import dense_vector
from surefoot.policies.normalizer import Normalizer
from surefoot.user_code import Code, parameters_of, resolve_function


def build_module(code: Code) -> Code:
    """The module that a setting holds, builds or names. `CustomNetwork` refuses anything else."""
    import equinox as eqx

    found = resolve_function(code)
    if isinstance(found, eqx.Module):
        return found
    parameters = parameters_of(found).values()
    return found if any(each.default is each.empty for each in parameters) else found()


@dataclass(frozen=True)
class _ModuleStructure:
    """A module whose weights are kept elsewhere. It is compared by its id, so may hold anything."""

    module: Code = field(compare=False)
    module_id: int

    def with_weights(self, weights: list[Array]) -> Callable[..., Array]:
        import equinox as eqx

        first, rest = eqx.partition(eqx.nn.inference_mode(self.module), eqx.is_inexact_array)
        return eqx.combine(jax.tree.unflatten(jax.tree.structure(first), weights), rest)


@pytree
class CustomNetwork:
    weights: list[Array]
    layers: tuple[Dense | Embedding, ...]
    """Built-in layers that follow the module."""
    structure: _ModuleStructure = static()
    observations: Observations = static()

    @classmethod
    def create(
        cls, module: Code, role: str, observations: Observations, outputs: int, memory_size: int = 0
    ) -> Self:
        import equinox as eqx

        if not (isinstance(module, eqx.Module) and callable(module)):
            raise SettingError(
                f"{role} must be an Equinox module, or a function of no arguments that builds "
                f"one, but got {type(module).__name__}."
            )
        trained = jax.tree.leaves(eqx.filter(module, eqx.is_inexact_array))
        weights = [jnp.asarray(each, jnp.float32) for each in trained]
        network = cls(weights, (), _ModuleStructure(module, id(module)), observations)
        inputs = jax.eval_shape(network._inputs, _example_features(observations, memory_size))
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

    def _apply(self, inputs: Array | tuple[Array, ...]) -> Array:
        return jnp.ravel(self.structure.with_weights(self.weights)(inputs)).astype(jnp.float32)

    def _inputs(self, features: Features) -> Array | tuple[Array, ...]:
        """The vector, the images with channels first as Equinox has them, and any `Items`."""
        vector = dense_vector(self.observations, features)
        pairs = zip(self.observations.images, features.images, strict=True)
        images = [jnp.moveaxis(channels_last(*pair), -1, -3) for pair in pairs]
        inputs: list[Any] = [vector] * bool(vector.shape[-1]) + [*images, *features.sequences]
        return inputs[0] if len(inputs) == 1 else tuple(inputs)


def _example_features(observations: Observations, memory_size: int) -> Features:
    features = Normalizer.empty(observations)(observations, observations.blank((), np))
    return features._replace(memory=jnp.zeros(memory_size, np.float32) if memory_size else None)

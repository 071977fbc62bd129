"""Feed-forward networks whose layers are known, so that their Fisher matrix can be factored."""

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float

from surefoot.parts.spaces import Discrete, Space


class Dense(eqx.Module):
    weight: Float[Array, "inputs outputs"]
    bias: Float[Array, " outputs"]

    def __call__(self, inputs: Array) -> Array:
        product = inputs @ self.weight
        return product + jnp.broadcast_to(self.bias, product.shape)


class Lookup(eqx.Module):
    """A dense layer on a one-hot input, given the index. Alone, it is a table."""

    weight: Float[Array, "inputs outputs"]

    def __call__(self, index: Array) -> Array:
        return self.weight[index]


class Network(eqx.Module):
    layers: tuple[Dense | Lookup, ...]
    activation: Callable[[Array], Array] = eqx.field(static=True, default=jnp.tanh)

    @classmethod
    def create(
        cls,
        space: Space,
        hidden: Sequence[int],
        outputs: int,
        rng: np.random.Generator,
        activation: Callable[[Array], Array] = jnp.tanh,
    ) -> Self:
        """Orthogonal hidden layers and a last layer of zeros, so the first output is zero."""
        layers: list[Dense | Lookup] = []
        gain = 1 if activation is jnp.tanh else np.sqrt(2)
        for depth, shape in enumerate(pairwise([space.size, *hidden, outputs])):
            weight = np.zeros(shape) if depth == len(hidden) else gain * _orthogonal(shape, rng)
            if depth == 0 and isinstance(space, Discrete):
                # A one-hot input is √n shorter than a standardised one.
                layers.append(Lookup(_on_device(weight * np.sqrt(space.size))))
            else:
                layers.append(Dense(_on_device(weight), _on_device(np.zeros(shape[1]))))
        return cls(tuple(layers), activation)

    def __call__(self, inputs: Array) -> Array:
        return self.trace(inputs)[0]

    def trace(self, inputs: Array, taps: Sequence[Array] = ()) -> tuple[Array, list[Array]]:
        """The output, and each layer's input.

        Each tap is added to a layer's output, so a gradient in it is one in that output.
        """
        seen = []
        for depth, layer in enumerate(self.layers):
            seen.append(inputs if depth == 0 else self.activation(inputs))
            inputs = layer(seen[-1]) + (taps[depth] if taps else 0)
        return inputs, seen

    @property
    def hidden(self) -> tuple[int, ...]:
        return tuple(layer.weight.shape[1] for layer in self.layers[:-1])


def _orthogonal(shape: tuple[int, int], rng: np.random.Generator) -> np.ndarray:
    tall = np.linalg.qr(rng.normal(size=(max(shape), min(shape)))).Q
    return tall if tall.shape == shape else tall.T


def _on_device(values: np.ndarray) -> Array:
    return jax.device_put(values.astype(np.float32))

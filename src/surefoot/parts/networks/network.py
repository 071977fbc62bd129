"""The built-in network: convolutions for any images, an LSTM if asked for, then dense layers."""

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Self

import numpy as np
from jax import Array

from surefoot.maths.arrays import for_rows, joined, library, pytree, static
from surefoot.parts.networks.layers import Dense, Lookup, Recurrence
from surefoot.parts.networks.vision import Eye
from surefoot.parts.spaces.observations import Features, Observations

_LSTM_SIZE = 64
MEMORY_SIZE = 2 * _LSTM_SIZE


def tanh(inputs: Array) -> Array:
    return library(inputs).tanh(inputs)


@pytree
class Network:
    layers: tuple[Dense | Lookup, ...]
    eyes: tuple[Eye, ...]
    recurrence: Recurrence | None
    observations: Observations = static()
    activation: Callable[[Array], Array] = static()
    looks_up: bool = static()
    """Whether the first layer takes an index."""

    @classmethod
    def create(
        cls,
        observations: Observations,
        hidden: Sequence[int],
        outputs: int,
        rng: np.random.Generator,
        *,
        activation: Callable[[Array], Array] = tanh,
        keeps_memory: bool = False,
        reads_memory: bool = False,
    ) -> Self:
        """Orthogonal hidden layers and a last layer of zeros, so the first output is zero.

        A network that `reads_memory` is given that of another, as more numbers.
        """
        eyes = tuple(Eye.create(image, rng) for image in observations.images)
        inputs = observations.width + sum(eye.outputs for eye in eyes) + reads_memory * MEMORY_SIZE
        recurrence = Recurrence.create(inputs, _LSTM_SIZE, rng) if keeps_memory else None
        looks_up = observations.is_index and not (keeps_memory or reads_memory)
        layers = []
        for depth, shape in enumerate(
            pairwise([inputs + keeps_memory * _LSTM_SIZE, *hidden, outputs])
        ):
            gain = 0.0 if depth == len(hidden) else 1.0 if activation is tanh else np.sqrt(2)
            layers.append((Lookup if looks_up and not depth else Dense).create(*shape, gain, rng))
        return cls(tuple(layers), eyes, recurrence, observations, activation, looks_up)

    def __call__(self, features: Features) -> Array:
        """With a recurrence, the first axis is time."""
        if self.recurrence is None:
            return self._through_layers(self._sensed(features))
        sensed = self._sensed(features._replace(memory=None))
        recalled = self.recurrence.unroll(sensed, features.memory, features.fresh)
        return self._through_layers(joined([sensed, recalled]))

    def step(self, features: Features) -> tuple[Array, Array | None]:
        """The outputs at one moment, and the next memory."""
        if self.recurrence is None:
            return self._through_layers(self._sensed(features)), None
        sensed = self._sensed(features._replace(memory=None))
        memory, recalled = self.recurrence.step(sensed, features.memory)
        return self._through_layers(joined([sensed, recalled])), memory

    @property
    def hidden(self) -> tuple[int, ...]:
        return tuple(layer.weight.shape[1] for layer in self.layers[:-1])

    def _sensed(self, features: Features) -> Array:
        if self.looks_up:
            return features.vector
        vector = dense_vector(self.observations, features)
        if not self.eyes:
            return vector
        seen = [eye(image) for eye, image in zip(self.eyes, features.images, strict=True)]
        return joined([vector, *seen] if vector.shape[-1] else seen)

    def _through_layers(self, values: Array) -> Array:
        values = self.layers[0](values)
        for layer in self.layers[1:]:
            values = layer(self.activation(values))
        return values


def dense_vector(observations: Observations, features: Features) -> Array:
    """With a lone index as one-hot, and any memory at its end."""
    vector = features.vector
    if observations.is_index:
        vector = vector[..., None]
        vector = (vector == for_rows(np.arange(observations.width), vector)).astype("float32")
    return vector if features.memory is None else joined([vector, tanh(features.memory)])

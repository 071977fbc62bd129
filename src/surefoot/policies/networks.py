"""The built-in network: encoders of images and Sequences, an LSTM if asked for, dense layers."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Literal, Self

import jax
import numpy as np
from jax import Array
from jaxtyping import Float

from surefoot.envs.observations import Features, Observations
from surefoot.math.arrays import array_module, broadcast_rows, concatenate
from surefoot.math.trees import pytree, static
from surefoot.policies.layers import LSTM, CNNEncoder, Dense, Embedding, SetEncoder, relu

type Activation = Literal["tanh", "rms_relu"]


def tanh(inputs: Array) -> Array:
    return array_module(inputs).tanh(inputs)


def rms_relu(inputs: Array) -> Array:
    """Levels off far from the data, where bootstrapping would feed on an extrapolation."""
    if array_module(inputs) is np:
        mean_square = np.vecdot(inputs, inputs)[..., None] / inputs.shape[-1]
        return relu(inputs / np.sqrt(mean_square + 0.01))
    return relu(inputs * jax.lax.rsqrt((inputs**2).mean(-1, keepdims=True) + 0.01))


_ACTIVATIONS = {"tanh": tanh, "rms_relu": rms_relu}


@pytree
class Network:
    layers: tuple[Dense | Embedding, ...]
    encoders: tuple[CNNEncoder, ...]
    lstm: LSTM | None
    set_encoders: tuple[SetEncoder, ...]
    observations: Observations = static()
    activation: Activation = static()
    takes_index: bool = static()
    """Whether the first layer is an `Embedding`."""

    @classmethod
    def create(
        cls,
        observations: Observations,
        hidden: Sequence[int],
        outputs: int,
        rng: np.random.Generator,
        lstm_size: int = 0,
        extra_inputs: int = 0,
        activation: Activation = "tanh",
        gain: float = 1.0,
    ) -> Self:
        """Orthogonal hidden layers and a last layer of zeros, so the first output is zero.

        `extra_inputs` counts what a critic reads beside the observation: the actor's memory, and
        continuous actions. `gain` is that of the hidden layers.
        """
        encoders = tuple(CNNEncoder.create(image, rng) for image in observations.images)
        width = observations.width
        sets = tuple(SetEncoder.create(item.width, width, rng) for item in observations.items)
        inputs = width + sum(each.outputs for each in encoders + sets) + extra_inputs
        lstm = LSTM.create(inputs, lstm_size, rng) if lstm_size else None
        takes_index = observations.is_index and not (lstm_size or extra_inputs)
        layers = []
        for depth, shape in enumerate(pairwise([inputs + lstm_size, *hidden, outputs])):
            kind = Embedding if takes_index and not depth else Dense
            layers.append(kind.create(*shape, 0.0 if depth == len(hidden) else gain, rng))
        return cls(tuple(layers), encoders, lstm, sets, observations, activation, takes_index)

    def __call__(
        self, features: Features, extra: Array | None = None
    ) -> Float[Array, "*batch outputs"]:
        """With an LSTM, the first axis is time."""
        if extra is not None:
            return self._mlp(concatenate([self._encode(features), extra]))
        if self.lstm is None:
            return self._mlp(self._encode(features))
        assert features.memory is not None and features.restart is not None
        encoded = self._encode(features._replace(memory=None))
        recalled = self.lstm.unroll(encoded, features.memory, features.restart)
        return self._mlp(concatenate([encoded, recalled]))

    def step(self, features: Features) -> tuple[Float[Array, "*batch outputs"], Array | None]:
        """The outputs at one time step, and the next memory."""
        if self.lstm is None:
            return self._mlp(self._encode(features)), None
        assert features.memory is not None
        encoded = self._encode(features._replace(memory=None))
        memory, recalled = self.lstm.step(encoded, features.memory)
        return self._mlp(concatenate([encoded, recalled])), memory

    @property
    def hidden(self) -> tuple[int, ...]:
        return tuple(layer.weight.shape[1] for layer in self.layers[:-1])

    def _encode(self, features: Features) -> Array:
        if self.takes_index:
            return features.vector
        vector = dense_vector(self.observations, features)
        if not (self.encoders or self.set_encoders):
            return vector
        encoded = [cnn(image) for cnn, image in zip(self.encoders, features.images, strict=True)]
        for encoder, items in zip(self.set_encoders, features.sequences, strict=True):
            encoded.append(encoder(items, features.vector))
        return concatenate([vector, *encoded] if vector.shape[-1] else encoded)

    def _mlp(self, values: Array) -> Array:
        values = self.layers[0](values)
        for layer in self.layers[1:]:
            values = layer(_ACTIVATIONS[self.activation](values))
        return values


def dense_vector(observations: Observations, features: Features) -> Array:
    """The feature vector, with a lone index as one-hot and any memory at its end."""
    vector = features.vector
    if observations.is_index:
        vector = vector[..., None]
        vector = (vector == broadcast_rows(np.arange(observations.width), vector)).astype("float32")
    return vector if features.memory is None else concatenate([vector, tanh(features.memory)])

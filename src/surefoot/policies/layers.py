"""Layers. All weights are in a `Dense` or an `Embedding`, whose Fisher matrix can be factored."""

import math
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from surefoot.envs.observations import Items, Pixels
from surefoot.envs.spaces import Image
from surefoot.math.arrays import array_module, broadcast_rows, concatenate, host_zeros
from surefoot.math.trees import pytree, static
from surefoot.policies.grouping import by_groups, kept
from surefoot.policies.normalizer import compressed

_FIRST_CHANNELS, _LATER_CHANNELS = 16, 32
_MIN_SIDE_FOR_STRIDE_4 = 36
_MAX_POSITIONS = 100
_ITEM_UNITS, _HEADS, _SHARPNESS = 16, 4, 2.0


@pytree
class Dense:
    weight: Float[Array, "inputs outputs"]
    bias: Float[Array, " outputs"]

    @classmethod
    def create(cls, inputs: int, outputs: int, gain: float, rng: np.random.Generator) -> Self:
        return cls(_orthogonal((inputs, outputs), gain, rng), host_zeros(outputs))

    def __call__(self, inputs: Array) -> Array:
        product = inputs @ self.weight
        return product + broadcast_rows(self.bias, product)


@pytree
class Embedding:
    """A dense layer on a one-hot input, given the index. Alone, it is a table."""

    weight: Float[Array, "inputs outputs"]

    @classmethod
    def create(cls, inputs: int, outputs: int, gain: float, rng: np.random.Generator) -> Self:
        # A one-hot input is √n shorter than a standardized one.
        return cls(_orthogonal((inputs, outputs), gain * np.sqrt(inputs), rng))

    def __call__(self, index: Array) -> Array:
        return self.weight[index]


@pytree
class Convolution:
    """A kernel of twice its stride, then ReLU, on [..., height, width, channels].

    The image is cut into tiles of one stride, and one product gives each tile's share of the four
    windows that cover it. Inside a loop on a CPU, XLA's own convolution is many times slower.
    """

    tiles: Dense
    stride: int = static()

    @classmethod
    def create(cls, channels: int, outputs: int, stride: int, rng: np.random.Generator) -> Self:
        tile = stride**2 * channels
        window = _orthogonal((4 * tile, outputs), np.sqrt(2), rng)
        weight: Any = np.hstack(np.split(window, 4))
        return cls(Dense(weight, host_zeros(4 * outputs)), stride)

    def __call__(self, image: Array) -> Array:
        *batch, height, width, channels = image.shape
        side, down, across = self.stride, height // self.stride, width // self.stride
        cut = image[..., : down * side, : across * side, :]
        cut = cut.reshape(*batch, down, side, across, side * channels).swapaxes(-3, -2)
        shares = self.tiles(cut.reshape(*batch, down * across, side * side * channels))
        shares = shares.reshape(*batch, down, across, -1)
        a, b, c, d = _quarters(shares.shape[-1])
        upper = shares[..., :-1, :-1, a] + shares[..., :-1, 1:, b]
        return relu(kept(upper + shares[..., 1:, :-1, c] + shares[..., 1:, 1:, d]))


@pytree
class LSTM:
    """Its memory is the cell state, then the output."""

    gates: Dense

    @classmethod
    def create(cls, inputs: int, size: int, rng: np.random.Generator) -> Self:
        return cls(Dense.create(inputs + size, 4 * size, 1.0, rng))

    @property
    def size(self) -> int:
        return self.gates.bias.shape[-1] // 4

    def step(self, inputs: Array, memory: Array) -> tuple[Array, Array]:
        """The next memory, and the output."""
        xp, size = array_module(inputs), memory.shape[-1] // 2
        gates = self.gates(concatenate([inputs, memory[..., size:]]))
        input_gate, forget_gate, output_gate, candidate = (
            gates[..., span] for span in _quarters(4 * size)
        )
        remembered = _sigmoid(forget_gate + 1) * memory[..., :size]
        cell = remembered + _sigmoid(input_gate) * xp.tanh(candidate)
        output = _sigmoid(output_gate) * xp.tanh(cell)
        return concatenate([cell, output]), output

    def unroll(self, inputs: Array, stored: Array, restart: Bool[Array, "time ..."]) -> Array:
        """Outputs along the first axis. Each `restart` row, and the first, starts from `stored`."""

        def advance(memory: Array, row: tuple[Array, Array, Array]) -> tuple[Array, Array]:
            inputs, stored, restart = row
            return self.step(inputs, jnp.where(restart[..., None], stored, memory))

        return jax.lax.scan(advance, stored[0], (inputs, stored, restart))[1]


def relu(inputs: Array) -> Array:
    xp = array_module(inputs)
    return xp.maximum(inputs, 0) if xp is np else jax.nn.relu(inputs)


def _quarters(size: int) -> list[slice]:
    return [slice(start, start + size // 4) for start in range(0, size, size // 4)]


def _sigmoid(inputs: Array) -> Array:
    return 0.5 + 0.5 * array_module(inputs).tanh(0.5 * inputs)


def _orthogonal(shape: tuple[int, int], gain: float, rng: np.random.Generator) -> Any:
    if not gain:
        return host_zeros(shape)
    tall = np.linalg.qr(rng.normal(size=(max(shape), min(shape)))).Q
    return (gain * (tall if tall.shape == shape else tall.T)).astype(np.float32)


@pytree
class SetEncoder:
    """A layer for each item, beside the observation's vector, and its mean, as in Deep Sets (Zaheer
    et al. 2017). A few attention heads also pick out items, such as the nearest or the largest."""

    item: Dense
    context: Dense | None
    scores: Dense

    @classmethod
    def create(cls, item_width: int, context_width: int, rng: np.random.Generator) -> Self:
        item = Dense.create(item_width, _ITEM_UNITS, math.sqrt(_ITEM_UNITS / item_width), rng)
        context = Dense.create(context_width, _ITEM_UNITS, 1, rng) if context_width else None
        return cls(item, context, Dense.create(_ITEM_UNITS, _HEADS, 1, rng))

    @property
    def outputs(self) -> int:
        return _ITEM_UNITS + 1 + _HEADS * len(self.item.weight)

    def __call__(self, items: Items, context: Array) -> Array:
        *batch, length = items.present.shape
        return by_groups(self._pool, (items, context), tuple(batch), 2 * length * _ITEM_UNITS)

    def _pool(self, inputs: tuple[Items, Array]) -> Array:
        (vectors, present), context = inputs
        xp, flags = array_module(vectors), present[..., None, :].astype("float32")
        vectors = xp.where(present[..., None], vectors, 0)
        units = self.item(vectors)
        units = relu(units + self.context(context)[..., None, :] if self.context else units)
        scores = xp.where(flags > 0, _SHARPNESS * self.scores(units).swapaxes(-1, -2), -1e30)
        highest = scores.max(-1, keepdims=True)
        weights = xp.exp(scores - (highest if xp is np else jax.lax.stop_gradient(highest)))
        attended = (weights @ vectors) / weights.sum(-1, keepdims=True)
        count = flags.sum(-1)
        mean = (flags @ units)[..., 0, :] / xp.maximum(count, 1)
        attended = attended.reshape(*count.shape[:-1], _HEADS * vectors.shape[-1])
        return concatenate([mean, xp.log1p(count), attended])


@pytree
class CNNEncoder:
    """On 84 × 84 pixels, the two convolutions of Mnih et al. (2016). Larger images get more."""

    convolutions: tuple[Convolution, ...]
    image: Image = static()
    outputs: int = static()

    @classmethod
    def create(cls, image: Image, rng: np.random.Generator) -> Self:
        layers, outputs = cls.design(image)
        return cls(tuple(Convolution.create(*each, rng) for each in layers), image, outputs)

    @staticmethod
    def design(image: Image) -> tuple[list[tuple[int, int, int]], int]:
        """Each layer's channels in, channels out and stride, and how many numbers come out."""
        *sides, channels = image.plane
        stride = 4 if min(sides) >= _MIN_SIDE_FOR_STRIDE_4 else 2
        layers: list[tuple[int, int, int]] = []
        while len(layers) < 2 or (math.prod(sides) > _MAX_POSITIONS and min(sides) >= 2 * stride):
            outputs = _LATER_CHANNELS if layers else _FIRST_CHANNELS
            layers.append((channels, outputs, stride))
            sides, channels, stride = [side // stride - 1 for side in sides], outputs, 2
        return layers, math.prod(sides) * channels

    def __call__(self, pixels: Pixels) -> Array:
        numbers = 2 * math.prod(self.image.shape)  # its tiles, and their shares
        return by_groups(self._convolve, pixels, pixels.low.shape[:-1], numbers)

    def _convolve(self, pixels: Pixels) -> Array:
        encoded = channels_last(self.image, pixels)
        for convolution in self.convolutions:
            encoded = convolution(encoded)
        return encoded.reshape(*encoded.shape[:-3], self.outputs)


def channels_last(image: Image, pixels: Pixels) -> Array:
    """[..., height, width, channels], usually from 0 to 1."""
    stored, low, scale, knee = pixels
    batch, (height, width, channels) = low.shape[:-1], image.plane
    before = math.prod(image.shape[: image.height_axis])
    values = stored.reshape(*batch, before, height * width, -1)
    if array_module(stored) is np:  # which is ten times slower along a short last axis
        values = concatenate([values[..., at, :, :] for at in range(before)]).reshape(
            *batch, height, -1
        )
        low, scale = (np.tile(each, width) for each in (low, scale))  # type: ignore[assignment]
    else:
        values = values.swapaxes(-3, -2).reshape(*batch, height * width, channels)
    with np.errstate(over="ignore"):
        values = (values.astype("float32") - low[..., None, :]) * scale[..., None, :]
    values = values.reshape(*batch, *image.plane)
    # Bytes cannot be far out, and a logarithm of every pixel would cost more than the convolution.
    return values if image.dtype == "uint8" else compressed(values, knee[..., None, None, :])

"""Layers. All weights are in a `Dense` or a `Lookup`, whose Fisher matrix can be factored."""

from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from surefoot.maths.arrays import for_rows, joined, library, pytree, static


@pytree
class Dense:
    weight: Array
    """[inputs, outputs]"""
    bias: Array

    @classmethod
    def create(cls, inputs: int, outputs: int, gain: float, rng: np.random.Generator) -> Self:
        bias = jax.device_put(np.zeros(outputs, np.float32))
        return cls(_orthogonal((inputs, outputs), gain, rng), bias)

    def __call__(self, inputs: Array) -> Array:
        product = inputs @ self.weight
        return product + for_rows(self.bias, product)


@pytree
class Lookup:
    """A dense layer on a one-hot input, given the index. Alone, it is a table."""

    weight: Array

    @classmethod
    def create(cls, inputs: int, outputs: int, gain: float, rng: np.random.Generator) -> Self:
        # A one-hot input is √n shorter than a standardised one.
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
        window = np.asarray(_orthogonal((4 * tile, outputs), np.sqrt(2), rng))
        weight, bias = np.hstack(np.split(window, 4)), np.zeros(4 * outputs, np.float32)
        return cls(Dense(*jax.device_put((weight, bias))), stride)

    def __call__(self, image: Array) -> Array:
        *batch, height, width, channels = image.shape
        side, down, across = self.stride, height // self.stride, width // self.stride
        cut = image[..., : down * side, : across * side, :]
        cut = cut.reshape(*batch, down, side, across, side * channels).swapaxes(-3, -2)
        shares = self.tiles(cut.reshape(*batch, down * across, side * side * channels))
        a, b, c, d = library(shares).split(shares.reshape(*batch, down, across, -1), 4, axis=-1)
        summed = a[..., :-1, :-1, :] + b[..., :-1, 1:, :] + c[..., 1:, :-1, :] + d[..., 1:, 1:, :]
        return relu(summed)


@pytree
class Recurrence:
    """An LSTM. Its memory is the cell, then the output."""

    gates: Dense

    @classmethod
    def create(cls, inputs: int, size: int, rng: np.random.Generator) -> Self:
        return cls(Dense.create(inputs + size, 4 * size, 1.0, rng))

    def step(self, inputs: Array, memory: Array) -> tuple[Array, Array]:
        """The next memory, and the output."""
        xp, size = library(inputs), memory.shape[-1] // 2
        summed = self.gates(joined([inputs, memory[..., size:]]))
        admit, keep, emit, new = (summed[..., at * size : (at + 1) * size] for at in range(4))
        cell = _sigmoid(keep + 1) * memory[..., :size] + _sigmoid(admit) * xp.tanh(new)
        output = _sigmoid(emit) * xp.tanh(cell)
        return joined([cell, output]), output

    def unroll(self, inputs: Array, stored: Array, fresh: Array) -> Array:
        """Outputs along the first axis. Each `fresh` row, and the first, starts from `stored`."""

        def advance(memory: Array, row: tuple[Array, Array, Array]) -> tuple[Array, Array]:
            inputs, stored, fresh = row
            return self.step(inputs, jnp.where(fresh[..., None], stored, memory))

        return jax.lax.scan(advance, stored[0], (inputs, stored, fresh))[1]


def relu(inputs: Any) -> Any:
    return np.maximum(inputs, 0) if library(inputs) is np else jax.nn.relu(inputs)


def _sigmoid(inputs: Array) -> Array:
    return 0.5 + 0.5 * library(inputs).tanh(0.5 * inputs)


def _orthogonal(shape: tuple[int, int], gain: float, rng: np.random.Generator) -> Array:
    if not gain:
        return jax.device_put(np.zeros(shape, np.float32))
    tall = np.linalg.qr(rng.normal(size=(max(shape), min(shape)))).Q
    return jax.device_put((gain * (tall if tall.shape == shape else tall.T)).astype(np.float32))

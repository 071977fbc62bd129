"""From an image to a vector."""

import math
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from surefoot.maths.arrays import library, pytree, static
from surefoot.parts.networks.layers import Convolution
from surefoot.parts.spaces.kinds import Image

_FIRST_CHANNELS, _LATER_CHANNELS = 16, 32
_SHORTEST_SIDE_FOR_STRIDE_4 = 36
_MOST_POSITIONS = 100
_NUMBERS_IN_CACHE = 2**18


@pytree
class Eye:
    """On 84 × 84 pixels, the two convolutions of Mnih et al. (2016). Larger images get more."""

    convolutions: tuple[Convolution, ...]
    image: Image = static()
    outputs: int = static()

    @classmethod
    def create(cls, image: Image, rng: np.random.Generator) -> Self:
        *sides, channels = image.plane
        stride = 4 if min(sides) >= _SHORTEST_SIDE_FOR_STRIDE_4 else 2
        layers: list[Convolution] = []
        while len(layers) < 2 or (math.prod(sides) > _MOST_POSITIONS and min(sides) >= 2 * stride):
            outputs = _LATER_CHANNELS if layers else _FIRST_CHANNELS
            layers.append(Convolution.create(channels, outputs, stride, rng))
            sides, channels, stride = [side // stride - 1 for side in sides], outputs, 2
        return cls(tuple(layers), image, math.prod(sides) * channels)

    def __call__(self, stored: Array) -> Array:
        batch = stored.shape[: stored.ndim - len(self.image.shape)]
        count, each = math.prod(batch), max(_NUMBERS_IN_CACHE // math.prod(self.image.shape), 1)
        is_large = library(stored) is jnp and isinstance(count, int) and count > 2 * each
        if not (is_large and jax.default_backend() == "cpu"):
            return self._at_once(stored)
        # A CPU waits on memory, not on arithmetic. So images go a few at a time, and what a
        # gradient needs of them is computed again instead of kept.
        images = stored.reshape(count, -1)
        images = jnp.pad(images, ((0, -count % each), (0, 0))).reshape(-1, each, *self.image.shape)
        seen = jax.lax.map(jax.checkpoint(self._at_once, prevent_cse=False), images)
        return seen.reshape(-1, self.outputs)[:count].reshape(*batch, self.outputs)

    def _at_once(self, stored: Array) -> Array:
        seen = as_plane(self.image, stored)
        for convolution in self.convolutions:
            seen = convolution(seen)
        return seen.reshape(*seen.shape[:-3], self.outputs)


def as_plane(image: Image, stored: Array) -> Array:
    """[..., height, width, channels], from 0 to 1."""
    batch, (height, width, _) = stored.shape[: stored.ndim - len(image.shape)], image.plane
    before = math.prod(image.shape[: image.height_axis])
    pixels = stored.reshape(*batch, before, height * width, -1).swapaxes(-3, -2)
    return pixels.reshape(*batch, *image.plane).astype("float32") * (1 / image.brightest)

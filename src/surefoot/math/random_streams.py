"""Independent random streams from one seed."""

from enum import IntEnum

import numpy as np
from numpy.typing import NDArray


class Stream(IntEnum):
    WEIGHTS = 0
    TRAINING_ENVS = 1
    EVALUATION_ENVS = 2
    REPLAY = 3
    VALIDATION_ENVS = 4
    SELECTION_ENVS = 5
    TARGET_ENVS = 6
    RULE_ENVS = 7
    CLONING = 8


def generator(seed: int, stream: Stream, *counters: int) -> np.random.Generator:
    return np.random.default_rng([stream, seed, *counters])


def env_seeds(rng: np.random.Generator, count: int) -> NDArray[np.uint32]:
    """Under 2³¹, since some simulators take a signed seed."""
    return rng.integers(2**31, size=count, dtype=np.uint32)

"""Keeps an evaluation from changing the random draws that training gets."""

import random
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np

from surefoot.envs.inspection import emulator_of, layers, mark_playing
from surefoot.envs.sources import GymEnv


@contextmanager
def global_generators_kept() -> Iterator[None]:
    with ExitStack() as stack:
        stack.callback(random.setstate, random.getstate())
        stack.callback(np.random.set_state, np.random.get_state())
        yield


@contextmanager
def borrowed(env: GymEnv) -> Iterator[None]:
    """Between two of its training episodes. The generators in its attributes are put back."""
    with ExitStack() as stack:
        stack.callback(mark_playing, env, True)
        if ale := emulator_of(env):
            stack.callback(ale.restoreState, ale.cloneState(include_rng=True))
        for layer in layers(env):
            for name, value in vars(layer).items():
                if _restore_later(stack, value) or name == "_np_random_seed":
                    stack.callback(setattr, layer, name, value)
        yield


def _restore_later(stack: ExitStack, value: Any) -> bool:
    match value:
        case np.random.Generator():
            stack.callback(setattr, value.bit_generator, "state", value.bit_generator.state)
        case np.random.RandomState():
            stack.callback(value.set_state, value.get_state(legacy=False))
        case random.Random():
            stack.callback(value.setstate, value.getstate())
        case _:
            return False
    return True

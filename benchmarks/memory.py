"""The peak memory of a default run on the largest spaces that are accepted."""

import resource
import sys
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Discrete, MultiBinary, MultiDiscrete

from benchmarks.overhead import last_line

_MOST = 2**17
_FEW, _TWO = Box(0, 1, (4,)), Discrete(2)
SPACES = {
    "options": (_FEW, Discrete(_MOST)),
    "choices": (_FEW, MultiBinary(_MOST // 2)),
    "continuous actions": (_FEW, Box(-1, 1, (_MOST,))),
    "numbers": (Box(0, 1, (_MOST,)), _TWO),
    "states": (Discrete(_MOST), _TWO),
    "one-hot": (MultiDiscrete([_MOST // 2] * 2), _TWO),
    "numbers and options": (Box(0, 1, (_MOST,)), Discrete(_MOST)),
    "mid-sized": (Box(0, 1, (4000,)), Discrete(4000)),
    "bytes": (Box(0, 255, (1024, 1024, 4), np.uint8), _TWO),
    "float pixels": (Box(0, 1, (1024, 1024, 4)), _TWO),
    "narrow image": (Box(0, 255, (16, 2048), np.uint8), _TWO),
}


class _Noise(gym.Env[Any, Any]):
    def __init__(self, name: str) -> None:
        self.observation_space, self.action_space = SPACES[name]

    def reset(self, **options: Any) -> Any:
        self._age = 0
        return self.observation_space.sample(), {}

    def step(self, action: Any) -> Any:
        self._age += 1
        return self.observation_space.sample(), self.np_random.random(), self._age == 5, False, {}


def peak_of(name: str) -> str:
    import tempfile

    import surefoot

    with tempfile.TemporaryDirectory() as out:
        surefoot.train(lambda: _Noise(name), out=out, callback=lambda row: row["update"] == 7)
    return f"{resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20:.1f} GB"


if __name__ == "__main__":
    script = "import sys; from benchmarks.memory import peak_of; print(peak_of(sys.argv[1]))"
    for each in sys.argv[1:] or SPACES:
        print(f"{each}: {last_line(script, each)}", flush=True)

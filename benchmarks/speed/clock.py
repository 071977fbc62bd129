"""What every `time_*.py` shares. It imports no library that is timed."""

import json
import sys
import time
from collections.abc import Callable
from itertools import pairwise
from typing import Any

_WARM_UP_TICKS = 3


def given_work() -> dict[str, Any]:
    return json.loads(sys.argv[1])


class Windows:
    """Rates over successive windows of time, after the first ticks, which compile."""

    def __init__(self, work: dict[str, Any]) -> None:
        self._seconds, self._windows = work["seconds"], work["windows"]
        self._ticks, self._marks = 0, []

    def full(self, count: int) -> bool:
        """Note that `count` units are done by now."""
        self._ticks, now = self._ticks + 1, time.perf_counter()
        if self._ticks >= _WARM_UP_TICKS and (
            not self._marks or now - self._marks[-1][0] >= self._seconds
        ):
            self._marks.append((now, count))
        return len(self._marks) > self._windows

    def rates(self) -> list[float]:
        return [(b[1] - a[1]) / (b[0] - a[0]) for a, b in pairwise(self._marks)]


def repeated(call: Callable[[], Any], work: dict[str, Any], units: int = 1) -> list[float]:
    windows, done = Windows(work), 0
    while not windows.full(done):
        call()
        done += units
    return windows.rates()


def since_launch(work: dict[str, Any], units: int = 1) -> list[float]:
    return [units / (time.time() - work["launched"])]

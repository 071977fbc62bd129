"""Experience replay: what an algorithm asks for, and the buffer that Surefoot keeps for it."""

import math
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from surefoot import checks
from surefoot.collectors.trajectory import Trajectory
from surefoot.math.trees import take

_BLOCK_BYTES = 2**20


@dataclass(frozen=True)
class Replay:
    """As an algorithm's `replay`, it gets `update` a sample of past steps, as a `Trajectory`.

    The sample has the shape [length, segments]. Each column is a stretch of one env's steps, which
    may run across rollouts and episodes, and includes the newest rollout.
    """

    segments: int
    length: int = 1
    recency: float = 0.0
    """A step's chance is its place in the run, from 0 to 1, to this power. Zero is uniform."""
    window: float = 1.0
    """Only this newest share of the run is kept, so that its first disasters are forgotten."""
    max_bytes: int = 2**29
    """Past this, the oldest steps are dropped. It always holds a rollout and a segment."""

    def __post_init__(self) -> None:
        for name in ("segments", "length", "max_bytes"):
            checks.whole(1, 2**40)(name, getattr(self, name))
        checks.real(0)("recency", self.recency)
        checks.real(0, 1)("window", self.window)

    def blank(self, example: Trajectory) -> Trajectory:
        """A sample with no valid row."""
        return take(_kept(example), (np.zeros((self.length, self.segments), int),) * 2)


class ReplayBuffer:
    """A ring of rows in the host's memory. Row numbers count from the run's start, and never wrap.

    It is saved in blocks of rows. A full block never changes, so it need be written only once.
    """

    def __init__(self, replay: Replay, example: Trajectory, costs: tuple[str, ...] = ()) -> None:
        """Of `info` it keeps only `costs`."""
        example, self._replay, self._costs = _kept(example, costs), replay, costs
        rollout, self._envs = example.valid.shape
        row_bytes = sum(leaf[0].nbytes for leaf in jax.tree.leaves(example))
        self._block = max(min(_BLOCK_BYTES, replay.max_bytes // 8) // row_bytes, 1)
        least = math.ceil((rollout + replay.length) / self._block) + 1
        self._capacity = self._block * max(replay.max_bytes // (row_bytes * self._block), least)
        # The system gives no memory for these zeros until they are written.
        self._rows: Any = jax.tree.map(
            lambda leaf: np.zeros((self._capacity, *leaf.shape[1:]), leaf.dtype), example
        )
        self._start = self._stop = 0

    def add(self, trajectory: Trajectory) -> None:
        used = np.flatnonzero(trajectory.valid.any(1)).max(initial=-1) + 1  # the rest is padding
        self._write(jax.tree.leaves(take(_kept(trajectory, self._costs), slice(used))))

    def clear(self) -> None:
        self._start = self._stop = self._block * math.ceil(self._stop / self._block)

    def sample(self, rng: np.random.Generator) -> Trajectory:
        segments, length = self._replay.segments, self._replay.length
        start, power = max(self._start, self._window_start), 1 + self._replay.recency
        end = max(self._stop - length, start) + 1
        places = rng.uniform((start / end) ** power, 1, segments) ** (1 / power)
        times = (end * places).astype(int).clip(start, end - 1) + np.arange(length)[:, None]
        rows = times % self._capacity * self._envs + rng.integers(self._envs, size=segments)
        drawn = jax.tree.map(
            lambda leaf: leaf.reshape(-1, *leaf.shape[2:]).take(rows, axis=0), self._rows
        )
        return drawn._replace(valid=drawn.valid & (times < self._stop))

    def snapshot(self) -> dict[str, Any]:
        """Its full blocks by their first rows, and the rows after them. These are not copies."""
        last = self._stop - self._stop % self._block
        blocks = {
            str(first): self._read(first, self._block)
            for first in range(self._start, last, self._block)
        }
        return {"blocks": blocks, "newest": self._read(last, self._stop - last), "stop": self._stop}

    def restore(self, saved: dict[str, Any]) -> None:
        """The blocks may be only the later ones of the snapshot."""
        last = saved["stop"] - len(saved["newest"][0])
        self._start = self._stop = last - self._block * len(saved["blocks"])
        for leaves in (*saved["blocks"].values(), saved["newest"]):
            self._write(leaves)

    def _write(self, leaves: list[Any]) -> None:
        times = self._stop + np.arange(len(leaves[0]))
        for held, new in zip(jax.tree.leaves(self._rows), leaves, strict=True):
            held[times % self._capacity] = new
        self._stop += len(times)
        overwritten = self._block * math.ceil((self._stop - self._capacity) / self._block)
        forgotten = self._window_start - self._window_start % self._block
        self._start = max(self._start, overwritten, forgotten)

    @property
    def _window_start(self) -> int:
        """It leaves room for a segment."""
        kept = max(math.ceil(self._replay.window * self._stop), self._replay.length)
        return max(self._stop - kept, 0)

    def _read(self, first: int, count: int) -> list[Any]:
        first %= self._capacity
        return jax.tree.leaves(take(self._rows, slice(first, first + count)))


def _kept(trajectory: Trajectory, costs: tuple[str, ...] = ()) -> Trajectory:
    return trajectory._replace(info={key: trajectory.info[key] for key in costs}, correlation=None)

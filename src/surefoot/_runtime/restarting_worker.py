"""Replacing a worker that a cluster has lost."""

import warnings
from collections.abc import Callable
from typing import Any, TypeVar

from surefoot._runtime.worker import Worker, shut_down
from surefoot.errors import WorkerLostError
from surefoot.rollout.collector import NO_LIMIT
from surefoot.rollout.host_collector import EpisodeStart

T = TypeVar("T")

_MAX_RESTARTS = 3  # in a row: an env that kills every worker is no accident


def with_restarts(attempt: Callable[[], T], restart: Callable[[], None] = lambda: None) -> T:
    for _ in range(_MAX_RESTARTS):
        try:
            return attempt()
        except WorkerLostError:
            warnings.warn("A worker was lost, and is being replaced.", stacklevel=1)
        restart()
    return attempt()


class RestartingWorker:
    """A shard's worker that returns a snapshot with each rollout, for a successor to start at."""

    def __init__(self, spawn: Callable[[], Worker]) -> None:
        self._spawn, self._worker, self._rollouts = spawn, spawn(), 0
        self._last: dict[str, list[Any]] = {}

    def send(self, method: str, *arguments: Any) -> None:
        self._method = method
        if method == "play":
            (self._request,) = arguments
            self._worker.send("play_and_snapshot", self._request)

    def receive(self) -> Any:
        if self._method != "play":
            return self._last[self._method]
        rows, episodes, restored = with_restarts(lambda: self._worker.receive(), self._restart)
        starts = self._request.starts or [EpisodeStart(0, NO_LIMIT)] * len(restored)
        kept = [was or start.saved is None for was, start in zip(restored, starts, strict=True)]
        self._last, self._rollouts = {"snapshot": episodes, "restored": kept}, self._rollouts + 1
        return rows

    def stop(self) -> None:
        self._worker.stop()

    def join(self) -> None:
        self._worker.join()

    def _restart(self) -> None:
        shut_down([self._worker])
        self._worker = self._spawn()
        # The seed serves only an env that cannot get back to its episode.
        starts = self._request.starts or [
            EpisodeStart((saved["seed"] + self._rollouts) % 2**31, NO_LIMIT, saved)
            for saved in self._last["snapshot"]
        ]
        self.send("play", self._request._replace(starts=starts))

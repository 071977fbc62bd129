"""A worker's shard that outlives the worker."""

import warnings
from collections.abc import Callable
from typing import Any

from surefoot.errors import WorkerLostError
from surefoot.parts.collectors.contract import NO_LIMIT
from surefoot.parts.collectors.shard import Order, Start
from surefoot.parts.trajectory import Trajectory
from surefoot.parts.workers.contract import Worker, dismiss

MOST_REPLACEMENTS = 3  # in a row: an env that kills every worker is no accident


class RelievedWorker:
    """Every rollout comes back with the episodes in flight, for a successor to go on from."""

    def __init__(self, hire: Callable[[], Worker]) -> None:
        self._hire, self._worker = hire, hire()
        self._known: dict[str, list[Any]] = {}
        self._rollouts = 0

    def send(self, method: str, *arguments: Any) -> None:
        self._method = method
        if method == "play":
            (self._order,) = arguments
            self._worker.send("play_and_report", self._order)

    def receive(self) -> Any:
        if self._method != "play":
            return self._known[self._method]
        rows, episodes, restored = self._played()
        starts = self._order.starts or [Start(0, NO_LIMIT)] * len(restored)
        kept = [was or start.saved is None for was, start in zip(restored, starts, strict=True)]
        self._known, self._rollouts = {"snapshot": episodes, "restored": kept}, self._rollouts + 1
        return rows

    def stop(self) -> None:
        self._worker.stop()

    def join(self) -> None:
        self._worker.join()

    def _played(self) -> tuple[Trajectory, list[dict[str, Any]], list[bool]]:
        for _ in range(MOST_REPLACEMENTS):
            try:
                return self._worker.receive()
            except WorkerLostError:
                warnings.warn("A worker was lost, and is being replaced.", stacklevel=1)
            dismiss([self._worker])
            self._worker = self._hire()
            self.send("play", self._from_last_known(self._order))
        return self._worker.receive()

    def _from_last_known(self, order: Order) -> Order:
        if order.starts:
            return order
        # The seed serves only a copy that cannot get back to its episode.
        starts = [
            Start((saved["seed"] + self._rollouts) % 2**31, NO_LIMIT, saved)
            for saved in self._known["snapshot"]
        ]
        return order._replace(starts=starts)

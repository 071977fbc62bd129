"""Writes a run's logs and checkpoints as it trains."""

import os
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from typing import IO, Any

from surefoot.collectors.episodes import Episode
from surefoot.io.run_folder import EPISODES, METRICS, TENSORBOARD, Row, RunFolder, json_line
from surefoot.user_code import import_extra

_MIN_INTERVAL = 5.0  # seconds between checkpoints
_MAX_TIME_SHARE = 0.01


class Recorder:
    def __init__(
        self, folder: RunFolder, snapshot: Callable[[], dict[str, Any]], tensorboard: bool
    ) -> None:
        """Nothing in a saved run changes until there is a new row to add to it."""
        self._folder, self._snapshot, self._open = folder, snapshot, ExitStack()
        self._has_tensorboard, start = tensorboard, snapshot()
        self._steps, self._updates = start["tracker"]["steps"], start["metrics"]["updates"]
        self._logs: list[IO[bytes]] = []
        self._board: Any = None
        self._unwritten: list[Episode] = []
        self._due = time.perf_counter() + _MIN_INTERVAL
        if not self._updates:
            self.open()
            folder.write_checkpoint(start)

    def open(self) -> None:
        """Rows beyond the first snapshot were written after its checkpoint, and are dropped."""
        if self._logs:
            return
        folder = self._folder
        folder.begin_changes()
        for log in ((METRICS, "update", self._updates), (EPISODES, "step", self._steps)):
            self._logs.append(self._open.enter_context(folder.open_log(*log)))
        if self._has_tensorboard:
            board = summary_writer()(folder.root / TENSORBOARD, purge_step=self._steps + 1)
            self._board = self._open.enter_context(board)

    def add(self, episodes: list[Episode], row: Row | None) -> None:
        self._unwritten += episodes
        if row is None:
            return
        self.open()
        metrics_log, episodes_log = self._logs
        with self._folder.writing():
            episodes_log.writelines(json_line(each.to_json()) for each in self._unwritten)
            episodes_log.flush()
            metrics_log.write(json_line(row))
            metrics_log.flush()
        self._unwritten = []
        for name, value in row.items() if self._board else ():
            if value is not None:
                self._board.add_scalar(name, value, row["step"])

    @property
    def is_due(self) -> bool:
        return time.perf_counter() >= self._due

    def checkpoint(self) -> None:
        began = time.perf_counter()
        # A checkpoint counts the logs' rows, so they reach the disk first.
        with self._folder.writing():
            for log in self._logs:
                os.fsync(log.fileno())
        if self._board:
            self._board.flush()
        self._folder.write_checkpoint(self._snapshot())
        cost = time.perf_counter() - began
        self._due = began + max(_MIN_INTERVAL, cost / _MAX_TIME_SHARE)

    def close(self) -> None:
        with suppress(OSError):  # a full disk has been reported already
            self._open.close()


def summary_writer() -> Any:
    return import_extra("tensorboardX", "TensorBoard logs", "tensorboardX").SummaryWriter

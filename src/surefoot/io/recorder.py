"""Writes a run's logs and checkpoints as it trains."""

import os
import time
import warnings
from collections.abc import Callable
from contextlib import ExitStack, suppress
from typing import IO, Any

from surefoot.io.run_folder import EPISODES, METRICS, TENSORBOARD, Row, RunFolder, json_line
from surefoot.rollout.episodes import Episode
from surefoot.user_code import import_extra

_MIN_INTERVAL = 5.0  # seconds between checkpoints
_MAX_TIME_SHARE = 0.01


class Recorder:
    def __init__(
        self, folder: RunFolder, snapshot: Callable[[], dict[str, Any]], tensorboard: bool
    ) -> None:
        """Rows beyond the snapshot's count were written after its checkpoint, and are dropped."""
        self._folder, self._snapshot, self._open = folder, snapshot, ExitStack()
        start = snapshot()
        steps, updates = start["tracker"]["steps"], start["metrics"]["updates"]
        with folder.writing():
            self._metrics = self._log_cut_to(METRICS, updates)
            self._episodes = self._log_cut_to(EPISODES, start["metrics"]["episodes"])
            folder.forget_ending()
        self._board: Any = None
        if tensorboard:
            board = summary_writer()(folder.path / TENSORBOARD, purge_step=steps + 1)
            self._board = self._open.enter_context(board)
        self._due = time.perf_counter() + _MIN_INTERVAL
        if not updates:
            folder.write_checkpoint(start)

    def add(self, episodes: list[Episode], row: Row | None) -> None:
        with self._folder.writing():
            self._episodes.writelines(json_line(each.to_json()) for each in episodes)
            self._episodes.flush()
            if row is None:
                return
            self._metrics.write(json_line(row))
            self._metrics.flush()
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
            for log in (self._metrics, self._episodes):
                os.fsync(log.fileno())
        if self._board:
            self._board.flush()
        self._folder.write_checkpoint(self._snapshot())
        cost = time.perf_counter() - began
        self._due = began + max(_MIN_INTERVAL, cost / _MAX_TIME_SHARE)

    def close(self) -> None:
        with suppress(OSError):  # a full disk has been reported already
            self._open.close()

    def _log_cut_to(self, name: str, rows: int) -> IO[bytes]:
        path = self._folder.path / name
        log = self._open.enter_context(path.open("a+b"))
        log.seek(0)
        kept = size = 0
        for line in log:
            if kept == rows or not line.endswith(b"\n"):
                break
            kept, size = kept + bool(line.strip()), size + len(line)
        if kept < rows:
            warnings.warn(f"{path} has lost {rows - kept} of its rows.", stacklevel=1)
        log.truncate(size)
        return log


def summary_writer() -> Any:
    return import_extra("tensorboardX", "TensorBoard logs", "tensorboardX").SummaryWriter

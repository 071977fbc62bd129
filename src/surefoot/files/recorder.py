"""Writes a run's logs and checkpoints as it trains."""

import os
import time
import warnings
from contextlib import ExitStack, suppress
from typing import IO, Any

from surefoot.errors import SettingError
from surefoot.files.run_folder import EPISODES, METRICS, TENSORBOARD, RunFolder, json_line
from surefoot.files.saved_policy import layout_of
from surefoot.training.loop import Progress, Training

_SHORTEST_INTERVAL = 5.0  # seconds between checkpoints
_MOST_TIME_SHARE = 0.01


class Recorder:
    def __init__(self, folder: RunFolder, training: Training) -> None:
        """Rows past the training's own count were written after its checkpoint, and are dropped."""
        self._folder, self._training, self._open = folder, training, ExitStack()
        counts = training.metrics
        with folder.writing():
            self._metrics = self._log_cut_to(METRICS, counts.updates)
            self._episodes = self._log_cut_to(EPISODES, counts.episodes)
            folder.forget_ending()
        counts.rows[:] = folder.read_metrics()
        self._board: Any = None
        if training.plan.settings.tensorboard:
            board = summary_writer()(folder.path / TENSORBOARD, purge_step=training.usage.steps + 1)
            self._board = self._open.enter_context(board)
        self._due = time.perf_counter() + _SHORTEST_INTERVAL

    def add(self, progress: Progress) -> None:
        with self._folder.writing():
            self._episodes.writelines(json_line(each.to_json()) for each in progress.episodes)
            self._episodes.flush()
            if progress.row is None:
                return
            self._metrics.write(json_line(progress.row))
            self._metrics.flush()
        for name, value in progress.row.items() if self._board else ():
            if value is not None:
                self._board.add_scalar(name, value, progress.row["step"])

    @property
    def is_due(self) -> bool:
        return time.perf_counter() >= self._due

    def checkpoint(self) -> None:
        began, training = time.perf_counter(), self._training
        # A checkpoint counts the logs' rows, so they reach the disk first.
        with self._folder.writing():
            for log in (self._metrics, self._episodes):
                os.fsync(log.fileno())
        if self._board:
            self._board.flush()
        content = {"policy": layout_of(training.state.policy)} | training.snapshot()
        self._folder.write_checkpoint(training.metrics.updates, content)
        cost = time.perf_counter() - began
        self._due = began + max(_SHORTEST_INTERVAL, cost / _MOST_TIME_SHARE)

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
    try:
        from tensorboardX import SummaryWriter
    except ModuleNotFoundError as error:
        raise SettingError("TensorBoard logs need a package: pip install tensorboardX") from error
    return SummaryWriter

"""Training as it goes: a live bar in a terminal, and plain lines anywhere else."""

import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from statistics import fmean

from rich import progress as bars
from rich.console import Console

from surefoot.formatting import number
from surefoot.io.run_folder import Row

type ShowProgress = Callable[[int, float, Row], None]

_PLAIN_LINES = 10
_MAX_SILENCE = 60  # seconds
_PACE_WINDOW = 50  # updates


@contextmanager
def showing_progress(seeds: int, is_open_ended: bool) -> Iterator[ShowProgress]:
    """All seeds are shown as one run. Speed comes from recent updates, without the compiling."""
    console, lock = Console(), threading.Lock()
    latest: dict[int, tuple[float, Row]] = {}
    evaluated: dict[int, float] = {}
    recent: deque[tuple[float, int, float]] = deque(maxlen=_PACE_WINDOW * seeds)

    def show(seed: int, done: float, row: Row) -> None:
        with lock:
            latest[seed] = done, row
            shares, rows = zip(*latest.values(), strict=True)
            done, steps = sum(shares) / seeds, sum(each["step"] for each in rows)
            recent.append((time.perf_counter(), steps, done))
            if row.get("eval_return") is not None:
                evaluated[seed] = row["eval_return"]
            scores = [
                _score(rows),
                *([f"eval {number(fmean(evaluated.values()))}"] if evaluated else []),
            ]
            display(done, "  ".join([f"{steps:,} steps", *scores, *_pace(recent, is_open_ended)]))

    with _bar(console) if console.is_terminal else _lines() as display:
        yield show


def _score(rows: tuple[Row, ...]) -> str:
    if returns := [row["episode_return"] for row in rows if row["episode_return"] is not None]:
        return f"return {number(fmean(returns))}"
    rewards = [row["reward"] for row in rows if row["reward"] is not None]
    return f"reward {number(fmean(rewards) if rewards else None)} a step"


def _pace(recent: deque[tuple[float, int, float]], is_open_ended: bool) -> list[str]:
    seconds, steps, done = (now - then for now, then in zip(recent[-1], recent[0], strict=True))
    speed = [f"{steps / seconds:,.0f} steps/s"] if seconds else []
    if is_open_ended or not done:
        return speed
    return [*speed, f"{timedelta(seconds=round((1 - recent[-1][2]) * seconds / done))} left"]


@contextmanager
def _bar(console: Console) -> Iterator[Callable[[float, str], None]]:
    columns = (
        bars.SpinnerColumn(),
        bars.BarColumn(bar_width=None),
        bars.TaskProgressColumn(),
        bars.TextColumn("{task.description}", markup=False),
    )
    with bars.Progress(*columns, console=console, transient=True, refresh_per_second=5) as bar:
        task = bar.add_task("starting", total=1)
        yield lambda done, status: bar.update(
            task, completed=done, description=status if done < 1 else "evaluating"
        )


@contextmanager
def _lines() -> Iterator[Callable[[float, str], None]]:
    printed, last_time = 0, time.perf_counter()

    def display(done: float, status: str) -> None:
        nonlocal printed, last_time
        due, now = int(done * _PLAIN_LINES), time.perf_counter()
        if due > printed or now - last_time > _MAX_SILENCE:
            printed, last_time = due, now
            print(f"{done:4.0%}  {status}", flush=True)

    yield display

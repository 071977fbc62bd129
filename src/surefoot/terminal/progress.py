"""Training as it goes: a live bar in a terminal, and plain lines anywhere else."""

from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta

from rich import progress as bars
from rich.console import Console

from surefoot.training.loop import Progress
from surefoot.wording import number

_PLAIN_LINES = 10
_LONGEST_SILENCE = 60  # seconds
_PACE_WINDOW = 50  # updates


class _Status:
    """Speed and time left come from recent updates, so that compiling does not count."""

    def __init__(self) -> None:
        self._recent: deque[tuple[float, int, float]] = deque(maxlen=_PACE_WINDOW)

    def describe(self, progress: Progress) -> str:
        assert progress.row is not None
        row = progress.row
        self._recent.append((row["seconds"], row["step"], progress.done))
        parts = [f"{row['step']:,} steps", f"return {number(row['episode_return'])}"]
        if row["episode_return"] is None:
            parts[1] = f"reward {number(row['reward'])} a step"
        first, last = self._recent[0], self._recent[-1]
        seconds, steps, done = (now - then for now, then in zip(last, first, strict=True))
        if seconds and done:
            left = timedelta(seconds=round((1 - progress.done) * seconds / done))
            parts += [f"{steps / seconds:,.0f} steps/s", f"{left} left"]
        return "  ".join(parts)


@contextmanager
def showing_progress() -> Iterator[Callable[[Progress], None]]:
    console = Console()
    with _bar(console) if console.is_terminal else _lines() as show:
        status = _Status()
        yield lambda progress: show(progress, status.describe(progress)) if progress.row else None


@contextmanager
def _bar(console: Console) -> Iterator[Callable[[Progress, str], None]]:
    columns = (
        bars.SpinnerColumn(),
        bars.BarColumn(bar_width=None),
        bars.TaskProgressColumn(),
        bars.TextColumn("{task.description}", markup=False),
    )
    with bars.Progress(*columns, console=console, transient=True, refresh_per_second=5) as bar:
        task = bar.add_task("starting", total=1)
        yield lambda progress, status: bar.update(
            task, completed=progress.done, description=status if progress.done < 1 else "evaluating"
        )


@contextmanager
def _lines() -> Iterator[Callable[[Progress, str], None]]:
    lines_due, last_seconds = 0, 0.0

    def show(progress: Progress, status: str) -> None:
        nonlocal lines_due, last_seconds
        assert progress.row is not None
        due, seconds = int(progress.done * _PLAIN_LINES), progress.row["seconds"]
        if due > lines_due or seconds - last_seconds > _LONGEST_SILENCE:
            lines_due, last_seconds = due, seconds
            print(f"{progress.done:4.0%}  {status}", flush=True)

    yield show

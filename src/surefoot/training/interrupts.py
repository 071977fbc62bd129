"""Ctrl-C and SIGTERM, put off until the run can be saved."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any


@contextmanager
def deferred_interrupts() -> Iterator[Callable[[], bool]]:
    """Yields whether one is waiting. It takes effect as the block ends, or if it comes again."""
    waiting: list[int] = []
    before: dict[int, Any] = {}

    def put_back() -> None:
        while before:
            signal.signal(*before.popitem())

    def note(number: int, frame: Any) -> None:
        waiting.append(number)
        put_back()

    if threading.current_thread() is threading.main_thread():
        for number in (signal.SIGINT, signal.SIGTERM):
            if signal.getsignal(number) not in (None, signal.SIG_IGN):
                before[number] = signal.signal(number, note)
    try:
        yield lambda: bool(waiting)
    finally:
        put_back()
    if waiting:
        signal.raise_signal(waiting[0])

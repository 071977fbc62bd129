"""Ctrl-C and SIGTERM, deferred until the run can be saved."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any


@contextmanager
def deferred_interrupts() -> Iterator[Callable[[], bool]]:
    """Yields whether one has come. It takes effect as the block ends, or if it comes again."""
    received: list[int] = []
    previous: dict[int, Any] = {}

    def restore_handlers() -> None:
        while previous:
            signal.signal(*previous.popitem())

    def handle(number: int, frame: object) -> None:
        received.append(number)
        restore_handlers()

    if threading.current_thread() is threading.main_thread():
        for number in (signal.SIGINT, signal.SIGTERM):
            if signal.getsignal(number) not in (None, signal.SIG_IGN):
                previous[number] = signal.signal(number, handle)
    try:
        yield lambda: bool(received)
    finally:
        restore_handlers()
    if received and callable(handler := signal.getsignal(received[0])):
        handler(received[0], None)  # raising it would count as a second one
    elif received:
        signal.raise_signal(received[0])

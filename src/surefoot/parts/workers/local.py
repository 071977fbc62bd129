"""A worker that is a child process, called through a pipe.

The child is a new interpreter that runs this module. Unlike `multiprocessing`, that never imports
the user's script, which therefore needs no `__main__` guard.
"""

import os
import pickle
import queue
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import IO, Any

import cloudpickle

from surefoot.errors import WorkerError
from surefoot.parts.workers.contract import SECONDS_TO_CLOSE, Failure, Parcel, result_in

_LAUNCH = f"import sys; sys.path[:] = sys.argv[1:]; from {__name__} import serve; serve()"


class LocalWorker:
    def __init__(self, build: Callable[[], Any]) -> None:
        self._unsent: list[Any] = [Parcel.of(build)]
        self._process = subprocess.Popen(
            [sys.executable, "-c", _LAUNCH, *map(str, sys.path)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            # An accelerator is the learner's, and Ctrl-C is the parent's to handle.
            env=os.environ | {"JAX_PLATFORMS": "cpu"},
            start_new_session=True,
        )

    def send(self, method: str, *arguments: Any) -> None:
        assert self._process.stdin is not None
        messages, self._unsent = [*self._unsent, (method, arguments)], []
        with suppress(OSError):  # `receive` reports a death
            for message in messages:
                _write(self._process.stdin, cloudpickle.dumps(message))

    def receive(self) -> Any:
        assert self._process.stdout is not None
        try:
            answer = pickle.load(self._process.stdout)
        except (EOFError, pickle.UnpicklingError):
            raise WorkerError(
                f"A worker that steps the env died, with exit status {self._process.wait()}. "
                "To see the cause in this process, pass workers=0."
            ) from None
        return result_in(answer)

    def stop(self) -> None:
        """The end of its input tells the child to go, as it does when this process is killed."""
        for pipe in (self._process.stdin, self._process.stdout):
            assert pipe is not None
            with suppress(OSError):
                pipe.close()

    def join(self) -> None:
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(SECONDS_TO_CLOSE)
        self._process.kill()
        self._process.wait()


def serve() -> None:
    # What the env prints must not get into the answers.
    answers, orders = os.fdopen(os.dup(1), "wb"), os.fdopen(os.dup(0), "rb")
    os.dup2(2, 1)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    inbox: queue.SimpleQueue[bytes] = queue.SimpleQueue()
    threading.Thread(target=_listen, args=(orders, inbox), daemon=True).start()
    served = None
    try:
        served = pickle.loads(inbox.get()).opened()
        while order := inbox.get():
            method, arguments = pickle.loads(order)
            _write(answers, getattr(served, method)(*arguments))
    except BaseException as error:
        with suppress(OSError):
            _write(answers, Failure.of(error, at_start=served is None))
    finally:
        if served is not None:
            served.close()
        sys.stdout.flush()
    os._exit(0)


def _listen(orders: IO[bytes], inbox: queue.SimpleQueue[bytes]) -> None:
    """On a thread, so that the parent's death is noticed even inside a step that hangs.

    Orders stay bytes here: opening one imports modules, which would race with the main thread.
    """
    with suppress(EOFError, pickle.UnpicklingError):
        while True:
            inbox.put(pickle.load(orders))
    inbox.put(b"")
    time.sleep(SECONDS_TO_CLOSE)
    os._exit(1)


def _write(pipe: IO[bytes], message: Any) -> None:
    pipe.write(cloudpickle.dumps(message))
    pipe.flush()

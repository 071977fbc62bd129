"""An object that lives in a child process, whose methods are called through a pipe.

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
import traceback
from collections.abc import Callable
from contextlib import suppress
from typing import IO, Any, NamedTuple

import cloudpickle
import gymnasium as gym
from threadpoolctl import threadpool_limits

from surefoot.errors import WorkerError

_SECONDS_TO_CLOSE = 3.0
_LAUNCH = f"import sys; sys.path[:] = sys.argv[1:]; from {__name__} import serve; serve()"


class _Failure(NamedTuple):
    pickled: bytes
    text: str
    at_start: bool


class Worker:
    def __init__(self, build: Callable[[], Any]) -> None:
        try:
            parcel = cloudpickle.dumps(build)
        except Exception as error:
            raise WorkerError(
                f"The env's factory cannot be sent to a worker: {error}. Pass workers=0."
            ) from error
        self._process = subprocess.Popen(
            [sys.executable, "-c", _LAUNCH, *map(str, sys.path)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            # An accelerator is the learner's, and Ctrl-C is the parent's to handle.
            env=os.environ | {"JAX_PLATFORMS": "cpu"},
            start_new_session=True,
        )
        self._unsent: list[Any] = [(_registered_envs(), parcel)]

    def send(self, method: str, *arguments: Any) -> None:
        """Start a call. `receive` waits for its result."""
        assert self._process.stdin is not None
        messages, self._unsent = [*self._unsent, (method, arguments)], []
        with suppress(OSError):  # `receive` reports a death
            for message in messages:
                _write(self._process.stdin, message)

    def receive(self) -> Any:
        assert self._process.stdout is not None
        try:
            answer = pickle.load(self._process.stdout)
        except (EOFError, pickle.UnpicklingError):
            raise WorkerError(
                f"A worker that steps the env died, with exit status {self._process.wait()}. "
                "To see the cause in this process, pass workers=0."
            ) from None
        if isinstance(answer, _Failure):
            raise _raised(answer)
        return answer

    def stop(self) -> None:
        """The end of its input tells the child to go, as it does when this process is killed."""
        for pipe in (self._process.stdin, self._process.stdout):
            assert pipe is not None
            with suppress(OSError):
                pipe.close()

    def join(self) -> None:
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(_SECONDS_TO_CLOSE)
        self._process.kill()
        self._process.wait()


def serve() -> None:
    # What the env prints must not get into the answers.
    answers, orders = os.fdopen(os.dup(1), "wb"), os.fdopen(os.dup(0), "rb")
    os.dup2(2, 1)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    inbox: queue.SimpleQueue[Any] = queue.SimpleQueue()
    threading.Thread(target=_listen, args=(orders, inbox), daemon=True).start()
    served = None
    try:
        registered, parcel = inbox.get()
        _register(registered)
        served = pickle.loads(parcel)()
        threadpool_limits(1, "blas")
        while (order := inbox.get()) is not None:
            _write(answers, getattr(served, order[0])(*order[1]))
    except BaseException as error:
        with suppress(OSError):
            _write(answers, _Failure(_pickled(error), traceback.format_exc(), served is None))
    finally:
        if served is not None:
            served.close()
        sys.stdout.flush()
    os._exit(0)


def _listen(orders: IO[bytes], inbox: queue.SimpleQueue[Any]) -> None:
    """On a thread, so that the parent's death is noticed even inside a step that hangs."""
    with suppress(EOFError, pickle.UnpicklingError):
        while True:
            inbox.put(pickle.load(orders))
    inbox.put(None)
    time.sleep(_SECONDS_TO_CLOSE)
    os._exit(1)


def _write(pipe: IO[bytes], message: Any) -> None:
    pipe.write(pickle.dumps(message, pickle.HIGHEST_PROTOCOL))
    pipe.flush()


def _pickled(value: Any) -> bytes:
    """Empty if it cannot be."""
    with suppress(Exception):
        return cloudpickle.dumps(value)
    return b""


def _raised(failure: _Failure) -> BaseException:
    if failure.at_start:
        return WorkerError(f"A worker could not build the env. Try workers=0.\n{failure.text}")
    with suppress(Exception):
        error = pickle.loads(failure.pickled)
        error.add_note(f"\nRaised in a worker:\n{failure.text}")
        return error
    return RuntimeError(f"Raised in a worker:\n{failure.text}")


def _registered_envs() -> dict[str, bytes]:
    """A factory may call `gym.make` with an id that only the parent has registered."""
    return {
        name: _pickled(spec)
        for name, spec in gym.registry.items()
        if not str(spec.entry_point).startswith("gymnasium.")
    }


def _register(registered: dict[str, bytes]) -> None:
    for name, pickled in registered.items():
        with suppress(Exception):  # if that env is needed, building it says so
            gym.registry.setdefault(name, pickle.loads(pickled))

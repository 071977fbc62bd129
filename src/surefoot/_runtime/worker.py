"""A worker holds one object in another process, and calls its methods on request."""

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
from typing import IO, Any, NamedTuple, Protocol, Self

import cloudpickle
import gymnasium as gym
from threadpoolctl import threadpool_limits

from surefoot.errors import WorkerError
from surefoot.user_code import working_folder

type Builder = Callable[[], object]
"""Builds a worker's object, in the worker."""

_LAUNCH = f"import sys; sys.path[:] = sys.argv[1:]; from {__name__} import serve; serve()"


class Worker(Protocol):
    def send(self, method: str, *arguments: object) -> None:
        """Start a call of the object's method."""

    def receive(self) -> Any:
        """Wait for its result. After an error the worker takes no more calls."""

    def stop(self) -> None:
        """Have the object closed, without waiting."""

    def join(self) -> None: ...


SECONDS_TO_CLOSE = 3.0


class PickledFactory(NamedTuple):
    """The function that builds a worker's object, on its way there."""

    build: bytes
    registered: dict[str, bytes]
    """A factory may call `gym.make` with an id that only the parent has registered."""

    @classmethod
    def of(cls, build: Builder) -> Self:
        registered = {
            name: _pickled(spec)
            for name, spec in gym.registry.items()
            if not str(spec.entry_point).startswith("gymnasium.")
        }
        try:
            return cls(cloudpickle.dumps(build), registered)
        except Exception as error:
            raise WorkerError(
                f"The env's factory cannot be sent to a worker: {error}. Pass workers=0."
            ) from error

    def build_object(self) -> Any:
        for name, pickled in self.registered.items():
            with suppress(Exception):  # if that env is needed, building it says so
                gym.registry.setdefault(name, pickle.loads(pickled))
        built = pickle.loads(self.build)()
        threadpool_limits(1, "blas")
        return built


class RemoteError(NamedTuple):
    pickled: bytes
    text: str
    at_start: bool

    @classmethod
    def of(cls, error: BaseException, at_start: bool) -> Self:
        return cls(_pickled(error), "".join(traceback.format_exception(error)), at_start)

    def error(self) -> BaseException:
        if self.at_start:
            return WorkerError(f"A worker could not build the env. Try workers=0.\n{self.text}")
        with suppress(Exception):
            error = pickle.loads(self.pickled)
            error.add_note(f"\nRaised in a worker:\n{self.text}")
            return error
        return RuntimeError(f"Raised in a worker:\n{self.text}")


def unwrap(reply: Any) -> Any:
    if isinstance(reply, RemoteError):
        raise reply.error()
    return reply


def shut_down(workers: list[Worker]) -> None:
    for worker in workers:
        worker.stop()
    for worker in workers:
        worker.join()


def _pickled(value: object) -> bytes:
    """Empty if it cannot be."""
    with suppress(Exception):
        return cloudpickle.dumps(value)
    return b""


class SubprocessWorker:
    """A new interpreter, called through a pipe. Unlike `multiprocessing` it never imports the
    user's script, which therefore needs no `__main__` guard."""

    def __init__(self, build: Builder) -> None:
        self._unsent: list[object] = [PickledFactory.of(build)]
        self._process = subprocess.Popen(
            [sys.executable, "-c", _LAUNCH, *map(str, sys.path)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            # An accelerator is the learner's, and Ctrl-C is the parent's to handle.
            env=os.environ | {"JAX_PLATFORMS": "cpu"},
            cwd=working_folder(),
            start_new_session=True,
        )

    def send(self, method: str, *arguments: object) -> None:
        assert self._process.stdin is not None
        messages, self._unsent = [*self._unsent, (method, arguments)], []
        with suppress(OSError):  # `receive` reports a death
            for message in messages:
                _write(self._process.stdin, cloudpickle.dumps(message))

    def receive(self) -> Any:
        assert self._process.stdout is not None
        try:
            reply = pickle.load(self._process.stdout)
        except EOFError, pickle.UnpicklingError:
            raise WorkerError(
                f"A worker that steps the env died, with exit status {self._process.wait()}. "
                "To see the cause in this process, pass workers=0."
            ) from None
        return unwrap(reply)

    def stop(self) -> None:
        """The end of its input tells the child to go, as it does when this process is killed."""
        pipes: Any = self._process.stdin, self._process.stdout
        for pipe in pipes:
            with suppress(OSError):
                pipe.raw.close()  # its buffer may be locked by a thread that waits on a hung env

    def join(self) -> None:
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(SECONDS_TO_CLOSE)
        self._process.kill()
        self._process.wait()


def serve() -> None:
    # What the env prints must not get into the replies.
    replies, requests = os.fdopen(os.dup(1), "wb"), os.fdopen(os.dup(0), "rb")
    os.dup2(2, 1)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    inbox: queue.SimpleQueue[bytes] = queue.SimpleQueue()
    threading.Thread(target=_listen, args=(requests, inbox), daemon=True).start()
    served = None
    try:
        served = pickle.loads(inbox.get()).build_object()
        while request := inbox.get():
            method, arguments = pickle.loads(request)
            _write(replies, getattr(served, method)(*arguments))
    except BaseException as error:
        with suppress(OSError):
            _write(replies, RemoteError.of(error, at_start=served is None))
    finally:
        if served is not None:
            served.close()
        sys.stdout.flush()
    os._exit(0)


def _listen(requests: IO[bytes], inbox: queue.SimpleQueue[bytes]) -> None:
    """On a thread, so that the parent's death is noticed even inside a step that hangs.

    Requests stay bytes here: opening one imports modules, which would race with the main thread.
    """
    with suppress(EOFError, pickle.UnpicklingError):
        while True:
            inbox.put(pickle.load(requests))
    inbox.put(b"")
    time.sleep(SECONDS_TO_CLOSE)
    os._exit(1)


def _write(pipe: IO[bytes], message: object) -> None:
    pipe.write(cloudpickle.dumps(message))
    pipe.flush()

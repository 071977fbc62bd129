"""Workers that are Ray actors, and replacing one that the cluster has lost."""

import os
import pickle
import signal
import tempfile
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any
from unittest.mock import patch

import cloudpickle

from surefoot._runtime.shipping import UserFiles
from surefoot._runtime.worker import (
    SECONDS_TO_CLOSE,
    Builder,
    PickledFactory,
    RemoteError,
    Worker,
    shut_down,
    unwrap,
)
from surefoot.collectors.collector import NO_LIMIT, Restored
from surefoot.collectors.host_collector import EpisodeStart
from surefoot.errors import SettingError, WorkerLostError
from surefoot.user_code import import_extra

_LOCAL = "local"
_CHECKED_RELEASE = "2.61"  # pyproject.toml pins the same
_QUIET = {"logging_level": "ERROR"}

_MAX_RESTARTS = 3  # in a row: an env that kills every worker is no accident


class Cluster:
    def __init__(self, ray: ModuleType, files: UserFiles) -> None:
        self._ray, self._files = ray, files
        self.cpus = max(int(ray.cluster_resources().get("CPU", 1)), 1)
        # Actors reserve nothing, so that a replacement never waits for room that is gone.
        self._actor = ray.remote(num_cpus=0, scheduling_strategy="SPREAD")(_Actor)

    def spawn(self, build: Builder) -> RayWorker:
        return RayWorker(self._ray, self._actor.remote(self._files, PickledFactory.of(build)))


@contextmanager
def connect(address: str) -> Iterator[Cluster]:
    """A connection that the user has made is used with its own `runtime_env`, and left open."""
    ray = import_extra("ray", "Runs on Ray", "ray")
    files = UserFiles.of_this_process()
    if ray.is_initialized():
        if address == _LOCAL:
            raise SettingError("This process is connected to Ray already. Pass ray='auto'.")
        yield Cluster(ray, files)
        return
    on_termination = signal.getsignal(signal.SIGTERM)
    try:
        if address == _LOCAL:
            _start_local(ray)
        else:
            with tempfile.TemporaryDirectory() as folder:
                files.copy_to(Path(folder))
                uploads = {"working_dir": folder} if files.digests else None
                ray.init(address, runtime_env=uploads, **_QUIET)
    except (ConnectionError, ValueError) as error:
        raise SettingError(f"Cannot reach Ray at {address}: {error}") from error
    try:
        if threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, on_termination)  # Ray has put in its own
        yield Cluster(ray, files)
    finally:
        ray.shutdown()


def _start_local(ray: ModuleType) -> None:
    """Ray has no public switch for either of the two things that keep it to this machine."""
    if not ray.__version__.startswith(f"{_CHECKED_RELEASE}."):
        raise SettingError(
            f"Ray {ray.__version__} has not been checked to stay on loopback. For ray='local': "
            f"pip install 'ray=={_CHECKED_RELEASE}.*'. Or give the address of your own cluster."
        )
    constants, node = (import_module(f"ray._private.{name}") for name in ("ray_constants", "node"))
    private = {constants.ENABLE_RAY_CLUSTERS_ENV_VAR: "0", "RAY_USAGE_STATS_ENABLED": "0"}
    with (
        # Without clusters, every part of it listens on the loopback address alone.
        patch.dict(os.environ, private),
        patch.object(constants, "ENABLE_RAY_CLUSTER", False),
        # That server asks clouds' metadata addresses where it runs, even with usage reports off.
        patch.object(node.Node, "start_api_server"),
        warnings.catch_warnings(),
    ):
        # JAX warns of any fork, but each of these at once becomes another program.
        warnings.filterwarnings("ignore", r"os\.fork\(\) was called", RuntimeWarning)
        ray.init(_LOCAL, include_dashboard=False, num_gpus=0, resources={"TPU": 0}, **_QUIET)


class RayWorker:
    def __init__(self, ray: ModuleType, actor: Any) -> None:
        self._ray, self._actor = ray, actor

    def send(self, method: str, *arguments: object) -> None:
        # As bytes, since arrays that Ray carries itself arrive read-only.
        self._reply = self._actor.call.remote(method, cloudpickle.dumps(arguments))

    def receive(self) -> Any:
        try:
            reply = self._ray.get(self._reply)
        except self._ray.exceptions.RayError as error:
            raise WorkerLostError(f"A worker on Ray was lost: {error}") from error
        return unwrap(pickle.loads(reply))

    def stop(self) -> None:
        self._reply = self._actor.close.remote()

    def join(self) -> None:
        self._ray.wait([self._reply], timeout=SECONDS_TO_CLOSE)
        self._ray.kill(self._actor)


class _Actor:
    def __init__(self, files: UserFiles, factory: PickledFactory) -> None:
        import jax

        jax.config.update("jax_platforms", "cpu")  # no accelerator was reserved
        files.activate()
        self._factory, self._served = factory, None

    def call(self, method: str, arguments: bytes) -> bytes:
        try:
            self._served = self._served or self._factory.build_object()
            return cloudpickle.dumps(getattr(self._served, method)(*pickle.loads(arguments)))
        except Exception as error:
            return pickle.dumps(RemoteError.of(error, at_start=self._served is None))

    def close(self) -> None:
        if self._served:
            self._served.close()


def with_restarts[T](attempt: Callable[[], T], restart: Callable[[], None] = lambda: None) -> T:
    for _ in range(_MAX_RESTARTS):
        try:
            return attempt()
        except WorkerLostError:
            warnings.warn("A worker was lost, and is being replaced.", stacklevel=1)
        restart()
    return attempt()


class RestartingWorker:
    """A shard's worker that returns a snapshot with each rollout, for a successor to start at."""

    def __init__(self, spawn: Callable[[], Worker]) -> None:
        self._spawn, self._worker, self._rollouts = spawn, spawn(), 0
        self._last: dict[str, list[Any]] = {}

    def send(self, method: str, *arguments: Any) -> None:
        self._method = method
        if method == "play":
            (self._request,) = arguments
            self._worker.send("play_and_snapshot", self._request)

    def receive(self) -> Any:
        if self._method != "play":
            return self._last[self._method]
        rows, episodes, restored = with_restarts(lambda: self._worker.receive(), self._restart)
        starts = self._request.starts or [EpisodeStart(0, NO_LIMIT)] * len(restored)
        kept = [
            was if start.saved else Restored.EXACTLY
            for was, start in zip(restored, starts, strict=True)
        ]
        self._last, self._rollouts = {"snapshot": episodes, "restored": kept}, self._rollouts + 1
        return rows

    def stop(self) -> None:
        self._worker.stop()

    def join(self) -> None:
        self._worker.join()

    def _restart(self) -> None:
        shut_down([self._worker])
        self._worker = self._spawn()
        # The seed serves only an env that cannot get back to its episode.
        starts = self._request.starts or [
            EpisodeStart((saved["seed"] + self._rollouts) % 2**31, NO_LIMIT, saved)
            for saved in self._last["snapshot"]
        ]
        self.send("play", self._request._replace(starts=starts))

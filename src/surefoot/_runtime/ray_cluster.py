"""Workers that are Ray actors."""

import os
import pickle
import signal
import tempfile
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any
from unittest.mock import patch

import cloudpickle

from surefoot._runtime.shipping import UserFiles
from surefoot._runtime.worker import SECONDS_TO_CLOSE, Builder, PickledFactory, RemoteError, unwrap
from surefoot.errors import SettingError, WorkerLostError
from surefoot.user_code import import_extra

_LOCAL = "local"
_CHECKED_VERSIONS = (2, 61), (2, 61)  # the first and the last; pyproject.toml has the same
_QUIET = {"logging_level": "ERROR"}


class Cluster:
    def __init__(self, ray: ModuleType, files: UserFiles) -> None:
        self._ray, self._files = ray, files
        self.cpus = max(int(ray.cluster_resources().get("CPU", 1)), 1)
        # Actors reserve nothing, so that a replacement never waits for room that is gone.
        self._actor = ray.remote(num_cpus=0, scheduling_strategy="SPREAD")(_Actor)

    def spawn(self, build: Builder) -> "RayWorker":
        return RayWorker(self._ray, self._actor.remote(self._files, PickledFactory.of(build)))


@contextmanager
def connect(address: str) -> Iterator[Cluster]:
    """A connection that the user has made is used with its own `runtime_env`, and left open."""
    ray = import_extra("ray", "Runs on Ray", "ray")
    files = UserFiles.of_this_process()
    if ray.is_initialized():
        if address == _LOCAL:
            raise SettingError("This process is connect to Ray already. Pass ray='auto'.")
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
    first, last = _CHECKED_VERSIONS
    if not first <= tuple(map(int, ray.__version__.split(".")[:2])) <= last:
        raise SettingError(
            f"Ray {ray.__version__} has not been checked to stay on loopback. For ray='local': "
            f"pip install 'ray=={last[0]}.{last[1]}.*'. Or give the address of your own cluster."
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

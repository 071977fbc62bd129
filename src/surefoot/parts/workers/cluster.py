"""Workers that are Ray actors."""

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
from typing import Any
from unittest.mock import patch

import cloudpickle

from surefoot.env_names import extra_module
from surefoot.errors import SettingError, WorkerLostError
from surefoot.parts.workers.contract import SECONDS_TO_CLOSE, Failure, Parcel, result_in
from surefoot.parts.workers.shipping import Shipment

_LOCAL = "local"
_QUIET = {"logging_level": "ERROR"}


class Cluster:
    def __init__(self, ray: Any) -> None:
        self._ray, self._shipment = ray, Shipment.of_this_process()
        self.cpus = max(int(ray.cluster_resources().get("CPU", 1)), 1)
        # Actors reserve nothing, so that a replacement never waits for room that is gone.
        self._actor = ray.remote(num_cpus=0, scheduling_strategy="SPREAD")(_Host)

    def hire(self, build: Callable[[], Any]) -> "RayWorker":
        return RayWorker(self._ray, self._actor.remote(self._shipment, Parcel.of(build)))


@contextmanager
def connected(address: str) -> Iterator[Cluster]:
    """A connection that the user has made is used, and left open."""
    ray = extra_module("ray", "Runs on Ray", "ray")
    if ray.is_initialized():
        if address == _LOCAL:
            raise SettingError("This process is connected to Ray already. Pass ray='auto'.")
        yield Cluster(ray)
        return
    on_termination = signal.getsignal(signal.SIGTERM)
    try:
        _start_own(ray) if address == _LOCAL else ray.init(address, **_QUIET)
    except (ConnectionError, ValueError) as error:
        raise SettingError(f"Cannot reach Ray at {address}: {error}") from error
    try:
        if threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, on_termination)  # Ray has put in its own
        yield Cluster(ray)
    finally:
        ray.shutdown()


def _start_own(ray: Any) -> None:
    """Ray has no public switch for either of the two things that keep it to this machine."""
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
    def __init__(self, ray: Any, actor: Any) -> None:
        self._ray, self._actor = ray, actor

    def send(self, method: str, *arguments: Any) -> None:
        # As bytes, since arrays that Ray carries itself arrive read-only.
        self._answer = self._actor.call.remote(method, cloudpickle.dumps(arguments))

    def receive(self) -> Any:
        try:
            answer = self._ray.get(self._answer)
        except self._ray.exceptions.RayError as error:
            raise WorkerLostError(f"A worker on Ray was lost: {error}") from error
        return result_in(pickle.loads(answer))

    def stop(self) -> None:
        self._answer = self._actor.close.remote()

    def join(self) -> None:
        self._ray.wait([self._answer], timeout=SECONDS_TO_CLOSE)
        self._ray.kill(self._actor)


class _Host:
    def __init__(self, shipment: Shipment, parcel: Parcel) -> None:
        import jax

        jax.config.update("jax_platforms", "cpu")  # no accelerator was reserved
        self._scratch = tempfile.TemporaryDirectory()
        shipment.unpack(Path(self._scratch.name))
        self._parcel, self._served = parcel, None

    def call(self, method: str, arguments: bytes) -> bytes:
        try:
            self._served = self._served or self._parcel.opened()
            return cloudpickle.dumps(getattr(self._served, method)(*pickle.loads(arguments)))
        except Exception as error:
            return pickle.dumps(Failure.of(error, at_start=self._served is None))

    def close(self) -> None:
        if self._served:
            self._served.close()
        self._scratch.cleanup()

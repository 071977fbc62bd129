"""Which of JAX's devices hold a run's arrays."""

from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from surefoot.collectors.trajectory import Trajectory
from surefoot.envs.observations import Observations, StoredObs
from surefoot.envs.sources import EnvSource, JaxEnvSource
from surefoot.errors import SettingError
from surefoot.math.trees import merge_leading_axes, take
from surefoot.settings import Settings

_MAX_CPU_WIDTH = 256


@dataclass(frozen=True)
class Devices:
    device: Any = None
    """The `jax.Device` for the state. None is JAX's default."""
    mesh: Mesh | None = None
    """Each of these takes some envs and their part of the batch, and all hold the state. Programs
    say only which axis is shared (`math.trees.shard`), and XLA adds the exchanges."""
    is_accelerated: bool = False
    """Then a rollout never waits for the host, and only a sample of its observations goes there."""

    @classmethod
    def for_run(cls, source: EnvSource, settings: Settings) -> Self:
        if (settings.devices or 1) > 1:
            mesh = Mesh(np.array(_requested_devices(source, settings)), ("envs",))
            return cls(mesh=mesh, is_accelerated=True)
        if jax.default_backend() == "cpu":
            return cls()
        if suits_cpu(source, settings) and "cpu" in (jax.config.values["jax_platforms"] or "cpu"):
            return cls(jax.local_devices(backend="cpu")[0])
        return cls(is_accelerated=True)

    @property
    def is_primary_host(self) -> bool:
        """Of several hosts that share a run, only the first writes its files."""
        return self.mesh is None or jax.process_index() == 0

    def any_host(self, flag: bool) -> bool:
        if self.mesh is None or jax.process_count() == 1:
            return flag
        from jax.experimental.multihost_utils import process_allgather

        return bool(process_allgather(np.bool_(flag)).any())

    def mesh_context(self) -> AbstractContextManager[object]:
        return jax.set_mesh(self.mesh) if self.mesh else nullcontext()

    def place[Tree](self, state: Tree) -> Tree:
        """Programs run where their state is."""
        if self.mesh:
            return self.replicate(jax.device_get(state))
        return jax.device_put(state, self.device) if self.device else state

    def replicate[Tree](self, tree: Tree) -> Tree:
        return self._replicate(tree) if self.mesh else tree

    def local[Tree](self, tree: Tree) -> Tree:
        """Arrays that this process can use by itself."""
        return jax.device_get(tree) if self.mesh else tree

    def fetch(self, rows: Trajectory) -> Trajectory:
        """All of it, in NumPy's arrays."""
        return rows if isinstance(rows.valid, np.ndarray) else jax.device_get(self.replicate(rows))

    def to_host(self, rows: Trajectory, observations: Observations) -> Trajectory:
        """In NumPy's arrays. From an accelerator, observations come only if one is at fault."""
        if not self.is_accelerated or isinstance(rows.valid, np.ndarray):
            return jax.tree.map(np.asarray, rows)
        in_space = _all_in_space(observations, rows.obs, rows.next_obs)
        small = rows._replace(obs=(), next_obs=(), memory=None, next_memory=None)
        in_space, small = jax.device_get(self.replicate((in_space, small)))
        return small if in_space else self.fetch(rows)

    def sample_obs(self, obs: StoredObs, valid: np.ndarray, most: int) -> StoredObs:
        """Up to `most` of a trajectory's valid rows, evenly spread, in NumPy's arrays."""
        rows = np.flatnonzero(valid)
        if len(rows) > most:
            rows = rows[np.linspace(0, len(rows) - 1, most).astype(int)]
        if not self.is_accelerated or isinstance(obs[0], np.ndarray):
            return take(merge_leading_axes(jax.tree.map(np.asarray, obs)), rows)
        # A fixed count keeps it to one compilation.
        taken = _take_rows(obs, np.resize(rows, min(most, valid.size)))
        return take(jax.device_get(self.replicate(taken)), slice(len(rows)))

    @cached_property
    def _replicate(self) -> Any:
        assert self.mesh is not None
        return jax.jit(lambda tree: tree, out_shardings=NamedSharding(self.mesh, PartitionSpec()))


def suits_cpu(source: EnvSource, settings: Settings) -> bool:
    """A host env's batches are small, and launching their work costs more than doing it."""
    is_large = source.spec.observations.images or max(settings.hidden or [0]) > _MAX_CPU_WIDTH
    is_wanted = settings.devices or settings.actor or settings.critic
    return not (isinstance(source, JaxEnvSource) or is_large or is_wanted)


def _requested_devices(source: EnvSource, settings: Settings) -> list[Any]:
    wanted, found = settings.devices or 1, jax.devices()
    if wanted > len(found):
        raise SettingError(
            f"devices={wanted}, but JAX sees {len(found)}. "
            f"To try it on a CPU, set JAX_NUM_CPU_DEVICES={wanted}."
        )
    faults = {
        f"devices must be all {len(found)} of theirs": wanted < len(found),
        "the env must be pure JAX; use ray for any other": not isinstance(source, JaxEnvSource),
        "the budget cannot be in minutes, since their clocks differ": settings.minutes,
        "train one seed at a time": settings.seeds,
    }
    for fault in filter(faults.get, faults) if jax.process_count() > 1 else ():
        raise SettingError(f"On several hosts, {fault}.")
    return found[:wanted]


@jax.jit
def _take_rows(obs: StoredObs, rows: np.ndarray) -> StoredObs:
    return take(merge_leading_axes(obs), rows)


@partial(jax.jit, static_argnums=0)
def _all_in_space(observations: Observations, *stored: StoredObs) -> jax.Array:
    return jnp.array([each.all() for obs in stored for each in observations.in_space(obs)]).all()

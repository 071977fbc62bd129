"""What every collector promises, and the pieces that make them agree."""

import math
from dataclasses import dataclass
from functools import partial
from types import ModuleType
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import NDArray

from surefoot.errors import EnvError
from surefoot.maths.distributions import correlated_noise
from surefoot.parts.envs.kinds import EnvFacts
from surefoot.parts.networks.network import MEMORY_SIZE
from surefoot.parts.policy import Policy
from surefoot.parts.spaces.actions import Actions
from surefoot.parts.spaces.kinds import Leaf
from surefoot.parts.trajectory import Trajectory

NO_LIMIT = 0
_PUSH_STEPS = 16
_COPIES_PER_SCOUT = 4


@dataclass(frozen=True)
class Rollouts:
    num_envs: int
    length: int
    """Rows in every trajectory. A fixed shape keeps the learner at one compilation."""
    one_episode: bool = False
    """Each copy plays one episode, then rests until the next `reset`."""
    greedy: bool = False
    log_info: tuple[str, ...] = ()
    roams: bool = False
    """Whether `collect` heeds its `Roaming`. Only continuous actions can."""
    memory: bool = False
    """Whether the policy has one."""


class Roaming(NamedTuple):
    """White noise cancels itself from step to step, and so explores only nearby."""

    correlation: Any = 0.0
    """Of the noise from one step to the next, within a rollout."""
    push: Any = 0.0
    """Some copies are scouts, whose actions get a random push of this many stds, held a while."""


STAYING = Roaming()


class Collector(Protocol):
    def reset(self, seeds: NDArray[np.uint32], limits: NDArray[np.int32]) -> None:
        """Start an episode in each copy, to be abandoned after its limit, or `NO_LIMIT`.

        A copy's seed decides all its randomness, its actions' too.
        """
        ...

    def collect(self, policy: Policy, steps: int, roaming: Roaming = STAYING) -> Trajectory:
        """Go on for up to `steps` steps in each copy. Rows beyond them are padding."""
        ...

    def snapshot(self) -> dict[str, Any]:
        """The episodes in flight, as arrays and JSON's values."""
        ...

    def restore(self, saved: dict[str, Any]) -> None:
        """After a `reset`, go on from a snapshot instead, in every copy that can."""
        ...

    def lost_episodes(self) -> list[int]:
        """The copies that could not, once the next rollout has been collected."""
        ...

    def close(self) -> None: ...


@partial(jax.jit, static_argnums=(0, 1))
def action_noise(
    actions: Actions, rollouts: Rollouts, seeds: Array, count: Array, roaming: Roaming
) -> tuple[Array, Array | None]:
    """The noise of rollout number `count`, and any pushes, each [time, env copy, noise size]."""
    length = rollouts.length
    if rollouts.greedy:
        return jnp.zeros((length, rollouts.num_envs, actions.noise_size), jnp.float32), None
    held = math.ceil(length / _PUSH_STEPS) if rollouts.roams else 0

    def for_copy(seed: Array) -> Array:
        return actions.draw_noise(jax.random.fold_in(jax.random.key(seed), count), (length + held,))

    drawn = jax.vmap(for_copy, out_axes=1)(seeds)
    if not rollouts.roams:
        return drawn, None
    noise = correlated_noise(drawn[:length], jnp.float32(roaming.correlation))
    scouts = np.arange(rollouts.num_envs)[None, :, None] % _COPIES_PER_SCOUT == 0
    pushes = drawn[length + np.arange(length) // _PUSH_STEPS]
    return noise, jnp.where(scouts, jnp.float32(roaming.push) * pushes, 0)


def padding(
    facts: EnvFacts, rollouts: Rollouts, xp: ModuleType, roaming: Roaming = STAYING
) -> Trajectory:
    """A trajectory with no valid row yet, in NumPy's or JAX's arrays."""
    rows = (rollouts.length, rollouts.num_envs)
    correlation = None
    if rollouts.roams:
        follows = xp.broadcast_to(xp.arange(rollouts.length)[:, None] > 0, rows)
        correlation = (roaming.correlation * follows).astype(np.float32)
    return Trajectory(
        obs=facts.observations.blank(rows, xp),
        action=facts.actions.blank(rows, xp),
        reward=xp.zeros(rows, float),
        next_obs=facts.observations.blank(rows, xp),
        terminated=xp.zeros(rows, bool),
        truncated=xp.zeros(rows, bool),
        abandoned=xp.zeros(rows, bool),
        valid=xp.zeros(rows, bool),
        info={key: xp.full(rows, np.nan, float) for key in rollouts.log_info},
        correlation=correlation,
        mask=xp.ones((*rows, facts.actions.options), bool) if facts.may_mask else None,
        memory=blank_memory(rollouts, rows, xp),
        next_memory=blank_memory(rollouts, rows, xp),
    )


def blank_memory(rollouts: Rollouts, rows: tuple[int, ...], xp: ModuleType) -> Any:
    return xp.zeros((*rows, MEMORY_SIZE), np.float32) if rollouts.memory else None


def require_shape(shape: tuple[int, ...], leaf: Leaf) -> None:
    if shape != leaf.shape:
        raise EnvError(
            f"The env gave an observation of shape {shape}, "
            f"where its observation_space has shape {leaf.shape}."
        )

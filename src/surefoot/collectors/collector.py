"""The interface of a collector, and what all share: endings, masks and the actions' noise."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from enum import IntEnum
from types import ModuleType
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, ScalarLike
from numpy.typing import NDArray

from surefoot.collectors.trajectory import Trajectory
from surefoot.envs.actions import Actions
from surefoot.envs.observations import MASK_KEY
from surefoot.envs.sources import EnvSpec
from surefoot.policies.policy import Policy

_PERTURBATION_STEPS = 16
_ENVS_PER_PERTURBED = 4
NO_LIMIT = 0


class Noise(NamedTuple):
    """How to explore further than white noise, which cancels itself from step to step."""

    correlation: float = 0.0
    """Of a continuous action's noise from one step to the next, within a rollout."""
    perturbation: float = 0.0
    """A quarter of the envs get a random offset of this many stds, held for 16 steps."""
    scale: float = 1.0
    """Multiplies the noise. Evaluation sets 0, for the likeliest actions; training needs 1."""


WHITE_NOISE, NO_NOISE = Noise(), Noise(scale=0.0)


@dataclass(frozen=True)
class RolloutSpec:
    num_envs: int
    length: int
    """Rows in every trajectory. A fixed shape keeps the update at one compilation."""
    one_episode: bool = False
    """Each env plays one episode, then waits for the next `reset`."""
    log_info: tuple[str, ...] = ()
    correlated_noise: bool = False
    """Whether `collect` applies its `Noise`. Only continuous actions can."""
    memory_size: int = 0
    info_may_lack_keys: bool = False
    """Otherwise a pure-JAX env that lacks a key of `log_info` is refused."""

    @property
    def steps(self) -> int:
        return self.num_envs * self.length


class Restored(IntEnum):
    NO = 0
    """The env has started a new episode instead."""
    ROUGHLY = 1
    """Its episode goes on, but it has other state that was not brought back."""
    EXACTLY = 2


class Collector(Protocol):
    def reset(self, seeds: NDArray[np.uint32], limits: NDArray[np.int32]) -> None:
        """Start an episode in each env, to be abandoned after its limit, or `NO_LIMIT`.

        An env's seed decides all its randomness, its actions' too.
        """

    def collect(self, policy: Policy, steps: int, noise: Noise = WHITE_NOISE) -> Trajectory:
        """Take up to `steps` steps in each env. Rows beyond them are padding."""

    def snapshot(self) -> dict[str, Any]:
        """The unfinished episodes, as arrays and JSON values."""

    def restore(self, saved: dict[str, Any]) -> None:
        """After a `reset`, continue from a snapshot instead, in every env that can."""

    def restored(self) -> list[Restored]:
        """How each env's restoring went. Known once the next rollout has been collected."""

    def close(self) -> None: ...


def episode_flags(valid: Any, terminated: Any, truncated: Any, at_limit: Any) -> tuple[Array, ...]:
    """A row's `terminated`, `truncated` and `abandoned`, from NumPy's or JAX's booleans."""
    abandoned = valid & at_limit & ~(terminated | truncated)
    return valid & terminated, (valid & truncated) | abandoned, abandoned


def find_mask(
    spec: EnvSpec, method: Callable[[], Any] | None, obs: Any, info: Mapping[str, Any]
) -> Any:
    """The mask from the env's method, or else the observation, or else `info`, or else None."""
    if not spec.may_mask:
        return None
    if method and (mask := method()) is not None:
        return mask
    return obs[MASK_KEY] if spec.observations.holds_mask else info.get(MASK_KEY)


def blank_trajectory(
    spec: EnvSpec, rollout: RolloutSpec, xp: ModuleType, noise: Noise = WHITE_NOISE
) -> Trajectory:
    """A trajectory with no valid row yet, in NumPy's or JAX's arrays."""
    rows = (rollout.length, rollout.num_envs)
    correlation = None
    if rollout.correlated_noise:
        follows = xp.broadcast_to(xp.arange(rollout.length)[:, None] > 0, rows)
        correlation = (noise.correlation * follows).astype(np.float32)
    return Trajectory(
        obs=spec.observations.blank(rows, xp),
        action=spec.actions.blank(rows, xp),
        reward=xp.zeros(rows, float),
        next_obs=spec.observations.blank(rows, xp),
        terminated=xp.zeros(rows, bool),
        truncated=xp.zeros(rows, bool),
        abandoned=xp.zeros(rows, bool),
        valid=xp.zeros(rows, bool),
        info={key: xp.full(rows, np.nan, float) for key in rollout.log_info},
        correlation=correlation,
        mask=xp.ones((*rows, spec.actions.options), bool) if spec.may_mask else None,
        memory=blank_memory(rollout, rows, xp),
        next_memory=blank_memory(rollout, rows, xp),
    )


def blank_memory(rollout: RolloutSpec, rows: tuple[int, ...], xp: ModuleType) -> Array | None:
    return xp.zeros((*rows, rollout.memory_size), np.float32) if rollout.memory_size else None


def correlated_noise(white: Float[Array, "time ..."], rho: ScalarLike) -> Array:
    """n_t = ρ n_{t−1} + √(1−ρ²) ε_t. Each row is still standard normal."""

    def advance(last: Array, fresh: Array) -> tuple[Array, Array]:
        return rho * last + jnp.sqrt(1 - rho**2) * fresh, last

    return jax.lax.scan(advance, white[0], jnp.roll(white, -1, axis=0))[1]


def action_noise(
    actions: Actions, rollout: RolloutSpec, seeds: Array, count: int, noise: Noise
) -> tuple[Float[Array, "time env noise"], Float[Array, "time env noise"] | None]:
    """The noise of rollout number `count`, and any perturbations."""
    length = rollout.length
    held = math.ceil(length / _PERTURBATION_STEPS) if rollout.correlated_noise else 0

    def for_env(seed: Array) -> Array:
        return actions.draw_noise(jax.random.fold_in(jax.random.key(seed), count), (length + held,))

    drawn = jnp.float32(noise.scale) * jax.vmap(for_env, out_axes=1)(seeds)
    if not rollout.correlated_noise:
        return drawn, None
    # Envs that do not make up a group of four take turns, so that the share stays a quarter.
    index = np.arange(rollout.num_envs, dtype=np.uint32)[None, :, None]
    is_spare = index >= rollout.num_envs - rollout.num_envs % _ENVS_PER_PERTURBED
    turn = jnp.where(is_spare, seeds[0] + jnp.uint32(count), 0)
    is_perturbed = (index + turn) % _ENVS_PER_PERTURBED == 0
    offsets = drawn[length + np.arange(length) // _PERTURBATION_STEPS]
    return (
        correlated_noise(drawn[:length], jnp.float32(noise.correlation)),
        jnp.where(is_perturbed, jnp.float32(noise.perturbation) * offsets, 0),
    )

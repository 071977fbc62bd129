"""The one record that every collector gives, and the check that it is safe to learn from."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from jaxtyping import Array, Bool, Float, Shaped
from numpy.typing import NDArray

from surefoot.envs.observations import StoredObs, keys_text
from surefoot.envs.sources import EnvSpec
from surefoot.envs.spaces import Discrete
from surefoot.errors import EnvError, NonFiniteError, SpaceError
from surefoot.math.arrays import AnyArray


class Trajectory(NamedTuple):
    """A rollout, as arrays of one fixed shape that start with [time, env].

    Row t holds an observation, the action taken there, and what that action led to.
    """

    obs: StoredObs
    """One array for each leaf of the space. `policy.features` prepares them for a network. They are
    raw, but that an origin is taken off a feature that float32 could not otherwise resolve."""
    action: Shaped[Array, "time env action"]
    """The policy's own sample, before it is fitted to the env's bounds."""
    reward: Float[Array, "time env"]
    """In the env's own units."""
    next_obs: StoredObs
    """The true successor: at an episode's end its final observation, not the next one's first."""
    terminated: Bool[Array, "time env"]
    """Nothing follows, so the successor's value is zero."""
    truncated: Bool[Array, "time env"]
    """The episode was cut off, so the successor keeps its value."""
    abandoned: Bool[Array, "time env"]
    """Truncated by the collector and not by the env, so the episode's return means nothing."""
    valid: Bool[Array, "time env"]
    """False on a row that holds no transition: padding, or a vector env's reset."""
    info: dict[str, Float[Array, "time env"]]
    """The keys of `log_info` and `constraints`: NaN on steps that lack them, and infinite where
    the env gave no finite number."""
    correlation: Float[Array, "time env"] | None = None
    """The correlation of each action's noise with that of the row before. None for white noise."""
    mask: Bool[Array, "time env options"] | None = None
    """True for each option that was legal."""
    memory: Float[Array, "time env memory"] | None = None
    """A recurrent policy's state before it read `obs`."""
    next_memory: Float[Array, "time env memory"] | None = None
    """Its state afterwards."""

    @property
    def ended(self) -> Bool[Array, "time env"]:
        """Terminated or truncated."""
        return self.terminated | self.truncated


class _Check(NamedTuple):
    good: AnyArray
    values: AnyArray
    error: type[EnvError]
    message: str


def require_usable(rows: Trajectory, spec: EnvSpec, steps_before: NDArray[np.int64]) -> None:
    faults = []
    for order, check in enumerate(_checks(rows, spec)):
        if not check.good.all():
            bad = np.argwhere(rows.valid & ~check.good.reshape(*rows.valid.shape, -1).all(-1))
            faults += [(time, order, copy, check) for time, copy in bad[:1]]
    if faults:
        time, _, copy, check = min(faults)
        step = steps_before[copy] + rows.valid[: time + 1, copy].sum()
        value = np.array2string(np.asarray(check.values[time, copy]), threshold=20)
        raise check.error(f"Env copy {copy} " + check.message.format(step=step, value=value))


def _checks(rows: Trajectory, spec: EnvSpec) -> Iterator[_Check]:
    """In the order of a step, since one fault may cause the next."""
    yield from _observation_checks(rows.obs, spec, "on the reset before its step {step}")
    if rows.mask is not None and not rows.mask.all():
        message = "gave an action mask with no legal action before its step {step}: {value}."
        yield _Check(spec.actions.has_legal(rows.mask), rows.mask, EnvError, message)
    yield _finite(np.isfinite(np.asarray(rows.reward)), rows.reward, "reward at its step {step}")
    yield from _observation_checks(rows.next_obs, spec, "at its step {step}")


def _observation_checks(obs: StoredObs, spec: EnvSpec, when: str) -> Iterator[_Check]:
    if not obs:  # they were checked on a device, and left there
        return
    leaves, in_space = spec.observations.leaves.items(), spec.observations.in_space(obs)
    for (path, leaf), good, values in zip(leaves, in_space, obs, strict=True):
        keys = keys_text(path).replace("{", "{{").replace("}", "}}")
        if isinstance(leaf, Discrete):
            message = f"gave the observation{keys} {{value}} {when}, outside {leaf}."
            yield _Check(good, values, SpaceError, message)
        else:
            yield _finite(good, values, f"observation{keys} {when}")


def _finite(good: AnyArray, values: AnyArray, what: str) -> _Check:
    advice = "Nothing was learned from it. Fix the env so that it returns finite numbers."
    return _Check(good, values, NonFiniteError, f"gave a non-finite {what}: {{value}}. {advice}")

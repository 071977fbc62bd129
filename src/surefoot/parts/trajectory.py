"""The one record that every collector gives."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from surefoot.errors import NonFiniteError, SpaceError
from surefoot.parts.spaces import Discrete, Space


class Trajectory(NamedTuple):
    """Transitions as arrays of [time, env copy, ...], on the host or the device."""

    obs: Any
    action: Any
    """The policy's own sample, before it is fitted to the env's bounds."""
    reward: Any
    next_obs: Any
    """The true successor: at an episode's end its final observation, not the next one's first."""
    terminated: Any
    truncated: Any
    abandoned: Any
    """Truncated by the collector and not by the env, so the episode's return means nothing."""
    valid: Any
    """False on padding, which holds no transition. A copy's valid rows come first."""
    info: dict[str, Any]
    """The logged keys of `info`, NaN on steps that lack them."""
    correlation: Any = None
    """Of each action's noise with that of the row before. None for white noise."""

    @property
    def ended(self) -> Any:
        return self.terminated | self.truncated


def require_usable(trajectory: Trajectory, space: Space, steps_before: NDArray[np.int64]) -> None:
    """Raise at the first reward or observation that would corrupt the weights."""
    valid = np.asarray(trajectory.valid)
    faults = []
    # Within a row, a bad observation may have caused the rest.
    for order, field in enumerate(("obs", "reward", "next_obs")):
        values = np.asarray(getattr(trajectory, field))
        good = np.isfinite(values) if field == "reward" else space.admits(values)
        if not good.all():
            bad_rows = np.argwhere(valid & ~good.reshape(*valid.shape, -1).all(-1))
            faults += [(time, order, copy, field) for time, copy in bad_rows[:1]]
    if not faults:
        return
    time, _, copy, field = min(faults)
    value = np.asarray(getattr(trajectory, field))[time, copy]
    name = "reward" if field == "reward" else "observation"
    step = steps_before[copy] + time + 1
    where = f"on the reset before its step {step}" if field == "obs" else f"at its step {step}"
    if name == "observation" and isinstance(space, Discrete):
        raise SpaceError(f"Env copy {copy} gave the observation {value} {where}, outside {space}.")
    raise NonFiniteError(
        f"Env copy {copy} gave a non-finite {name} {where}: {np.array2string(value, threshold=20)}."
        " Nothing was learned from it. Fix the env so that it returns finite float32 numbers."
    )

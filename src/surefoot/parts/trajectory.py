"""The one record that every collector gives."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from surefoot.errors import EnvError, NonFiniteError, SpaceError
from surefoot.parts.envs.kinds import EnvFacts
from surefoot.parts.spaces.kinds import Discrete
from surefoot.parts.spaces.observations import Stored


class Trajectory(NamedTuple):
    """Transitions as arrays of [time, env copy, ...], on the host or the device."""

    obs: Stored
    action: Any
    """The policy's own sample, before it is fitted to the env's bounds."""
    reward: Any
    next_obs: Stored
    """The true successor: at an episode's end its final observation, not the next one's first."""
    terminated: Any
    truncated: Any
    abandoned: Any
    """Truncated by the collector and not by the env, so the episode's return means nothing."""
    valid: Any
    """False on a row that holds no transition: padding, or a vector env's reset."""
    info: dict[str, Any]
    """The logged keys of `info`, NaN on steps that lack them."""
    correlation: Any = None
    """Of each action's noise with that of the row before. None for white noise."""
    mask: Any = None
    """True for each option that was legal."""
    memory: Any = None
    next_memory: Any = None
    """A recurrent policy's, before and after it read `obs`."""

    @property
    def ended(self) -> Any:
        return self.terminated | self.truncated


class _Check(NamedTuple):
    good: NDArray[np.bool_]
    values: NDArray[Any]
    error: type[EnvError]
    message: str


def require_usable(rows: Trajectory, facts: EnvFacts, steps_before: NDArray[np.int64]) -> None:
    """Raise at the first value in these host arrays that would corrupt the weights."""
    faults = []
    for order, check in enumerate(_checks(rows, facts)):
        if not check.good.all():
            bad = np.argwhere(rows.valid & ~check.good.reshape(*rows.valid.shape, -1).all(-1))
            faults += [(time, order, copy, check) for time, copy in bad[:1]]
    if faults:
        time, _, copy, check = min(faults)
        step = steps_before[copy] + rows.valid[: time + 1, copy].sum()
        value = np.array2string(check.values[time, copy], threshold=20)
        raise check.error(f"Env copy {copy} " + check.message.format(step=step, value=value))


def _checks(rows: Trajectory, facts: EnvFacts) -> Iterator[_Check]:
    """In the order of a step, since one fault may cause the next."""
    yield from _observation_checks(rows.obs, facts, "on the reset before its step {step}")
    if rows.mask is not None and not rows.mask.all():
        message = "gave an action mask with no legal action before its step {step}: {value}."
        yield _Check(facts.actions.has_legal(rows.mask), rows.mask, EnvError, message)
    yield _finite(np.isfinite(rows.reward), rows.reward, "reward at its step {step}")
    yield from _observation_checks(rows.next_obs, facts, "at its step {step}")


def _observation_checks(obs: Stored, facts: EnvFacts, when: str) -> Iterator[_Check]:
    if not obs:  # they were found sound on a device, and left there
        return
    leaves, admitted = facts.observations.leaves.items(), facts.observations.admitted(obs)
    for (path, leaf), good, values in zip(leaves, admitted, obs, strict=True):
        keys = "".join(f"[{key!r}]" for key in path).replace("{", "{{").replace("}", "}}")
        if isinstance(leaf, Discrete):
            message = f"gave the observation{keys} {{value}} {when}, outside {leaf}."
            yield _Check(good, values, SpaceError, message)
        else:
            yield _finite(good, values, f"observation{keys} {when}")


def _finite(good: NDArray[np.bool_], values: NDArray[Any], what: str) -> _Check:
    advice = "Nothing was learned from it. Fix the env so that it returns finite float32 numbers."
    return _Check(good, values, NonFiniteError, f"gave a non-finite {what}: {{value}}. {advice}")

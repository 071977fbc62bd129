"""How long a run lasts."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple, Self

from surefoot.errors import SettingError
from surefoot.settings import Settings, validated

LIMITS = ("steps", "updates", "minutes")
_GUESSED_STEPS_A_SECOND = 20_000


class Usage(NamedTuple):
    steps: int = 0
    updates: int = 0
    seconds: float = 0.0


class Budget(NamedTuple):
    """A limit for each field of `Usage`, or None. The first to be reached ends the run."""

    steps: int | None
    updates: int | None
    seconds: float | None

    @classmethod
    def of(cls, settings: Settings) -> Self:
        """`steps="auto"` is no limit here."""
        steps = None if isinstance(settings.steps, str) else settings.steps
        return cls(steps, settings.updates, settings.minutes and 60 * settings.minutes)

    def share(self, usage: Usage) -> float:
        return min(max(used / limit for used, limit in zip(usage, self, strict=True) if limit), 1)

    def planned_updates(self, usage: Usage) -> float:
        """Updates in the whole run, at the pace so far."""
        if self.steps is self.seconds is None:
            return float(self.updates or 1)
        return usage.updates / self.share(usage)

    def expected_steps(self, batch: int) -> int:
        each = zip(self, (1, batch, _GUESSED_STEPS_A_SECOND), strict=True)
        return int(min(limit * steps for limit, steps in each if limit))

    def steps_left_each(self, steps: int, num_envs: int) -> int | None:
        """What each env may still take, rounded up. None if steps are not limited."""
        return self.steps and math.ceil((self.steps - steps) / num_envs)


def limits_of(settings: Settings) -> dict[str, Any]:
    return {name: getattr(settings, name) for name in LIMITS}


def new_limits(settings: Settings, given: Mapping[str, object], usage: Usage) -> dict[str, Any]:
    """Those of a resumed run. One that is not given stays, unless it is replaced or spent."""
    asked = validated(Settings, {name: given.get(name) for name in LIMITS})
    limits = limits_of(settings)
    if asked.steps and asked.updates:
        raise SettingError("Give steps or updates, and not both.")
    if not any(limits_of(asked).values()):
        return limits
    for name, used, new, old in zip(
        LIMITS, usage, Budget.of(asked), Budget.of(settings), strict=True
    ):
        if new and new < used:
            had = f"{used / 60:.3g}" if name == "minutes" else f"{used:,}"
            raise SettingError(f"{name} is the new total, but this run has already had {had}.")
        is_replaced = name != "minutes" and (asked.steps or asked.updates)
        if new or is_replaced or (old and old <= used):
            limits[name] = getattr(asked, name)
    return limits

"""The budget of a run that is resumed."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from surefoot.errors import SettingError
from surefoot.settings import Settings, validated
from surefoot.training.budget import Usage
from surefoot.training.choices import budget_of

LIMITS = ("steps", "updates", "minutes")


def with_new_totals(settings: Settings, given: Mapping[str, Any], usage: Usage) -> Settings:
    """A limit that is not given stays, unless it is spent and would make the new one pointless."""
    asked = validated(Settings, {name: given.get(name) for name in LIMITS})
    totals = {name: total for name in LIMITS if (total := getattr(asked, name))}
    if not totals:
        return settings
    if asked.steps and asked.updates:
        raise SettingError("Give steps or updates, and not both.")
    for name, used, new, old in zip(
        LIMITS, usage, budget_of(asked), budget_of(settings), strict=True
    ):
        if new and new < used:
            had = f"{used / 60:.3g}" if name == "minutes" else f"{used:,}"
            raise SettingError(f"{name} is the new total, but this run has already had {had}.")
        is_replaced = name != "minutes" and (asked.steps or asked.updates)
        if not new and old and (is_replaced or old <= used):
            totals[name] = None
    return replace(settings, **totals)


def limits_of(settings: Settings) -> dict[str, Any]:
    return {name: getattr(settings, name) for name in LIMITS}


def usage_in(checkpoint: dict[str, Any] | None) -> Usage:
    if checkpoint is None:
        return Usage(0, 0, 0.0)
    counts = checkpoint["metrics"]
    return Usage(checkpoint["tracker"]["steps"], counts["updates"], counts["seconds"])

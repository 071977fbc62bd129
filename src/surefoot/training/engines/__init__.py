"""Engines: where a run's arrays live, and how its compiled programs are called."""

import jax

from surefoot.errors import SettingError
from surefoot.parts.envs.kinds import DeviceSource, Source
from surefoot.settings import Settings
from surefoot.training.engines.accelerated import Accelerated, Sharded
from surefoot.training.engines.single import Engine

_WIDEST_FOR_CPU = 256


def engine_for(source: Source, settings: Settings) -> Engine:
    if (settings.devices or 1) > 1:
        return Sharded(_devices(source, settings))
    if jax.default_backend() == "cpu":
        return Engine()
    if suits_cpu(source, settings) and "cpu" in (jax.config.values["jax_platforms"] or "cpu"):
        return Engine(jax.local_devices(backend="cpu")[0])
    return Accelerated()


def suits_cpu(source: Source, settings: Settings) -> bool:
    """A host env's batches are small, and launching their work costs more than doing it."""
    is_large = source.facts.observations.images or max(settings.hidden or [0]) > _WIDEST_FOR_CPU
    is_wanted = settings.devices or settings.actor or settings.critic
    return not (isinstance(source, DeviceSource) or is_large or is_wanted)


def _devices(source: Source, settings: Settings) -> list[jax.Device]:
    wanted, found = settings.devices or 1, jax.devices()
    if wanted > len(found):
        raise SettingError(
            f"devices={wanted}, but JAX sees {len(found)}. "
            f"To try it on a CPU, set JAX_NUM_CPU_DEVICES={wanted}."
        )
    if jax.process_count() > 1:
        faults = {
            f"devices must be all {len(found)} of theirs": wanted < len(found),
            "the env must be pure JAX; use ray for any other": not isinstance(source, DeviceSource),
            "the budget cannot be in minutes, since their clocks differ": settings.minutes,
        }
        for fault in filter(faults.get, faults):
            raise SettingError(f"On several hosts, {fault}.")
    return found[:wanted]

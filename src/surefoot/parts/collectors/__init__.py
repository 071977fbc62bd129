"""Collectors: the only owners of batching, resets and action bounds."""

from surefoot.parts.collectors.contract import Collector, Rollouts
from surefoot.parts.collectors.device import DeviceCollector
from surefoot.parts.collectors.host import HostCollector
from surefoot.parts.envs.kinds import HostSource, Source

__all__ = ["Collector", "Rollouts", "collector_for"]


def collector_for(source: Source, rollouts: Rollouts) -> Collector:
    if isinstance(source, HostSource):
        return HostCollector(source, rollouts)
    return DeviceCollector(source, rollouts)

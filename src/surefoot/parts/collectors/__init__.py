"""Collectors: the only owners of batching, resets and action bounds."""

from surefoot.parts.collectors.contract import Collector, Rollouts
from surefoot.parts.collectors.device import DeviceCollector
from surefoot.parts.collectors.host import HostCollector
from surefoot.parts.collectors.placement import Staffing
from surefoot.parts.envs.kinds import DeviceSource, Source

__all__ = ["Collector", "Rollouts", "Staffing", "collector_for"]


def collector_for(source: Source, rollouts: Rollouts, staffing: Staffing) -> Collector:
    if isinstance(source, DeviceSource):
        staffing.meanwhile()
        return DeviceCollector(source, rollouts)
    return HostCollector(source, rollouts, staffing)

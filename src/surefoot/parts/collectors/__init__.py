"""Collectors: the only owners of batching, resets and action bounds."""

from collections.abc import Callable

from surefoot.parts.collectors.contract import Collector, Rollouts
from surefoot.parts.collectors.device import CompiledScan, DeviceCollector
from surefoot.parts.collectors.host import HostCollector
from surefoot.parts.collectors.placement import Staffing
from surefoot.parts.collectors.scan import Scan
from surefoot.parts.envs.kinds import DeviceSource, Source

__all__ = ["Collector", "Rollouts", "Staffing", "collector_for", "shared_scan"]


def shared_scan(source: DeviceSource, rollouts: Rollouts) -> CompiledScan:
    return source.programs.setdefault(rollouts, CompiledScan.of(Scan(source, rollouts)))


def collector_for(
    source: Source,
    rollouts: Rollouts,
    staffing: Staffing,
    scan_for: Callable[[DeviceSource, Rollouts], CompiledScan] = shared_scan,
) -> Collector:
    if isinstance(source, DeviceSource):
        staffing.meanwhile()
        return DeviceCollector(scan_for(source, rollouts))
    return HostCollector(source, rollouts, staffing)

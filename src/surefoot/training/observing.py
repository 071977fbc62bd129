"""How the scaling of observations follows a run. It must not follow an episode's stages."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from surefoot._runtime.devices import Devices
from surefoot.collectors.trajectory import Trajectory
from surefoot.math.running_stats import Pace
from surefoot.policies.policy import Policy

_LONGEST_AWAITED = 5000  # steps of an episode
_SAMPLED_NUMBERS, _MIN_SAMPLED_ROWS = 2**18, 16  # of a rollout
_MAX_RECENCY = 5
_REMEMBERED_EPISODES = 20  # of each env copy, at the run's end
_OFF_POLICY_RECOVERY = 0.01  # smaller steps, for smaller batches


class Experience(NamedTuple):
    steps: int
    episodes: int
    done: float
    """The share of the budget that they took."""


def pace_for(experience: Experience, num_envs: int, *, off_policy: bool) -> Pace:
    steps, episodes, done = experience
    # Copies that all hold still until their episodes end have not changed their scale.
    length = min(steps / episodes, _LONGEST_AWAITED) if episodes else _LONGEST_AWAITED
    if not off_policy:
        return Pace(patience=num_envs * length)
    # It forgets the first disasters as a replay does, where there are episodes to spare.
    planned = episodes / num_envs / done if done else 0
    recency = min(max(planned / _REMEMBERED_EPISODES - 1, 0), _MAX_RECENCY)
    return Pace(recency, _OFF_POLICY_RECOVERY, num_envs * length)


def observing(
    policy: Policy, trajectory: Trajectory, rows: Any, pace: Pace, devices: Devices
) -> Policy:
    """With a rollout added to its statistics. `rows` is that rollout on the host."""
    if rows.valid.any():
        most = max(_SAMPLED_NUMBERS // policy.critic_observations.size, _MIN_SAMPLED_ROWS)
        policy = policy.observing(devices.sample_obs(trajectory.obs, rows.valid, most), pace)
    has_masks = rows.mask is not None and not rows.mask.all()
    statistics: Any = policy.statistics | {"saw_masks": np.array(has_masks or policy.saw_masks)}
    return replace(policy, **devices.place(statistics))

"""A Python loop over Gymnasium envs."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from surefoot.errors import EnvError
from surefoot.parts.collectors.contract import (
    NO_LIMIT,
    STAYING,
    Roaming,
    Rollouts,
    action_noise,
    padding,
    require_shape,
)
from surefoot.parts.envs.kinds import HostSource
from surefoot.parts.policy import Policy
from surefoot.parts.spaces import Box
from surefoot.parts.trajectory import Trajectory

_OLD_API = (
    "The env follows the old Gym API. Gymnasium's reset(seed=None, options=None) returns "
    "(obs, info), and its step returns (obs, reward, terminated, truncated, info)."
)


class HostCollector:
    def __init__(self, source: HostSource, rollouts: Rollouts) -> None:
        self._facts, self._rollouts = source.facts, rollouts
        self._envs = [source.first]
        if source.make is not None:
            self._envs += [source.make() for _ in range(rollouts.num_envs - 1)]
        if len({id(env.unwrapped) for env in self._envs}) < rollouts.num_envs:
            raise EnvError(
                f"{rollouts.num_envs} copies of the env are needed, but there is only one. "
                "Pass a function that builds a new env on every call."
            )

    def reset(self, seeds: NDArray[np.uint32], limits: NDArray[np.int32]) -> None:
        space = self._facts.observation_space
        self._seeds, self._count = seeds, 0
        self._steps_left: list[int] = limits.tolist()
        self._playing = list(range(len(self._envs)))
        self._obs = np.empty((len(self._envs), *space.shape), space.stored_dtype)
        for copy, seed in enumerate(seeds.tolist()):
            self._start_episode(copy, seed)

    def collect(self, policy: Policy, steps: int, roaming: Roaming = STAYING) -> Trajectory:
        space = self._facts.action_space
        drawn = action_noise(space, self._rollouts, self._seeds, self._count, roaming)
        noise = list(zip(*map(np.asarray, drawn), strict=True))
        self._count += 1
        decide, rows = policy.decider(), padding(self._facts, self._rollouts, np, roaming)
        for time in range(steps):
            if not self._playing:
                break
            rows.obs[time] = self._obs
            rows.valid[time, self._playing] = True
            if not np.isfinite(self._obs).all():
                break  # the caller reports it; no env should get the NaN actions that follow
            rows.action[time], decoded = decide(rows.obs[time], *noise[time])
            self._step(space.to_host(decoded), rows, time)
        return rows

    def close(self) -> None:
        for env in self._envs[1:]:
            env.close()

    def _step(self, actions: NDArray[Any], rows: Trajectory, time: int) -> None:
        rewards, next_obs, steps_left = rows.reward[time], rows.next_obs[time], self._steps_left
        # Plain indexing would turn a Box action of shape () into a scalar, which is no member.
        as_array = isinstance(self._facts.action_space, Box)
        ended = []
        for copy in self._playing:
            action = actions[copy, ...] if as_array else actions[copy]
            try:
                obs, reward, terminated, truncated, info = self._envs[copy].step(action)
            except ValueError as error:
                if "(expected 5, got 4)" in str(error):
                    raise EnvError(_OLD_API) from error
                raise
            try:
                next_obs[copy] = obs
            except ValueError:
                require_shape(np.shape(obs), self._facts.observation_space)
                raise
            rewards[copy] = reward if isinstance(reward, float) else _number(reward, "The reward")
            for key in self._rollouts.log_info:
                if key in info:
                    rows.info[key][time, copy] = _number(info[key], f"info[{key!r}]")
            steps_left[copy] -= 1
            if terminated or truncated or steps_left[copy] == 0:
                abandoned = not (terminated or truncated)
                rows.terminated[time, copy] = bool(terminated)
                rows.truncated[time, copy] = bool(truncated) or abandoned
                rows.abandoned[time, copy] = abandoned
                ended.append(copy)
        self._obs[:] = next_obs
        for copy in ended:
            steps_left[copy] = NO_LIMIT
            if self._rollouts.one_episode:
                self._playing.remove(copy)
            else:
                self._start_episode(copy, seed=None)

    def _start_episode(self, copy: int, seed: int | None) -> None:
        try:
            result = self._envs[copy].reset(seed=seed)
        except TypeError as error:
            if "reset() got an unexpected keyword argument" in str(error):
                raise EnvError(_OLD_API) from error
            raise
        if not (isinstance(result, tuple) and len(result) == 2):
            raise EnvError(_OLD_API)
        require_shape(np.shape(result[0]), self._facts.observation_space)
        self._obs[copy] = result[0]


def _number(value: Any, name: str) -> float:
    try:
        return float(np.asarray(value).item())
    except (TypeError, ValueError) as error:
        raise EnvError(f"{name} must be one number, but the env gave {value!r}.") from error

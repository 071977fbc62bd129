"""A Gymnasium vector env, in any of its autoreset modes."""

from functools import partial
from typing import Any

import numpy as np
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv
from numpy.typing import NDArray

from surefoot.parts.collectors.contract import Rollouts, require_shape
from surefoot.parts.collectors.copies import MASK_METHOD, write
from surefoot.parts.collectors.shard import Start
from surefoot.parts.envs.kinds import VectorSource
from surefoot.parts.spaces.observations import MASK_KEY
from surefoot.parts.trajectory import Trajectory


class VectorCopies:
    """All copies step on every call, so those that rest or are being reset give invalid rows.

    One copy cannot be reset alone, so limits apply only where each copy plays one episode.
    """

    def __init__(self, source: VectorSource, rollouts: Rollouts) -> None:
        self._source, self._facts, self._rollouts = source, source.facts, rollouts
        self._env: VectorEnv[Any, Any, Any] | None = None
        self.obs = source.facts.observations.blank((rollouts.num_envs,), np)
        self.mask: NDArray[np.bool_] | None = None
        self.live = np.zeros(rollouts.num_envs, bool)
        self.restored = [False] * rollouts.num_envs

    @property
    def resting(self) -> bool:
        return self._rollouts.one_episode and not self.live.any()

    def snapshot(self) -> list[dict[str, Any]]:
        """A vector env keeps its copies' generators to itself, so no episode can be replayed."""
        return [{} for _ in self.restored]

    def reset(self, starts: list[Start]) -> None:
        seeds = [start.seed for start in starts]
        if self._env is None:
            remake = self._source.remake
            self._env = remake(len(seeds), seeds[0]) if remake else self._source.first
        inner: Any = self._env.unwrapped
        # Until Gymnasium 1.4, one vector env could overwrite another's metadata.
        declared = self._env.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP)
        self._mode = AutoresetMode(getattr(inner, "autoreset_mode", declared))
        wraps_singles = isinstance(inner, SyncVectorEnv | AsyncVectorEnv)
        has_method = wraps_singles and inner.call("has_wrapper_attr", MASK_METHOD)[0]
        self._call_for_masks = partial(inner.call, MASK_METHOD) if has_method else None
        seed: Any = seeds if wraps_singles else seeds[0]
        obs, info = self._env.reset(seed=seed if self._source.seeds_on_reset else None)
        observations = self._facts.observations
        for leaf, part in zip(observations.leaves.values(), observations.split(obs), strict=True):
            require_shape(np.shape(part)[1:], leaf)
        self._steps_left = np.array([start.limit for start in starts]) * self._rollouts.one_episode
        self.live[:] = True
        self._observe(obs, info, self.live)

    def step(self, action: tuple[Any, ...], rows: Trajectory, time: int) -> None:
        assert self._env is not None
        observations, live = self._facts.observations, self.live
        obs, reward, terminated, truncated, info = self._env.step(
            self._facts.actions.member(action)
        )
        ended = np.logical_or(terminated, truncated)
        self._steps_left = self._steps_left - 1
        abandoned = live & ~ended & (self._steps_left == 0)
        rows.reward[time] = np.where(live, np.reshape(reward, -1), 0)
        rows.terminated[time], rows.abandoned[time] = np.logical_and(live, terminated), abandoned
        rows.truncated[time] = np.logical_and(live, truncated) | abandoned
        write(rows.next_obs, time, observations.split(obs))
        same_step = self._mode is AutoresetMode.SAME_STEP
        self._log(info, live & ~(ended & same_step), rows, time)
        if same_step and ended.any():
            self._log(info.get("final_info", {}), live & ended, rows, time)
            for copy in np.flatnonzero(ended):
                write(rows.next_obs, (time, copy), observations.split(info["final_obs"][copy]))

        if self._rollouts.one_episode:
            self.live = live & ~(ended | abandoned)
        elif self._mode is AutoresetMode.NEXT_STEP:
            self.live = ~ended
        self._observe(obs, info, ~ended | same_step)
        if self._mode is AutoresetMode.DISABLED and ended.any():
            self._observe(*self._env.reset(options={"reset_mask": ended}), ended)

    def close(self) -> None:
        if self._env is not None and self._env is not self._source.first:
            self._env.close()

    def _observe(self, obs: Any, info: dict[str, Any], acting: NDArray[np.bool_]) -> None:
        """Only the `acting` copies take their masks from here: a final one may allow nothing."""
        write(self.obs, ..., self._facts.observations.split(obs))
        if not self._facts.may_mask:
            return
        actions, copies = self._facts.actions, len(acting)
        if self._call_for_masks:
            masks = np.array(list(map(actions.flat_mask, self._call_for_masks())))
        elif self._facts.observations.holds_mask:
            masks = actions.flat_mask(obs[MASK_KEY], (copies,))
        elif MASK_KEY in info:
            given = acting & info.get(f"_{MASK_KEY}", True)
            masks = np.ones((copies, actions.options), bool)
            for copy in np.flatnonzero(given).tolist():
                masks[copy] = actions.flat_mask(_entry(info[MASK_KEY], copy))
        elif self.mask is None:
            return
        else:
            masks = np.ones_like(self.mask)
        if self.mask is None:
            self.mask = np.ones_like(masks)
        self.mask[acting] = masks[acting]
        if self._mode is AutoresetMode.NEXT_STEP:
            self.mask[~acting] = True

    def _log(self, info: dict[str, Any], copies: Any, rows: Trajectory, time: int) -> None:
        for key in self._rollouts.log_info:
            if key in info:
                given = copies & info.get(f"_{key}", True)
                rows.info[key][time, given] = np.reshape(info[key], -1)[given]


def _entry(batched: Any, copy: int) -> Any:
    """One copy's part of a vector env's info, where `_key` says which copies have `key`."""
    if isinstance(batched, dict):
        return {key: _entry(part, copy) for key, part in batched.items() if key[0] != "_"}
    return batched[copy]

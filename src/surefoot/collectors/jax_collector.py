"""The collector for pure-JAX envs, whose whole rollout is one compiled loop."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array
from numpy.typing import NDArray

from surefoot.collectors.collector import (
    NO_LIMIT,
    WHITE_NOISE,
    Noise,
    Restored,
    RolloutSpec,
    action_noise,
    blank_memory,
    blank_trajectory,
    episode_flags,
    find_mask,
)
from surefoot.collectors.trajectory import Trajectory
from surefoot.envs.observations import MASK_KEY, MASK_METHOD, StoredObs, reshaped
from surefoot.envs.sources import JaxEnvSource
from surefoot.envs.spaces import Discrete
from surefoot.errors import EnvError, SettingError, SpaceError, suggestion
from surefoot.math import trees
from surefoot.math.trees import from_arrays, shard, to_arrays
from surefoot.policies.policy import Policy, PolicyInput, PolicyOutput

type AnyEnv = Callable[[Array], Array | bool]


class EnvState(NamedTuple):
    """One env's unfinished episode."""

    obs: StoredObs
    mask: Array | None
    memory: Array | None
    state: Any
    age: Array
    limit: Array
    playing: Array


type _Loop = tuple[Array, EnvState, Trajectory]
type Carry = tuple[EnvState, Array]
"""What passes from one rollout to the next: every env's state and random key."""


class JaxRollout:
    def __init__(self, source: JaxEnvSource, rollout: RolloutSpec, any_env: AnyEnv) -> None:
        """`any_env` says whether any env needs some work. It may always say True, at a cost in
        work, so that the loop waits for no answer from the host or from other devices."""
        self._env, self._spec, self._rollout = source.env, source.spec, rollout
        self._any_env = any_env

    def start(self, seeds: Array, limits: Array) -> Carry:
        def start_env(seed: Array, limit: Array) -> tuple[EnvState, Array]:
            # The actions' keys fold in small numbers, so this one is apart from them.
            key = jax.random.fold_in(jax.random.key(seed), np.uint32(2**32 - 1))
            key, reset_key = jax.random.split(key)
            return self._new_episode(reset_key)._replace(limit=limit), jax.random.key_data(key)

        return jax.vmap(start_env)(seeds, limits)

    def play(
        self,
        steps: int | None,
        policy: Policy,
        carry: Carry,
        seeds: Array,
        count: int,
        noise: Noise,
    ) -> tuple[Carry, Trajectory]:
        """With no `steps`, the whole length."""
        last = self._rollout.length if steps is None else steps
        envs, keys, seeds = shard((*carry, seeds), axis=0)
        keys = jax.random.wrap_key_data(keys)
        # Random numbers cost far less in bulk than inside the loop.
        draws = action_noise(self._spec.actions, self._rollout, seeds, count, noise)
        shape = (self._rollout.length + 1, 2)
        drawn = jax.vmap(lambda key: jax.random.split(key, shape), out_axes=2)(keys)

        def unfinished(carry: _Loop) -> Array:
            time, envs, _ = carry
            wanted = self._any_env(envs.playing) if self._rollout.one_episode else True
            return time < last if wanted is True else (time < last) & wanted

        def advance(carry: _Loop) -> _Loop:
            time, envs, rows = carry
            step_keys, reset_keys = drawn[time]
            inputs = PolicyInput(
                policy.shift(policy.visible(envs.obs)),
                envs.mask,
                envs.memory,
                *trees.take(draws, time),
            )
            envs, row = jax.vmap(self._step)(step_keys, envs, policy.apply(inputs))
            if not self._rollout.one_episode:
                restarted = partial(jax.vmap(self._restart_if_ended), reset_keys, envs)
                if (wanted := self._any_env(row.ended)) is True:
                    envs = restarted()
                else:
                    envs = jax.lax.cond(wanted, restarted, lambda: envs)
            row = row._replace(correlation=trees.take(rows.correlation, time))
            rows = jax.tree.map(lambda held, new: held.at[time].set(new), rows, row)
            return time + 1, envs, rows

        rows = shard(blank_trajectory(self._spec, self._rollout, jnp, noise), axis=1)
        _, envs, rows = jax.lax.while_loop(unfinished, advance, (jnp.int32(0), envs, rows))
        return (envs, jax.random.key_data(drawn[-1, 0])), shard(rows, axis=1)

    def _new_episode(self, key: Array) -> EnvState:
        obs, state = self._env.reset(key)
        # A loop's state must keep its types, but envs often reset a float to the integer 0.
        actions = self._spec.actions
        action = actions.for_jax(actions.decode(actions.blank((), np)))
        stepped = jax.eval_shape(self._env.step, key, state, action)
        if len(stepped) != 6:
            raise EnvError(
                "A pure-JAX env's step must return (obs, state, reward, terminated, truncated, "
                f"info), but this one returns {len(stepped)} values."
            )
        if MASK_KEY in stepped[5] and actions.choices and not self._spec.may_mask:
            raise EnvError(
                f"A pure-JAX env's reset has no info, so info[{MASK_KEY!r}] would miss the first "
                "step. Give the env a method action_masks(state) instead."
            )
        state = jax.tree.map(_promote, state, stepped[1])
        memory = blank_memory(self._rollout, (), jnp)
        counters = jnp.int32(0), jnp.int32(NO_LIMIT), jnp.bool(True)
        return EnvState(self._stored(obs), self._mask(obs, state), memory, state, *counters)

    def _restart_if_ended(self, key: Array, env: EnvState) -> EnvState:
        return optax.tree.where(env.playing, env, self._new_episode(key))

    def _step(self, key: Array, env: EnvState, output: PolicyOutput) -> tuple[EnvState, Trajectory]:
        action = self._spec.actions.for_jax(output.action)
        obs, state, reward, terminated, truncated, info = self._env.step(key, env.state, action)
        age, valid = env.age + 1, env.playing
        terminated, truncated = (
            _scalar(terminated, "terminated", bool),
            _scalar(truncated, "truncated", bool),
        )
        if self._spec.time_limit is not None:
            truncated |= age >= self._spec.time_limit
        flags = episode_flags(valid, terminated, truncated, at_limit=age == env.limit)
        row = Trajectory(
            obs=env.obs,
            action=output.sample,
            reward=jnp.where(valid, _scalar(reward, "The reward", float), 0),
            next_obs=optax.tree.where(valid, self._stored(obs), env.obs),
            terminated=flags[0],
            truncated=flags[1],
            abandoned=flags[2],
            valid=valid,
            info={name: self._logged(info, name) for name in self._rollout.log_info},
            mask=env.mask,
            memory=env.memory,
            next_memory=output.memory,
        )
        state, playing = jax.tree.map(_promote, state, env.state), valid & ~row.ended
        mask = optax.tree.where(playing, self._mask(obs, state), env.mask)
        return EnvState(row.next_obs, mask, output.memory, state, age, env.limit, playing), row

    def _stored(self, obs: Any) -> StoredObs:
        observations, stored = self._spec.observations, []
        parts = observations.leaves.values(), observations.split(obs), observations.blank((), jnp)
        for leaf, given, blank in zip(*parts, strict=True):
            values = reshaped(jnp.asarray(given), leaf.shape)
            cast, is_float = values.astype(blank.dtype), jnp.issubdtype(values.dtype, jnp.floating)
            if is_float and blank.dtype == np.uint8:
                raise SpaceError(
                    f"The env gave an observation of floats, which {leaf} cannot hold."
                )
            if is_float and isinstance(leaf, Discrete):  # a fraction is reported as outside it
                cast = jnp.where(cast == values, cast, np.iinfo(np.int32).min)
            stored.append(cast)
        return tuple(stored)

    def _logged(self, info: Mapping[str, Any], name: str) -> Array:
        if name not in info and not self._rollout.info_may_lack_keys:
            raise SettingError(f"The env's info has no {name!r}.{suggestion(name, info)}")
        value = _scalar(info.get(name, jnp.nan), f"info[{name!r}]", float)
        return jnp.where(jnp.isnan(value), jnp.inf, value) if name in info else value

    def _mask(self, obs: Any, state: Any) -> Array | None:
        method = getattr(self._env, MASK_METHOD, None)
        reader = partial(method, state) if callable(method) else lambda: method
        given = find_mask(self._spec, reader, obs, info={})
        return None if given is None else self._spec.actions.flat_mask(given, xp=jnp)


def _promote(leaf: Array, other: Array) -> Array:
    return jnp.asarray(leaf).astype(jnp.result_type(leaf, other.dtype))


def _scalar(value: Any, name: str, dtype: type) -> Array:
    if jnp.size(value := jnp.asarray(value)) != 1:
        raise EnvError(f"{name} must be one number, but the env gave shape {value.shape}.")
    return value.astype(dtype).reshape(())


class JaxCollector:
    def __init__(
        self, start: Callable[..., Carry], play: Callable[..., tuple[Carry, Trajectory]]
    ) -> None:
        """These are a `JaxRollout`'s methods, compiled."""
        self._start, self._play = start, play

    def reset(self, seeds: NDArray[np.uint32], limits: NDArray[np.int32]) -> None:
        self._seeds, self._count, self._carry = seeds, 0, self._start(seeds, limits)

    def collect(self, policy: Policy, steps: int, noise: Noise = WHITE_NOISE) -> Trajectory:
        self._carry, rows = self._play(steps, policy, self._carry, self._seeds, self._count, noise)
        self._count += 1
        return rows

    def snapshot(self) -> dict[str, Any]:
        return {"seeds": self._seeds, "count": self._count, "state": to_arrays(self._carry)}

    def restore(self, saved: dict[str, Any]) -> None:
        self._seeds, self._count, arrays = saved["seeds"], saved["count"], saved.get("state", [])
        self._is_lost = [*map(np.shape, arrays)] != [*map(np.shape, to_arrays(self._carry))]
        if not self._is_lost:
            pairs = zip(arrays, to_arrays(self._carry), strict=True)
            self._carry = from_arrays(self._carry, (a.astype(like.dtype) for a, like in pairs))

    def restored(self) -> list[Restored]:
        return [Restored.NO if self._is_lost else Restored.EXACTLY] * len(self._seeds)

    def close(self) -> None:
        """Pure functions hold nothing open."""

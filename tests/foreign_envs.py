"""The counting env, as subclasses of other packages' own base classes."""

import jax
import jax.numpy as jnp


def gymnax_counting(terminate_at=0, truncate_at=0):
    from flax import struct
    from gymnax.environments import environment, spaces

    @struct.dataclass
    class State(environment.EnvState):
        tag: jax.Array

    class Counting(environment.Environment):
        def reset_env(self, key, params):
            tag = jax.random.uniform(key)
            return jnp.array([tag, 0]), State(0, tag)

        def step_env(self, key, state, action, params):
            age = state.time + 1
            obs = jnp.array([state.tag, age])
            return obs, State(age, state.tag), age, age == terminate_at, {"age": age}

        def observation_space(self, params):
            return spaces.Box(0, 100, (2,))

        def action_space(self, params=None):
            return spaces.Discrete(2)

    return Counting(), environment.EnvParams(truncate_at or 100)


def brax_counting(terminate_at=0, truncate_at=0):
    from brax.envs import Env, State

    from surefoot.envs.adapters.brax import BraxEnv

    class Counting(Env):
        observation_size, action_size, backend = 2, 1, "none"

        def reset(self, rng):
            obs = jnp.array([jax.random.uniform(rng), 0])
            return State(None, obs, 0.0, 0.0, {"age": 0.0})

        def step(self, state, action):
            age = state.obs[1] + 1
            state.metrics.update(age=age)  # in place, as Brax's own envs do
            done = jnp.float32(age == terminate_at)
            return state.replace(obs=state.obs.at[1].set(age), reward=age, done=done)

    return BraxEnv(Counting(), truncate_at) if truncate_at else Counting()

"""Small envs whose right answers are known."""

from dataclasses import replace

import gymnasium as gym
import jax
import jax.numpy as jnp
import numpy as np
from gymnasium.spaces import Box, Discrete

from surefoot import Policy
from surefoot.envs.actions import Actions
from surefoot.envs.observations import Observations
from surefoot.envs.spaces import action_space_from, observation_space_from

UNBOUNDED = Box(-np.inf, np.inf, (2,))


class Counting(gym.Env):
    """Observes (a random tag of the episode, its step), and pays the step's number."""

    observation_space = UNBOUNDED
    action_space = Discrete(2)

    def __init__(self, terminate_at=0, truncate_at=0):
        self.terminate_at, self.truncate_at = terminate_at, truncate_at
        self.obs = np.zeros(2, np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.obs[:] = self.np_random.random(), 0  # one buffer, rewritten, as some simulators do
        return self.obs, {}

    def step(self, action):
        self.obs[1] += 1
        age = int(self.obs[1])
        return self.obs, age, age == self.terminate_at, age == self.truncate_at, {"age": age}


class JaxCounting:
    observation_space = UNBOUNDED
    action_space = Discrete(2)

    def __init__(self, terminate_at=0, truncate_at=0):
        self.terminate_at, self.truncate_at = terminate_at, truncate_at

    def reset(self, key):
        tag = jax.random.uniform(key)
        return jnp.array([tag, 0]), (tag, 0)

    def step(self, key, state, action):
        tag, age = state[0], state[1] + 1.0
        flags = age == self.terminate_at, age == self.truncate_at
        return jnp.array([tag, age]), (tag, age), age, *flags, {"age": age}


class Echo(Counting):
    """Pays the action that it gets."""

    action_space = Box(-np.inf, np.inf, (1,))

    def step(self, action):
        return self.obs, action[0], False, False, {}


class JaxEcho(JaxCounting):
    action_space = Echo.action_space

    def step(self, key, state, action):
        return jnp.zeros(2), jax.tree.map(jnp.asarray, state), action[0], False, False, {}


class Constant(gym.Env):
    """Pays 1 for ever, and checks every action against its space."""

    def __init__(self, observation_space=None, action_space=None, reward=1.0):
        self.observation_space = observation_space or Box(0, 1, (1,))
        self.action_space = action_space or Discrete(2)
        self.reward = reward
        self.observation_space.seed(0)
        self.obs = self.observation_space.sample()

    def reset(self, *, seed=None, options=None):
        return self.obs, {}

    def step(self, action):
        assert self.action_space.contains(action), repr(action)
        assert all(np.isfinite(part).all() for part in jax.tree.leaves(action))
        return self.obs, self.reward, False, False, {}


class JaxConstant:
    observation_space = Box(0, 1, (1,))
    action_space = Discrete(2)
    max_episode_steps = 5

    def reset(self, key):
        return jnp.ones(1), ()

    def step(self, key, state, action):
        return jnp.ones(1), (), 1.0, False, False, {}


class Identity(gym.Env):
    """Pays for repeating the observation, which is new at every step."""

    def __init__(self, space):
        self.observation_space = self.action_space = space

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self._draw(), {}

    def step(self, action):
        miss = np.abs(action - self.obs).sum()
        reward = float(miss == 0) if isinstance(self.action_space, Discrete) else 1 - float(miss)
        return self._draw(), reward, False, False, {}

    def _draw(self):
        space = self.observation_space
        if isinstance(space, Discrete):
            self.obs = space.start + self.np_random.integers(space.n)
        else:
            self.obs = self.np_random.uniform(space.low, space.high).astype(space.dtype)
        return self.obs


def identity(space):
    return gym.wrappers.TimeLimit(Identity(space), 10)


class JaxIdentity:
    max_episode_steps = 10

    def __init__(self, space):
        self.observation_space = self.action_space = space
        self.discrete = isinstance(space, Discrete)

    def reset(self, key):
        space = self.observation_space
        if self.discrete:
            obs = space.start + jax.random.randint(key, (), 0, space.n)
        else:
            obs = jax.random.uniform(key, space.shape, minval=space.low, maxval=space.high)
        return obs, obs

    def step(self, key, state, action):
        miss = jnp.abs(action - state).sum()
        return *self.reset(key), miss == 0 if self.discrete else 1 - miss, False, False, {}


class Faulty(gym.Wrapper):
    """At one step of its life, calls `fault` on what the env returned."""

    def __init__(self, env, step, fault):
        super().__init__(env)
        self.steps_left, self.fault = step, fault

    def step(self, action):
        self.steps_left -= 1
        result = self.env.step(action)
        return self.fault(*result) if self.steps_left == 0 else result


def constant_with_limit():
    return gym.wrappers.TimeLimit(Constant(), 5)


def new_policy(observation_space, action_space, hidden=(), memory=False, **options):
    seen = Observations(observation_space_from(observation_space))
    acted = Actions(action_space_from(action_space))
    policy = Policy.create(
        seen, acted, hidden, np.random.default_rng(0), lstm_size=64 * memory, **options
    )
    return jax.device_put(policy)


def observing(policy, *batches):
    """The policy after its normalizer has seen these batches of observations."""
    for batch in batches:
        raw, _ = policy.observations.checked(batch)
        policy = replace(policy, normalizer=policy.normalizer.update(policy.observations, raw))
    return policy


def jittered(tree, seed=0):
    rng = np.random.default_rng(seed)
    return jax.tree.map(lambda leaf: leaf + 0.3 * np.float32(rng.normal(size=leaf.shape)), tree)


def same_weights(left, right):
    pairs = zip(jax.tree.leaves(left), jax.tree.leaves(right), strict=True)
    return all(np.array_equal(*pair) for pair in pairs)


def close_weights(left, right):
    pairs = zip(jax.tree.leaves(left), jax.tree.leaves(right), strict=True)
    numbers = (pair for pair in pairs if pair[0].dtype != np.uint32)  # and not a normalizer's bits
    return all(np.allclose(*pair, rtol=1e-3, atol=1e-4) for pair in numbers)

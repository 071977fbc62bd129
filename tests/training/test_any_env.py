"""Users' kinds of spaces, masks, memory, networks and simulators, from training to loading."""

from functools import partial

import equinox as eqx
import gymnasium as gym
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from hypothesis import example, given, settings
from hypothesis import strategies as st

import surefoot
from tests.spaces import ACTION_SPACES, OBSERVATION_SPACES, Sampling, same_values
from tests.toy_envs import Constant, Counting, Faulty, JaxIdentity, constant_with_limit, identity

SMALL = {"num_envs": 2, "rollout_steps": 16, "eval_episodes": 0}
EVERYTHING_SEEN = Dict(
    image=Box(0, 255, (16, 16, 3), np.uint8),
    rest=Tuple([Discrete(3, start=-1), MultiDiscrete([[2, 3], [4, 2]]), MultiBinary((2, 2))]),
    action_mask=Box(1, 1, (7,), np.int8),
)
EVERYTHING_DONE = Dict(pick=Discrete(3), rest=Tuple([Box(0, np.inf, (2, 3)), MultiBinary(2)]))


def trains_and_loads(seen, acted, folder, **options):
    env = partial(Sampling, seen, acted)
    run = surefoot.train(env, steps=96, out=folder, **SMALL | {"eval_episodes": 2} | options)
    first = run.metrics[options.get("algo") == "nac"]  # its critic is blank in the very first
    assert not first["skipped"] or first["entropy"] == 0
    obs = seen.sample()
    action, state = surefoot.load(folder).step(obs)
    assert acted.contains(action)
    assert same_values((action, state), run.policy.step(obs))
    assert np.isfinite(run.value(obs))


@settings(max_examples=4)
@given(OBSERVATION_SPACES, ACTION_SPACES, st.sampled_from(["auto", "ppo"]))
@example(EVERYTHING_SEEN, EVERYTHING_DONE, "auto")
def test_composed_spaces_train_with_every_action_inside(tmp_path_factory, seen, acted, algo):
    trains_and_loads(seen, acted, tmp_path_factory.mktemp("run"), algo=algo)


@pytest.mark.parametrize("algo", ["nac", "ppo", "trpo", "a2c", "reinforce"])
def test_every_algorithm_takes_everything_at_once(algo, tmp_path):
    trains_and_loads(EVERYTHING_SEEN, EVERYTHING_DONE, tmp_path, algo=algo, memory=True)


class Matching(gym.Env):
    """Pays for each part of a mixed action that repeats the observation."""

    observation_space = action_space = Dict(a=MultiDiscrete([2, 3]), b=Box(-1, 1, (1,)))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        draw = self.np_random
        self.obs = {"a": draw.integers([2, 3]), "b": draw.uniform(-1, 1, 1)}
        return self.obs, {}

    def step(self, action):
        reward = (action["a"] == self.obs["a"]).sum() - abs(action["b"] - self.obs["b"])
        return self.obs, reward, True, False, {}


def test_a_mixed_action_is_learned():
    assert surefoot.train(Matching, steps=16_000).evaluation.mean > 1.85


class BrightSide(gym.Env):
    observation_space, action_space = Box(0, 255, (16, 16), np.uint8), Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.side, row, column = self.np_random.integers([2, 12, 4])
        self.obs = np.zeros((16, 16), np.uint8)
        self.obs[row : row + 4, 8 * self.side + column :][:, :4] = 255
        return self.obs, {}

    def step(self, action):
        return self.obs, action == self.side, True, False, {}


def test_an_image_is_learned():
    assert surefoot.train(BrightSide, steps=5000).evaluation.mean == 1


class Forbidding(gym.Env):
    """Higher actions pay more, and a new two of the four are legal at each step."""

    action_space = Discrete(4)

    def __init__(self, way):
        self.way = way
        self.observation_space = (
            Dict(action_mask=MultiBinary(4)) if way == "obs" else Box(0, 1, (1,))
        )
        if way == "method":
            self.action_masks = lambda: self.legal.astype(bool).tolist()

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.age = 0
        return self._shown()

    def step(self, action):
        assert self.legal[action] or self.age == 5
        reward, self.age = action == self.legal.nonzero()[0].max(initial=0), self.age + 1
        obs, info = self._shown()
        return obs, reward, self.age >= 5, False, info

    def _shown(self):
        self.legal = self.np_random.permutation(np.int8([1, 1, 0, 0]) * (self.age < 5))
        obs = {"action_mask": self.legal} if self.way == "obs" else np.zeros(1, np.float32)
        return obs, {"action_mask": self.legal} if self.way == "info" else {}


@pytest.mark.parametrize("mode", [None, *AutoresetMode])
@pytest.mark.parametrize("way", ["info", "obs", "method"])
def test_masks_are_obeyed_however_they_come(way, mode):
    env = partial(Forbidding, way)
    env = SyncVectorEnv([env] * 4, autoreset_mode=mode) if mode else env
    run = surefoot.train(env, steps=3000, num_envs=4, rollout_steps=32)
    assert run.evaluation.mean == 5
    assert 3000 <= run.steps < 3004


def test_acting_without_the_mask_that_training_had_is_pointed_out():
    policy = surefoot.train(
        partial(Forbidding, "info"), steps=128, num_envs=4, rollout_steps=32
    ).policy
    assert policy.act([0], mask=[0, 1, 0, 0]) == 1
    with pytest.warns(UserWarning, match="Pass mask="):
        policy.act([0])


def test_a_jax_envs_mask_is_obeyed():
    class Masked(JaxIdentity):
        def action_masks(self, state):
            return jnp.arange(3) != state

    run = surefoot.train(Masked(Discrete(3)), steps=64, **SMALL)
    assert [row["reward"] for row in run.metrics] == [0, 0]


def test_a_mask_with_no_legal_action_names_the_step():
    def env():
        return Faulty(Counting(), 20, lambda *row: (*row[:4], {"action_mask": [0, 0]}))

    with pytest.raises(surefoot.EnvError, match=r"copy 0 .* no legal action before its step 21"):
        surefoot.train(env, **SMALL)


class Recall(gym.Env):
    """Shows a cue, and four steps later pays for it. Only then is there a choice."""

    observation_space, action_space = Box(-1, 1, (1,)), Discrete(3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cue, self.age = self.np_random.integers(2), 0
        return np.float32([2 * self.cue - 1]), {}

    def step(self, action):
        assert self.action_masks()[action]
        self.age += 1
        return np.zeros(1, np.float32), action == self.cue, self.age == 5, False, {}

    def action_masks(self):
        return [self.age == 4, self.age == 4, self.age < 4]


@pytest.mark.parametrize("algo", ["auto", "ppo"])
def test_memory_is_learned_together_with_masks(algo):
    run = surefoot.train(Recall, algo=algo, steps=10_000, memory=True)
    assert run.evaluation.mean == 1
    for cue in (0, 1):
        _, state = run.policy.step([2 * cue - 1], mask=[0, 0, 1])
        for _ in range(3):
            _, state = run.policy.step([0], state, mask=[0, 0, 1])
        assert run.policy.step([0], state, mask=[1, 1, 0])[0] == cue
    with pytest.warns(UserWarning, match="policy.step"):
        run.policy.act([0], mask=[1, 1, 0])


def own_network(outputs=3, width=16):
    return eqx.nn.MLP(3, outputs, width, 1, jax.nn.gelu, key=jax.random.key(0))


@pytest.mark.parametrize(("algo", "workers"), [("auto", 0), ("ppo", 1)])
def test_own_networks_learn_and_load(algo, workers, tmp_path):
    networks = {"actor": own_network(), "critic": partial(own_network, "scalar")}
    env = partial(identity, Discrete(3))
    run = surefoot.train(
        env, algo=algo, steps=8000, gamma=0.5, workers=workers, out=tmp_path, **networks
    )
    assert run.value(0) == pytest.approx(2, rel=0.15)
    assert surefoot.load(tmp_path, actor=own_network).act([0, 1, 2]).tolist() == [0, 1, 2]
    for wrong, message in [(None, "give it again"), (own_network(width=8), "other shapes")]:
        with pytest.raises(surefoot.SettingError, match=message):
            surefoot.load(tmp_path, actor=wrong)


@pytest.mark.parametrize(
    ("env", "options", "message"),
    [
        (Constant, {}, r"shape \(1,\), and give 2"),
        (partial(Constant, Discrete(3)), {}, "but it gives 3"),
        (Constant, {"memory": True}, "built-in actor"),
        (Constant, {"actor": lambda obs: obs}, "must be an Equinox module"),
    ],
)
def test_an_own_network_that_does_not_fit_is_explained(env, options, message):
    with pytest.raises(surefoot.SettingError, match=message):
        surefoot.train(env, **{"actor": own_network()} | options)


@pytest.mark.parametrize("mode", AutoresetMode)
def test_a_vector_envs_time_limit_is_not_an_ending_and_its_resets_are_not_steps(mode):
    env = SyncVectorEnv([constant_with_limit] * 8, autoreset_mode=mode)
    run = surefoot.train(env, steps=10_000, gamma=0.9)
    assert run.value(np.ones(1)) == pytest.approx(10, rel=0.01)
    assert {row["reward"] for row in run.metrics} - {None} == {1}
    assert run.metrics[-1]["episodes"] in range(1992, 2001)


@pytest.mark.usefixtures("foreign_jax_code")
@pytest.mark.parametrize(
    ("env", "options"),
    [
        ("ALE/Pong-v5", {"env_kwargs": {"max_num_frames_per_episode": 200}, "algo": "a2c"}),
        ("brax/inverted_pendulum", {"env_kwargs": {"backend": "spring"}}),
        ("envpool/CartPole-v1", {}),
    ],
    ids=["atari", "brax", "envpool"],
)
def test_real_simulators_run_from_end_to_end(env, options, tmp_path):
    run = surefoot.train(env, steps=64, out=tmp_path, **SMALL | {"eval_episodes": 2} | options)
    kwargs = options.get("env_kwargs")
    again = surefoot.evaluate(surefoot.load(tmp_path), env, episodes=2, env_kwargs=kwargs)
    assert again == run.evaluation
    assert again.mean_length > 1

from dataclasses import replace
from functools import partial

import gymnasium as gym
import numpy as np
import onnxruntime
import pytest
from gymnasium.spaces import Box, Dict, Discrete, Sequence, Text
from gymnasium.vector import SyncVectorEnv

import surefoot
from tests.spaces import Sampling, same_values
from tests.toy_envs import jittered, new_policy, observing
from tests.training.test_any_env import SMALL, trains_and_loads

JOB = Dict(size=Box(0, 9, (2,)), kind=Discrete(3, start=1))
JOBS = Dict(jobs=Sequence(JOB), time=Box(0, 1, (1,)))
ACTION = Box(-1, 1, (2,))


def jobs(count):
    JOBS.seed(count)
    return JOBS.sample() | {"jobs": tuple(JOB.sample() for _ in range(count))}


@pytest.fixture(scope="module")
def policy():
    seen = {key: [jobs(30)[key], jobs(20)[key]] for key in JOBS}
    policy = observing(new_policy(JOBS, ACTION, (8,)), seen)
    return replace(policy, actor=jittered(policy.actor))


def test_order_and_padding_change_nothing_but_the_items_do(policy):
    obs = jobs(9)
    action = policy.act(obs)
    assert policy.act(obs | {"jobs": obs["jobs"][::-1]}) == pytest.approx(action, abs=1e-5)
    assert policy.act(obs | {"jobs": obs["jobs"][1:]}) != pytest.approx(action, abs=1e-3)
    rows, time = policy.observations.checked(obs)[0]
    rows[9:, 1:] = 1e6
    assert np.tanh(policy.actor(policy.features((rows, time))).mean) == pytest.approx(action, 1e-4)


def test_a_batch_may_hold_sequences_of_any_lengths(policy):
    each = [jobs(0), jobs(1), jobs(4)]
    batch = {key: [obs[key] for obs in each] for key in JOBS}
    assert policy.act(batch) == pytest.approx(np.array([policy.act(obs) for obs in each]), 1e-4)


@pytest.mark.usefixtures("foreign_jax_code")
def test_onnx_takes_any_length_and_ignores_what_lies_past_the_count(policy, tmp_path):
    names = surefoot.export(policy, tmp_path / "p.onnx")["inputs"]
    assert names == ["obs.jobs.kind", "obs.jobs.size", "obs.jobs/count", "obs.time"]
    session = onnxruntime.InferenceSession(tmp_path / "p.onnx")
    for length, count in [(7, 3), (2, 2), (1, 0)]:
        obs = jobs(length)
        kinds, sizes = ([job[key] for job in obs["jobs"]] for key in ("kind", "size"))
        given = np.int32([kinds]), np.float32([sizes]), np.int32([count]), obs["time"][None]
        (action,) = session.run(None, dict(zip(names, given, strict=True)))
        assert action[0] == pytest.approx(policy.act(obs | {"jobs": obs["jobs"][:count]}), abs=1e-4)


@pytest.mark.parametrize(
    ("seen", "algo"), [(JOBS, "nac"), (Sequence(Discrete(3), stack=True), "kfac")], ids=str
)
def test_they_train_and_load(seen, algo, tmp_path):
    trains_and_loads(seen, ACTION, tmp_path, algo=algo)


@pytest.mark.parametrize("stack", [False, True])
def test_a_function_gets_what_the_env_gave(stack):
    space, given, seen = Sequence(JOB, stack=stack), [], []

    def shown():
        env = Sampling(space, Discrete(2))
        return gym.wrappers.TransformObservation(env, lambda obs: given.append(obs) or obs, space)

    surefoot.evaluate(lambda obs: seen.append(obs) or 0, shown, episodes=1)
    assert same_values(seen, given[: len(seen)])
    assert all(map(space.contains, seen))


def test_a_vector_env_gives_one_sequence_for_each_copy(policy):
    single = partial(Sampling, JOBS, ACTION)
    rows = [surefoot.rollout(policy, env) for env in (single, SyncVectorEnv([single]))]
    assert same_values(*rows)


class Largest(gym.Env):
    """Pays for naming the largest of up to eight numbers."""

    observation_space, action_space = Sequence(Box(-1, 1, ()), stack=True), Box(-1, 1, ())

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.obs = np.float32(self.np_random.uniform(-1, 1, self.np_random.integers(1, 9)))
        return self.obs, {}

    def step(self, action):
        return self.obs, -abs(action - self.obs.max()), True, False, {}


def test_a_property_of_the_set_is_learned():
    run = surefoot.train(Largest, algo="kfac", steps=12_000, max_sequence_length=8)
    assert run.evaluation.mean > -0.05  # the best constant earns −0.3


def test_what_cannot_be_read_is_refused():
    with pytest.raises(surefoot.SpaceError, match=r"limit is 2\. .*max_sequence_length"):
        surefoot.train(Largest, max_sequence_length=2, **SMALL)
    with pytest.raises(surefoot.SettingError, match="max_sequence_length would have no effect"):
        surefoot.train("CartPole-v1", max_sequence_length=2)
    for item, name in [(Text(3), "Text"), (Sequence(JOB), "Sequence")]:
        with pytest.raises(surefoot.SpaceError, match=f"item is {name}"):
            surefoot.train(Sampling(Sequence(item), ACTION))
    with pytest.raises(surefoot.SpaceError, match="not a member"):
        new_policy(JOBS, ACTION).act(jobs(0) | {"jobs": ({"size": [1, 2], "kind": 0},)})

"""One conformance suite: every source gives the same record of an env whose course is known."""

from contextlib import closing
from dataclasses import replace
from functools import partial

import gymnasium as gym
import jax
import numpy as np
import pytest
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv

from surefoot import Policy
from surefoot._runtime.runtime import Runtime
from surefoot.algorithms.batch import Transitions
from surefoot.collectors.collector import Noise, RolloutSpec, action_noise
from surefoot.envs.loading import open_env
from tests.foreign_envs import brax_counting, gymnax_counting
from tests.toy_envs import Counting, Echo, JaxCounting, JaxEcho, jittered

pytestmark = pytest.mark.usefixtures("foreign_jax_code")


def vector(mode, kind=SyncVectorEnv, **options):
    def single(**kwargs):
        # In another process, Gymnasium itself loses a final observation whose buffer is reused.
        return gym.wrappers.TransformObservation(Counting(**kwargs), np.copy, None)

    return lambda **kwargs: kind([partial(single, **kwargs)] * 2, autoreset_mode=mode, **options)


OWN_RESETS = {
    "gymnasium": Counting,
    "jax": JaxCounting,
    "gymnax": gymnax_counting,
    "brax": brax_counting,
}
VECTORS = {mode.value: vector(mode) for mode in AutoresetMode}
ASYNC = vector(AutoresetMode.SAME_STEP, AsyncVectorEnv, context="spawn")


def each_of(kinds):
    return pytest.mark.parametrize("kind", kinds.values(), ids=kinds)


def rollouts_of(
    env, *, limits=(0, 0), steps=(6,), length=6, one_episode=False, keys=("age",), **kwargs
):
    rollouts = RolloutSpec(len(limits), length, one_episode, log_info=keys)
    with (
        closing(open_env(env, kwargs)) as source,
        closing(Runtime().collector(source, rollouts)) as collector,
    ):
        spaces = source.spec.observations, source.spec.actions
        policy = Policy.create(*spaces, (), np.random.default_rng(0))
        collector.reset(np.arange(len(limits), dtype=np.uint32), np.array(limits, np.int32))
        collected = [collector.collect(policy, count) for count in steps]
    # Each of these envs observes one array.
    rows = jax.tree.map(np.asarray, collected)
    return [each._replace(obs=each.obs[0], next_obs=each.next_obs[0]) for each in rows]


def transitions_of(copy, *rollouts):
    rows = jax.tree.map(lambda *parts: np.concatenate(parts)[:, copy], *rollouts)
    return jax.tree.map(lambda column: column[rows.valid], rows)


@pytest.mark.parametrize(
    ("kind", "terminate_at", "truncate_at"),
    [
        pytest.param(kind, *ending, id=f"{name}-{ending}")
        for name, kind in (OWN_RESETS | VECTORS).items()
        for ending in [(3, 0), (0, 3), (3, 3), (1, 0)]
    ]
    + [pytest.param(ASYNC, 0, 3, id="async")],
)
def test_endings_keep_the_final_observation(kind, terminate_at, truncate_at):
    rollouts = rollouts_of(kind, steps=(6, 6), terminate_at=terminate_at, truncate_at=truncate_at)
    rows, length = transitions_of(0, *rollouts), max(terminate_at, truncate_at)
    assert len(rows.valid) == (12 * length // (length + 1) if kind is VECTORS["NextStep"] else 12)
    ages = np.arange(len(rows.valid)) % length + 1
    np.testing.assert_array_equal(rows.obs[:, 1], ages - 1)
    np.testing.assert_array_equal(rows.next_obs[:, 1], ages)
    np.testing.assert_array_equal(rows.next_obs[:, 0], rows.obs[:, 0])
    np.testing.assert_array_equal(rows.reward, ages)
    np.testing.assert_array_equal(rows.info["age"], ages)
    np.testing.assert_array_equal(rows.terminated, ages == terminate_at)
    np.testing.assert_array_equal(rows.truncated, ages == truncate_at)
    assert not rows.abandoned.any()
    # Every start state is new.
    tags = np.concatenate([rows.obs[:, 0], transitions_of(1, *rollouts).obs[:, 0]])
    assert len(np.unique(tags)) == 2 * len(ages) // length


@each_of(OWN_RESETS)
def test_a_limit_abandons_only_the_first_episode(kind):
    (rows,) = rollouts_of(kind, limits=(0, 2), terminate_at=3)
    np.testing.assert_array_equal(rows.next_obs[..., 1].T, [[1, 2, 3, 1, 2, 3], [1, 2, 1, 2, 3, 1]])
    assert np.argwhere(rows.abandoned).tolist() == np.argwhere(rows.truncated).tolist() == [[1, 1]]


@each_of(OWN_RESETS | VECTORS)
def test_a_short_rollout_is_padded_and_the_next_goes_on(kind):
    short, after = rollouts_of(kind, steps=(2, 6), terminate_at=3)
    np.testing.assert_array_equal(short.valid[:, 0], np.arange(6) < 2)
    assert after.obs[0, 0, 1] == 2


@each_of(OWN_RESETS | VECTORS)
def test_copies_rest_after_one_episode(kind):
    (rows,) = rollouts_of(kind, limits=(0, 2), one_episode=True, terminate_at=4)
    assert rows.valid.sum(0).tolist() == [4, 2]
    assert rows.reward.sum(0).tolist() == [10, 3]
    assert rows.ended.sum(0).tolist() == [1, 1]


@each_of({"gymnasium": Counting, "jax": JaxCounting})
def test_a_copy_does_not_depend_on_the_others(kind):
    (two,), (three,) = (rollouts_of(kind, limits=(0,) * n, terminate_at=3) for n in (2, 3))
    np.testing.assert_array_equal(two.obs, three.obs[:, :2])
    np.testing.assert_array_equal(two.action, three.action[:, :2])


@pytest.mark.parametrize("mode", AutoresetMode)
def test_vector_envs_that_end_at_different_times_and_live_together(mode):
    def build(mode):
        makers = [partial(Counting, terminate_at=length) for length in (2, 5)]
        return SyncVectorEnv(makers, autoreset_mode=mode)

    env, _other = (
        build(mode),
        build(AutoresetMode.SAME_STEP if mode.value != "SameStep" else "NextStep"),
    )
    rollouts = rollouts_of(env, steps=(6, 6))
    for copy, length in enumerate((2, 5)):
        rewards = transitions_of(copy, *rollouts).reward
        np.testing.assert_array_equal(rewards, np.arange(len(rewards)) % length + 1)
    assert not env.closed


@pytest.mark.parametrize(
    ("env", "kwargs"),
    [
        ("CartPole-v1", {"max_episode_steps": 20}),
        (partial(gym.make_vec, "CartPole-v1", 2), {"max_episode_steps": 20}),
        ("envpool/CartPole-v1", {"max_episode_steps": 20}),
        ("gymnax/CartPole-v1", {"max_steps_in_episode": 20}),
    ],
    ids=["gymnasium", "native vector", "envpool", "gymnax"],
)
def test_every_cartpole_ends_where_its_physics_says(env, kwargs):
    rows = transitions_of(0, *rollouts_of(env, steps=(200,) * 2, length=200, keys=(), **kwargs))
    np.testing.assert_array_equal(
        rows.obs[1:][~rows.ended[:-1]], rows.next_obs[:-1][~rows.ended[:-1]]
    )
    lengths = np.diff(np.flatnonzero(rows.ended), prepend=-1)
    np.testing.assert_array_equal(rows.truncated[rows.ended], lengths == 20)
    fallen = np.abs(rows.next_obs[:, 2]) > np.radians(12)
    np.testing.assert_array_equal(rows.terminated[~rows.truncated], fallen[~rows.truncated])
    starts = rows.obs[1:][rows.ended[:-1]]
    assert np.abs(starts).max() <= 0.05
    assert len(np.unique(starts, axis=0)) == len(starts) > rows.truncated.sum() > 0


def test_a_policy_with_memory_has_a_probability_ratio_of_one():
    for env in (Counting, JaxCounting, VECTORS["NextStep"]):
        source = open_env(env, {"terminate_at": 4})
        spaces = source.spec.observations, source.spec.actions
        policy = Policy.create(*spaces, (), np.random.default_rng(0), lstm_size=8)
        policy = replace(policy, actor=jittered(policy.actor))
        collector = Runtime().collector(source, RolloutSpec(2, 6, memory_size=16))
        collector.reset(np.arange(2, dtype=np.uint32), np.array([0, 3], np.int32))
        rows = jax.device_put([collector.collect(policy, 6) for _ in range(2)][1])
        batch = Transitions.of(rows, policy).weighted(1)
        acted = policy.actor.step(batch.features)[0].log_prob(batch.action)
        np.testing.assert_allclose(batch.log_probs(policy.actor), acted, atol=1e-4)
        pieces = batch._replace(weight=acted).split_time(2)
        np.testing.assert_allclose(pieces.log_probs(policy.actor), pieces.weight, atol=1e-4)
        is_start = (rows.obs[0][..., 1] == 0) | ~rows.valid
        np.testing.assert_array_equal(~rows.memory.any(-1), is_start)


@pytest.mark.parametrize("kind", [Echo, JaxEcho])
def test_a_perturbation_reaches_only_some_envs_and_never_the_algorithm(kind):
    def pushed_by(push):
        source = open_env(kind)
        spaces = source.spec.observations, source.spec.actions
        collector = Runtime().collector(source, RolloutSpec(4, 32, correlated_noise=True))
        collector.reset(np.arange(4, dtype=np.uint32), np.zeros(4, np.int32))
        rows = collector.collect(
            Policy.create(*spaces, (), np.random.default_rng(0)), 32, Noise(0.5, push)
        )
        return np.asarray(rows.action[..., 0]), np.asarray(rows.reward - rows.action[..., 0])

    (calm_samples, nothing), (samples, pushes) = pushed_by(0.0), pushed_by(3.0)
    np.testing.assert_array_equal(samples, calm_samples)
    assert not nothing.any()
    assert not pushes[:, 1:].any()
    assert np.flatnonzero(np.abs(np.diff(pushes[:, 0])) > 1e-4).tolist() == [15]


@pytest.mark.parametrize("num_envs", [1, 2, 5, 8])
def test_a_quarter_of_the_steps_are_perturbed_however_few_the_envs(num_envs):
    rollout, seeds = (
        RolloutSpec(num_envs, 16, correlated_noise=True),
        np.arange(num_envs, dtype="u4"),
    )
    actions, noise = open_env(Echo).spec.actions, Noise(0.5, 6.0)
    offsets = [action_noise(actions, rollout, seeds, count, noise)[1] for count in range(4)]
    assert (np.array(offsets) != 0).mean() == 0.25

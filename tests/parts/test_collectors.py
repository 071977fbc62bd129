"""One conformance suite: every collector gives the same record of a counting env."""

from functools import partial

import numpy as np
import pytest

from surefoot.parts.collectors import Rollouts, collector_for
from surefoot.parts.collectors.contract import Roaming
from surefoot.parts.envs.sources import open_env
from surefoot.parts.policy import Policy
from tests.envs import Counting, Echo, JaxCounting, JaxEcho

pytestmark = pytest.mark.parametrize("kind", [Counting, JaxCounting])


def rollouts_of(kind, *, limits=(0, 0), steps=(6,), one_episode=False, **env_kwargs):
    source = open_env(partial(kind, **env_kwargs))
    spaces = source.facts.observation_space, source.facts.action_space
    policy = Policy.create(*spaces, (), np.random.default_rng(0))
    collector = collector_for(source, Rollouts(len(limits), 6, one_episode, log_info=("age",)))
    collector.reset(np.arange(len(limits), dtype=np.uint32), np.array(limits, np.int32))
    return [collector.collect(policy, count) for count in steps]


@pytest.mark.parametrize(("terminate_at", "truncate_at"), [(3, 0), (0, 3), (3, 3), (1, 0)], ids=str)
def test_endings_keep_the_final_observation(kind, terminate_at, truncate_at):
    first, second = rollouts_of(
        kind, steps=(6, 6), terminate_at=terminate_at, truncate_at=truncate_at
    )
    length = max(terminate_at, truncate_at)
    ages = np.arange(6) % length + 1
    np.testing.assert_array_equal(first.obs[:, 0, 1], ages - 1)
    np.testing.assert_array_equal(first.next_obs[:, 0, 1], ages)
    np.testing.assert_array_equal(first.next_obs[..., 0], first.obs[..., 0])
    np.testing.assert_array_equal(first.reward[:, 0], ages)
    np.testing.assert_array_equal(first.info["age"][:, 0], ages)
    np.testing.assert_array_equal(first.terminated[:, 0], ages == terminate_at)
    np.testing.assert_array_equal(first.truncated[:, 0], ages == truncate_at)
    assert first.valid.all()
    assert not first.abandoned.any()
    # An episode ended on the last row, and every start state is new.
    assert second.obs[0, 0, 1] == 0
    tags = np.concatenate([first.obs[..., 0], second.obs[..., 0]])
    assert len(np.unique(tags)) == 2 * 12 // length


def test_a_limit_abandons_only_the_first_episode(kind):
    (rows,) = rollouts_of(kind, limits=(0, 2), terminate_at=4)
    np.testing.assert_array_equal(rows.next_obs[..., 1].T, [[1, 2, 3, 4, 1, 2], [1, 2, 1, 2, 3, 4]])
    assert np.argwhere(rows.abandoned).tolist() == np.argwhere(rows.truncated).tolist() == [[1, 1]]


def test_a_short_rollout_is_padded_and_the_next_goes_on(kind):
    short, after = rollouts_of(kind, steps=(2, 6))
    np.testing.assert_array_equal(short.valid[:, 0], np.arange(6) < 2)
    assert after.obs[0, 0, 1] == 2


def test_copies_rest_after_one_episode(kind):
    (rows,) = rollouts_of(kind, limits=(0, 2), one_episode=True, terminate_at=4)
    assert rows.valid.sum(0).tolist() == [4, 2]
    assert rows.reward.sum(0).tolist() == [10, 3]
    assert rows.ended.sum(0).tolist() == [1, 1]


def test_a_copy_does_not_depend_on_the_others(kind):
    (two,), (three,) = (rollouts_of(kind, limits=(0,) * n, terminate_at=3) for n in (2, 3))
    np.testing.assert_array_equal(two.obs, three.obs[:, :2])
    np.testing.assert_array_equal(two.action, three.action[:, :2])


def test_a_push_reaches_only_the_scouts_envs_and_never_the_learner(kind):
    def pushed_by(push):
        source = open_env({Counting: Echo, JaxCounting: JaxEcho}[kind])
        spaces = source.facts.observation_space, source.facts.action_space
        collector = collector_for(source, Rollouts(2, 32, roams=True))
        collector.reset(np.arange(2, dtype=np.uint32), np.zeros(2, np.int32))
        rows = collector.collect(
            Policy.create(*spaces, (), np.random.default_rng(0)), 32, Roaming(0.5, push)
        )
        return np.asarray(rows.action[..., 0]), np.asarray(rows.reward - rows.action[..., 0])

    (calm_samples, nothing), (samples, pushes) = pushed_by(0.0), pushed_by(3.0)
    np.testing.assert_array_equal(samples, calm_samples)
    assert not nothing.any()
    assert not pushes[:, 1].any()
    assert np.flatnonzero(np.abs(np.diff(pushes[:, 0])) > 1e-4).tolist() == [15]

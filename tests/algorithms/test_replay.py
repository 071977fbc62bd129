import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from surefoot.algorithms import Replay, Trajectory
from surefoot.algorithms.replay import ReplayBuffer

ENVS, ROW_BYTES = 2, 2 * (4 * 4 + 4)


def rollout(first, length, padding=0):
    """Each reward is its row's number, and each action its env's."""
    time, env = np.indices((length + padding, ENVS), np.float32)
    flags = [np.zeros(time.shape, bool)] * 3
    obs = (time[..., None],)
    return Trajectory(obs, env[..., None], first + time, obs, *flags, time < length, {})


def filled(replay, lengths):
    buffer = ReplayBuffer(replay, rollout(0, 8))
    for first, length in zip(np.cumsum([0, *lengths]), lengths, strict=False):
        buffer.add(rollout(np.float32(first), length, 8 - length))
    return buffer


@given(st.lists(st.integers(1, 8), min_size=1, max_size=40), st.sampled_from([0.0, 0.5, 1.0]))
def test_segments_are_stretches_of_one_env_however_the_ring_has_wrapped(lengths, window):
    replay = Replay(64, 5, window=window, max_bytes=48 * ROW_BYTES)
    buffer, total = filled(replay, lengths), sum(lengths)
    drawn = buffer.sample(np.random.default_rng(0))
    assert drawn.valid.sum() == 64 * min(total, 5)
    expected = drawn.reward[0] + np.arange(5)[:, None]
    assert (drawn.reward == expected)[drawn.valid].all()
    assert (drawn.action[..., 0] == drawn.action[0, :, 0])[drawn.valid].all()
    assert drawn.reward[0].min() >= total - min(48, max(np.ceil(window * total), 5))

    restored = ReplayBuffer(replay, rollout(0, 8))
    restored.restore(buffer.snapshot())
    for each in (buffer, restored):
        each.add(rollout(np.float32(total), 8))
    first, second = (each.sample(np.random.default_rng(1)) for each in (buffer, restored))
    np.testing.assert_array_equal(first.reward, second.reward)


@pytest.mark.parametrize(("recency", "mean"), [(0, 1 / 2), (3, 4 / 5)])
def test_a_steps_chance_is_a_power_of_its_place(recency, mean):
    drawn = filled(Replay(20_000, recency=recency), [8] * 125).sample(np.random.default_rng(0))
    assert drawn.reward.mean() / 1000 == pytest.approx(mean, abs=0.01)


def test_a_cleared_buffer_gives_only_later_steps():
    buffer = filled(Replay(100, 2, max_bytes=48 * ROW_BYTES), [8, 5])
    buffer.clear()
    buffer.add(rollout(np.float32(100), 3))
    assert set(buffer.sample(np.random.default_rng(0)).reward.ravel()) == {100, 101, 102}

"""Sampled gradients, variances and curvatures against a finite MDP's exact ones."""

from functools import cache

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from surefoot._runtime.runtime import Runtime
from surefoot.algorithms import GAE, MonteCarlo, Progress, Transitions, discounted_sum
from surefoot.algorithms.critic_bias import CriticCheck, CriticStats
from surefoot.algorithms.gae import next_values
from surefoot.algorithms.gradient_stats import curvature, signal_and_noise
from surefoot.algorithms.parts import StepContext
from surefoot.algorithms.q_gradient import ActionSlopes
from surefoot.collectors.collector import RolloutSpec
from surefoot.envs.loading import open_env
from surefoot.envs.observations import Features
from surefoot.math import trees
from surefoot.policies.policy import Policy
from surefoot.tabular import MDP, random_mdp, short_corridor

EPISODES = 20_000


class Sample:
    """Many whole episodes of one softmax table."""

    def __init__(self, mdp, logits, length=None):
        self.mdp, self.logits = mdp, np.float32(logits)
        source = open_env(mdp)
        spaces = source.spec.observations, source.spec.actions
        blank = Policy.create(*spaces, (), np.random.default_rng(0))
        self.policy = eqx.tree_at(
            lambda it: it.actor.network.layers[0].weight, blank, jnp.array(self.logits)
        )
        length = length or source.spec.time_limit
        collector = Runtime().collector(source, RolloutSpec(EPISODES, length, one_episode=True))
        collector.reset(np.arange(EPISODES, dtype=np.uint32), np.full(EPISODES, length, np.int32))
        self.steps = Transitions.of(collector.collect(self.policy, length), self.policy)

    def gradients(
        self, critic=None, group=1, estimator=None, *, discounted=True, leave_one_out=False
    ):
        """One estimate for each `group` of episodes."""
        estimator = estimator or MonteCarlo(self.mdp.gamma, discounted, leave_one_out)

        def gradient(steps):
            batch = estimator.estimate(critic, steps).batch
            summed = jax.grad(lambda actor: (batch.weight * batch.log_probs(actor)).sum())
            return summed(self.policy.actor).network.layers[0].weight

        groups = jax.tree.map(
            lambda leaf: leaf.reshape(len(leaf), -1, group, *leaf.shape[2:]), self.steps
        )
        return np.asarray(jax.jit(jax.vmap(gradient, in_axes=1))(groups), np.float64)


@cache
def random_sample(seed):
    rng = np.random.default_rng(seed)
    mdp = random_mdp(4, 3, gamma=0.7, seed=seed)
    if seed:  # with an ending, shared logits and rewards that depend on the outcome
        chances, rewards = rng.dirichlet(np.ones(4), (4, 3)), 1 + rng.normal(size=(4, 3, 4))
        mdp = MDP(chances, rewards, 0.7, [0.5, 0.5, 0, 0], terminal=[3], observation=[0, 1, 1, 0])
    return Sample(mdp, rng.normal(size=mdp.logits_shape))


def as_critic(table):
    return lambda features: jnp.array(table)[features.vector]


def assert_mean(samples, expected):
    error = samples.std(0) / np.sqrt(len(samples))
    np.testing.assert_array_less(np.abs(samples.mean(0) - expected), 4 * error + 1e-6)


@pytest.mark.parametrize("seed", [0, 1])
def test_a_baseline_changes_the_variance_but_not_the_mean(seed):
    sample = random_sample(seed)
    mdp, logits = sample.mdp, sample.logits
    table = mdp.values(logits)[: len(logits)]
    variances = []
    for critic, baseline in [
        (None, None),
        (as_critic(table), table[mdp.dynamics.observation]),
    ]:
        gradients = sample.gradients(critic)
        assert_mean(gradients, mdp.gradient(logits))
        variances.append(float(signal_and_noise(gradients)[1]))
        assert variances[-1] == pytest.approx(mdp.gradient_variance(logits, baseline), rel=0.05)
    assert variances[1] < 0.7 * variances[0]


@pytest.mark.parametrize("seed", [0, 1])
def test_leave_one_out_is_unbiased_even_for_two_episodes(seed):
    sample = random_sample(seed)
    gradients = sample.gradients(group=2, leave_one_out=True)
    assert_mean(gradients, sample.mdp.gradient(sample.logits))


def test_a_mean_over_the_same_episodes_would_shrink_the_gradient():
    bandit = MDP(np.ones((1, 2, 1)), [[0, 1]], 0, [1])
    sample, exact = Sample(bandit, [[0, 0]]), bandit.gradient([[0, 0]])
    assert_mean(sample.gradients(group=4, leave_one_out=True), exact)
    # GAE centres its batch, which costs a share of 1/rows.
    assert_mean(sample.gradients(as_critic([0.0]), 4, GAE(0, 1)), (1 - 1 / 4) * exact)


@pytest.mark.parametrize(("gae_lambda", "is_true"), [(0, True), (0.8, True), (1, False)])
def test_gaes_weights_give_the_exact_gradient(gae_lambda, is_true):
    """With the true values at any λ, and with wrong ones at λ = 1. Episodes end by themselves."""
    rng = np.random.default_rng(2)
    chances = rng.dirichlet([1, 1, 1, 3], (4, 2))
    mdp = MDP(chances, rng.normal(size=(4, 2)), 1, [0.5, 0.5, 0, 0], terminal=[3])
    sample = Sample(mdp, rng.normal(size=mdp.logits_shape), length=60)
    critic = as_critic(mdp.values(sample.logits) if is_true else rng.normal(size=4))
    gradients = sample.gradients(critic, 500, GAE(1, gae_lambda))
    assert_mean(gradients, mdp.gradient(sample.logits))
    assert gradients.std(0).max() < 0.3 * np.abs(mdp.gradient(sample.logits)).max()


def as_q(table):
    """A critic of one member."""
    return lambda features, action: (
        jnp.array(table)[features.vector] * action.options[..., 0, :]
    ).sum(-1)[None]


@cache
def ending_sample():
    """Undiscounted, so that every step counts alike, as it does in GAE and in a replay."""
    rng = np.random.default_rng(3)
    mdp = MDP(
        rng.dirichlet([1, 1, 1, 3], (4, 2)),
        rng.normal(size=(4, 2)),
        1,
        [0.5, 0.5, 0, 0],
        terminal=[3],
    )
    return Sample(mdp, rng.normal(size=mdp.logits_shape), length=60)


def gradients_through(q, sample):
    """Σ_t γ^t Σ_a ∇π(a | s_t) Q(s_t, a), for each episode."""
    actor = sample.policy.actor

    def gradient(steps):
        slopes = ActionSlopes.of(
            lambda action: q(steps.features, action)[0],
            actor.actions,
            actor(steps.features),
            jax.random.key(0),
        )
        weight = steps.valid * sample.mdp.gamma ** jnp.arange(len(steps.valid))
        summed = jax.grad(lambda at: weight @ slopes.surrogate(at.actions, at(steps.features)))
        return summed(actor).network.layers[0].weight

    return np.asarray(jax.jit(jax.vmap(gradient, in_axes=1))(sample.steps), np.float64)


@pytest.mark.parametrize("is_discounted", [True, False])
def test_the_gradient_through_the_true_q_is_exact_and_has_the_least_variance(is_discounted):
    sample = random_sample(0) if is_discounted else ending_sample()
    mdp, logits = sample.mdp, sample.logits
    gradients = gradients_through(as_q(mdp.action_values(logits)), sample)
    assert_mean(gradients, mdp.gradient(logits))
    variance = gradients.var(0).sum()
    assert variance < 0.5 * mdp.gradient_variance(logits, mdp.values(logits))
    for gae_lambda in () if is_discounted else (0, 0.8):
        of_100 = sample.gradients(as_critic(mdp.values(logits)), 100, GAE(1, gae_lambda))
        assert variance < 0.7 * 100 * of_100.var(0).sum()


@pytest.mark.parametrize("error", [0, 1])
def test_a_critics_measured_bias_is_the_exact_one(error):
    sample, key = ending_sample(), jax.random.key(0)
    mdp, actor = sample.mdp, sample.policy.actor
    solution, wrong_by = (
        mdp.solve(sample.logits),
        error * np.array([[1, -1], [0, 2], [3, 1], [0, 0]]),
    )
    centred = wrong_by - (solution.policy * wrong_by).sum(1, keepdims=True)
    bias = solution.occupancy[:, None] * solution.policy * centred
    critic, stats = as_q(solution.action_values + wrong_by), CriticStats()

    @jax.jit
    def measure(steps):
        fresh, state = (
            CriticCheck.of(critic, actor, steps, 1.0, key),
            stats.init(actor, steps.valid.shape),
        )
        return stats.measure(
            state, actor, critic, fresh, StepContext(Progress(0, 1, 1), key, actor)
        )[1]

    found = measure(sample.steps)
    assert found["critic_bias"] == pytest.approx((bias**2).sum(), rel=0.05, abs=1e-4)
    assert found["grad_norm_sq"] == pytest.approx(((solution.gradient + bias) ** 2).sum(), rel=0.05)


def test_explained_variance_scores_the_critic_against_real_rewards():
    rng = np.random.default_rng(0)
    reward, never = np.float32(rng.normal(size=(64, 200))), np.zeros((64, 200), bool)
    last = never | (np.arange(64) % 8 == 7)[:, None]
    true = discounted_sum(reward, last, 0.99)

    def score(value, ended, reward=reward):
        features = Features(jnp.asarray(value)), Features(jnp.roll(value, -1, axis=0))
        steps = Transitions(*features, 0, reward, *jnp.array([ended, ended, ~never]), None)
        return GAE(0.99, 0.8).estimate(lambda seen: seen.vector, steps).explained_variance

    assert score(true, last) == pytest.approx(1, abs=1e-4)
    assert score(true / 2, last) == pytest.approx(0.75, abs=1e-4)
    assert score(np.float32(rng.normal(size=reward.shape).cumsum(0)), never) < 0.02
    assert np.isnan(score(true, never, np.ones_like(reward)))


def test_gae_is_unbiased_with_the_true_values():
    sample = random_sample(0)
    mdp, critic = sample.mdp, as_critic(sample.mdp.values(sample.logits))
    estimator = GAE(mdp.gamma, 0.5)
    targets = estimator.value_targets(critic, critic(sample.steps.features), sample.steps)[0]
    first = trees.take(sample.steps, 0)
    for state, action in np.ndindex(*mdp.logits_shape):
        chosen = (first.features.vector == state) & (first.action[:, 0] == action)
        expected = mdp.action_values(sample.logits)[state, action]
        assert_mean(np.asarray(targets)[np.asarray(chosen)], expected)


def test_successors_have_their_own_values_at_every_kind_of_cut():
    rng = np.random.default_rng(0)
    ended, valid = rng.random((2, 30, 3)) < [[[0.2]], [[0.9]]]
    state, final = rng.integers(50, size=(2, 30, 3))
    followed = ~ended & np.vstack([valid[1:], [False] * 3])
    successor = np.where(followed, np.roll(state, -1, axis=0), final)
    features = Features(jnp.array(state)), Features(jnp.array(successor))
    steps = Transitions(*features, 0, 0, *jnp.array([ended & False, ended, valid]), None)
    critic = as_critic(np.arange(50.0))
    found = next_values(critic, critic(steps.features), steps)
    np.testing.assert_array_equal(found[valid], successor[valid])


def test_dropping_the_discount_can_reverse_the_gradient():
    # Two steps; the state remembers the first action, and the second pays 3a₀ − 2a₁.
    transitions = np.eye(4)[[[1, 2], [3, 3], [3, 3], [3, 3]]]
    rewards = [[0, 0], [0, -2], [3, 1], [0, 0]]
    mdp = MDP(transitions, rewards, 0.5, np.eye(4)[0], terminal=[3], observation=[0] * 4)
    sample = Sample(mdp, [[0, 0]])
    assert mdp.gradient([[0, 0]])[0, 1] == pytest.approx(0.125)
    assert_mean(sample.gradients()[:, 0, 1], 0.125)
    assert_mean(sample.gradients(discounted=False)[:, 0, 1], -0.125)


def test_the_corridors_sampled_variance_and_curvature():
    sample = Sample(short_corridor(), [[0, 0]], length=200)
    assert sample.gradients()[:, 0, 1].var() == pytest.approx(733, rel=0.15)
    batch = MonteCarlo(1, True, False).estimate(None, sample.steps).batch
    first, second = batch.action[..., 0] - 0.5, jnp.full(batch.valid.shape, -0.25)
    each = jax.vmap(curvature, (1, 1, 1, 1, None))(batch.weight, first, second, batch.ended, 1)
    assert_mean(np.asarray(each) * EPISODES, -6)
    assert np.std(each) * EPISODES == pytest.approx(92, rel=0.4)


def test_the_squared_norm_is_unbiased_where_the_plain_one_is_not():
    gradients = 0.5 + np.random.default_rng(0).normal(size=(5000, 4, 10))
    signal, variance = jax.vmap(signal_and_noise)(gradients)
    assert_mean(np.asarray(signal), 2.5)
    assert_mean(np.asarray(variance), 10)

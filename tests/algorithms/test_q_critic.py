"""The Q critic's parts against known answers. Its gradient is in test_estimators.py."""

from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from gymnasium.spaces import Box, Discrete, MultiDiscrete, Tuple

from surefoot.algorithms import Features, Transitions, q_lambda_returns
from surefoot.algorithms.novelty import Novelty, are_rewards_rare
from surefoot.algorithms.q_critic import ActionInput, QCritic
from surefoot.algorithms.q_gradient import ActionSlopes, Temperatures
from surefoot.algorithms.q_regression import ActionValues
from surefoot.algorithms.soap import SOAPState
from surefoot.policies.distributions import MASKED, Categorical, Gaussian
from tests.toy_envs import UNBOUNDED, new_policy

KEY = jax.random.key(0)


def transitions(vector, action, reward, mask=None):
    no = jnp.zeros(reward.shape, bool)
    return Transitions(
        Features(vector, mask=mask), Features(vector), action, reward, no, no, ~no, None
    )


def random_critic(action_space):
    policy = new_policy(UNBOUNDED, action_space, (4,))
    critic = QCritic.create(policy, (8,), np.random.default_rng(0))
    rng = np.random.default_rng(1)
    members = jax.tree.map(lambda leaf: jnp.array(rng.normal(size=leaf.shape)), critic.members)
    target = jnp.array([3.0, 7.0])
    return policy, replace(critic.in_units_of(target, 0, target > 0), members=members)


@pytest.mark.parametrize(("correction", "first"), [(0, 1 + 0.5 * 8), (1, 1 + 0.5 * 9.5)])
def test_lambda_returns_by_hand(correction, first):
    # The second return is 2 + 0.5 × 8 = 6, after a state worth 10 and an action worth 7.
    reward, value, q, lambdas = jnp.array([[1, 2], [10, 8], [7, np.nan], [0.5, 0]])
    returns = q_lambda_returns(reward, jnp.full(2, 0.5), value, q, lambdas, correction)
    np.testing.assert_allclose(returns, [first, 6])


def test_the_mean_over_choices_is_exact_and_new_units_change_no_value():
    policy, critic = random_critic(Tuple([Box(-1, 1, (1,)), MultiDiscrete([2, 3])]))
    features = Features(jnp.array([0.3, -1.0]))
    chances = jnp.array([[0.4, 0.6, 0], [0.2, 0.3, 0.5]])
    by_action = sum(
        chances[0, i] * chances[1, j]
        * critic(features, ActionInput.taken(policy.actions, jnp.array([0.5, i, j])))
        for i in range(2)
        for j in range(3)
    )  # fmt: skip
    mean = ActionInput(jnp.tanh(jnp.array([0.5])), chances)
    np.testing.assert_allclose(critic(features, mean), by_action, rtol=1e-5)
    rescaled = critic.in_units_of(jnp.array([-40.0, 900]), 0, jnp.ones(2, bool))
    assert rescaled.targets.std > 10 * critic.targets.std
    np.testing.assert_allclose(rescaled(features, mean), by_action, atol=1e-3)


def test_a_successors_value_counts_only_its_legal_options():
    policy, critic = random_critic(Discrete(3))
    vector = jnp.ones((3, 1, 2))
    mask = jnp.eye(3, dtype=bool)[:, None]
    steps = transitions(vector, jnp.arange(3)[:, None, None], jnp.zeros((3, 1)), mask)
    values = ActionValues.of(critic, policy.actor, steps, KEY)
    np.testing.assert_allclose(values.following[:2], values.taken[1:], rtol=1e-5)
    assert values.valid[:, 0].tolist() == [True, True, False]


def test_the_gaussian_gradient_is_that_of_a_quadratics_mean():
    # E −(a − 2)² = −(μ − 2)² − σ².
    actions = new_policy(UNBOUNDED, Box(-np.inf, np.inf, (1,))).actions

    def distribution(mean, log_std):
        return Gaussian(jnp.full((1, 50_000, 1), mean), log_std[None])

    at = jnp.float32(0.5), jnp.log(0.7)
    q = ActionSlopes.of(
        lambda a: -((a.continuous[..., 0] - 2) ** 2), actions, distribution(*at), KEY
    )
    gradient = jax.grad(lambda at: q.surrogate(actions, distribution(*at)).mean())(at)
    np.testing.assert_allclose(gradient, [3, -2 * 0.7**2], atol=0.03)


@pytest.mark.parametrize("scale", [1e-6, 1e6])
def test_the_temperature_gives_the_wanted_share_of_the_legal_options_entropy(scale):
    actions = new_policy(UNBOUNDED, Discrete(6)).actions
    values = scale * jax.random.normal(KEY, (1, 50, 1, 6))
    logits = jnp.zeros(values.shape).at[..., 4:].set(MASKED)
    q = ActionSlopes.of(
        lambda a: (a.options * values).sum((2, 3)), actions, Categorical(logits), KEY
    )
    found = Temperatures.of(q, actions, Categorical(logits), jnp.ones((1, 50), bool), 1, 1, 0.3)
    entropy = Categorical(logits + values / found.choices).entropy().mean()
    assert entropy == pytest.approx(0.3 * np.log(4), rel=0.02)


@pytest.mark.parametrize("error", [0, 1, 3])
def test_two_critics_agreement_is_the_share_of_their_slopes_that_is_no_error(error):
    actions, shape = new_policy(UNBOUNDED, Box(-np.inf, np.inf, (2,))).actions, (1, 20_000, 2)
    true, *errors = jax.random.normal(KEY, (3, *shape))

    def critic(slopes):
        at = Gaussian(jnp.zeros(shape), jnp.zeros(2))
        return ActionSlopes.of(lambda a: (a.continuous * slopes).sum(-1), actions, at, KEY)

    first, second = (critic(true + error * each) for each in errors)
    found = first.agreement(second, jnp.ones(shape[:2], bool))
    assert found == pytest.approx(1 / (1 + error**2), abs=0.02)


def test_entropy_hardly_pushes_an_action_away_from_the_bound_that_it_keeps_to():
    actions, valid = new_policy(UNBOUNDED, Box(0, 100, (2,))).actions, jnp.ones((1, 2), bool)

    def bonus(mean):
        distribution, noise = Gaussian(mean, jnp.zeros(2)), jnp.zeros_like(mean)
        return Temperatures(1.0, 0.0).bonus(actions, distribution, noise, valid).sum()

    # The first element uses both of its bounds, and the second only one.
    push = jax.grad(bonus)(jnp.array([[[3.0, -3.0], [-3.0, -3.0]]]))[0, 1]
    np.testing.assert_allclose(push, 2 * np.tanh(3) * np.array([1, 1 / np.cosh(3)]), rtol=1e-3)


def test_an_option_that_is_never_tried_is_still_pushed_up_unless_it_is_illegal():
    actions, valid = new_policy(UNBOUNDED, Discrete(3)).actions, jnp.ones((1, 1), bool)

    def bonus(logits):
        distribution, noise = Categorical(logits[None, None, None]), jnp.zeros((1, 1, 0))
        return Temperatures(0.0, 1.0).bonus(actions, distribution, noise, valid).sum()

    np.testing.assert_allclose(jax.grad(bonus)(jnp.array([0, -30, MASKED])), [-0.1, 0.1, 0], 1e-5)


def test_soap_solves_a_badly_conditioned_regression_that_adam_does_not():
    rng = np.random.default_rng(0)
    mixing = np.linalg.qr(rng.normal(size=(8, 8))).Q
    inputs = jnp.array(rng.normal(size=(200, 8)) * np.logspace(0, -3, 8) @ mixing)
    true = jnp.array(rng.normal(size=(8, 3)))

    def error_after(rebases):
        def step(carry, rate):
            weight, state = carry
            gradient = jax.grad(lambda at: ((inputs @ (at - true)) ** 2).mean())(weight)
            state = state.observe(gradient)
            direction, state = (state.rebased() if rebases else state).direction(gradient)
            return (optax.tree.add_scale(weight, -rate, direction), state), None

        start = jnp.zeros((8, 3)), SOAPState.create(true)
        weight = jax.lax.scan(step, start, jnp.linspace(0.1, 0, 300))[0][0]
        return ((inputs @ (weight - true)) ** 2).mean()

    assert error_after(rebases=True) < error_after(rebases=False) / 30


def test_novelty_pays_for_seldom_seen_states_and_only_while_rewards_are_rare():
    policy = new_policy(UNBOUNDED, Discrete(2))
    vector = (0.3 * jax.random.normal(KEY, (16, 8, 2))).at[3, 5].set(4)
    steps = transitions(vector, jnp.zeros((16, 8, 1), int), jnp.full((16, 8), -5.0))
    blank = Novelty.create(policy.observations, np.random.default_rng(0))
    bonus = blank.add(steps, True, 0).bonus(steps, 0.5)
    assert (bonus.argmax(), bonus.std()) == (3 * 8 + 5, pytest.approx(2.5, rel=1e-3))
    assert bonus.mean() == pytest.approx(0, abs=1e-4)
    assert not blank.add(steps, False, 0).bonus(steps, 0.5).any()


def test_which_rewards_are_rare():
    actions = new_policy(UNBOUNDED, Box(-1, 1, (1,))).actions
    vector, action = jnp.split(jax.random.normal(KEY, (16, 8, 3)), [2], axis=-1)

    def is_rare(reward, has_terminated):
        steps = transitions(vector, action, jnp.broadcast_to(reward, (16, 8)))
        return bool(are_rewards_rare(steps, actions, jnp.bool(has_terminated)))

    cost = -0.1 * jnp.tanh(action[..., 0]) ** 2
    assert is_rare(0.0, False)
    assert is_rare(-1.0, True)
    assert is_rare(cost, False)
    assert not is_rare(1.0, True)
    assert not is_rare(cost + vector[..., 0], False)

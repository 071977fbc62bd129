import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from gymnasium.spaces import Box, Discrete, MultiDiscrete, Tuple
from jax.flatten_util import ravel_pytree

from surefoot.algorithms import (
    ConjugateGradient,
    KroneckerFactors,
    Progress,
    SearchLine,
    clipped_loss,
)
from surefoot.algorithms.batch import Batch
from surefoot.algorithms.critics import Critic, CriticRegression
from surefoot.algorithms.exploration import Exploration
from surefoot.algorithms.parts import StepContext
from surefoot.algorithms.ppo import PPOEpochs
from surefoot.algorithms.single_step import SingleStep
from surefoot.algorithms.step_size import FixedKL, LineSearch, MeasuredKL
from surefoot.envs.observations import Features
from surefoot.math.statistics import Moments
from tests.toy_envs import jittered, new_policy

CONTEXT = StepContext(Progress(0, 1.0, 100.0), jax.random.key(0), last_step=None)
OBSERVED, CONTINUOUS = Box(0, 1, (3,)), Box(-1, 1, (2,))
MIXED = Tuple([MultiDiscrete([2, 3]), CONTINUOUS])
FREE = Exploration(new_policy(OBSERVED, Discrete(3)).actions, entropy_coef=0, paced=False)
SHAPE = (500, 8)


def actor_and_batch(action_space, hidden=(8,)):
    actor = jittered(new_policy(OBSERVED, action_space, hidden).actor)
    vector = jnp.asarray(np.random.default_rng(1).normal(size=(*SHAPE, 3)) * [1, 3, 0.5], "float32")
    action = actor(Features(vector)).sample(actor.actions.draw_noise(jax.random.key(1), SHAPE))
    valid = jnp.ones(SHAPE, bool)
    return actor, Batch(Features(vector), action, vector[..., 0] * action[..., 0], valid, ~valid)


def gradient_of(actor, batch):
    return jax.grad(lambda at: batch.mean(batch.weight * batch.log_probs(at)))(actor)


def exact_natural_gradient(actor, batch, damping):
    flat, unflatten = ravel_pytree(actor)
    fisher = jax.jit(jax.hessian(lambda weights: batch.kl(actor, unflatten(weights))))(flat)
    gradient = ravel_pytree(gradient_of(actor, batch))[0]
    return np.linalg.solve(fisher + damping * np.eye(len(flat)), gradient)


def test_kronecker_is_the_natural_gradient_of_a_linear_gaussian():
    actor, batch = actor_and_batch(CONTINUOUS, hidden=())
    direction = KroneckerFactors(damping=0.03)
    proposed, _ = jax.jit(direction.propose)(
        direction.init(actor), actor, gradient_of(actor, batch), batch, CONTEXT
    )
    expected = exact_natural_gradient(actor, batch, 0.03)
    assert np.linalg.norm(ravel_pytree(proposed)[0] - expected) < 0.06 * np.linalg.norm(expected)


@pytest.mark.parametrize("space", [CONTINUOUS, Discrete(3), MIXED], ids=str)
def test_a_kl_budget_is_met(space):
    actor, batch = actor_and_batch(space)
    line = SearchLine(actor, gradient_of(actor, batch), batch)
    for kl in (1e-4, 0.01, 0.5):
        size = jax.jit(SearchLine.size_for)(line, kl)
        assert batch.kl(actor, line.at(size)) == pytest.approx(kl, rel=0.05)


def test_the_budget_grows_after_a_short_step_and_shrinks_after_an_overshoot():
    actor, batch = actor_and_batch(CONTINUOUS)
    uphill, rule = gradient_of(actor, batch), MeasuredKL(0.01)
    budgets = []
    for sign in (1, -1):
        context = CONTEXT._replace(last_step=optax.tree.scale(sign, uphill))
        budgets.append(
            jax.jit(rule.size)(rule.init(), SearchLine(actor, uphill, batch), context)[1]
        )
    assert budgets[0] > rule.initial_kl > budgets[1]
    held = rule.size(
        rule.init(), SearchLine(actor, uphill, batch), context._replace(exploring_kl=0.05)
    )
    assert held[1] == pytest.approx(0.05)


def test_where_no_effect_lasts_the_budget_keeps_only_to_max_kl():
    actor, batch = actor_and_batch(Discrete(3))
    uphill, rule = gradient_of(actor, batch), MeasuredKL(0.02, max_kl=0.021, max_lasting_kl=0.02)
    line, context = SearchLine(actor, uphill, batch), CONTEXT._replace(last_step=uphill)
    lasting, immediate = (
        jax.jit(rule.size)(rule.init(), line, context._replace(is_immediate=each))[1]
        for each in (False, True)
    )
    assert lasting == pytest.approx(0.02)
    assert immediate == pytest.approx(0.021)


@pytest.mark.parametrize("space", [CONTINUOUS, Discrete(3)], ids=str)
def test_conjugate_gradient_converges_to_the_natural_gradient(space):
    actor, batch = actor_and_batch(space)
    direction = ConjugateGradient(damping=0.1, iterations=60)
    proposed, _ = jax.jit(direction.propose)(None, actor, gradient_of(actor, batch), batch, CONTEXT)
    expected = exact_natural_gradient(actor, batch, 0.1)
    assert np.linalg.norm(ravel_pytree(proposed)[0] - expected) < 0.01 * np.linalg.norm(expected)


def test_the_line_search_stays_in_budget_and_refuses_to_go_downhill():
    actor, batch = actor_and_batch(CONTINUOUS)
    uphill, length = gradient_of(actor, batch), jax.jit(LineSearch(FixedKL(0.01)).size)
    line = SearchLine(actor, uphill, batch)
    assert 0.009 < batch.kl(actor, line.at(length(None, line, CONTEXT)[0])) <= 0.01
    assert length(None, SearchLine(actor, optax.tree.scale(-1, uphill), batch), CONTEXT)[0] == 0


@pytest.mark.parametrize(
    "update",
    [
        SingleStep(KroneckerFactors(), FixedKL(0.01), FREE),
        SingleStep(ConjugateGradient(), FixedKL(0.01), FREE),
        SingleStep(ConjugateGradient(), LineSearch(FixedKL(0.01)), FREE),
    ],
    ids=["kfac", "npg", "trpo"],
)
def test_zero_advantages_or_a_saturated_softmax_skip_the_step(update):
    actor, batch = actor_and_batch(Discrete(3))
    saturated = eqx.tree_at(lambda it: it.network.layers[-1].bias, actor, jnp.array([200.0, 0, 0]))
    for start, data in [
        (actor, batch._replace(weight=0 * batch.weight)),
        (saturated, batch._replace(action=0 * batch.action)),
    ]:
        moved, _, info = jax.jit(update.step)(update.init(start), start, data, CONTEXT)
        assert info["step_size"] == 0
        np.testing.assert_array_equal(ravel_pytree(moved)[0], ravel_pytree(start)[0])


@pytest.mark.parametrize(
    ("remaining", "paced", "falls"), [(1, True, False), (0.5, True, True), (1, False, True)]
)
def test_paced_exploration_keeps_the_noise_at_first(remaining, paced, falls):
    actor = new_policy(OBSERVED, CONTINUOUS).actor
    batch = actor_and_batch(CONTINUOUS)[1]
    action = actor(batch.features).sample(actor.actions.draw_noise(CONTEXT.key, batch.valid.shape))
    cost = (action**2).sum(-1)
    batch = batch._replace(action=action, weight=cost.mean() - cost)
    update = SingleStep(KroneckerFactors(), FixedKL(0.05), Exploration(actor.actions, 0, paced))
    context = CONTEXT._replace(progress=CONTEXT.progress._replace(remaining=remaining))
    moved = jax.jit(update.step)(update.init(actor), actor, batch, context)[0]
    assert (moved.log_std.mean() < actor.log_std.mean() - 1e-4) == falls


def test_at_the_old_policy_ppo_has_the_ordinary_gradient():
    actor, batch = actor_and_batch(Discrete(3))
    ppo = PPOEpochs(clipped_loss, 0.2, 0, 1, 1, None, None, 0.5)
    clipped, share = jax.grad(ppo.minibatch_loss, has_aux=True)(
        actor, batch, batch.log_probs(actor)
    )
    ordinary = gradient_of(actor, batch)
    np.testing.assert_allclose(-ravel_pytree(clipped)[0], ravel_pytree(ordinary)[0], atol=1e-5)
    assert share == 0


def test_ppo_scores_correlated_noise_as_its_old_log_probabilities_do():
    actor, batch = actor_and_batch(CONTINUOUS)
    batch = batch._replace(correlation=jnp.full(SHAPE, 0.5).at[0].set(0))
    ppo = PPOEpochs(clipped_loss, 0.2, 0, 2, 4, 1e-9, None, 0.5)
    assert jax.jit(ppo.step)(ppo.init(actor), actor, batch, CONTEXT)[2]["clip_fraction"] == 0


def test_padding_does_not_enter_kronecker_factors():
    actor, batch = actor_and_batch(CONTINUOUS, hidden=())
    valid, vector = batch.valid.at[100:].set(False), batch.features.vector
    batch = batch._replace(features=Features(vector.at[100:].set(7)), valid=valid)
    direction = KroneckerFactors()
    _, (factors,) = jax.jit(direction.propose)(direction.init(actor), actor, actor, batch, CONTEXT)
    rows = np.column_stack([vector[:100].reshape(-1, 3), np.ones(800)])
    np.testing.assert_allclose(factors.inputs, rows.T @ rows / 800, rtol=1e-3, atol=1e-4)


def test_a_std_below_its_floor_is_not_lifted_out_of_the_trust_region():
    actor, batch = actor_and_batch(CONTINUOUS)
    actor = eqx.tree_at(lambda it: it.log_std, actor, jnp.full(2, -3.0))
    update = SingleStep(KroneckerFactors(), FixedKL(0.01), Exploration(actor.actions, 0, True))
    moved, _, found = jax.jit(update.step)(update.init(actor), actor, batch, CONTEXT)
    assert found["kl"] == pytest.approx(0.01, rel=0.05)
    assert moved.log_std.mean() >= -3.0001


@pytest.mark.parametrize("first", [1e-5, 1.8])
def test_a_first_budget_outside_the_limits_is_obeyed_and_moves_only_towards_them(first):
    actor, batch = actor_and_batch(CONTINUOUS)
    uphill, rule = gradient_of(actor, batch), MeasuredKL(first)
    size, line = jax.jit(rule.size), SearchLine(actor, uphill, batch)
    contexts = (
        CONTEXT._replace(last_step=optax.tree.scale(sign, uphill)) for sign in (-1.0, 0.0, 1.0)
    )
    budgets = [size(rule.init(), line, context)[1] / first for context in contexts]
    expected = [1, 1, np.exp(0.3)] if first < 1 else [np.exp(-0.3), 1, 1]
    assert budgets == pytest.approx(expected, rel=1e-4)


def test_a_huge_target_leaves_the_critic_finite_and_it_recovers():
    _, batch = actor_and_batch(CONTINUOUS)
    critic = Critic.create(new_policy(OBSERVED, CONTINUOUS), (8,), np.random.default_rng(0))
    regression, target = CriticRegression(1, 8, 0.01), batch.features.vector[..., 0]

    @jax.jit
    def fit(critic, adam, target):
        return regression.fit(
            critic, adam, batch.features, batch.valid, lambda *_: target, 1.0, CONTEXT.key
        )

    state = fit(critic, regression.init(critic), target.at[3, 3].set(1e20))
    for _ in range(300):
        state = fit(*state, target)
    assert np.abs(state[0](batch.features) - target).mean() < 0.2


def test_new_units_leave_the_critic_the_same_function():
    rng = np.random.default_rng(0)
    network = jittered(new_policy(OBSERVED, Box(0, 1, (1,)), (8,)).actor.network)
    critic = Critic(network, Moments(*jnp.array([10.0, 5, 2])))
    features = Features(jnp.asarray(rng.normal(size=(5, 3)), jnp.float32))
    rescaled = critic.rescaled(Moments(*jnp.array([10.0, -30, 30])), offset=2)
    np.testing.assert_allclose(rescaled(features), critic(features) + 2, atol=1e-3)

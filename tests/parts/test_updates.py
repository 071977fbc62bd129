import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.flatten_util import ravel_pytree

from surefoot.maths import trees
from surefoot.maths.statistics import Moments
from surefoot.parts.batch import Batch, Tick
from surefoot.parts.critic import Critic
from surefoot.parts.networks import Network
from surefoot.parts.policy import Policy
from surefoot.parts.spaces import Box, Discrete
from surefoot.parts.updates.clipped import ClippedEpochs
from surefoot.parts.updates.directions import ConjugateGradient
from surefoot.parts.updates.kronecker import Kronecker
from surefoot.parts.updates.ray import Ray
from surefoot.parts.updates.single_step import SingleStep
from surefoot.parts.updates.step_rules import FixedKL, LineSearch, MeasuredKL

TICK = Tick(jnp.int32(0), jnp.float32(1), jnp.float32(100), jax.random.key(0), last_step=None)
CONTINUOUS = Box((2,), (-1, -1), (1, 1))
SHAPE = (500, 8)


def jittered(tree, rng):
    return jax.tree.map(lambda leaf: leaf + 0.3 * np.float32(rng.normal(size=leaf.shape)), tree)


def actor_and_batch(action_space, hidden=(8,)):
    rng = np.random.default_rng(0)
    actor = jittered(Policy.create(Box((3,)), action_space, hidden, rng).actor, rng)
    features = jnp.asarray(rng.normal(size=(*SHAPE, 3)) * [1, 3, 0.5], jnp.float32)
    action = actor(features).sample(action_space.draw_noise(jax.random.key(1), SHAPE))
    weight = features[..., 0] * action.reshape(*SHAPE, -1)[..., 0]
    valid = jnp.ones(SHAPE, bool)
    return actor, Batch(features, action, weight, weight, valid, ~valid)


def exact_natural_gradient(actor, batch, damping):
    flat, unflatten = ravel_pytree(actor)
    fisher = jax.jit(jax.hessian(lambda weights: batch.kl(actor, unflatten(weights))))(flat)
    gradient = ravel_pytree(jax.grad(batch.standardised().surrogate)(actor, 0))[0]
    return np.linalg.solve(fisher + damping * np.eye(len(flat)), gradient)


def test_kronecker_is_the_natural_gradient_of_a_linear_gaussian():
    actor, batch = actor_and_batch(CONTINUOUS, hidden=())
    direction = Kronecker(CONTINUOUS, entropy_coef=0, damping=0.03)
    proposed, _ = jax.jit(direction.propose)(direction.init(actor), actor, batch, TICK)
    expected = exact_natural_gradient(actor, batch, 0.03)
    assert np.linalg.norm(ravel_pytree(proposed)[0] - expected) < 0.06 * np.linalg.norm(expected)


@pytest.mark.parametrize("space", [CONTINUOUS, Discrete(3)], ids=str)
def test_a_kl_budget_is_met(space):
    actor, batch = actor_and_batch(space)
    ray = Ray(actor, jax.grad(batch.surrogate)(actor, 0), batch)
    for kl in (1e-4, 0.01, 0.5):
        size = jax.jit(Ray.size_for)(ray, kl)
        assert batch.kl(actor, ray.at(size)) == pytest.approx(kl, rel=0.05)


def test_the_budget_grows_after_a_short_step_and_shrinks_after_an_overshoot():
    actor, batch = actor_and_batch(CONTINUOUS)
    uphill, rule = jax.grad(batch.surrogate)(actor, 0), MeasuredKL(0.01)
    budgets = []
    for sign in (1, -1):
        tick = TICK._replace(last_step=trees.scale(sign, uphill))
        budgets.append(jax.jit(rule.length)(rule.init(), Ray(actor, uphill, batch), tick)[1])
    assert budgets[0] > rule.first > budgets[1]


@pytest.mark.parametrize("space", [CONTINUOUS, Discrete(3)], ids=str)
def test_conjugate_gradient_converges_to_the_natural_gradient(space):
    actor, batch = actor_and_batch(space)
    direction = ConjugateGradient(entropy_coef=0, damping=0.1, iterations=60)
    proposed, _ = jax.jit(direction.propose)(None, actor, batch, TICK)
    expected = exact_natural_gradient(actor, batch, 0.1)
    assert np.linalg.norm(ravel_pytree(proposed)[0] - expected) < 0.01 * np.linalg.norm(expected)


def test_the_line_search_stays_in_budget_and_refuses_to_go_downhill():
    actor, batch = actor_and_batch(CONTINUOUS)
    uphill, length = jax.grad(batch.surrogate)(actor, 0), jax.jit(LineSearch(FixedKL(0.01)).length)
    ray = Ray(actor, uphill, batch)
    assert 0.009 < batch.kl(actor, ray.at(length(None, ray, TICK)[0])) <= 0.01
    assert length(None, Ray(actor, trees.scale(-1, uphill), batch), TICK)[0] == 0


@pytest.mark.parametrize(
    "update",
    [
        SingleStep(Kronecker(Discrete(3), entropy_coef=0), FixedKL(0.01)),
        SingleStep(ConjugateGradient(entropy_coef=0), FixedKL(0.01)),
        SingleStep(ConjugateGradient(entropy_coef=0), LineSearch(FixedKL(0.01))),
    ],
    ids=["auto", "npg", "trpo"],
)
def test_constant_advantages_or_a_saturated_softmax_skip_the_step(update):
    actor, batch = actor_and_batch(Discrete(3))
    saturated = eqx.tree_at(lambda it: it.network.layers[-1].bias, actor, jnp.array([200.0, 0, 0]))
    for start, data in [
        (actor, batch._replace(weight=jnp.full(SHAPE, 0.1))),
        (saturated, batch._replace(action=0 * batch.action)),
    ]:
        moved, _, info = jax.jit(update.apply)(update.init(start), start, data, TICK)
        assert info["step_size"] == 0
        np.testing.assert_array_equal(ravel_pytree(moved)[0], ravel_pytree(start)[0])


def test_at_the_old_policy_ppo_has_the_ordinary_gradient():
    actor, batch = actor_and_batch(Discrete(3))
    ppo = ClippedEpochs(1, 1, 0.2, 0, None, None)
    clipped, share = jax.grad(ppo.objective, has_aux=True)(actor, batch, batch.log_probs(actor))
    ordinary = jax.grad(batch.surrogate)(actor, 0)
    np.testing.assert_allclose(ravel_pytree(clipped)[0], ravel_pytree(ordinary)[0], atol=1e-5)
    assert share == 0


def test_new_units_leave_the_critic_the_same_function():
    rng = np.random.default_rng(0)
    network = jittered(Network.create(Box((3,)), (8,), 1, rng), rng)
    critic = Critic(network, Moments(*jnp.array([10.0, 5, 4])))
    features = jnp.asarray(rng.normal(size=(5, 3)), jnp.float32)
    rescaled = critic.rescaled(Moments(*jnp.array([10.0, -30, 900])), offset=2)
    np.testing.assert_allclose(rescaled(features), critic(features) + 2, atol=1e-3)

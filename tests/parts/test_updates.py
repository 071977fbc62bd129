import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete, MultiDiscrete, Tuple
from jax.flatten_util import ravel_pytree

from surefoot.maths import trees
from surefoot.maths.statistics import Moments
from surefoot.parts.batch import Batch, Tick
from surefoot.parts.critic import Critic
from surefoot.parts.exploration import Exploration
from surefoot.parts.spaces.observations import Features
from surefoot.parts.updates.clipped import ClippedEpochs
from surefoot.parts.updates.directions import ConjugateGradient
from surefoot.parts.updates.kronecker import Kronecker
from surefoot.parts.updates.ray import Ray
from surefoot.parts.updates.single_step import SingleStep
from surefoot.parts.updates.step_rules import FixedKL, LineSearch, MeasuredKL
from tests.envs import jittered, new_policy

TICK = Tick(
    jnp.int32(0),
    jnp.float32(1),
    jnp.float32(1),
    jnp.float32(100),
    jax.random.key(0),
    last_step=None,
)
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
    direction = Kronecker(damping=0.03)
    proposed, _ = jax.jit(direction.propose)(
        direction.init(actor), actor, gradient_of(actor, batch), batch, TICK
    )
    expected = exact_natural_gradient(actor, batch, 0.03)
    assert np.linalg.norm(ravel_pytree(proposed)[0] - expected) < 0.06 * np.linalg.norm(expected)


@pytest.mark.parametrize("space", [CONTINUOUS, Discrete(3), MIXED], ids=str)
def test_a_kl_budget_is_met(space):
    actor, batch = actor_and_batch(space)
    ray = Ray(actor, gradient_of(actor, batch), batch)
    for kl in (1e-4, 0.01, 0.5):
        size = jax.jit(Ray.size_for)(ray, kl)
        assert batch.kl(actor, ray.at(size)) == pytest.approx(kl, rel=0.05)


def test_the_budget_grows_after_a_short_step_and_shrinks_after_an_overshoot():
    actor, batch = actor_and_batch(CONTINUOUS)
    uphill, rule = gradient_of(actor, batch), MeasuredKL(0.01)
    budgets = []
    for sign in (1, -1):
        tick = TICK._replace(last_step=trees.scale(sign, uphill))
        budgets.append(jax.jit(rule.length)(rule.init(), Ray(actor, uphill, batch), tick)[1])
    assert budgets[0] > rule.first > budgets[1]


@pytest.mark.parametrize("space", [CONTINUOUS, Discrete(3)], ids=str)
def test_conjugate_gradient_converges_to_the_natural_gradient(space):
    actor, batch = actor_and_batch(space)
    direction = ConjugateGradient(damping=0.1, iterations=60)
    proposed, _ = jax.jit(direction.propose)(None, actor, gradient_of(actor, batch), batch, TICK)
    expected = exact_natural_gradient(actor, batch, 0.1)
    assert np.linalg.norm(ravel_pytree(proposed)[0] - expected) < 0.01 * np.linalg.norm(expected)


def test_the_line_search_stays_in_budget_and_refuses_to_go_downhill():
    actor, batch = actor_and_batch(CONTINUOUS)
    uphill, length = gradient_of(actor, batch), jax.jit(LineSearch(FixedKL(0.01)).length)
    ray = Ray(actor, uphill, batch)
    assert 0.009 < batch.kl(actor, ray.at(length(None, ray, TICK)[0])) <= 0.01
    assert length(None, Ray(actor, trees.scale(-1, uphill), batch), TICK)[0] == 0


@pytest.mark.parametrize(
    "update",
    [
        SingleStep(Kronecker(), FixedKL(0.01), FREE),
        SingleStep(ConjugateGradient(), FixedKL(0.01), FREE),
        SingleStep(ConjugateGradient(), LineSearch(FixedKL(0.01)), FREE),
    ],
    ids=["auto", "npg", "trpo"],
)
def test_zero_advantages_or_a_saturated_softmax_skip_the_step(update):
    actor, batch = actor_and_batch(Discrete(3))
    saturated = eqx.tree_at(lambda it: it.network.layers[-1].bias, actor, jnp.array([200.0, 0, 0]))
    for start, data in [
        (actor, batch._replace(weight=0 * batch.weight)),
        (saturated, batch._replace(action=0 * batch.action)),
    ]:
        moved, _, info = jax.jit(update.apply)(update.init(start), start, data, TICK)
        assert info["step_size"] == 0
        np.testing.assert_array_equal(ravel_pytree(moved)[0], ravel_pytree(start)[0])


@pytest.mark.parametrize(
    ("remaining", "paced", "falls"), [(1, True, False), (0.5, True, True), (1, False, True)]
)
def test_paced_exploration_keeps_the_noise_at_first(remaining, paced, falls):
    actor = new_policy(OBSERVED, CONTINUOUS).actor
    batch = actor_and_batch(CONTINUOUS)[1]
    action = actor(batch.features).sample(actor.actions.draw_noise(TICK.key, batch.valid.shape))
    cost = (action**2).sum(-1)
    batch = batch._replace(action=action, weight=cost.mean() - cost)
    update = SingleStep(Kronecker(), FixedKL(0.05), Exploration(actor.actions, 0, paced))
    tick = TICK._replace(remaining=jnp.float32(remaining))
    moved = jax.jit(update.apply)(update.init(actor), actor, batch, tick)[0]
    assert (moved.log_std.mean() < actor.log_std.mean() - 1e-4) == falls


def test_at_the_old_policy_ppo_has_the_ordinary_gradient():
    actor, batch = actor_and_batch(Discrete(3))
    ppo = ClippedEpochs(1, 1, 0.2, 0, None, None)
    clipped, share = jax.grad(ppo.objective, has_aux=True)(actor, batch, batch.log_probs(actor))
    ordinary = gradient_of(actor, batch)
    np.testing.assert_allclose(ravel_pytree(clipped)[0], ravel_pytree(ordinary)[0], atol=1e-5)
    assert share == 0


def test_new_units_leave_the_critic_the_same_function():
    rng = np.random.default_rng(0)
    network = jittered(new_policy(OBSERVED, Box(0, 1, (1,)), (8,)).actor.network)
    critic = Critic(network, Moments(*jnp.array([10.0, 5, 4])))
    features = Features(jnp.asarray(rng.normal(size=(5, 3)), jnp.float32))
    rescaled = critic.rescaled(Moments(*jnp.array([10.0, -30, 900])), offset=2)
    np.testing.assert_allclose(rescaled(features), critic(features) + 2, atol=1e-3)

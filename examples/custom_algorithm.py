"""A whole algorithm: advantage-weighted regression, with a running baseline and its own Adam.

It imitates its own actions, each weighted by exp(advantage / temperature). Surefoot supplies the
envs, the normalizer, seeds, checkpoints, evaluation and the report.
"""

import tempfile
from dataclasses import dataclass, replace
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

import surefoot
from surefoot.algorithms import Actor, Progress, Traits, Trajectory, Transitions, discounted_sum

ADAM = optax.scale_by_adam()


class State(NamedTuple):
    policy: surefoot.Policy
    adam: optax.OptState
    baseline: jax.Array  # the recent mean return from each step of an episode


@dataclass(frozen=True)
class WeightedRegression:
    gamma: float = 0.99
    temperature: float = 1.0
    rate: float = 3e-3
    passes: int = 5

    # `train(gamma=...)` and `--gamma` now set the field of that name.
    traits = Traits(settings=("gamma",), whole_episodes=True)

    def init(self, policy: surefoot.Policy, example: Trajectory, rng: np.random.Generator) -> State:
        return State(policy, ADAM.init(policy.actor), jnp.zeros((len(example.reward), 1)))

    def update(
        self, state: State, trajectory: Trajectory, progress: Progress
    ) -> tuple[State, dict[str, jax.Array]]:
        steps = Transitions.of(trajectory, state.policy)
        returns = discounted_sum(steps.reward, steps.ended, self.gamma)
        batch = steps.weighted(returns - state.baseline).normalized()
        weight = jnp.exp(batch.weight / self.temperature).clip(max=20)

        def loss(actor: Actor) -> jax.Array:
            return -batch.mean(weight * batch.log_probs(actor)) / batch.mean(weight)

        actor, adam = state.policy.actor, state.adam
        for _ in range(self.passes):
            direction, adam = ADAM.update(jax.grad(loss)(actor), adam)
            actor = optax.tree.add_scale(actor, -self.rate * progress.remaining, direction)

        baseline = optax.incremental_update(returns.mean(1, keepdims=True), state.baseline, 0.5)
        return State(replace(state.policy, actor=actor), adam, baseline), {"loss": loss(actor)}


def main() -> surefoot.Run:
    """Train once without a break and once with one, and compare the weights."""
    settings = {"algo": WeightedRegression(), "steps": 100_000}
    whole = surefoot.train("CartPole-v1", **settings)
    with tempfile.TemporaryDirectory() as out:
        surefoot.train("CartPole-v1", out=out, callback=lambda row: row["update"] == 10, **settings)
        # A run's files never choose what is imported, so the algorithm is given again.
        resumed = surefoot.resume(out, algo=WeightedRegression())
    assert jax.tree.all(jax.tree.map(np.array_equal, resumed.policy, whole.policy))
    print(resumed.evaluation)
    return resumed


if __name__ == "__main__":
    main()

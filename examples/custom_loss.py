"""PPO with another surrogate: that of Simple Policy Optimization (SPO).

Clipping stops rewarding a ratio that has left the range. This loss pulls it back to the edge.
"""

from jax import Array

import surefoot
from surefoot.algorithms import PPO


def spo_loss(ratio: Array, advantage: Array, clip_range: float) -> Array:
    """−(ρA − |A| (ρ − 1)² / 2ε), for each step. It is least at ρ = 1 + ε sign(A)."""
    return -(ratio * advantage - abs(advantage) * (ratio - 1) ** 2 / (2 * clip_range))


def main() -> surefoot.Run:
    run = surefoot.train("CartPole-v1", algo=PPO(loss=spo_loss), steps=50_000)
    print(run.evaluation)
    return run


if __name__ == "__main__":
    main()

"""Rejax's PPO on MinAtar Breakout, with the settings that Rejax's own benchmark tuned for it.

Usage: python rejax_breakout.py SEED...
"""

import sys

import jax
from rejax import PPO

STEPS = 2_000_000

algorithm = PPO.create(
    env="Breakout-MinAtar",
    agent_kwargs={"activation": "tanh"},
    num_envs=32,
    num_steps=32,
    num_epochs=4,
    num_minibatches=4,
    learning_rate=2.567e-4,
    max_grad_norm=1,
    gamma=0.995,
    total_timesteps=STEPS,
    eval_freq=STEPS,
    skip_initial_evaluation=True,
)
train = jax.jit(algorithm.train)
for seed in sys.argv[1:]:
    _, (_, returns) = train(jax.random.PRNGKey(int(seed)))
    print(seed, f"{returns[-1].mean():.1f}", flush=True)

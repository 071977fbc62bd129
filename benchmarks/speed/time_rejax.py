from typing import Any

import jax
from clock import given_work, repeated, since_launch
from rejax import PPO

work = given_work()
settings = work["settings"]
algorithm = PPO.create(
    env=work["env"].removeprefix("gymnax/"),
    num_envs=settings["num_envs"],
    num_steps=settings["rollout_steps"],
    num_epochs=settings["epochs"],
    num_minibatches=settings["minibatches"],
    agent_kwargs={"hidden_layer_sizes": settings["hidden"], "activation": "tanh"},
    normalize_observations=False,
)
batch = settings["num_envs"] * settings["rollout_steps"]
updates = max(settings.get("steps", 2**15) // batch, 1)


@jax.jit
def advance(state: Any) -> Any:
    """Rejax's own loop over updates, without its evaluations."""
    return jax.lax.fori_loop(0, updates, lambda _, at: algorithm.train_iteration(at), state)


def train() -> None:
    global state
    state = jax.block_until_ready(advance(state))


if seeds := settings.get("seeds"):
    whole = jax.jit(jax.vmap(lambda key: advance(algorithm.init_state(key))))
    jax.block_until_ready(whole(jax.random.split(jax.random.PRNGKey(0), seeds)))
    print(since_launch(work, seeds * updates * batch))
else:
    state = algorithm.init_state(jax.random.PRNGKey(0))
    print(repeated(train, work, updates * batch))

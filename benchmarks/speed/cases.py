"""The work that is timed. Every figure is a rate: env steps, calls or launches a second."""

from typing import Any, NamedTuple

WINDOWS = 3


class Case(NamedTuple):
    work: dict[str, Any]
    seconds: float
    """The least that each window lasts."""
    peers: tuple[str, ...] = ()


def _ppo(env: str, copies: int, length: int, epochs: int, minibatches: int, **more: Any) -> Any:
    shape = {"num_envs": copies, "rollout_steps": length, "epochs": epochs}
    settings = shape | {"algo": "ppo", "minibatches": minibatches, "hidden": [64, 64]} | more
    return {"env": env, "settings": settings}


def _default(env: str, algo: str = "auto", **more: Any) -> Any:
    return {"env": env, "settings": {"algo": algo, "steps": 1_000_000, **more}}


_GYMNAX = "gymnax/CartPole-v1"
_INVENTORY, _FROM_RULE = "benchmarks.envs:inventory", {"start_from": "benchmarks.envs:base_stock"}
_PARCELS, _CHEETAH = "benchmarks.inputs:Parcels", "benchmarks.inputs:cheetah"
_SEEDS = _ppo(_GYMNAX, 8, 128, 4, 4, seeds=16, steps=2**18) | {"kind": "seeds"}
_REPLAYING = {"num_envs": 8, "rollout_steps": 16, "replay_ratio": 24, "hidden": [64, 64]}
CASES = {
    "gymnax-8": Case(_ppo(_GYMNAX, 8, 128, 4, 4), 1, ("rejax",)),
    "gymnax-256": Case(_ppo(_GYMNAX, 256, 32, 4, 8), 1, ("rejax",)),
    "gymnax-4096": Case(_ppo(_GYMNAX, 4096, 16, 4, 8), 1, ("rejax",)),
    "gymnax-wide": Case(_ppo(_GYMNAX, 8, 128, 4, 4, hidden=[256, 256]), 1, ("rejax",)),
    "seeds": Case(_SEEDS, 0, ("rejax",)),
    "seeds-uncached": Case(_SEEDS | {"uncached": True}, 0),  # Rejax keeps no cache anyway
    "halfcheetah": Case(_ppo("HalfCheetah-v5", 8, 256, 10, 32), 1, ("rltools", "sbx")),
    "cartpole": Case(_ppo("CartPole-v1", 8, 128, 4, 4), 1, ("sbx",)),
    **{
        f"auto-{name.lower()}": Case(_default(f"{name}-v5"), 1.5, ("simulator",))
        for name in ("HalfCheetah", "Hopper", "Ant")
    },
    "kfac": Case(_default("CartPole-v1", "kfac"), 1),
    "nac": Case(_default("HalfCheetah-v5", "nac", **_REPLAYING), 1.5),
    "nac-pendulum": Case(_default("Pendulum-v1", "nac", **_REPLAYING), 1.5),
    "launch": Case({"kind": "launch", "env": "CartPole-v1"}, 0, ("sb3",)),
    "launch-uncached": Case({"kind": "launch", "env": "CartPole-v1", "uncached": True}, 0),
    "launch-mujoco": Case({"kind": "launch", "env": "HalfCheetah-v5"}, 0, ("sb3",)),
    "act": Case({"kind": "act", "env": "HalfCheetah-v5"}, 0.2, ("sb3",)),
    "act-discrete": Case({"kind": "act", "env": "CartPole-v1"}, 0.2, ("sb3",)),
    "eval": Case({"kind": "eval", "env": "HalfCheetah-v5", "episodes": 10}, 0, ("sb3",)),
    "eval-100": Case({"kind": "eval", "env": "HalfCheetah-v5", "episodes": 100}, 0, ("sb3",)),
    "load": Case({"kind": "load", "env": "HalfCheetah-v5"}, 0.2, ("sb3",)),
    "solve": Case({"kind": "solve", "env": "Taxi-v4"}, 0),
    **{
        algo: Case(_default("HalfCheetah-v5", algo), 0.6)
        for algo in ("ppo", "trpo", "npg", "a2c", "reinforce")
    },
    "auto-wide": Case(_default("HalfCheetah-v5", hidden=[256, 256]), 1),
    "constraints": Case(_default("HalfCheetah-v5", "ppo", constraints={"x_velocity": 1000}), 0.6),
    "fractional": Case(_default(_INVENTORY), 0.6),
    "whole": Case(_default(_INVENTORY, env_kwargs={"dtype": "int64"}), 0.6),
    "padded": Case(_default(_PARCELS, env_kwargs={"padded": True}), 0.6),
    "sequence": Case(_default(_PARCELS), 0.6),
    "all-keys": Case(_default(_CHEETAH), 0.6),
    "critic-only": Case(_default(_CHEETAH, critic_only="velocities"), 0.6),
    "launch-inventory": Case({"kind": "launch", "env": _INVENTORY}, 0),
    "launch-rule": Case({"kind": "launch", "env": _INVENTORY, "settings": _FROM_RULE}, 0),
    "images": Case(_ppo("ALE/Pong-v5", 8, 128, 4, 4, hidden=[256]), 1, ("sb3",)),
    "masks": Case(_ppo("Taxi-v4", 8, 128, 4, 4), 0.6, ("sb3",)),
    "memory": Case(_ppo("CartPole-v1", 8, 128, 4, 4, memory=True), 1, ("sb3",)),
}

"""The policies in a checkpoint, which can be rebuilt with no env at hand."""

from typing import Any

import numpy as np
from jax import Array

from surefoot.envs.actions import Actions
from surefoot.envs.observations import Observations
from surefoot.errors import SettingError
from surefoot.io import schema
from surefoot.io.config import env_name
from surefoot.io.run_folder import RunFolder
from surefoot.policies.custom_network import build_module
from surefoot.policies.policy import Origin, Policy
from surefoot.user_code import Code


def chosen_content(policy: Policy, step: int) -> dict[str, Any]:
    return {"weights": schema.named_arrays(policy), "stochastic": policy.stochastic, "step": step}


def load_policy(
    folder: RunFolder,
    checkpoint: dict[str, Any],
    actor: Code | None,
    *,
    last: bool = False,
    best: bool = False,
) -> Policy:
    """The one that the run chose, unless another is asked for. An unfinished run has no choice."""
    if last and best:
        raise SettingError("Give last or best, and not both.")
    chosen = None if last or best else folder.read_chosen()
    step, arrays = checkpoint["tracker"]["steps"], None
    if best:
        step, arrays = checkpoint.get("best_step", step), checkpoint["best"]
    elif chosen:
        step, arrays = chosen["step"], chosen["weights"]
    policy = read_policy(checkpoint, actor, arrays).sampling(bool(chosen and chosen["stochastic"]))
    return policy.with_origin(Origin(folder.name, env_name(folder.read_config()), step))


def read_policy(
    checkpoint: dict[str, Any], actor: Code | None = None, arrays: dict[str, Array] | None = None
) -> Policy:
    """The checkpoint's last iterate, or else a policy of its shape with these arrays."""
    layout = checkpoint["policy"]
    if layout["hidden"] is None and actor is None:
        raise SettingError(
            "This run's actor is your own network. A run's files hold no code, so give it again "
            "with actor= or --actor."
        )
    if layout["hidden"] is not None and actor is not None:
        raise SettingError("This run has the built-in actor. Leave actor out.")
    privileged = layout.get("critic_only")
    blank = Policy.create(
        Observations(schema.space_from_json(layout["observation_space"])),
        Actions(schema.space_from_json(layout["action_space"])),
        layout["hidden"],
        np.random.default_rng(0),
        lstm_size=layout["lstm_size"],
        activation=layout.get("activation", "tanh"),
        module=None if actor is None else build_module(actor),
        privileged=privileged and Observations(schema.space_from_json(privileged)),
    )
    arrays = arrays or schema.under("policy.", checkpoint["state"])
    if not schema.fits(blank, arrays):
        raise SettingError("The run's weights have other shapes than this actor's.")
    return schema.filled(blank, arrays)

"""The policies in a checkpoint, which can be rebuilt with no env at hand."""

from dataclasses import replace
from typing import Any, NamedTuple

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
from surefoot.settings import Settings
from surefoot.user_code import Code


class WarmStart(NamedTuple):
    """What a run takes from the one that it starts from."""

    policy: Policy
    critic: dict[str, Array]
    """Its arrays by name. They are used if they fit."""

    def shape(self, settings: Settings) -> Settings:
        """The settings, with the shape of this policy's network."""
        hidden = settings.hidden if self.policy.hidden is None else self.policy.hidden
        size = self.policy.lstm_size or None
        differs = settings.hidden not in (None, hidden) or settings.lstm_size not in (None, size)
        if differs or (settings.memory and not size):
            memory = f"lstm_size={size}" if size else "memory=False"
            raise SettingError(
                f"The policy to start from has hidden={hidden} and {memory}. Leave them out."
            )
        return replace(settings, hidden=hidden, memory=bool(size), lstm_size=size)


def read_warm_start(settings: Settings) -> WarmStart | None:
    if settings.start_from is None:
        return None
    saved = (folder := RunFolder(settings.start_from)).read_checkpoint()
    policy = load_policy(folder, saved, settings.actor)
    return WarmStart(policy, schema.under("critic.", saved["state"]))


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
    blank = Policy.create(
        Observations(schema.space_from_json(layout["observation_space"])),
        Actions(schema.space_from_json(layout["action_space"])),
        layout["hidden"],
        np.random.default_rng(0),
        lstm_size=layout["lstm_size"],
        activation=layout.get("activation", "tanh"),
        module=None if actor is None else build_module(actor),
    )
    arrays = arrays or schema.under("policy.", checkpoint["state"])
    if not schema.fits(blank, arrays):
        raise SettingError("The run's weights have other shapes than this actor's.")
    return schema.filled(blank, arrays)

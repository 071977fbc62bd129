"""The policies in a checkpoint, which can be rebuilt with no env at hand."""

from typing import Any

import numpy as np

from surefoot.errors import SettingError
from surefoot.maths import trees
from surefoot.parts.networks.custom import user_module
from surefoot.parts.networks.network import Network
from surefoot.parts.policy import Policy
from surefoot.parts.spaces.actions import Actions
from surefoot.parts.spaces.kinds import space_from_json, space_to_json
from surefoot.parts.spaces.observations import Observations
from surefoot.training.plan import Inheritance


def layout_of(policy: Policy) -> dict[str, Any]:
    network = policy.actor.network
    return {
        "observation_space": space_to_json(policy.observations.space),
        "action_space": space_to_json(policy.actions.space),
        "hidden": network.hidden if isinstance(network, Network) else None,
        "memory": policy.has_memory,
    }


def policy_in(checkpoint: dict[str, Any], actor: Any = None, best: bool = False) -> Policy:
    layout = checkpoint["policy"]
    if layout["hidden"] is None and actor is None:
        raise SettingError(
            "This run's actor is your own network. A run's files hold no code, so give it again "
            "with actor= or --actor."
        )
    if layout["hidden"] is not None and actor is not None:
        raise SettingError("This run has the built-in actor. Leave actor out.")
    skeleton = Policy.create(
        Observations(space_from_json(layout["observation_space"])),
        Actions(space_from_json(layout["action_space"])),
        layout["hidden"],
        np.random.default_rng(0),
        memory=layout["memory"],
        module=user_module(actor),
    )
    arrays = checkpoint["best"] if best else _under("policy.", checkpoint["learner"])
    if not trees.has_layout(skeleton, arrays):
        raise SettingError("The run's weights have other shapes than this actor's.")
    return trees.with_leaves(skeleton, arrays)


def inheritance_in(checkpoint: dict[str, Any], actor: Any) -> Inheritance:
    critic = _under("critic_fit.critic.", checkpoint["learner"])
    return Inheritance(policy_in(checkpoint, actor), critic)


def _under(prefix: str, arrays: dict[str, Any]) -> dict[str, Any]:
    return {
        name.removeprefix(prefix): each for name, each in arrays.items() if name.startswith(prefix)
    }

"""The names under which a checkpoint holds arrays and spaces.

They are stated here, so that renaming a field or a class changes no file. The children of a class
that is not listed, such as those of a user's state, are named by their positions.
"""

from collections.abc import Iterator, Mapping
from dataclasses import fields
from typing import Any

import jax
import numpy as np
import optax
from jax import Array
from jax.tree_util import DictKey, GetAttrKey

from surefoot.algorithms.critics import Critic
from surefoot.algorithms.gradient_stats import GradientStatsState, MovingAverage
from surefoot.algorithms.horizon import Horizon, StageRewards
from surefoot.algorithms.influence import Influence
from surefoot.algorithms.kronecker import Factors
from surefoot.algorithms.nac import NACState, Signals
from surefoot.algorithms.novelty import Novelty
from surefoot.algorithms.policy_gradient import History, PolicyGradientState
from surefoot.algorithms.ppo import PPOState
from surefoot.algorithms.q_critic import PolicyValue, QCritic
from surefoot.algorithms.q_regression import FitState
from surefoot.algorithms.rewards import RewardRange
from surefoot.algorithms.single_step import SingleStepState
from surefoot.algorithms.soap import SOAPState
from surefoot.collectors.trajectory import Trajectory
from surefoot.envs.spaces import Box, Discrete, Group, Image, ItemSequence, Space
from surefoot.math.statistics import Moments
from surefoot.math.trees import from_arrays, to_arrays
from surefoot.policies.actor import Actor
from surefoot.policies.custom_network import CustomNetwork
from surefoot.policies.layers import LSTM, CNNEncoder, Convolution, Dense, Embedding, SetEncoder
from surefoot.policies.networks import Network
from surefoot.policies.normalizer import Normalizer, PixelRange, Standardizer
from surefoot.policies.policy import Policy, Privileged

# A name for each field that holds arrays, in the order of the fields.
_CHILDREN: dict[type, str] = {
    Policy: "actor normalizer saw_masks privileged",
    Privileged: "normalizer",
    Actor: "network log_std",
    Normalizer: "boxes images sequences",
    Standardizer: "stats unit origin mean scale tail",
    PixelRange: "stats low scale knee",
    Moments: "count mean std",
    Network: "layers encoders lstm set_encoders",
    SetEncoder: "item context scores",
    CustomNetwork: "weights layers",
    Dense: "weight bias",
    Embedding: "weight",
    CNNEncoder: "convolutions",
    Convolution: "tiles",
    LSTM: "gates",
    Critic: "network targets",
    PolicyGradientState: "policy critic critic_optimizer actor_optimizer stats last_step history",
    History: "replay rewards has_terminated influence peak_advantage key",
    Influence: "sums squares",
    RewardRange: "largest recent",
    Trajectory: "obs action reward next_obs terminated truncated abandoned valid info "
    "correlation mask memory next_memory",
    GradientStatsState: "signal noise noise_per_step curvature curvature_squared "
    "first_objective max_objective last_gradient",
    MovingAverage: "samples mean",
    SingleStepState: "direction rule",
    Factors: "inputs scores",
    PPOState: "adam rate",
    NACState: "policy critic critic_fits actor_optimizer stats last_step signals",
    Signals: "rewards has_terminated novelty horizon influence agreement key",
    Horizon: "stretch ages longest_episode early late",
    StageRewards: "first recent",
    Novelty: "frequencies phases moment rarity",
    PolicyValue: "q actor",
    QCritic: "members targets gains action_origin action_gains",
    FitState: "optimizer error",
    SOAPState: "adam factors bases",
    optax.ScaleByAdamState: "count mu nu",
}
_SPACES: dict[str, tuple[type[Any], str]] = {
    "Discrete": (Discrete, "sizes starts shape dtype"),
    "Box": (Box, "shape low high dtype"),
    "Image": (Image, "shape height_axis brightest dtype"),
    "Group": (Group, "keys parts is_dict"),
    "Sequence": (ItemSequence, "item stack limit"),
}
_PROTOCOL_FIELDS = (GetAttrKey("policy"), GetAttrKey("critic"))


def named_arrays(tree: object) -> dict[str, Array]:
    return dict(zip(_names(tree), to_arrays(tree), strict=True))


def fits(tree: object, arrays: Mapping[str, Array]) -> bool:
    """Whether `arrays` have the names and shapes of the tree's."""
    return jax.tree.map(np.shape, named_arrays(tree)) == jax.tree.map(np.shape, dict(arrays))


def filled[Tree](like: Tree, arrays: Mapping[str, Array]) -> Tree:
    """The inverse of `named_arrays`."""
    return from_arrays(like, (arrays[name] for name in _names(like)))


def under(prefix: str, arrays: Mapping[str, Array]) -> dict[str, Array]:
    return {k.removeprefix(prefix): v for k, v in arrays.items() if k.startswith(prefix)}


def spaces_of(policy: Policy) -> dict[str, object]:
    return {
        "observation_space": _space_to_json(policy.observations.space),
        "action_space": _space_to_json(policy.actions.space),
    }


def policy_layout(policy: Policy) -> dict[str, object]:
    return spaces_of(policy) | {
        "hidden": policy.hidden,
        "lstm_size": policy.lstm_size,
        "activation": policy.activation,
        "critic_only": policy.privileged and _space_to_json(policy.privileged.observations.space),
    }


def space_from_json(description: Mapping[str, Any]) -> Space:
    kind, names = _SPACES[description["kind"]]
    if kind is Group:
        description = {**description, "parts": list(map(space_from_json, description["parts"]))}
    if kind is ItemSequence:
        description = {**description, "item": space_from_json(description["item"])}
    values = (description[name] for name in names.split())
    return kind(*(tuple(value) if isinstance(value, list) else value for value in values))


def _space_to_json(space: Space) -> dict[str, object]:
    name, names = next((k, names) for k, (kind, names) in _SPACES.items() if kind is type(space))
    values = (getattr(space, each.name) for each in fields(space))
    description = {"kind": name} | dict(zip(names.split(), values, strict=True))
    if isinstance(space, Group):
        description["parts"] = list(map(_space_to_json, space.parts))
    if isinstance(space, ItemSequence):
        description["item"] = _space_to_json(space.item)
    return description


def _names(node: object, path: tuple[str, ...] = ()) -> Iterator[str]:
    children = jax.tree.leaves_with_path(node, is_leaf=lambda each: each is not node)
    if len(children) == 1 and not children[0][0]:  # a leaf
        yield ".".join(path)
        return
    names = _CHILDREN.get(type(node), "").split() or range(len(children))
    for name, ((key,), child) in zip(names, children, strict=True):
        if isinstance(key, DictKey) or (not path and key in _PROTOCOL_FIELDS):
            name = key.key if isinstance(key, DictKey) else key.name
        yield from _names(child, (*path, str(name)))

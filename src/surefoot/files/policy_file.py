"""A policy as one safetensors file: its arrays, and a JSON description of their arrangement."""

import hashlib
import json
from pathlib import Path

import jax
import numpy as np
from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from surefoot.errors import RunFolderError
from surefoot.parts.policy import Policy
from surefoot.parts.spaces import space_from_json, space_to_json


def policy_to_bytes(policy: Policy) -> bytes:
    arrays = {name: np.asarray(leaf) for name, leaf in _named_leaves(policy).items()}
    description = json.dumps(
        {
            "observation_space": space_to_json(policy.observation_space),
            "action_space": space_to_json(policy.action_space),
            "hidden": policy.actor.network.hidden,
        }
    )
    # One entry, because safetensors writes several in no fixed order.
    return save(arrays, {"surefoot": f"{_digest(description, arrays)} {description}"})


def read_policy(path: Path) -> Policy:
    try:
        with safe_open(path, framework="numpy") as file:
            digest, _, description = (file.metadata() or {}).get("surefoot", "").partition(" ")
            arrays = file.get_tensors()
    except (SafetensorError, OSError, TypeError) as error:
        raise RunFolderError(f"{path} is not a whole safetensors file ({error}).") from error
    if digest != _digest(description, arrays):
        raise RunFolderError(f"{path} fails its checksum: it was edited or damaged.")
    layout = json.loads(description)
    skeleton = Policy.create(
        space_from_json(layout["observation_space"]),
        space_from_json(layout["action_space"]),
        layout["hidden"],
        np.random.default_rng(0),
    )
    leaves = [jax.device_put(arrays[name]) for name in _named_leaves(skeleton)]
    return jax.tree.unflatten(jax.tree.structure(skeleton), leaves)


def _named_leaves(policy: Policy) -> dict[str, jax.Array]:
    return {
        jax.tree_util.keystr(path, simple=True, separator="."): leaf
        for path, leaf in jax.tree.leaves_with_path(policy)
    }


def _digest(description: str, arrays: dict[str, NDArray[np.float32]]) -> str:
    digest = hashlib.sha256(description.encode())
    for name, array in sorted(arrays.items()):
        digest.update(f"{name} {array.dtype} {array.shape}".encode() + array.tobytes())
    return digest.hexdigest()

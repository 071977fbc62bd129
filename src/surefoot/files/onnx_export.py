"""A greedy policy as an ONNX model, with its normaliser and its action bounds inside."""

from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from surefoot.errors import SettingError
from surefoot.parts.networks.network import MEMORY_SIZE
from surefoot.parts.policy import Moment, Policy
from surefoot.parts.spaces.kinds import Path as Keys
from surefoot.parts.spaces.kinds import leaves_of, nested
from surefoot.parts.spaces.observations import MASK_KEY

_BATCH = "batch"


def export(policy: Policy, file: str | Path) -> dict[str, list[str]]:
    """Write the model, and return the names of its `inputs` and `outputs`."""
    if not isinstance(policy, Policy):
        raise SettingError(
            f"export needs run.policy or surefoot.load(...), but got {type(policy).__name__}."
        )
    try:
        from jax2onnx import to_onnx
    except ModuleNotFoundError as error:
        raise SettingError("Exporting needs a package: pip install jax2onnx") from error

    inputs = _inputs(policy)
    outputs = [_name("action", keys) for keys in leaves_of(policy.actions.space)]
    outputs += ["next_state"] * policy.has_memory
    model = to_onnx(
        lambda *arrays: _greedy(policy, dict(zip(inputs, arrays, strict=True))),
        [jax.ShapeDtypeStruct((_BATCH, *each.shape), each.dtype) for each in inputs.values()],
        model_name="surefoot_policy",
        input_names=list(inputs),
        output_names=outputs,
    )
    try:
        Path(file).write_bytes(model.SerializeToString())
    except OSError as error:
        raise SettingError(f"Cannot write {file}: {error.strerror}.") from error
    return {"inputs": list(inputs), "outputs": outputs}


def _inputs(policy: Policy) -> dict[str, Any]:
    """An example of each, for one observation."""
    seen = policy.observations
    inputs = dict(
        zip((_name("obs", keys) for keys in seen.leaves), seen.blank((), np), strict=True)
    )
    if policy.saw_masks and not seen.holds_mask:
        inputs["mask"] = np.ones(policy.actions.options, bool)
    if policy.has_memory:
        inputs["state"] = np.zeros(MEMORY_SIZE, np.float32)
    return inputs


def _greedy(policy: Policy, inputs: dict[str, Any]) -> tuple[Any, ...]:
    seen, actions = policy.observations, policy.actions
    obs, mask = tuple(inputs.values())[: len(seen.leaves)], inputs.get("mask")
    batch = obs[0].shape[:1]
    if seen.holds_mask and actions.choices:
        mask = actions.flat_mask(nested(seen.space, iter(obs))[MASK_KEY], batch, jnp)
    noise = jnp.zeros((*batch, actions.noise_size), jnp.float32)
    _, action, memory = policy.decide(Moment(obs, mask, inputs.get("state"), noise))
    return action if memory is None else (*action, memory)


def _name(stem: str, keys: Keys) -> str:
    return ".".join([stem, *map(str, keys)])

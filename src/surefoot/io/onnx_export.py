"""A greedy policy as an ONNX model, with its normalizer and its action bounds inside."""

from functools import partial
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from surefoot.envs.observations import MASK_KEY
from surefoot.envs.spaces import Box, KeyPath, leaves_of, nested
from surefoot.io.files import output_file
from surefoot.math.arrays import LARGEST
from surefoot.policies.policy import Policy, PolicyInput, require_policy
from surefoot.user_code import import_extra

_BATCH, _SHIFTED = "batch", "/shifted"


def export(policy: Policy, file: str | Path) -> dict[str, list[str]]:
    """Write a policy as an ONNX model. It needs the `onnx` extra.

    Args:
        policy: From a run or from `load`.
        file: Where to write the model.

    Returns:
        The names of its `inputs` and `outputs`.

    Example:
        >>> names = surefoot.export(run.policy, "policy.onnx")
    """
    require_policy(policy, "export")
    to_onnx = import_extra("jax2onnx", "ONNX models", "jax2onnx").to_onnx

    inputs, shifted = _inputs(policy), _shifted_inputs(policy)
    outputs = [_name("action", keys) for keys in leaves_of(policy.actions.space)]
    outputs += ["next_state"] if policy.lstm_size else []
    model = to_onnx(
        lambda *arrays: _greedy(policy, dict(zip(inputs, arrays, strict=True))),
        [jax.ShapeDtypeStruct((_BATCH, *each.shape), each.dtype) for each in inputs.values()],
        model_name="surefoot_policy",
        input_names=[name + _SHIFTED * (name in shifted) for name in inputs],
        output_names=outputs,
    )
    for name, (unit, origin) in shifted.items():
        _shift_in_float64(model.graph, name, unit, origin)
    with output_file(Path(file)) as draft:
        draft.write_bytes(model.SerializeToString())
    return {"inputs": list(inputs), "outputs": outputs}


def _inputs(policy: Policy) -> dict[str, Array]:
    """An example of each, for one observation."""
    observations = policy.observations
    names = (_name("obs", keys) for keys in observations.leaves)
    inputs = dict(zip(names, jax.device_get(policy).shift(observations.blank((), np)), strict=True))
    if policy.saw_masks and not observations.holds_mask:
        inputs["mask"] = jnp.ones(policy.actions.options, bool)
    if policy.lstm_size:
        inputs["state"] = jnp.zeros(policy.memory_size, np.float32)
    return inputs


def _shifted_inputs(policy: Policy) -> dict[str, tuple[Array, Array]]:
    """The unit and the origin of each Box, if the policy needs more of them than float32 holds."""
    observations, boxes = policy.observations, jax.device_get(policy.normalizer.boxes)
    if not (boxes and boxes.shifts):
        return {}
    by_leaf = partial(observations.with_box_values, observations.blank((), np))
    leaves = zip(
        observations.leaves.items(), by_leaf(boxes.unit), by_leaf(boxes.origin), strict=True
    )
    return {_name("obs", keys): (a, b) for (keys, leaf), a, b in leaves if isinstance(leaf, Box)}


def _shift_in_float64(graph: Any, name: str, unit: Array, origin: Array) -> None:
    """`Standardizer.shift`, by hand, since the converter gives all of a model one precision."""
    from onnx import TensorProto, helper, numpy_helper

    (given,) = (each for each in graph.input if each.name == name + _SHIFTED)
    given.name, given.type.tensor_type.elem_type = name, TensorProto.DOUBLE
    steps, last = {"Mul": unit, "Sub": origin, "Max": -LARGEST, "Min": LARGEST}, name
    for position, (operator, value) in enumerate(steps.items()):
        constant, result = f"{name}/{operator}/operand", f"{name}/{operator}"
        graph.initializer.append(numpy_helper.from_array(np.array(value, np.float64), constant))
        graph.node.insert(position, helper.make_node(operator, [last, constant], [result]))
        last = result
    cast = helper.make_node("Cast", [last], [name + _SHIFTED], to=TensorProto.FLOAT)
    graph.node.insert(len(steps), cast)


def _greedy(policy: Policy, inputs: dict[str, Array]) -> tuple[Array, ...]:
    observations, actions = policy.observations, policy.actions
    obs, mask = tuple(inputs.values())[: len(observations.leaves)], inputs.get("mask")
    batch = obs[0].shape[:1]
    if observations.holds_mask and actions.choices:
        mask = actions.flat_mask(nested(observations.space, iter(obs))[MASK_KEY], batch, jnp)
    noise = jnp.zeros((*batch, actions.noise_size), jnp.float32)
    _, action, memory = policy.apply(PolicyInput(obs, mask, inputs.get("state"), noise))
    return action if memory is None else (*action, memory)


def _name(stem: str, keys: KeyPath) -> str:
    return ".".join([stem, *map(str, keys)])

"""A policy as an ONNX model, with its normalizer and its action bounds inside."""

import json
from functools import partial
from importlib.metadata import version
from pathlib import Path, PureWindowsPath
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from surefoot.envs.observations import MASK_KEY
from surefoot.envs.spaces import Box, leaves_of, nested, path_name
from surefoot.errors import SettingError
from surefoot.io import schema
from surefoot.io.files import output_file
from surefoot.math.arrays import LARGEST, concatenate
from surefoot.policies.policy import Policy, PolicyInput
from surefoot.user_code import import_extra

OPSET = 21  # ONNX Runtime has no random operators in later ones

_BATCH, _SHIFTED = "batch", "/shifted"
_DRAWS = _NORMAL, _UNIFORM = "RandomNormalLike", "RandomUniformLike"
_LEAST_UNIFORM = 1e-20


def export(policy: Policy, file: str | Path) -> dict[str, list[str]]:
    """Write a policy as an ONNX model. It needs the `onnx` extra.

    Args:
        policy: From a run or from `load`. The model samples if the policy does by default.
        file: Where to write the model.

    Returns:
        The names of its `inputs` and `outputs`.

    Example:
        >>> names = surefoot.export(run.policy, "policy.onnx")
    """
    if not isinstance(policy, Policy):
        kind = type(policy).__name__
        raise SettingError(f"export needs run.policy or surefoot.load(...), but got {kind}.")
    to_onnx = import_extra("jax2onnx", "ONNX models", "jax2onnx").to_onnx

    inputs, shifted = _inputs(policy), _shifted_inputs(policy)
    outputs = [path_name("action", keys) for keys in leaves_of(policy.actions.space)]
    outputs += ["next_state"] if policy.lstm_size else []
    sizes = policy.actions.continuous, policy.actions.noise_size - policy.actions.continuous
    draws = {
        name: size for name, size in zip(_DRAWS, sizes, strict=True) if policy.stochastic and size
    }
    traced = inputs | {name: jnp.zeros(size, np.float32) for name, size in draws.items()}
    model = to_onnx(
        lambda *arrays: _act(policy, dict(zip(traced, arrays, strict=True))),
        [jax.ShapeDtypeStruct((_BATCH, *each.shape), each.dtype) for each in traced.values()],
        model_name="surefoot_policy",
        opset=OPSET,
        input_names=[name + _SHIFTED * (name in shifted) for name in traced],
        output_names=outputs,
    )
    for name, (unit, origin) in shifted.items():
        _shift_in_float64(model.graph, name, unit, origin)
    for name, size in draws.items():
        _draw_inside(model.graph, name, size)
    for key, value in _metadata(policy).items():
        model.metadata_props.add(key=key, value=str(value).encode(errors="replace").decode())
    with output_file(Path(file)) as draft:
        draft.write_bytes(model.SerializeToString())
    return {"inputs": list(inputs), "outputs": outputs}


def _inputs(policy: Policy) -> dict[str, Array]:
    """An example of each, for one observation."""
    observations = policy.observations
    names = (path_name("obs", keys) for keys in observations.leaves)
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
    return {
        path_name("obs", keys): (a, b) for (keys, leaf), a, b in leaves if isinstance(leaf, Box)
    }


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


def _draw_inside(graph: Any, operator: str, size: int) -> None:
    """Replace the input of this name by the operator's draws, so that a caller brings no noise."""
    from onnx import helper, numpy_helper

    graph.input.remove(next(each for each in graph.input if each.name == operator))
    batch, width, shape, zeros = (f"{operator}/{part}" for part in ("batch", "width", "shape", "0"))
    graph.initializer.append(numpy_helper.from_array(np.array([size], np.int64), width))
    nodes = (
        helper.make_node("Shape", [graph.input[0].name], [batch], end=1),
        helper.make_node("Concat", [batch, width], [shape], axis=0),
        helper.make_node("ConstantOfShape", [shape], [zeros]),
        helper.make_node(operator, [zeros], [operator]),
    )
    for position, node in enumerate(nodes):
        graph.node.insert(position, node)


def _metadata(policy: Policy) -> dict[str, object]:
    origin = policy.origin._asdict() if policy.origin else {}
    if ".py:" in origin.get("env", ""):  # a model is passed on, so it shows no folder
        origin["env"] = PureWindowsPath(origin["env"]).name  # which knows both separators
    return origin | {
        "observation_space": policy.observations.space,
        "action_space": policy.actions.space,
        "spaces": json.dumps(schema.spaces_of(policy)),
        "actions": "sampled" if policy.stochastic else "greedy",
        "opset": OPSET,
        "surefoot": version("surefoot"),
    }


def _act(policy: Policy, inputs: dict[str, Array]) -> tuple[Array, ...]:
    observations, actions = policy.observations, policy.actions
    obs, mask = tuple(inputs.values())[: len(observations.leaves)], inputs.get("mask")
    batch = obs[0].shape[:1]
    if observations.holds_mask and actions.choices:
        mask = actions.flat_mask(nested(observations.space, iter(obs))[MASK_KEY], batch, jnp)
    drawn = [inputs[_NORMAL]] if _NORMAL in inputs else []
    if _UNIFORM in inputs:  # to Gumbel's law
        drawn.append(-jnp.log(-jnp.log(jnp.maximum(inputs[_UNIFORM], _LEAST_UNIFORM))))
    noise = concatenate(drawn) if drawn else jnp.zeros((*batch, actions.noise_size), jnp.float32)
    _, action, memory = policy.apply(PolicyInput(obs, mask, inputs.get("state"), noise))
    return action if memory is None else (*action, memory)

"""A policy as an ONNX model, with its normalizer and its action bounds inside."""

import json
from collections.abc import Iterator
from importlib.metadata import version
from pathlib import Path, PureWindowsPath
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from surefoot._runtime.cache import compilation_cache
from surefoot.envs.observations import MASK_KEY, Observations, StoredObs
from surefoot.envs.sequences import repacked
from surefoot.envs.spaces import Box, ItemSequence, Leaf, leaves_of, nested, path_name
from surefoot.errors import SettingError
from surefoot.io import schema
from surefoot.io.files import output_file
from surefoot.math.arrays import LARGEST, concatenate
from surefoot.policies.normalizer import Normalizer
from surefoot.policies.policy import Policy, PolicyInput
from surefoot.user_code import import_extra

OPSET = 21  # ONNX Runtime has no random operators in later ones

_BATCH, _SHIFTED, _COUNT = "batch", "/shifted", "/count"
_DRAWS = _NORMAL, _UNIFORM = "RandomNormalLike", "RandomUniformLike"
_LEAST_UNIFORM = 1e-20


@compilation_cache()  # importing jax2onnx compiles sixty small programs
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

    inputs = _inputs(policy)
    shifted = {name: each.shift for name, each in inputs.items() if each.shift}
    actions = {
        path_name("action", at): leaf for at, leaf in leaves_of(policy.actions.space).items()
    }
    outputs = [*actions, "next_state"] if policy.lstm_size else [*actions]
    sizes = policy.actions.continuous, policy.actions.noise_size - policy.actions.continuous
    draws = {
        name: size for name, size in zip(_DRAWS, sizes, strict=True) if policy.stochastic and size
    }
    traced = inputs | {name: _Input((size,), np.float32) for name, size in draws.items()}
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
    for name, leaf in actions.items():
        if isinstance(leaf, Box) and leaf.is_whole:
            _cast_output(model.graph, name, leaf.dtype)
    for name, size in draws.items():
        _draw_inside(model.graph, name, size)
    for key, value in _metadata(policy).items():
        model.metadata_props.add(key=key, value=str(value).encode(errors="replace").decode())
    with output_file(Path(file)) as draft:
        draft.write_bytes(model.SerializeToString())
    return {"inputs": list(inputs), "outputs": outputs}


class _Input(NamedTuple):
    shape: tuple[int | str, ...]
    """After the batch's axis. An axis with a name may have any length."""
    dtype: Any
    shift: tuple[Array, Array] | None = None
    """A Box's unit and origin, if the policy needs more of it than float32 holds."""


def _inputs(policy: Policy) -> dict[str, _Input]:
    observations = policy.observations
    inputs = dict(_observed("obs", observations, jax.device_get(policy.normalizer)))
    if policy.saw_masks and not observations.holds_mask:
        inputs["mask"] = _Input((policy.actions.options,), bool)
    if policy.lstm_size:
        inputs["state"] = _Input((policy.memory_size,), np.float32)
    return inputs


def _observed(
    stem: str, observations: Observations, normalizer: Normalizer, axes: tuple[str, ...] = ()
) -> Iterator[tuple[str, _Input]]:
    """A Sequence gives an input for each leaf of its items, and then one for their count."""
    blank, boxes = observations.blank((), np), normalizer.boxes
    units = origins = blank
    if boxes:
        units, origins = (
            observations.with_box_values(blank, a) for a in (boxes.unit, boxes.origin)
        )
    sequences = enumerate(zip(observations.sequences, normalizer.sequences, strict=True))
    for at, (keys, leaf) in enumerate(observations.leaves.items()):
        name, shape = path_name(stem, keys), axes + leaf.shape
        if isinstance(leaf, ItemSequence):
            number, (_, of_items) = next(sequences)
            yield from _observed(name, Observations(leaf.item), of_items, (f"items{number}",))
            yield name + _COUNT, _Input((), np.int32)
        elif isinstance(leaf, Box):
            shift = (units[at], origins[at]) if boxes and boxes.shifts else None
            yield name, _Input(shape, np.float32, shift)
        else:
            yield name, _Input(shape, blank[at].dtype)


def _stored(observations: Observations, arrays: Iterator[Array]) -> StoredObs:
    """From the inputs that `_observed` names."""

    def of(leaf: Leaf) -> Array:
        if not isinstance(leaf, ItemSequence):
            return next(arrays)
        *parts, count = (next(arrays) for _ in range(len(leaves_of(leaf.item)) + 1))
        places = jnp.cumsum(jnp.ones(parts[0].shape[:2], np.float32), axis=1)
        return repacked(tuple(parts), places <= count[:, None].astype(np.float32))

    return tuple(map(of, observations.leaves.values()))


def _cast_output(graph: Any, name: str, dtype: str) -> None:
    """By hand, since JAX has no 64-bit integers by default."""
    from onnx import helper

    for node in graph.node:
        for names in (node.input, node.output):
            names[:] = [f"{name}/rounded" if each == name else each for each in names]
    kind = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    graph.node.append(helper.make_node("Cast", [f"{name}/rounded"], [name], to=kind))
    next(each for each in graph.output if each.name == name).type.tensor_type.elem_type = kind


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
    obs, mask = _stored(observations, iter(inputs.values())), inputs.get("mask")
    batch = obs[0].shape[:1]
    if observations.holds_mask and actions.choices:
        mask = actions.flat_mask(nested(observations.space, iter(obs))[MASK_KEY], batch, jnp)
    drawn = [inputs[_NORMAL]] if _NORMAL in inputs else []
    if _UNIFORM in inputs:  # to Gumbel's law
        drawn.append(-jnp.log(-jnp.log(jnp.maximum(inputs[_UNIFORM], _LEAST_UNIFORM))))
    noise = concatenate(drawn) if drawn else jnp.zeros((*batch, actions.noise_size), jnp.float32)
    _, action, memory = policy.apply(PolicyInput(obs, mask, inputs.get("state"), noise))
    return action if memory is None else (*action, memory)

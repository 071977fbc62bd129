from dataclasses import replace

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import onnxruntime
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple
from gymnasium.vector.utils import batch_space

import surefoot
from surefoot.policies.policy import Origin
from tests.toy_envs import jittered, new_policy, observing

pytestmark = pytest.mark.usefixtures("foreign_jax_code")
INF = np.inf
VECTOR = Box(-INF, INF, (3,), np.float64)
ODD_BOUNDS = Box(np.float32([[0, -INF, -1], [3, -INF, 2]]), np.float32([[INF, 0, 1], [3, INF, 9]]))
NESTED = Dict(
    image=Box(0, 255, (2, 18, 16), np.uint8),
    rest=Tuple(
        [Discrete(3, start=-1), MultiDiscrete([[2, 3], [4, 2]]), MultiBinary(2), Box(0, 1, ())]
    ),
    action_mask=Box(1, 1, (9,), np.int8),
)
MIXED = Dict(
    pick=MultiDiscrete([2, 3], start=[4, -1]), rest=Tuple([Box(-2, 5, ()), MultiBinary(2)])
)
KINDS = {
    "bounds": (VECTOR, ODD_BOUNDS, {}),
    "normalized layers": (VECTOR, Box(-1, 1, (2,)), {"activation": "rms_relu"}),
    "table": (Discrete(5, start=-2), Discrete(3, start=-1), {}),
    "everything": (NESTED, MIXED, {"memory": True}),
    "own network": (
        VECTOR,
        Box(-1, 1, (2,)),
        {"module": eqx.nn.MLP(3, 2, 8, 1, key=jax.random.key(0))},
    ),
}


@pytest.mark.parametrize(("seen", "acted", "options"), KINDS.values(), ids=KINDS)
def test_onnx_runtime_agrees_with_act_even_on_extreme_inputs(seen, acted, options, tmp_path):
    def sample(count, stretch=1):
        batch = batch_space(seen, count)
        batch.seed(count)
        return batch.sample() * stretch if seen is VECTOR else batch.sample()

    policy, rng = new_policy(seen, acted, (8,), **options), np.random.default_rng(0)
    policy = observing(policy, sample(50))
    saw_masks = jnp.array(bool(policy.actions.choices))
    policy = replace(policy, actor=jittered(policy.actor), saw_masks=saw_masks)
    names = surefoot.export(policy, tmp_path / "policy.onnx")
    model = onnxruntime.InferenceSession(tmp_path / "policy.onnx")

    for count, stretch in [(1, 1), (40, 1), (7, 1e30)]:
        obs, extra = sample(count, stretch), {}
        if "mask" in names["inputs"]:
            extra["mask"] = rng.permuted(np.tile([True, True, False], (count, 1)), axis=1)
        if policy.lstm_size:
            extra["state"] = rng.random((count, 128), np.float32)
        inputs = [*jax.device_get(jax.device_put(policy.observations.checked(obs)[0]))]
        inputs += extra.values()
        found = model.run(None, dict(zip(names["inputs"], inputs, strict=True)))
        for ours, theirs in zip(jax.tree.leaves(policy.step(obs, **extra)), found, strict=True):
            assert ours.shape == theirs.shape
            np.testing.assert_allclose(theirs, ours, atol=1e-4)


def test_a_policy_that_reads_a_timestamp_takes_doubles(tmp_path):
    seen = Dict(clock=Box(-INF, INF, (2,), np.float64), day=Discrete(2))
    obs = {"clock": np.random.default_rng(0).normal([1.7e9, 0], size=(50, 2)), "day": [0] * 50}
    policy = observing(new_policy(seen, Box(-1, 1, (1,))), obs)
    policy = replace(policy, actor=jittered(policy.actor))
    surefoot.export(policy, tmp_path / "policy.onnx")
    inputs = {"obs.clock": obs["clock"], "obs.day": np.int32(obs["day"])}
    (found,) = onnxruntime.InferenceSession(tmp_path / "policy.onnx").run(None, inputs)
    np.testing.assert_allclose(found, policy.act(obs), atol=1e-5)


@pytest.mark.parametrize(
    ("env", "shown"),
    [
        ("/home/someone/market.py:Market", "market.py:Market"),
        (r"C:\Users\someone\m.py:Market", "m.py:Market"),
        ("ALE/Pong-v5", "ALE/Pong-v5"),
    ],
)
def test_the_metadata_names_the_env_but_no_folder(env, shown, tmp_path):
    policy = new_policy(VECTOR, Discrete(2)).with_origin(Origin("run", env, 10))
    surefoot.export(policy, tmp_path / "policy.onnx")
    model = onnxruntime.InferenceSession(tmp_path / "policy.onnx")
    assert model.get_modelmeta().custom_metadata_map["env"] == shown

import os
import socket
import subprocess
import sys
from functools import partial
from pathlib import Path

import jax
import jax.numpy as jnp
import pytest
from gymnasium.spaces import Box

import surefoot
from surefoot._runtime.devices import Devices
from surefoot.algorithms import defaults
from surefoot.envs.loading import open_env
from tests.toy_algorithm import Momentum
from tests.toy_envs import JaxCounting, JaxIdentity, close_weights

ROOT = Path(__file__).parents[2]
SMALL = {"num_envs": 4, "rollout_steps": 16, "eval_episodes": 0}
ENV = "tests.runtime.test_devices:identity"
# JAX's devices are fixed as it starts, so these run in a process of their own.
ON_FOUR = f"""
import sys, surefoot
from tests.toy_algorithm import Momentum
from surefoot._runtime.devices import Devices

out, small, shapes, fetch = sys.argv[1], {SMALL}, set(), Devices.to_host

def spy(devices, rows, observations):
    shapes.update(each.data.shape for each in getattr(rows.reward, "addressable_shards", ()))
    return fetch(devices, rows, observations)

Devices.to_host = spy
for name, env, algo in (("auto", "{ENV}", "auto"), ("ppo", "CartPole-v1", "ppo")):
    surefoot.train(env, algo=algo, updates=1, devices=4, out=f"{{out}}/{{name}}", **small)
surefoot.train("{ENV}", algo="nac", updates=1, devices=4, out=f"{{out}}/nac", **small)
surefoot.train("{ENV}", algo=Momentum(), updates=1, devices=4, out=f"{{out}}/own", **small)
assert shapes == {{(16, 1)}}, shapes
surefoot.resume(f"{{out}}/begun", env="{ENV}", devices=3)
"""


def identity():
    return JaxIdentity(Box(-1, 1, (2,)))


def python(*arguments, devices, **variables):
    variables = (
        os.environ | {"JAX_NUM_CPU_DEVICES": str(devices), "JAX_PLATFORMS": "cpu"} | variables
    )
    return subprocess.Popen([sys.executable, *map(str, arguments)], env=variables, cwd=ROOT)


def test_an_update_on_four_devices_is_that_on_one_and_checkpoints_fit_any_number(tmp_path):
    train = partial(surefoot.train, **SMALL)
    train(ENV, updates=2, out=tmp_path / "begun", callback=lambda _: True)
    with python("-c", ON_FOUR, tmp_path, devices=4) as process:
        expected = {
            "auto": train(ENV, updates=1),
            "ppo": train("CartPole-v1", algo="ppo", updates=1),
            "begun": train(ENV, updates=2),
        }
        replayed = train(ENV, algo="nac", updates=1)
    assert process.returncode == 0
    # Its optimizer's eigenbases magnify rounding, so only what the critic says can be compared.
    sharded, obs = surefoot.resume(tmp_path / "nac", env=ENV), [[0.5, -0.5], [0.1, 0.2]]
    assert sharded.value(obs) == pytest.approx(replayed.value(obs), rel=0.02)
    own = train(ENV, algo=Momentum(), updates=1)
    assert close_weights(surefoot.load(tmp_path / "own"), own.policy)
    for name, run in expected.items():
        sharded = surefoot.resume(tmp_path / name, env=run.log.config["env"])
        assert close_weights((sharded.policy, sharded.critic), (run.policy, run.critic))
        assert sharded.metrics[-1]["kl"] == pytest.approx(run.metrics[-1]["kl"], rel=1e-3)
    assert surefoot.resume(tmp_path / "auto", env=ENV, updates=2).steps == 128


def test_two_processes_make_the_update_of_one(tmp_path):
    def together(line):
        with socket.create_server(("127.0.0.1", 0)) as probe:
            address = f"127.0.0.1:{probe.getsockname()[1]}"
        start = partial(python, "-m", "surefoot", *line.split(), "--hosts", address, 2, devices=2)
        hosts = [start(number, JAX_COORDINATOR_BIND_ADDRESS=address) for number in range(2)]
        try:
            return [host.wait(200) for host in hosts]
        finally:
            for host in hosts:
                host.kill()

    small = "--num-envs 4 --rollout-steps 16 --eval-episodes 2"
    assert together(f"train {ENV} --updates 1 {small} --out {tmp_path}") == [0, 0]
    alone = surefoot.train(ENV, updates=1, out=tmp_path.with_name("alone"), **SMALL)
    assert close_weights(surefoot.load(tmp_path), alone.policy)
    assert together(f"resume {tmp_path} --env {ENV} --updates 2") == [0, 0]
    assert close_weights(
        surefoot.load(tmp_path), surefoot.resume(alone.path, env=ENV, updates=2).policy
    )


def test_too_many_devices_are_refused():
    with pytest.raises(surefoot.SettingError, match="JAX sees"):
        surefoot.train(ENV, devices=999)


@pytest.fixture
def as_if_accelerated(monkeypatch):
    monkeypatch.setattr(Devices, "for_run", lambda *_: Devices(is_accelerated=True))


@pytest.mark.parametrize("algo", ["auto", "reinforce"])
def test_the_accelerators_path_learns_the_same(algo, request):
    train = partial(surefoot.train, ENV, algo=algo, steps=140, **SMALL)
    expected = train()
    request.getfixturevalue("as_if_accelerated")
    assert close_weights(train().policy, expected.policy)


@pytest.mark.usefixtures("as_if_accelerated")
def test_a_fault_in_observations_that_stay_on_the_device_is_still_named():
    class Exploding(JaxCounting):
        def step(self, key, state, action):
            obs, *rest = super().step(key, state, action)
            return jnp.where(obs[1] == 3, jnp.nan, obs), *rest

    with pytest.raises(surefoot.NonFiniteError, match="observation at its step 3"):
        surefoot.train(Exploding(), steps=64, **SMALL)


def test_beside_an_accelerator_only_small_host_envs_get_the_cpu(monkeypatch):
    def is_accelerated(env, **settings):
        return Devices.for_run(open_env(env), surefoot.Settings(**settings)).is_accelerated

    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    assert not is_accelerated("CartPole-v1")
    assert is_accelerated("CartPole-v1", hidden=(1024,))
    assert is_accelerated("CartPole-v1", devices=1)
    assert is_accelerated(ENV)
    copies = [defaults.num_envs_on_accelerator(steps, 1000) for steps in (10**5, 10**8, 10**11)]
    assert copies == [8, 1024, 4096]


def test_the_gpu_benchmark_needs_no_other_compiled_package():
    absent = ["safetensors", "jinja2", "plotly", "tyro", "rich", "gymnax", "ray"]
    script = f"import sys, runpy; sys.modules.update(dict.fromkeys({absent})); "
    script += "print(runpy.run_module('benchmarks.gpu')['throughput']('ppo', 8))"
    assert float(subprocess.check_output([sys.executable, "-c", script], cwd=ROOT)) > 0

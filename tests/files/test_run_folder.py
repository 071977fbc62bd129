import json
import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest

import surefoot
from surefoot.files.config import config_of, evaluation_env
from tests.envs import same_weights


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    out = tmp_path_factory.mktemp("runs") / "pendulum"
    return surefoot.train("Pendulum-v1", steps=1000, eval_episodes=3, out=out)


@pytest.fixture
def copy(run, tmp_path):
    return shutil.copytree(run.path, tmp_path / "copy")


def test_a_loaded_policy_is_the_trained_one(run):
    loaded, obs = surefoot.load(run.path), np.random.default_rng(0).normal(size=(9, 3))
    assert same_weights(loaded, run.policy)
    np.testing.assert_array_equal(loaded.act(obs), run.policy.act(obs))
    assert surefoot.evaluate(loaded, "Pendulum-v1", episodes=3) == run.evaluation


def test_the_files_hold_the_rows_and_settings_that_repeat_the_run(run):
    lines = (run.path / "metrics.jsonl").read_text().splitlines()
    assert [json.loads(line) for line in lines] == run.metrics
    config = json.loads((run.path / "config.json").read_text())
    assert config["format_version"] == 1
    assert config["settings"]["hidden"] == [64, 64]
    assert same_weights(surefoot.train(config["env"], **config["settings"]).policy, run.policy)


def test_a_run_of_format_version_1_still_acts_as_it_did():
    folder = Path(__file__).parent / "saved_run"
    recorded = json.loads((folder / "actions.json").read_text())
    np.testing.assert_allclose(
        surefoot.load(folder).act(recorded["obs"]), recorded["actions"], atol=1e-4
    )


def test_nothing_is_overwritten(copy):
    before = {path: path.read_bytes() for path in copy.iterdir()}
    for out in (copy, copy.parent, copy / "config.json"):
        with pytest.raises(surefoot.RunFolderError, match="already exists"):
            surefoot.train("Pendulum-v1", steps=1000, out=out)
    assert before == {path: path.read_bytes() for path in copy.iterdir()}


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


@pytest.mark.parametrize("damage", ["cut off", "edited", "described wrongly", "pickled"])
def test_damaged_weights_are_refused(copy, damage):
    path = copy / "policy.safetensors"
    good = path.read_bytes()
    bad = {
        "cut off": good[:-10],
        "edited": good[:-4] + b"1234",
        "described wrongly": good.replace(b"[-2.0]", b"[-9.0]"),
        "pickled": pickle.dumps(Trap(copy / "sprung")),
    }
    path.write_bytes(bad[damage])
    with pytest.raises(surefoot.RunFolderError, match=r"policy\.safetensors"):
        surefoot.load(copy)
    assert not (copy / "sprung").exists()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("{", "not valid JSON"),
        ("[]", "lacks"),
        ('{"format_version": 9, "settings": {}}', "Upgrade"),
    ],
)
def test_a_wrong_config_is_refused(copy, content, message):
    (copy / "config.json").write_text(content)
    with pytest.raises(surefoot.RunFolderError, match=message):
        surefoot.load(copy)


@pytest.mark.parametrize("env", ["mine.py:make", "mine:Env-v0", lambda: None])
def test_a_run_never_chooses_what_is_imported(env):
    for config in (
        config_of(env, surefoot.Settings()),
        config_of("CartPole-v1", surefoot.Settings(eval_env=env)),
    ):
        with pytest.raises(surefoot.SettingError, match="--env"):
            evaluation_env(config, None)


def test_env_kwargs_go_only_to_the_env_that_they_were_for():
    config = config_of("envs/mine.py:make", surefoot.Settings(env_kwargs={"size": 3}))
    assert evaluation_env(config, "../mine.py:make") == ("../mine.py:make", {"size": 3})
    assert evaluation_env(config, "CartPole-v1") == ("CartPole-v1", {})
    config = config_of("Pendulum-v1", surefoot.Settings(env_kwargs={"g": np.ones(1)}))
    with pytest.raises(surefoot.SettingError, match="Python object"):
        evaluation_env(config, None)

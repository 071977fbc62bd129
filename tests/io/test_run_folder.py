import errno
import json
import os
import pickle
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest

import surefoot
from surefoot.io import config as run_config
from surefoot.io.config import evaluation_env
from tests.rows import DEFAULT, SPEC
from tests.toy_envs import same_weights


def config_of(env, settings):
    return run_config.config_of(env, settings, DEFAULT, SPEC)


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
    assert config["format_version"] == 2
    assert config["settings"]["hidden"] == [64, 64]
    assert same_weights(surefoot.train(config["env"], **config["settings"]).policy, run.policy)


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


def checkpoints(folder):
    return sorted(folder.glob("checkpoint-*"))


@pytest.mark.parametrize("damage", ["cut off", "edited", "described wrongly", "pickled"])
def test_a_damaged_checkpoint_is_passed_over_or_refused(run, copy, damage):
    def spoil(path):
        good = path.read_bytes()
        bad = {
            "cut off": good[:-10],
            "edited": good[:-4] + b"1234",
            "described wrongly": good.replace(b"[-2.0]", b"[-9.0]"),
            "pickled": pickle.dumps(Trap(copy / "sprung")),
        }
        path.write_bytes(bad[damage])

    spoil(checkpoints(copy)[-1])
    with pytest.warns(UserWarning, match="Falling back to checkpoint-"):
        assert same_weights(surefoot.resume(copy).policy, run.policy)
    assert same_weights(surefoot.load(copy), run.policy)
    for path in checkpoints(copy):
        spoil(path)
    for use in (surefoot.load, surefoot.resume):
        with pytest.raises(surefoot.RunFolderError, match=r"no usable checkpoint.*\.safetensors"):
            use(copy)
    assert not (copy / "sprung").exists()


def test_two_writers_never_share_a_run(copy):
    def intrude(row):
        with pytest.raises(surefoot.RunFolderError, match="in use"):
            surefoot.resume(copy)
        return surefoot.load(copy) is not None

    assert surefoot.resume(copy, steps=5000, callback=intrude).steps < 5000


def test_a_full_disk_leaves_the_last_good_checkpoint(run, copy, monkeypatch):
    def fsync(descriptor):
        if (copy / "draft.partial").exists() and updates:
            raise OSError(errno.ENOSPC, "No space left on device")

    updates = []
    with monkeypatch.context() as patched:
        patched.setattr(os, "fsync", fsync)
        with pytest.raises(surefoot.RunFolderError, match=r"No space.*checkpoint is whole"):
            surefoot.resume(copy, steps=2000, callback=updates.append)
    assert same_weights(surefoot.load(copy), run.policy)
    assert not (copy / "draft.partial").exists()
    assert surefoot.resume(copy).steps == 2000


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
            evaluation_env(config, {})


@pytest.mark.parametrize(
    "setting",
    [
        {"wrappers": ["this:Name"]},
        {"wrappers": ["this.Name"]},
        {"wrappers": ["RecordVideo('anywhere')"]},
        {"algo": "this:name"},
        {"actor": "this:name"},
        {"critic": "this:name"},
        {"eval_env": "this:Env-v0"},
    ],
    ids=str,
)
def test_an_edited_config_cannot_make_resume_import_anything(copy, setting):
    config = json.loads((copy / "config.json").read_text())
    config["settings"] |= setting | {"callback": "this:name"}
    (copy / "config.json").write_text(json.dumps(config))
    with pytest.raises(surefoot.SettingError, match="give it again"):
        surefoot.resume(copy)
    assert "this" not in sys.modules


def test_tensorboard_gets_the_rows(tmp_path):
    run = surefoot.train("Pendulum-v1", steps=1000, eval_episodes=0, out=tmp_path, tensorboard=True)
    (events,) = (tmp_path / "tensorboard").iterdir()
    assert events.read_bytes().count(b"explained_variance") == len(run.metrics)


def test_env_kwargs_go_only_to_the_env_that_they_were_for():
    config = config_of("envs/mine.py:make", surefoot.Settings(env_kwargs={"size": 3}))
    assert evaluation_env(config, {"env": "../mine.py:make"})[1] == {"size": 3}
    assert evaluation_env(config, {"env": "CartPole-v1"}) == ("CartPole-v1", None, ())
    config = config_of("Pendulum-v1", surefoot.Settings(env_kwargs={"g": np.ones(1)}))
    with pytest.raises(surefoot.SettingError, match="Python object"):
        evaluation_env(config, {})

"""Whatever goes wrong, what was trained is kept, and no other file is touched."""

import json
import os
import shutil
import signal
from functools import partial

import gymnasium as gym
import numpy as np
import pytest

import surefoot
from benchmarks.kills import differences
from tests.toy_envs import Counting, Faulty, same_weights

SMALL = {"num_envs": 2, "rollout_steps": 16, "workers": 0}
ENV = partial(Counting, terminate_at=5)


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def fail(*_):
    raise ConnectionError


def interrupt(*result):
    signal.raise_signal(signal.SIGINT)
    return result


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    return surefoot.train(ENV, steps=128, out=tmp_path_factory.mktemp("runs") / "run", **SMALL)


@pytest.fixture
def copy(saved, tmp_path):
    return shutil.copytree(saved.path, tmp_path / "run")


@pytest.mark.parametrize(
    ("step", "fault", "error", "steps"),
    [
        (60, fail, ConnectionError, 96),
        (60, interrupt, KeyboardInterrupt, 128),
        (70, fail, ConnectionError, 128),
    ],
    ids=["env error", "Ctrl-C", "in the evaluation"],
)
def test_last_run_gives_back_what_an_exception_ended(step, fault, error, steps):
    first, policies = iter([Faulty(ENV(), step, fault)]), []
    with pytest.raises(error, match=r"surefoot\.last_run\(\)"):
        surefoot.train(
            lambda: next(first, ENV()),
            steps=128,
            callback=lambda row: policies.append(row.policy),
            **SMALL,
        )
    run = surefoot.last_run()
    assert (run.steps, run.evaluation, len(run.metrics)) == (steps, None, steps // 32)
    assert same_weights(run.policy, policies[-1])
    with pytest.raises(surefoot.EnvError):
        surefoot.train("no such env")
    assert surefoot.last_run() is run


def test_last_run_holds_every_seed_that_made_an_update():
    def callback(row):
        if row.seed == 1:
            fail()

    with pytest.raises(ConnectionError):
        surefoot.train(ENV, steps=64, seeds=3, callback=callback, **SMALL)
    first, second = surefoot.last_run().runs
    assert (first.steps, first.evaluation.mean, second.steps) == (64, 15, 32)


def test_an_interrupted_extension_reaches_every_seed(tmp_path):
    surefoot.train(ENV, steps=64, seeds=3, out=tmp_path, **SMALL)
    with pytest.raises(ConnectionError):
        surefoot.resume(tmp_path, env=ENV, steps=128, callback=fail)
    assert [run.steps for run in surefoot.resume(tmp_path, env=ENV).runs] == [128] * 3


@pytest.mark.parametrize("seeds", [None, 2])
@pytest.mark.parametrize(
    "given",
    [
        {"env": "CartPole-v1"},
        {"env": ENV, "eval_env": "CartPole-v1"},
        {"env": lambda: Faulty(ENV(), 9, fail)},
    ],
    ids=["other spaces", "other eval env", "env error"],
)
def test_a_resume_that_fails_changes_nothing(given, seeds, tmp_path):
    surefoot.train(ENV, steps=64, seeds=seeds, out=tmp_path, **SMALL)
    before = contents(tmp_path)
    with pytest.raises((surefoot.SpaceError, ConnectionError)):
        surefoot.resume(tmp_path, steps=128, **given)
    assert contents(tmp_path) == before


@pytest.mark.parametrize("damage", [b'{"update": 2, "st', b"\0\xff", b"[]", b'{"update": "2"}'])
def test_a_damaged_log_line_costs_only_that_line(copy, damage):
    for name in ("metrics.jsonl", "episodes.jsonl"):
        lines = (copy / name).read_bytes().split(b"\n")
        (copy / name).write_bytes(b"\n".join([lines[0], damage, *lines[2:]]))
    with pytest.warns(UserWarning, match="damaged line|lost 1 of its rows"):
        run = surefoot.resume(copy, env=ENV, steps=192)
    assert [row["update"] for row in run.metrics] == [1, 3, 4, 5, 6]
    assert json.loads((copy / "summary.json").read_text())["updates"] == 6
    with pytest.warns(UserWarning, match="1 damaged line"):
        assert surefoot.report(copy)["runs"][0]["status"] == "finished"


@pytest.mark.parametrize("link", [os.symlink, os.link])
@pytest.mark.parametrize("name", ["draft.partial", "episodes.jsonl", "report.html", "error.txt"])
def test_nothing_is_written_or_shown_through_a_link_in_a_run(copy, tmp_path, name, link):
    (mine := tmp_path / "mine.txt").write_text("my notes\n")
    (copy / name).unlink(missing_ok=True)
    link(mine, copy / name)
    (copy / "lock").unlink(missing_ok=True)
    (copy / "lock").symlink_to(mine)
    found = surefoot.report(copy, out=copy / "report.html")
    assert link is os.link or found["runs"][0]["error"] is None
    surefoot.resume(copy, env=ENV, steps=160)
    assert mine.read_text() == "my notes\n"


def test_a_linked_folder_in_a_run_is_refused(copy, tmp_path):
    (copy / "tensorboard").symlink_to(tmp_path)
    with pytest.raises(surefoot.RunFolderError, match="is a link"):
        surefoot.resume(copy, env=ENV, steps=160)


def test_a_named_file_is_replaced_whole_or_not_at_all(copy, tmp_path, monkeypatch):
    (page := tmp_path / "pages" / "page.html").parent.mkdir()
    page.write_text("the old page")
    (link := tmp_path / "link.html").symlink_to(page)
    with monkeypatch.context() as patched:
        patched.setattr(os, "fsync", fail)
        with pytest.raises(surefoot.SettingError, match="Cannot write"):
            surefoot.report(copy, out=link)
    assert contents(page.parent) == {page: b"the old page"}
    surefoot.report(copy, out=link)
    assert link.is_symlink()
    assert "plotly" in page.read_text("utf-8")


def test_atari_resumes_exactly(tmp_path):
    options = {"max_episode_steps": 12, "obs_type": "ram"}
    train = partial(surefoot.train, "ALE/Breakout-v5", steps=256, env_kwargs=options, **SMALL)
    train(out=tmp_path / "whole", eval_episodes=0)
    train(out=tmp_path / "broken", eval_episodes=0, callback=lambda row: row["update"] == 2)
    assert not differences(tmp_path / "whole", surefoot.resume(tmp_path / "broken").path)


class b2World:  # noqa: N801
    """Stands for Box2D's."""


class KeepsWorld(Counting):
    world = b2World()


class CountsEpisodes(Counting):
    episodes = 0

    def reset(self, **options):
        self.episodes += 1
        return super().reset(**options)


class PaysAtRandom(Counting):
    draws = np.random.default_rng(0)

    def step(self, action):
        obs, _, *rest = super().step(action)
        return obs, self.draws.random(), *rest


@pytest.mark.parametrize("kind", [KeepsWorld, CountsEpisodes, PaysAtRandom])
def test_an_inexact_resume_says_so_even_if_the_observation_is_right(kind, tmp_path):
    env = lambda: gym.wrappers.TimeLimit(kind(), 5)  # noqa: E731
    surefoot.train(env, steps=128, out=tmp_path, callback=lambda row: True, **SMALL)
    with pytest.warns(UserWarning, match="not exactly as an unbroken one"):
        surefoot.resume(tmp_path, env=env)

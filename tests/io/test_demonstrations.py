import csv
import io
from contextlib import closing
from functools import partial

import gymnasium as gym
import jax
import minari
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, Sequence, Tuple

import surefoot
from surefoot._runtime.runtime import Runtime
from surefoot.envs.loading import open_env
from surefoot.evaluation.measuring import evaluate_on
from surefoot.evaluation.trace import Trace
from surefoot.io.demonstrations import read_demonstrations
from surefoot.policies.function_policy import as_policy
from surefoot.settings import EvaluationSettings
from tests.spaces import Sampling

SPEC = open_env(Sampling(Box(-np.inf, np.inf, (2,)), Box(0, 2000, (1,)))).spec
HEADER = "episode,step,obs.0,obs.1,action.0,reward,terminated,info/cost"
ROWS = ["0,0,0.5,-1,1234.5,1,False,", "0,1,1.5,2e-3,0,2,True,3", "1,0,2.5,4,7,3,False,"]
CLEAN = "\n".join([HEADER, *ROWS])


def read(text, tmp_path):
    (file := tmp_path / "log.csv").write_bytes(text.encode())
    return read_demonstrations(str(file), SPEC, ["cost"])


def with_decimal_commas(text):
    return HEADER.replace(",", ";") + text.removeprefix(HEADER).replace(",", ";").replace(".", ",")


def quoted(text):
    csv.writer(file := io.StringIO(), quoting=csv.QUOTE_ALL).writerows(csv.reader(text.split("\n")))
    return file.getvalue()


SAVED = {
    "clean": CLEAN,
    "windows": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "tabs": CLEAN.replace(",", "\t"),
    "decimal commas": with_decimal_commas(CLEAN),
    "thousands": CLEAN.replace("1234.5", '"1,234.5"'),
    "european thousands": with_decimal_commas(CLEAN).replace("1234,5", "1.234,5"),
    "upper case": CLEAN.upper(),
    "title and empty rows": "Log of May, by hand\n,,,\n" + CLEAN.replace("\n", "\n\n") + "\n,,,\n",
    "spaces": CLEAN.replace(",", " , "),
    "quotes": quoted(CLEAN),
    "sorted": "\n".join([HEADER, *ROWS[::-1]]),
    "notes": "\n".join([HEADER + ",note", *(row + ",fine" for row in ROWS)]),
    "a bare name": CLEAN.replace("action.0", "action"),
}


@pytest.mark.parametrize("text", SAVED.values(), ids=SAVED)
def test_a_file_reads_the_same_however_it_was_saved(text, tmp_path):
    log = read(text, tmp_path)
    assert log.obs[0].tolist() == [[0.5, -1], [1.5, 0.002], [2.5, 4]]
    assert log.action.tolist() == [[1234.5], [0], [7]]
    assert (log.reward.tolist(), log.costs["cost"].tolist()) == ([1, 2, 3], [0, 3, 0])
    assert (log.terminated.tolist(), log.continues.tolist()) == ([0, 1, 0], [1, 0, 0])


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("1234.5", "2001", r"Row 2 of .*, column action.0: expected .*2000.* got 2001"),
        ("2.5,4", "2.5,", r"Row 4 of .*, column obs.1: .* got nothing"),
        ("2.5,4", "2.5,four", r"Row 4 of .*, column obs.1: 'four' is not a number"),
        ("True", "2", "Row 3 of .*, column terminated"),
        ("obs.1", "other", "no column obs.1"),
        ("reward", "obs.2", "a column obs.2"),
        ("reward", "OBS.0", "two columns"),
        ("1234.5", "1234,5,1", "Row 2 .* more cells"),
        (HEADER, "", "no header"),
        (CLEAN, HEADER, "from 1 to"),
        (CLEAN, "obs.0;obs.1;action.0\n1;2;1,234", "Row 2 .* decimal mark"),
    ],
)
def test_a_file_that_does_not_fit_is_refused_with_its_row_and_column(old, new, message, tmp_path):
    with pytest.raises(surefoot.SettingError, match=message):
        read(CLEAN.replace(old, new), tmp_path)


@pytest.mark.parametrize(
    ("wrong", "message"),
    [
        ({"obs": [1, 2, 3]}, "Row 1 of demonstrations, column obs"),
        ({"obs": [1, np.inf]}, "Row 1 of demonstrations, column obs.1"),
        ({"action": [-1]}, "Row 1 of demonstrations, column action.0"),
        ({"reward": "high"}, "Row 1 of demonstrations, column reward"),
    ],
)
def test_rows_that_do_not_fit_are_refused(wrong, message):
    row = {"obs": [1, 2], "action": [3], "reward": 0}
    with pytest.raises(surefoot.SettingError, match=message):
        read_demonstrations([row, row | wrong], SPEC, ())


def test_the_rows_of_two_rollouts_stay_apart():
    rows = [{"episode": 0, "step": step, "obs": [1, 2], "action": [3]} for step in range(2)]
    assert read_demonstrations(rows + rows, SPEC, ()).continues.tolist() == [1, 0, 1, 0]


def agree(first, second):
    close = partial(np.allclose, rtol=1e-6, equal_nan=True)
    return jax.tree.all(jax.tree.map(close, first, second))


def test_a_trace_reads_back_as_its_rows(tmp_path):
    seen = Dict(Jobs=Sequence(Tuple([Box(0, 1, (2,)), Discrete(3)])), day=Discrete(7, start=1))
    acted = Dict(pick=Discrete(3, start=-1), size=Box(0, 9, (2,), np.int64))
    acted.seed(0)
    source = open_env(Sampling(seen, acted))
    trace = Trace(rule := as_policy(lambda _: acted.sample(), source.spec), source)
    evaluate_on(rule, trace.source, EvaluationSettings(episodes=4), Runtime(), watch=trace.add)
    trace.write_csv(tmp_path / "log.csv")
    logs = [read_demonstrations(x, source.spec, ()) for x in (trace.rows, f"{tmp_path}/log.csv")]
    assert agree(*logs)
    assert logs[0].action[:, 2].tolist() == [row["action"]["pick"] + 1 for row in trace.rows]


@pytest.mark.filterwarnings("ignore")
def test_a_minari_dataset_reads_as_its_steps(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    seen = []
    with closing(minari.DataCollector(gym.make("CartPole-v1"))) as env:
        for seed in range(2):
            obs, has_ended = env.reset(seed=seed)[0], False
            while not has_ended:
                seen.append(obs)
                obs, _, has_ended, *_ = env.step(1)
        dataset = env.create_dataset("pushed-v0")
    spec = open_env("CartPole-v1").spec
    log = read_demonstrations(dataset, spec, ())
    assert np.array_equal(log.obs[0], seen)
    assert (log.action == 1).all()
    assert (log.terminated.sum(), log.continues.sum()) == (2, len(seen) - 2)
    assert agree(log, read_demonstrations("minari/pushed-v0", spec, ()))
    with pytest.raises(surefoot.SettingError, match="no local dataset"):
        read_demonstrations("minari/other-v0", spec, ())

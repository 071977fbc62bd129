import csv
from functools import partial

import gymnasium as gym
import numpy as np
import pytest

import surefoot
from surefoot.cli.main import main
from tests.toy_envs import Counting, JaxCounting, jittered, new_policy

POLICY = new_policy(Counting.observation_space, Counting.action_space)
NOTES = ["=1+1", " @SUM(A1)", "-2", 'a,"b"\nc']


class Chatty(Counting):
    def step(self, action):
        obs, age, *_ = super().step(action)
        return obs, -age, age == len(NOTES), False, {"=note": NOTES[age - 1], "list": [1]}


@pytest.mark.parametrize("kind", [Counting, JaxCounting])
def test_a_rollout_has_each_step_of_the_evaluations_episodes(kind):
    env = partial(kind, truncate_at=2)
    rows = surefoot.rollout(POLICY, env, episodes=3, log_info=["age"])
    assert [(row["episode"], row["step"]) for row in rows] == [
        (e, s) for e in range(3) for s in (0, 1)
    ]
    assert [row["obs"][1] for row in rows] == [0, 1] * 3
    assert [(row["reward"], row["info/age"], row["truncated"]) for row in rows[:2]] == [
        (1, 1, False),
        (2, 2, True),
    ]


def test_a_rollout_has_the_envs_own_actions():
    policy = surefoot.train("Pendulum-v1", steps=64, eval_episodes=0).policy
    rows = surefoot.rollout(policy, "Pendulum-v1", episodes=2)
    assert rows[7]["action"] == pytest.approx(policy.act(rows[7]["obs"]), abs=1e-6)
    total = sum(row["reward"] for row in rows)
    assert total / 2 == pytest.approx(surefoot.evaluate(policy, "Pendulum-v1", episodes=2).mean)


def test_text_in_a_trace_stays_text_and_numbers_stay_numbers(tmp_path):
    surefoot.train(Chatty, steps=64, out=tmp_path / "run")
    flags = ["--env", f"{__name__}:Chatty", "--episodes", "1", "--trace", str(tmp_path / "t.csv")]
    main(["eval", str(tmp_path / "run"), *flags])
    with (tmp_path / "t.csv").open(newline="") as file:
        rows = list(csv.DictReader(file))
    assert [row["info/=note"] for row in rows] == ["'=1+1", "' @SUM(A1)", "'-2", NOTES[3]]
    assert [row["reward"] for row in rows] == ["-1.0", "-2.0", "-3.0", "-4.0"]
    assert "obs.1" in rows[0]


def test_each_of_many_copies_keeps_its_own_infos():
    policy = jittered(new_policy(gym.spaces.Box(0, 100, (1,)), gym.spaces.Discrete(2)))

    class Drawing(gym.Env):
        observation_space, action_space = gym.spaces.Box(0, 100, (1,)), gym.spaces.Discrete(2)

        def reset(self, *, seed=None, options=None):
            super().reset(seed=seed)
            return np.zeros(1, np.float32), {}

        def step(self, action):
            drawn = float(self.np_random.integers(100))
            return np.float32([drawn]), drawn, drawn < 20, False, {"drawn": drawn}

    rows = surefoot.rollout(policy, Drawing, episodes=23)
    assert [row["info/drawn"] for row in rows] == [row["reward"] for row in rows]
    alone = surefoot.rollout(policy, Drawing, episodes=23, num_envs=1)
    assert [(r["episode"], r["reward"]) for r in rows] == [
        (r["episode"], r["reward"]) for r in alone
    ]

import runpy
import sys
import tempfile
from contextlib import redirect_stdout
from io import StringIO
from typing import Any

import gymnasium as gym
from clock import Windows, given_work, repeated, since_launch

import surefoot


def rates(work: dict[str, Any], folder: str) -> list[float]:
    env, kind = work["env"], work.get("kind", "train")
    if kind == "train":
        windows, settings = Windows(work), {"steps": 10**8, "eval_episodes": 0} | work["settings"]
        surefoot.train(env, out=folder, callback=lambda row: windows.full(row["step"]), **settings)
        return windows.rates()
    if kind == "seeds":
        seeds = surefoot.train(env, out=folder, eval_episodes=0, **work["settings"])
        return since_launch(work, seeds.steps)
    if kind == "launch":
        found: list[float] = []
        surefoot.train(
            env,
            steps=10**6,  # for which every version runs what is now named kfac
            eval_episodes=0,
            callback=lambda _: not found.extend(since_launch(work)),
            **work.get("settings", {}),
        )
        return found
    if kind == "solve":
        sys.argv[1:] = ["solve", env]

        with redirect_stdout(StringIO()):
            return repeated(lambda: runpy.run_module("surefoot"), work)
    policy = surefoot.train(env, steps=2000, eval_episodes=0, out=folder).policy
    obs, _ = gym.make(env).reset(seed=0)
    calls = {
        "act": lambda: policy.act(obs),
        "load": lambda: surefoot.load(folder),
        "eval": lambda: surefoot.evaluate(policy, env, episodes=work["episodes"]),
    }
    return repeated(calls[kind], work)


with tempfile.TemporaryDirectory() as scratch:
    print(rates(given_work(), scratch))

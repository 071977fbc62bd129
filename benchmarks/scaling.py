"""What workers gain on a simulator that waits, and what an update costs whatever their number."""

import pickle
import statistics
import tempfile
import time
from typing import Any

import gymnasium as gym
import numpy as np
import tyro

import surefoot
from surefoot._runtime.env_workers import EnvWorkers
from surefoot._runtime.ray_cluster import connect
from surefoot.io.run_folder import RunFolder

_WAIT = 0.005  # seconds a step
_COSTED = (("CartPole-v1", 1_000_000), ("HalfCheetah-v5", 1_000_000), ("ALE/Pong-v5", 200_000))


class Waiting(gym.Wrapper[Any, Any, Any, Any]):
    def step(self, action: Any) -> Any:
        time.sleep(_WAIT)
        return self.env.step(action)


def throughput(**settings: Any) -> float:
    """Steps a second, as a median over five updates after the first two."""
    run = surefoot.train(
        "CartPole-v1",
        algo="kfac",
        wrappers=[Waiting],
        eval_episodes=0,
        callback=lambda row: row["update"] == 7,
        **settings,
    )
    steps, seconds = np.diff([(row["step"], row["seconds"]) for row in run.metrics[1:]], axis=0).T
    return statistics.median(steps / seconds)


def costs(env: str, steps: int) -> str:
    """A mean over updates 2 to 12, with no workers. Learning is what the loop waits for."""
    sizes, play = [], EnvWorkers.play

    def weighed(shards: EnvWorkers, policy: Any, request: Any) -> Any:
        rows = play(shards, policy, request)
        if len(sizes) < 3:
            sizes.append([len(pickle.dumps(each)) / 1000 for each in (request.weights, rows)])
        return rows

    EnvWorkers.play = weighed
    with tempfile.TemporaryDirectory() as folder:
        alone = {"workers": 0, "eval_episodes": 0, "callback": lambda row: row["update"] == 12}
        run = surefoot.train(env, algo="kfac", steps=steps, out=folder, **alone)
        spent = RunFolder(folder).read_checkpoint()["metrics"]["times"]
    EnvWorkers.play = play
    batch, (weights, rows) = run.settings.num_envs * run.settings.rollout_steps, sizes[-1]
    stepping, learning = (1000 * spent[each] / 11 for each in ("collecting", "learning"))
    return (
        f"| {env} | {batch} | {weights:,.0f} kB | {rows:,.0f} kB "
        f"| {stepping:.0f} ms | {learning:.0f} ms | {stepping / learning:.0f} |"
    )


def main(workers: tuple[int, ...] = (1, 2, 4, 8, 16)) -> None:
    """Run it on a quiet machine."""
    print("| Env | Batch | Weights | Rollout | Stepping | Learning | Ratio |")
    for env, steps in _COSTED:
        print(costs(env, steps), flush=True)
    print("local:", [round(throughput(workers=count)) for count in workers], flush=True)
    with connect("local"):
        print("ray:", [round(throughput(workers=count, ray="auto")) for count in workers])


if __name__ == "__main__":
    tyro.cli(main)

"""Train one Stable-Baselines3 peer on one task and write its episodes and evaluations as JSON.

Runs in the peers' own virtual environment, so it imports nothing from Surefoot.
Usage: python stable_baselines.py sb3-ppo|zoo-ppo|sb3-trpo TASK STEPS SEED LAUNCH_TIME FILE.json
"""

import argparse
import json
import sys
import tempfile
import time
from importlib.metadata import version
from importlib.resources import files
from pathlib import Path

import torch
import yaml
from rl_zoo3.exp_manager import ExperimentManager
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import VecNormalize

EVALUATION_EPISODES = 20
CHECKS, CHECK_EPISODES = 10, 10
PACKAGES = ("stable-baselines3", "sb3-contrib", "rl_zoo3", "gymnasium", "torch")


class Log(BaseCallback):
    """Training episodes, and evaluations along the way, for which the clock stops."""

    def __init__(self, task: str, steps: int, checks: int, launched: float) -> None:
        super().__init__()
        self.episodes: list[tuple[int, float]] = []
        self.checks: list[tuple[float, float]] = []
        self._task, self._origin = task, launched
        self._due = [steps * each // checks for each in range(1, checks)]

    def check(self, episodes: int) -> None:
        began = time.time()
        env = make_vec_env(self._task, CHECK_EPISODES, seed=10**6)
        if normaliser := self.model.get_vec_normalize_env():
            env = VecNormalize(env, False, normaliser.norm_obs, clip_obs=normaliser.clip_obs)
            env.obs_rms = getattr(normaliser, "obs_rms", None)
        mean, _ = evaluate_policy(self.model, env, episodes)
        self.checks.append((round(began - self._origin, 1), round(float(mean), 1)))
        self._origin += time.time() - began

    def _on_step(self) -> bool:
        ended = (info["episode"] for info in self.locals["infos"] if "episode" in info)
        self.episodes += [(self.num_timesteps, float(episode["r"])) for episode in ended]
        if self._due and self.num_timesteps >= self._due[0]:
            del self._due[0]
            self.check(CHECK_EPISODES)
        return True


def settings(method: str, task: str) -> dict[str, object]:
    if method == "sb3-ppo":
        return {"policy": "MlpPolicy"}
    if method == "sb3-trpo":
        # Normalising is what sb3-contrib's published MuJoCo results use.
        return {"policy": "MlpPolicy", "normalize": True}
    tuned = yaml.safe_load((files("rl_zoo3") / "hyperparams/ppo.yml").read_text())
    # The Zoo tuned the MuJoCo tasks on their previous version.
    return tuned.get(task) or tuned[task.replace("-v5", "-v4")]


def main(method: str, task: str, steps: int, seed: int, launched: float, out: Path) -> None:
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as folder:
        config = Path(folder, "settings.yml")
        config.write_text(yaml.safe_dump({task: settings(method, task) | {"n_timesteps": steps}}))
        manager = ExperimentManager(
            argparse.Namespace(),
            algo=method.split("-")[1],
            env_id=task,
            log_folder=folder,
            seed=seed,
            eval_freq=-1,
            verbose=0,
            config=str(config),
        )
        model, _ = manager.setup_experiment()
        # Only the Zoo's time to a return is compared with ours.
        log = Log(task, steps, CHECKS if method == "zoo-ppo" else 1, launched)
        model.learn(steps, callback=log)
        log.check(EVALUATION_EPISODES)
    result = {
        "eval_return": log.checks[-1][1],
        "seconds": log.checks[-1][0],
        "checks": log.checks,
        "episodes": log.episodes,
        "versions": {name: version(name) for name in PACKAGES},
    }
    out.write_text(json.dumps(result))


if __name__ == "__main__":
    method, task, steps, seed, launched, out = sys.argv[1:]
    main(method, task, int(steps), int(seed), float(launched), Path(out))

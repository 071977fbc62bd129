"""Train one Stable-Baselines3 peer on one task and write its episodes and evaluation as JSON.

Runs in the peers' own virtual environment, so it imports nothing from Surefoot.
Usage: python stable_baselines.py sb3-ppo|zoo-ppo|sb3-trpo TASK STEPS SEED FILE.json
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
from stable_baselines3.common.evaluation import evaluate_policy

EVALUATION_EPISODES = 20
PACKAGES = ("stable-baselines3", "sb3-contrib", "rl_zoo3", "gymnasium", "torch")


class EpisodeLog(BaseCallback):
    def __init__(self) -> None:
        super().__init__()
        self.episodes: list[tuple[int, float]] = []

    def _on_step(self) -> bool:
        ended = (info["episode"] for info in self.locals["infos"] if "episode" in info)
        self.episodes += [(self.num_timesteps, float(episode["r"])) for episode in ended]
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


def main(method: str, task: str, steps: int, seed: int, out: Path) -> None:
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
        started = time.perf_counter()
        model, _ = manager.setup_experiment()
        log = EpisodeLog()
        model.learn(steps, callback=log)
        seconds = time.perf_counter() - started
        if normaliser := model.get_vec_normalize_env():
            normaliser.training = False
        mean, _ = evaluate_policy(model, model.get_env(), EVALUATION_EPISODES)
    result = {
        "eval_return": float(mean),
        "seconds": seconds,
        "episodes": log.episodes,
        "versions": {name: version(name) for name in PACKAGES},
    }
    out.write_text(json.dumps(result))


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], int(sys.argv[3]), int(sys.argv[4]), Path(sys.argv[5]))

"""Train one Stable-Baselines3 peer on one task and write its episodes and evaluations as JSON.

Runs in the peers' own virtual environment, so it imports nothing from Surefoot.
Usage: python stable_baselines.py METHOD TASK STEPS SEED LAUNCH_TIME FILE.json
"""

import argparse
import json
import sys
import tempfile
import time
from importlib.metadata import version
from importlib.resources import files
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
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


class PooledEnv(gym.Env[Any, Any]):
    """One of EnvPool's Control tasks as a single env with flat observations."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._open(seed=0)
        self.action_space = gym.spaces.Box(-1, 1, self._pool.action_space.shape)
        self.observation_space = gym.spaces.Box(-np.inf, np.inf, self.reset()[0].shape)

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        if seed is not None:
            self._open(seed)
        return self._flat(self._pool.reset()[0]), {}

    def step(self, action: np.ndarray) -> Any:
        obs, reward, terminated, truncated, _ = self._pool.step(action[None].astype(float))
        return self._flat(obs), float(reward[0]), bool(terminated[0]), bool(truncated[0]), {}

    def _open(self, seed: int) -> None:
        import envpool

        self._pool = envpool.make_gymnasium(self._name, num_envs=1, num_threads=1, seed=seed)

    def _flat(self, obs: dict[str, np.ndarray]) -> np.ndarray:
        return np.concatenate([obs[key].ravel() for key in sorted(obs)], dtype=np.float32)


def envs(task: str, copies: int, seed: int) -> Any:
    source, _, name = task.partition("/")
    return make_vec_env((lambda: PooledEnv(name)) if source == "envpool" else task, copies, seed)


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
        env = envs(self._task, CHECK_EPISODES, seed=10**6)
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


def model_for(method: str, task: str, steps: int, seed: int, folder: str) -> Any:
    if method == "sbx-sac":
        from sbx import SAC

        # This is the Zoo's one setting for SAC on MuJoCo.
        return SAC("MlpPolicy", envs(task, 1, seed), learning_starts=10_000, seed=seed)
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
    return manager.setup_experiment()[0]


def main(method: str, task: str, steps: int, seed: int, launched: float, out: Path) -> None:
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as folder:
        # Only the tuned ones' time to a return is compared with ours.
        log = Log(task, steps, 1 if method.startswith("sb3") else CHECKS, launched)
        model_for(method, task, steps, seed, folder).learn(steps, callback=log)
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

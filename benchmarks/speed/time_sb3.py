"""Stable-Baselines3, sb3-contrib and SBX."""

import tempfile
from collections.abc import Callable
from typing import Any

import gymnasium as gym
import torch
from clock import Windows, given_work, repeated, since_launch
from stable_baselines3 import PPO
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from torch import nn


class AfterEachUpdate(BaseCallback):
    def __init__(self, should_stop: Callable[[int], bool]) -> None:
        super().__init__()
        self._should_stop, self._stopping = should_stop, False

    def _on_rollout_start(self) -> None:
        self._stopping = self.num_timesteps > 0 and self._should_stop(self.num_timesteps)

    def _on_step(self) -> bool:
        return not self._stopping


class SameConvolutions(BaseFeaturesExtractor):
    def __init__(self, space: gym.spaces.Box) -> None:
        super().__init__(space, 32 * 9 * 9)
        first, second = nn.Conv2d(4, 16, 8, 4), nn.Conv2d(16, 32, 4, 2)
        self.layers = nn.Sequential(first, nn.ReLU(), second, nn.ReLU(), nn.Flatten())

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        return self.layers(images)


def pong() -> gym.Env[Any, Any]:
    env = gym.make("ale_py:ALE/Pong-v5", frameskip=1, obs_type="grayscale")
    return gym.wrappers.FrameStackObservation(gym.wrappers.AtariPreprocessing(env), 4)


def masked_taxi() -> gym.Env[Any, Any]:
    env = gym.make("Taxi-v4")
    taxi = env.unwrapped
    taxi.action_masks = lambda: taxi.action_mask(taxi.s)
    return env


def on_equal_work(work: dict[str, Any]) -> Any:
    env, settings = work["env"], work["settings"]
    algorithm, policy, network = PPO, "MlpPolicy", {"net_arch": settings["hidden"]}
    if work["library"] == "sbx":
        from sbx import PPO as algorithm  # noqa: N811
    elif settings.get("memory"):
        from sb3_contrib import RecurrentPPO as algorithm  # noqa: N813

        policy = "MlpLstmPolicy"
        network |= {"lstm_hidden_size": 64, "shared_lstm": True, "enable_critic_lstm": False}
    elif env == "Taxi-v4":
        from sb3_contrib import MaskablePPO as algorithm  # noqa: N813

        env = masked_taxi
    elif env == "ALE/Pong-v5":
        env, policy = pong, "CnnPolicy"
        network |= {"features_extractor_class": SameConvolutions, "share_features_extractor": False}
    return algorithm(
        policy,
        make_vec_env(env, settings["num_envs"]),
        n_steps=settings["rollout_steps"],
        n_epochs=settings["epochs"],
        batch_size=settings["num_envs"] * settings["rollout_steps"] // settings["minibatches"],
        policy_kwargs=network,
    )


def rates(work: dict[str, Any], folder: str) -> list[float]:
    env, kind = work["env"], work.get("kind", "train")
    if kind == "train":
        windows = Windows(work)
        on_equal_work(work).learn(10**8, AfterEachUpdate(windows.full))
        return windows.rates()
    model = PPO("MlpPolicy", env)
    if kind == "launch":
        found: list[float] = []
        model.learn(10**8, AfterEachUpdate(lambda _: not found.extend(since_launch(work))))
        return found
    model.save(f"{folder}/model")
    obs, _ = gym.make(env).reset(seed=0)
    calls = {
        "act": lambda: model.predict(obs, deterministic=True),
        "load": lambda: PPO.load(f"{folder}/model"),
        "eval": lambda: evaluate_policy(model, make_vec_env(env, 10), work["episodes"]),
    }
    return repeated(calls[kind], work)


with tempfile.TemporaryDirectory() as scratch:
    print(rates(given_work(), scratch))

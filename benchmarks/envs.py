"""Tasks that need memory or vision."""

from typing import Any

import gymnasium as gym
import numpy as np


def cartpole_without_velocities() -> gym.Env[Any, Any]:
    space = gym.spaces.Box(-np.inf, np.inf, (2,))
    return gym.wrappers.TransformObservation(gym.make("CartPole-v1"), lambda obs: obs[::2], space)


def minigrid_from_pixels() -> gym.Env[Any, Any]:
    from minigrid.wrappers import ImgObsWrapper, RGBImgPartialObsWrapper

    return ImgObsWrapper(RGBImgPartialObsWrapper(gym.make("MiniGrid-Empty-8x8-v0")))

"""A policy's episodes, in a window or as a film."""

import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path
from typing import Any

import gymnasium as gym

from surefoot.env_names import extra_module
from surefoot.errors import EnvError, SettingError
from surefoot.parts.envs.kinds import HostSource
from surefoot.parts.envs.sources import open_env
from surefoot.parts.policy import Policy
from surefoot.settings import EvaluationSettings
from surefoot.training.evaluation import Evaluation, evaluate_on

_FRAMES = "rgb_array"
_USUAL_RATE = 30  # frames a second


class _Filmed(gym.Wrapper[Any, Any, Any, Any]):
    def __init__(self, env: gym.Env[Any, Any], add_frame: Callable[[Any], None]) -> None:
        super().__init__(env)
        self._add_frame = add_frame

    def reset(self, **options: Any) -> Any:
        return self._shown(self.env.reset(**options))

    def step(self, action: Any) -> Any:
        return self._shown(self.env.step(action))

    def _shown(self, result: Any) -> Any:
        self._add_frame(self.env.render())
        return result


def play(
    policy: Policy,
    env: str,
    kwargs: Mapping[str, Any] | None,
    wrappers: Sequence[Any],
    settings: EvaluationSettings,
    video: Path | None,
) -> Evaluation:
    if env in gym.registry:  # some envs prepare to draw only as they are built
        kwargs = {**(kwargs or {}), "render_mode": _FRAMES}
    with ExitStack() as stack:
        source = stack.enter_context(closing(open_env(env, kwargs, wrappers)))
        if not isinstance(source, HostSource):
            raise EnvError(f"play needs a single Gymnasium env, and {env} is not one.")
        shown = source.first
        if _FRAMES not in shown.metadata.get("render_modes", ()):
            raise EnvError(f"{env} cannot be shown: its render_modes do not include {_FRAMES!r}.")
        shown.unwrapped.render_mode = _FRAMES
        rate = shown.metadata.get("render_fps") or _USUAL_RATE
        if video:
            shown = _Filmed(shown, stack.enter_context(_film(video, rate)).append_data)
        else:
            shown.unwrapped.metadata = shown.metadata | {"render_fps": rate}
            shown = gym.wrappers.HumanRendering(shown)
        try:
            return evaluate_on(policy, replace(source, first=shown, make=None), settings)
        except gym.error.DependencyNotInstalled as error:
            raise EnvError(f"Drawing {env} needs a missing package: {error}") from error


def _film(path: Path, rate: float) -> Any:
    options = {
        ".gif": {"duration": 1000 / rate, "loop": 0},
        ".mp4": {"fps": rate, "macro_block_size": 2},
    }
    if path.suffix.lower() not in options:
        raise SettingError(f"A video's name must end in .mp4 or .gif, but got {path}.")
    # Or else FFmpeg is started by a fork, which JAX's threads make unsafe.
    os.environ["IMAGEIO_FFMPEG_NO_PREVENT_SIGINT"] = "1"
    imageio = extra_module("imageio.v2", "Videos", "'imageio[ffmpeg]'")
    try:
        return imageio.get_writer(path, **options[path.suffix.lower()])
    except OSError as error:
        raise SettingError(f"Cannot write {path}: {error}.") from error

"""A policy's episodes, in a window or as a video."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any

import gymnasium as gym

from surefoot.envs.loading import open_env
from surefoot.envs.sources import SingleEnvSource
from surefoot.errors import EnvError, SettingError
from surefoot.io.files import output_file
from surefoot.process import default_variable
from surefoot.user_code import import_extra, working_folder

_FRAMES = "rgb_array"
_USUAL_RATE = 30  # frames a second


class _Recorded(gym.Wrapper[Any, Any, Any, Any]):
    def __init__(self, env: gym.Env[Any, Any], add_frame: Callable[[Any], None]) -> None:
        super().__init__(env)
        self._add_frame = add_frame

    def reset(self, **options: Any) -> Any:
        return self._with_frame(self.env.reset(**options))

    def step(self, action: Any) -> Any:
        return self._with_frame(self.env.step(action))

    def _with_frame(self, result: Any) -> Any:
        self._add_frame(self.env.render())
        return result


@contextmanager
def showing(recipe: tuple[Any, ...], video: Path | None) -> Iterator[SingleEnvSource]:
    """One copy of the env, which draws whatever is played on it."""
    env, kwargs, wrappers = recipe
    if env in gym.registry:  # some envs prepare to draw only as they are built
        kwargs = {**(kwargs or {}), "render_mode": _FRAMES}
    with ExitStack() as stack:
        source = stack.enter_context(closing(open_env(env, kwargs, wrappers)))
        if not isinstance(source, SingleEnvSource):
            raise EnvError(f"play needs a single Gymnasium env, and {env} is not one.")
        shown = source.first
        if _FRAMES not in shown.metadata.get("render_modes", ()):
            raise EnvError(f"{env} cannot be shown: its render_modes do not include {_FRAMES!r}.")
        shown.unwrapped.render_mode = _FRAMES
        rate = shown.metadata.get("render_fps") or _USUAL_RATE
        if video:
            shown = _Recorded(shown, stack.enter_context(_video_writer(video, rate)).append_data)
        else:
            shown.unwrapped.metadata = shown.metadata | {"render_fps": rate}
            shown = gym.wrappers.HumanRendering(shown)
        try:
            yield source.alone(shown)
        except gym.error.DependencyNotInstalled as error:
            raise EnvError(f"Drawing {env} needs a missing package: {error}") from error


@contextmanager
def _video_writer(path: Path, rate: float) -> Iterator[Any]:
    options = {
        ".gif": {"duration": 1000 / rate, "loop": 0},
        ".mp4": {"fps": rate, "macro_block_size": 2},
    }
    if path.suffix.lower() not in options:
        raise SettingError(f"A video's name must end in .mp4 or .gif, but got {path}.")
    imageio = import_extra("imageio.v2", "Videos", "'imageio[ffmpeg]'")
    with (
        # Or else FFmpeg is started by a fork, which JAX's threads make unsafe.
        default_variable("IMAGEIO_FFMPEG_NO_PREVENT_SIGINT", "1"),
        output_file(working_folder() / path) as draft,
        imageio.get_writer(draft, **options[path.suffix.lower()]) as writer,
    ):
        yield writer

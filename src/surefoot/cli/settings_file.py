"""Settings from the file that `--config` names: the user's TOML, or a run's `config.json`."""

import re
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from surefoot.errors import SettingError

_LARGEST_FILE = 2**20  # bytes
_TABLES = ("settings", "surefoot", "train")
_NOTES = ("title", "name", "description", "comment")


def read_settings(path: Path, given: Mapping[str, Any]) -> dict[str, Any]:
    """The file's settings, with any `env` and `out`, under those that are `given`."""
    path = path / "config.json" if path.is_dir() else path
    if not path.is_file():
        raise SettingError(f"There is no config file {path}.")
    if path.stat().st_size > _LARGEST_FILE:
        raise SettingError(f"{path} is over the limit of {_LARGEST_FILE:,} bytes for a config.")
    if path.suffix.lower() == ".json":
        from surefoot.io.config import repeat_settings
        from surefoot.io.run_folder import read_config

        found = repeat_settings(read_config(path), given)
    else:
        found = _flat(_parsed(path), path)
    # One budget on the command line replaces the file's, whichever kind that is.
    replaced = ("steps", "updates") if given.keys() & {"steps", "updates"} else ()
    return {name: value for name, value in found.items() if name not in replaced} | dict(given)


def _parsed(path: Path) -> dict[str, Any]:
    try:
        text = path.read_text("utf-8-sig")
        return tomllib.loads(text)
    except UnicodeDecodeError as error:
        raise SettingError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error
    except tomllib.TOMLDecodeError as error:
        place = re.search(r"line (\d+)", str(error))
        line = text.rstrip().split("\n")[int(place[1]) - 1 if place else -1 :][:1]
        raise SettingError(
            f"{path} is not valid TOML: {error}: {''.join(line)!r}. Give each setting a line, "
            'as in gamma = 0.98, steps = "200k" or memory = true, and start any other line with #.'
        ) from error


def _flat(table: dict[str, Any], path: Path) -> dict[str, Any]:
    settings: dict[str, Any] = {}
    for key, value in table.items():
        name = re.sub(r"[\s-]+", "_", key.strip().lower())
        found = _flat(value, path) if name in _TABLES and isinstance(value, dict) else {name: value}
        if twice := found.keys() & settings.keys():
            raise SettingError(f"{path} sets {min(twice)} twice.")
        settings |= found
    return {name: value for name, value in settings.items() if name not in _NOTES}

"""The folder that holds one run."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any, Self

from surefoot.errors import RunFolderError
from surefoot.files.policy_file import policy_to_bytes, read_policy
from surefoot.parts.policy import Policy

FORMAT_VERSION = 1

_CONFIG = "config.json"
_POLICY = "policy.safetensors"


class RunFolder:
    def __init__(self, path: str | Path) -> None:
        self.path = Path(path).expanduser()

    @classmethod
    def create(cls, path: str | Path, config: dict[str, Any]) -> Self:
        folder = cls(path)
        taken = RunFolderError(
            f"{folder.path} already exists and is not an empty folder. "
            "Nothing is ever overwritten: choose another, or delete it."
        )
        try:
            folder.path.mkdir(parents=True, exist_ok=True)
            if any(folder.path.iterdir()):
                raise taken
            # Exclusive creation settles a race between two runs for one folder.
            with (folder.path / _CONFIG).open("x", encoding="utf-8") as file:
                file.write(_to_json({"format_version": FORMAT_VERSION, **config}, indent=2))
        except FileExistsError:
            raise taken from None
        except OSError as error:
            raise RunFolderError(f"Cannot write to {folder.path}: {error.strerror}.") from error
        return folder

    @classmethod
    def create_numbered(cls, stem: Path, config: dict[str, Any]) -> Self:
        """The first of `stem-1`, `stem-2` and so on that is free."""
        number = 1
        while True:
            path = Path(f"{stem}-{number}")
            try:
                path.mkdir(parents=True)
            except FileExistsError:
                number += 1
            except OSError as error:
                raise RunFolderError(f"Cannot write to {path}: {error.strerror}.") from error
            else:
                return cls.create(path, config)

    def discard(self) -> None:
        """Take back what a run wrote before its first update, so that the name is free again."""
        for name in (_CONFIG, "episodes.jsonl"):
            (self.path / name).unlink(missing_ok=True)

    def append(self, log: str, rows: Iterable[dict[str, Any]]) -> None:
        with (self.path / f"{log}.jsonl").open("a", encoding="utf-8") as file:
            file.writelines(map(_to_json, rows))

    def write_summary(self, summary: dict[str, Any]) -> None:
        self._replace("summary.json", _to_json(summary, indent=2).encode())

    def write_policy(self, policy: Policy) -> None:
        self._replace(_POLICY, policy_to_bytes(policy))

    def read_config(self) -> dict[str, Any]:
        path = self.path / _CONFIG
        if not path.is_file():
            raise RunFolderError(f"{self.path} is not a run folder: it has no {_CONFIG}.")
        try:
            config = json.loads(path.read_bytes())
        except ValueError as error:
            raise RunFolderError(f"{path} is not valid JSON: {error}.") from error
        version = config.get("format_version") if isinstance(config, dict) else None
        if not isinstance(version, int) or not isinstance(config.get("settings"), dict):
            raise RunFolderError(f"{path} lacks the format_version and settings of a Surefoot run.")
        if version != FORMAT_VERSION:
            raise RunFolderError(
                f"{self.path} has format version {version}, but this Surefoot reads version "
                f"{FORMAT_VERSION}. Upgrade Surefoot."
            )
        return config

    def read_policy(self) -> Policy:
        self.read_config()
        if not (self.path / _POLICY).is_file():
            raise RunFolderError(f"{self.path} has no {_POLICY}: no update was finished in it.")
        return read_policy(self.path / _POLICY)

    def _replace(self, name: str, content: bytes) -> None:
        """A reader sees the old file or the new one, never part of one."""
        draft = self.path / f"{name}.partial"
        draft.write_bytes(content)
        draft.replace(self.path / name)


def _to_json(value: dict[str, Any], indent: int | None = None) -> str:
    return json.dumps(value, indent=indent, allow_nan=False) + "\n"
